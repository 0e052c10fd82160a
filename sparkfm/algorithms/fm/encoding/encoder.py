"""Encoding of columns as sparse rows, shared by training, `transform` and serving."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.encoding.fields import FIELD_TYPES, CodeField, Field, VectorField
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.data.sparse_rows import ColumnLayout, SparseRows, stack_columns
from sparkfm.kernels.threads import map_in_threads

_BATCH_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class Encoder:
    """The fields of a model. Their features are numbered consecutively."""

    fields: Sequence[Field]

    @classmethod
    def from_summaries(cls, specs: Sequence[FieldSpec], summaries: Sequence[pa.Table], row_count: int) -> Encoder:
        """Fit the encoder on one complete, trimmed summary for each field."""
        fields = []
        for initial_spec, summary in zip(specs, summaries, strict=True):
            field_class = FIELD_TYPES[initial_spec.field_type]
            spec, counts = field_class.complete_spec(initial_spec, summary.sort_by("key"))
            fields.append(field_class(spec, field_class.build_table(spec, counts, row_count)))
        return cls(fields)

    @classmethod
    def from_tables(cls, specs: Sequence[FieldSpec], tables: Sequence[pa.Table]) -> Encoder:
        return cls([FIELD_TYPES[spec.field_type](spec, table) for spec, table in zip(specs, tables, strict=True)])

    def extend_fields(self, summaries: Sequence[pa.Table], row_count: int) -> Encoder:
        """Return an encoder with the new categories and indices in the summaries of `row_count` further rows."""
        pairs = zip(self.fields, summaries, strict=True)
        return Encoder([field.extend_table(summary.sort_by("key"), row_count) for field, summary in pairs])

    @property
    def specs(self) -> list[FieldSpec]:
        return [field.spec for field in self.fields]

    @property
    def width(self) -> int:
        return sum(self._widths)

    @property
    def layout(self) -> ColumnLayout:
        columns: dict[str, tuple[int, bool]] = {}
        start = 0
        for field in self.fields:  # The fields of a column are adjacent.
            columns.setdefault(field.spec.column, (start, field.spec.field_type == "category"))
            start += field.width
        return ColumnLayout(*zip(*columns.values(), strict=True))

    def find_code_features(self) -> np.ndarray:
        """Return a mask of the features that encode integers as categories."""
        is_code = [isinstance(field, CodeField) and field.table.num_rows > 0 for field in self.fields]
        return np.repeat(is_code, self._widths)

    def drop_code_fields(self) -> tuple[Encoder, np.ndarray]:
        """Return an encoder that reads integers as numbers only, and a mask of the features that remain in it."""
        is_retained = [not isinstance(field, CodeField) for field in self.fields]
        return Encoder(list(compress(self.fields, is_retained))), np.repeat(is_retained, self._widths)

    def encode_rows(self, table: pa.Table) -> SparseRows:
        return self.encode_columns({name: combine_chunks(table[name]) for name in self.columns})

    def encode_columns(self, columns: Mapping[str, pa.Array]) -> SparseRows:
        """Encode arrays of equal length, by their column names."""
        if len(columns[self.columns[0]]) != 1:
            return stack_columns([field.encode_rows(columns[field.spec.column]) for field in self.fields], self._widths)
        _, features, values = zip(
            *(field.encode_single_row(columns[field.spec.column]) for field in self.fields), strict=True
        )
        indices = np.concatenate(features) + self._first_features.repeat(list(map(len, features)))
        return SparseRows(np.array([0, len(indices)]), indices, np.concatenate(values))

    @cached_property
    def columns(self) -> list[str]:
        return get_input_columns(self.specs)

    @cached_property
    def _widths(self) -> list[int]:
        return [field.width for field in self.fields]

    @cached_property
    def _first_features(self) -> np.ndarray:
        return np.cumsum([0, *self._widths[:-1]], dtype=np.int32)


def split_into_batches(table: pa.Table) -> list[pa.Table]:
    """Return at least one slice of `table`, each small enough for the CPU cache."""
    return [table.slice(start, _BATCH_ROWS) for start in range(0, max(table.num_rows, 1), _BATCH_ROWS)]


def get_input_columns(specs: Sequence[FieldSpec]) -> list[str]:
    """Return the distinct columns that the fields read."""
    return list(dict.fromkeys(spec.column for spec in specs))


def summarize_fields(specs: Sequence[FieldSpec], table: pa.Table, thread_count: int = 1) -> list[pa.Table]:
    def summarize_rows(spec: FieldSpec, rows: pa.Table) -> pa.Table:
        return FIELD_TYPES[spec.field_type].summarize_column(spec, combine_chunks(rows[spec.column]))

    def summarize_field(spec: FieldSpec) -> pa.Table:
        if FIELD_TYPES[spec.field_type] is not VectorField:
            return summarize_rows(spec, table)
        return sum_summaries(map_in_threads(partial(summarize_rows, spec), split_into_batches(table), thread_count))

    return map_in_threads(summarize_field, specs, thread_count)


def sum_summaries(summaries: Sequence[pa.Table]) -> pa.Table:
    """Sum by key. Arrow's `group_by` is not used, as its threads make the rounding nondeterministic."""
    if len(summaries) == 1:
        return summaries[0]
    stacked = pa.concat_tables(summaries)
    encoded = stacked["key"].combine_chunks().dictionary_encode()
    codes, columns = (encoded.indices.to_numpy(), {name: stacked[name].to_numpy() for name in stacked.column_names[1:]})
    numeric_keys = columns.pop("numericKey", None)
    sums = {name: np.bincount(codes, values).astype(values.dtype) for name, values in columns.items()}
    if numeric_keys is not None:  # A function of the key, not a sum.
        sums["numericKey"] = np.empty(len(encoded.dictionary), np.int64)
        sums["numericKey"][codes] = numeric_keys
    return pa.table({"key": encoded.dictionary, **sums})


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def trim_summary(spec: FieldSpec, summary: pa.Table) -> pa.Table:
    """Trim a summary whose sums are complete for each of its keys."""
    return FIELD_TYPES[spec.field_type].trim_summary(spec, summary)
