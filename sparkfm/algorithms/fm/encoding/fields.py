"""The encodings of a column: as categories, as a number, or as a vector.

A field is fitted on a *summary* of its column: a table with a `key` and sums for that key. Summaries of different
rows are added by key, so each partition computes one.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.fm.encoding import canonical
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.data.hashing import get_string_buffers
from sparkfm.data.sparse_rows import SparseRows, compute_offsets
from sparkfm.errors import InputError
from sparkfm.kernels import fm_encoding
from sparkfm.kernels.counting import accumulate_power_sums
from sparkfm.kernels.fm_encoding import MAX_RAW_VALUE

_SKETCH_POINTS = 1024
_MAX_CACHED_ROWS = 2048  # for each field
_CACHED_TYPE_IDS = frozenset(
    pa.type_for_alias(name).id for name in ("null", "bool", "int32", "int64", "double", "string")
)
# The smallest keys of a summary are flags: properties of the entire column, for `Field.complete_spec`.
_FIRST_FLAG, _FLAG_COUNT = -(2**63), 2**40
_HAS_TIMES, _HAS_TIME_ZONE, _HAS_OTHER_VALUES, _HAS_TIMES_OF_DAY = range(4)


class Field(ABC):
    """A column's encoding. `spec` and `table` contain all fitted values."""

    has_pool = False  # whether feature 0 represents rare and unknown values

    def __init__(self, spec: FieldSpec, table: pa.Table) -> None:
        self.spec = spec
        self.table = table
        self._cached_rows: dict[tuple[int, Any], SparseRows] = {}

    @staticmethod
    @abstractmethod
    def get_table_columns(spec: FieldSpec) -> list[str]: ...

    @staticmethod
    @abstractmethod
    def summarize_column(spec: FieldSpec, column: pa.Array) -> pa.Table: ...

    @staticmethod
    def trim_summary(spec: FieldSpec, summary: pa.Table) -> pa.Table:
        """Drop the rows that `build_table` does not need. The sums of each key must be complete."""
        return summary

    @staticmethod
    def complete_spec(spec: FieldSpec, summary: pa.Table) -> tuple[FieldSpec, pa.Table]:
        """Return the spec updated from the flags of a complete summary, and the summary without them."""
        return spec, summary

    @staticmethod
    @abstractmethod
    def build_table(spec: FieldSpec, summary: pa.Table, row_count: int) -> pa.Table:
        """Return the field's table from a trimmed summary of all rows, sorted by key."""

    @property
    def width(self) -> int:
        """The number of features: one for each row of `table`, and one for pooled or missing values."""
        return self.table.num_rows + 1

    @abstractmethod
    def encode_rows(self, column: pa.Array) -> SparseRows: ...

    def encode_single_row(self, column: pa.Array) -> SparseRows:
        """Cache `encode_rows` of one value. Its Arrow calls would dominate the latency of a served row."""
        if (type_id := column.type.id) not in _CACHED_TYPE_IDS:
            return self.encode_rows(column)
        if (rows := self._cached_rows.get(key := (type_id, *column.to_pylist()))) is None:
            if len(self._cached_rows) >= _MAX_CACHED_ROWS:
                self._cached_rows.clear()
            rows = self._cached_rows[key] = self.encode_rows(column)
        return rows

    def extend_table(self, summary: pa.Table, row_count: int) -> "Field":
        """Return a field whose features are these, followed by the new ones in a summary of further rows."""
        table = self.build_table(self.spec, self.complete_spec(self.spec, summary)[1], row_count)
        known_keys = pa.concat_arrays(
            [self.table[name].combine_chunks() for name in ("key", "numericKey") if name in table.column_names]
        )
        added = table.filter(pc.invert(pc.is_in(table["key"], known_keys)))
        return type(self)(self.spec, pa.concat_tables([self.table, added]).combine_chunks())

    @cached_property
    def _index(self) -> fm_encoding.KeyIndex:
        return fm_encoding.KeyIndex(self.table["key"])


class CategoryField(Field):
    """One feature for each frequent value, including null. Feature 0 pools rare and unknown values.

    Values are compared in canonical form, so 7 and "7" are one category. An array of values is scaled to unit norm.
    """

    has_pool = True

    @staticmethod
    def get_table_columns(spec: FieldSpec) -> list[str]:
        return ["key", "numericKey"] if spec.version > 1 and spec.value_type != "number" else ["key"]

    @staticmethod
    def summarize_column(spec: FieldSpec, column: pa.Array) -> pa.Table:
        values = _flatten_lists(column)[1]
        if spec.version == 1:
            value_counts = pc.value_counts(canonical.hash_verbatim(values))
            return pa.table({"key": value_counts.field("values"), "count": value_counts.field("counts")})
        categories = canonical.hash_categories(spec, values)
        encoded = pc.dictionary_encode(categories.keys)
        codes, example_rows = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int64)
        example_rows[codes] = np.arange(len(codes))
        numeric_keys = canonical.compute_numeric_keys(values.take(example_rows), categories.keys[example_rows])
        counts = np.bincount(codes, minlength=len(example_rows))
        summary = pa.table({"key": encoded.dictionary, "count": counts, "numericKey": numeric_keys})
        flags = np.flatnonzero(categories[1:])  # in the order of the _HAS constants
        return _append_flags(spec, summary, flags)

    @staticmethod
    def complete_spec(spec: FieldSpec, summary: pa.Table) -> tuple[FieldSpec, pa.Table]:
        flags, summary = _split_flags(summary)
        if spec.value_type == "text" and _HAS_TIMES in flags:
            value_type = "mixed" if _HAS_OTHER_VALUES in flags else "time"
            spec = replace(spec, value_type=value_type, has_time_zone=_HAS_TIME_ZONE in flags)
        elif spec.value_type == "text" and _HAS_TIMES_OF_DAY in flags:
            spec = replace(spec, value_type="time_of_day")
        return spec, summary

    @staticmethod
    def trim_summary(spec: FieldSpec, summary: pa.Table) -> pa.Table:
        return summary.filter(pc.greater_equal(summary["count"], spec.min_count))

    @staticmethod
    def build_table(spec: FieldSpec, summary: pa.Table, row_count: int) -> pa.Table:
        return summary.select(CategoryField.get_table_columns(spec))

    def encode_rows(self, column: pa.Array) -> SparseRows:
        lengths, members = _flatten_lists(column)
        features = self._find_values(members) + np.int32(1)
        if lengths is None:
            return SparseRows(np.arange(len(features) + 1), features, np.ones(len(features), np.float32))
        values = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths).astype(np.float32)
        return SparseRows(compute_offsets(lengths), features, values)

    @cached_property
    def has_ambiguous_numbers(self) -> bool:
        """Whether two categories, such as "007" and "7", are equal as numbers."""
        return (
            "numericKey" in self.table.column_names and len(pc.unique(self.table["numericKey"])) < self.table.num_rows
        )

    @cached_property
    def _numeric_index(self) -> fm_encoding.KeyIndex:
        return fm_encoding.KeyIndex(self.table["numericKey"])

    def _find_values(self, values: pa.Array) -> np.ndarray:
        if self.spec.version == 1:
            return self._index.find_keys(canonical.hash_verbatim(values))
        keys = canonical.hash_categories(self.spec, values).keys
        if self.spec.value_type == "number" or not canonical.is_number_type(values.type):
            return self._index.find_keys(keys)
        if self.has_ambiguous_numbers and values.null_count < len(values):
            raise InputError(
                f"Column {self.spec.column!r} is now of type {values.type}, but in training it contained "
                "different strings of equal numbers, such as '007' and '7'. Read the column as strings."
            )
        return self._numeric_index.find_keys(keys)


class NumberField(Field):
    """A piecewise linear encoding: a number is interpolated between the two adjacent quantiles.

    It represents linear functions exactly, and bounds the effect of outliers.
    """

    @staticmethod
    def get_table_columns(spec: FieldSpec) -> list[str]:
        return ["knot", "isReference"]

    @staticmethod
    def summarize_column(spec: FieldSpec, column: pa.Array) -> pa.Table:
        numbers, is_missing = _to_numbers(spec, column)
        # Adding zero makes -0.0 and 0.0 one key.
        return _build_sketch(*np.unique(numbers[~is_missing] + 0.0, return_counts=True))

    @staticmethod
    def trim_summary(spec: FieldSpec, summary: pa.Table) -> pa.Table:
        return _build_sketch(*_sort_points(summary))

    @staticmethod
    def build_table(spec: FieldSpec, summary: pa.Table, row_count: int) -> pa.Table:
        points, counts = _sort_points(summary)
        is_sparse = counts[points == 0].sum() > row_count / 2
        bucket_count = spec.bucket_count or int(np.clip(row_count ** (1 / 3) / 3, 1, 32))
        if len(points) > bucket_count + 1:
            # Zeros would otherwise occupy most of the quantiles.
            counts = np.where(is_sparse & (points == 0), 0, counts)
            knots = points[_find_quantile_positions(counts, bucket_count)]
            points = np.union1d(knots, [0.0]) if is_sparse else knots
        return pa.table({"knot": points, "isReference": is_sparse & (points == 0)})

    def encode_rows(self, column: pa.Array) -> SparseRows:
        return SparseRows(*fm_encoding.interpolate_knots(*_to_numbers(self.spec, column), *self._knots))

    def extend_table(self, summary: pa.Table, row_count: int) -> Field:
        return self

    @cached_property
    def _knots(self) -> tuple[np.ndarray, int]:
        return self.table["knot"].to_numpy().copy(), pc.index(self.table["isReference"], True).as_py()


class CodeField(CategoryField):
    """Integers as categories, in addition to their `NumberField`, since they may be ids."""

    @staticmethod
    def build_table(spec: FieldSpec, summary: pa.Table, row_count: int) -> pa.Table:
        # The buckets already distinguish up to three values.
        return summary.select(["key"]).slice(0, 0 if summary.num_rows <= 3 else None)

    def extend_table(self, summary: pa.Table, row_count: int) -> Field:
        if not self.table.num_rows:
            return self
        return CodeField(self.spec, CategoryField(self.spec, self.table).extend_table(summary, row_count).table)

    def encode_rows(self, column: pa.Array) -> SparseRows:
        if self.table.num_rows:
            return super().encode_rows(column)
        return SparseRows(np.zeros(len(column) + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


class VectorField(Field):
    """One feature for each index with a nonzero training value, on a common scale.

    An index that varies and is present in most rows is standardized. Any other is divided by the root mean square of
    its nonzeros, so sparse rows stay sparse and indicators stay 1.
    """

    @staticmethod
    def get_table_columns(spec: FieldSpec) -> list[str]:
        return ["key", "center", "scale"]

    @staticmethod
    def summarize_column(spec: FieldSpec, column: pa.Array) -> pa.Table:
        (_, indices, values), (dense_sizes, sparse_sizes) = _extract_vector_entries(spec, column)
        encoded = pc.dictionary_encode(indices)
        sums = np.zeros((len(encoded.dictionary), 3))
        accumulate_power_sums(encoded.indices.to_numpy(), values, sums)
        summary = pa.table({"key": encoded.dictionary, "count": sums[:, 0], "sum": sums[:, 1], "squares": sums[:, 2]})
        return _append_flags(spec, summary, np.append(2 * dense_sizes + 1, 2 * sparse_sizes))

    @staticmethod
    def complete_spec(spec: FieldSpec, summary: pa.Table) -> tuple[FieldSpec, pa.Table]:
        flags, summary = _split_flags(summary)
        sizes, has_dense_vectors = np.unique(flags // 2), bool((flags % 2).any())
        if has_dense_vectors and len(sizes) > 1:
            raise InputError(
                f"Column {spec.column!r} contains vectors of sizes {sizes[0]} and {sizes[-1]}. "
                "Use one size for all rows."
            )
        size = int(sizes[0]) if len(sizes) == 1 else None
        return replace(spec, vector_size=size, has_dense_vectors=has_dense_vectors), summary

    @staticmethod
    def build_table(spec: FieldSpec, summary: pa.Table, row_count: int) -> pa.Table:
        count, total, squares = (summary[name].to_numpy() for name in ("count", "sum", "squares"))
        mean_square = squares / count
        has_variance = mean_square - (total / count) ** 2 > 1e-12 * mean_square
        centered = has_variance & (count > row_count / 2) & spec.allows_centering
        center = np.where(centered, total / row_count, 0.0)
        variance = np.where(centered, squares / row_count - center**2, mean_square)
        scale = spec.target_std / np.sqrt(np.maximum(variance, MAX_RAW_VALUE**-2))
        return pa.table({"key": summary["key"], "center": center, "scale": scale})

    @property
    def width(self) -> int:
        return self.table.num_rows

    def encode_rows(self, column: pa.Array) -> SparseRows:
        (offsets, indices, values), sizes = _extract_vector_entries(self.spec, column)
        self._validate_sizes(*sizes)
        return SparseRows(
            *fm_encoding.standardize_rows(offsets, self._index.find_keys(indices), values, *self._scaling)
        )

    def extend_table(self, summary: pa.Table, row_count: int) -> Field:
        size, old_size = self.complete_spec(self.spec, summary)[0].vector_size, self.spec.vector_size
        if self.spec.has_dense_vectors:
            self._validate_sizes(np.array([size] if size else []), np.empty(0))
        elif size != old_size:  # The size of sparse vectors may grow with the vocabulary.
            spec = replace(self.spec, vector_size=size and old_size and max(size, old_size))
            return VectorField(spec, super().extend_table(summary, row_count).table)
        return super().extend_table(summary, row_count)

    @cached_property
    def min_dense_size(self) -> int:
        """The size of a dense vector that has every index of training."""
        return pc.max(self.table["key"]).as_py() + 1 if self.spec.version > 1 and self.width else 0

    def _validate_sizes(self, dense_sizes: np.ndarray, sparse_sizes: np.ndarray) -> None:
        # If all training vectors were sparse, the size may be just the largest index of a libsvm file.
        sizes = np.append(dense_sizes, sparse_sizes) if self.spec.has_dense_vectors else dense_sizes
        expected = self.spec.vector_size
        invalid = sizes[sizes < self.min_dense_size if expected is None else sizes != expected]
        if len(invalid):
            raise InputError(
                f"Column {self.spec.column!r} contains vectors of size {invalid[0]}, but in training their size "
                f"was {expected or f'at least {self.min_dense_size}'}. Pass the same features as in training."
            )

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, ...]:
        centers, scales = (self.table[name].to_numpy().copy() for name in ("center", "scale"))
        centered, centered_indices = np.flatnonzero(centers), np.full(len(centers), -1, np.int32)
        centered_indices[centered] = np.arange(len(centered))
        return centers, scales, centered, centered_indices


FIELD_TYPES: dict[str, type[Field]] = {
    "category": CategoryField,
    "code": CodeField,
    "number": NumberField,
    "packed": VectorField,
    "vector": VectorField,
}


def _get_list_lengths(column: pa.Array) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)


def _append_flags(spec: FieldSpec, summary: pa.Table, flags: np.ndarray) -> pa.Table:
    """Append `flags` as keys. Their other columns are `min_count`, so that `trim_summary` retains them."""
    fill_values = np.full(len(flags), spec.min_count)
    columns = [flags.astype(np.int64) + _FIRST_FLAG, *[fill_values] * (summary.num_columns - 1)]
    return pa.concat_tables([summary, pa.table(columns, summary.column_names).cast(summary.schema)])


def _split_flags(summary: pa.Table) -> tuple[np.ndarray, pa.Table]:
    """Return the flags and the other rows of a summary that is sorted by key."""
    keys = summary["key"].to_numpy()
    flag_count = int(np.searchsorted(keys, _FIRST_FLAG + _FLAG_COUNT))
    return keys[:flag_count] - _FIRST_FLAG, summary.slice(flag_count)


def _flatten_lists(column: pa.Array) -> tuple[np.ndarray | None, pa.Array]:
    """Return the lengths and elements of a list column, or None and the column for any other type."""
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _get_list_lengths(column), column.flatten()
    return None, column


def _to_numbers(spec: FieldSpec, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as float64, and a mask of the null and NaN values."""
    column = canonical.convert_to_numbers(spec, column)
    try:
        column = column if pa.types.is_float64(column.type) else column.cast(pa.float64(), safe=False)
        numbers = column.to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column '{spec.column}' contained numbers in training, but is now {column.type}. Cast it to a number."
        ) from error
    if np.isinf(numbers).any():
        raise InputError(f"Column '{spec.column}' contains infinity. Replace it with a number, or with null.")
    is_missing = np.isnan(numbers)
    return np.where(is_missing, 0.0, np.minimum(np.maximum(numbers, -MAX_RAW_VALUE), MAX_RAW_VALUE)), is_missing


def _extract_vector_entries(spec: FieldSpec, column: pa.Array) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Return the nonzeros of numeric arrays, or of structs of `indices` and `values` like MLlib's vectors.

    Also return the distinct sizes of the dense vectors, and those that sparse vectors declare in `size`.
    """
    index_lengths, indices = np.zeros(len(column), np.int64), np.empty(0, np.int64)
    has_indices, sparse_sizes = np.zeros(len(column), bool), np.empty(0, np.int64)
    if pa.types.is_struct(column.type):
        members = dict(zip((member.name for member in column.type), column.flatten(), strict=True))
        has_indices = members["indices"].is_valid().to_numpy(zero_copy_only=False)
        if "size" in members:
            declared_sizes = members["size"].filter(pa.array(has_indices)).cast(pa.int64())
            sparse_sizes = pc.unique(declared_sizes).drop_null().to_numpy()
        column = members["values"]
        if not pa.types.is_null(members["indices"].type):
            index_lengths = _get_list_lengths(members["indices"])
            indices = members["indices"].flatten().to_numpy().astype(np.int64)
    if column.null_count:
        raise InputError(f"Column '{spec.column}' contains a null vector. Fill or drop those rows.")
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        column = _unpack_vectors(column)
    lengths, column = _flatten_lists(column)
    if lengths is None:
        raise InputError(f"Column '{spec.column}' must contain vectors, not {column.type}. Pass lists of numbers.")
    if ((index_lengths > 0) & (index_lengths != lengths)).any():
        raise InputError(f"Column '{spec.column}' contains a vector without one index for each value.")
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not np.isfinite(values).all():
        raise InputError(
            f"Column '{spec.column}' contains NaN, null or infinity inside a vector. "
            "Impute those values, or pass the raw columns as inputCols, where nulls are allowed."
        )
    entries = fm_encoding.extract_nonzeros(compute_offsets(lengths), values, compute_offsets(index_lengths), indices)
    if spec.version == 1:
        return entries, (sparse_sizes[:0], sparse_sizes[:0])
    is_dense = ~has_indices | (index_lengths < lengths)
    return entries, (pc.unique(lengths[is_dense]).to_numpy(), sparse_sizes)


def _unpack_vectors(packed: pa.Array) -> pa.Array:
    """Convert binary values of float16, which Spark transfers much faster than arrays, to arrays."""
    data, starts = get_string_buffers(packed)
    values = data[starts[0] : starts[-1]].view(np.float16)
    return pa.LargeListArray.from_arrays((starts - starts[0]) // 2, values.astype(np.float32))


def _sort_points(summary: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    points = summary["key"].to_numpy().view(np.float64)
    order = np.argsort(points)
    return points[order], summary["count"].to_numpy()[order]


def _find_quantile_positions(counts: np.ndarray, part_count: int) -> np.ndarray:
    """Return the positions that split sorted points into parts of equal count, including both ends."""
    cumulative_counts = np.cumsum(counts)
    inner = np.searchsorted(cumulative_counts, np.arange(1, part_count) * cumulative_counts[-1] / part_count)
    return np.union1d(inner, [0, len(counts) - 1])


def _build_sketch(points: np.ndarray, counts: np.ndarray) -> pa.Table:
    """Return at most about _SKETCH_POINTS points. Each includes the counts of those dropped below it."""
    if len(points) > _SKETCH_POINTS:
        positions = _find_quantile_positions(counts, _SKETCH_POINTS)
        points, counts = points[positions], np.diff(np.cumsum(counts)[positions], prepend=0)
    return pa.table({"key": points.view(np.int64), "count": counts})
