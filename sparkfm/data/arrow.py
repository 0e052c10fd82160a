"""Column name matching, and conversion between pandas, NumPy and Arrow, for both training and scoring."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.errors import InputError

_SPARK_TYPES = {
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64"], pa.int64()),
    "halffloat": pa.float32(),
    "large_string": pa.string(),
    "string_view": pa.string(),
    "date64[ms]": pa.date32(),
}


def resolve_column_name(names: Sequence[str], name: str) -> str | None:
    """Return the element of `names` that matches `name`, or None. Case matters only to resolve an ambiguity."""
    matches = [column for column in names if column == name] or [
        column for column in names if column.lower() == name.lower()
    ]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are named {name!r}. Rename or drop all but one.")
    return matches[0] if matches else None


def get_column_names(table: Any) -> list[str]:
    """Return the column names of a pandas or Arrow table, or of a dict of columns."""
    return list(map(str, table.schema.names if isinstance(table, pa.Table | pa.RecordBatch) else table))


def get_column_by_index(table: Any, index: int) -> Any:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return table.column(index)
    return table[list(table)[index]]


def as_arrow(name: str, values: Any) -> pa.ChunkedArray:
    """Convert the `values` of column `name` to an Arrow type that Spark supports."""
    if not pd.api.types.is_list_like(values):  # Arrow would convert a string to one row per character.
        raise InputError(f"Column {name!r} must be a list of values, one for each row.")
    try:
        if isinstance(values, pd.Series):
            values = _remove_pandas_types(values)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        column = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        spark_type = _normalize_type(column.type)
        return column if spark_type == column.type else column.cast(spark_type)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise build_conversion_error(name, str(error.args[0] if error.args else error)) from error


def is_exact_int64(numbers: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a mask of the floats or decimals that are integers within the range of int64."""
    magnitude = pc.abs(numbers.cast(pa.float64(), safe=False))
    return pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(magnitude, 2.0**63))


def build_conversion_error(name: str, reason: str) -> InputError:
    return InputError(
        f"Column {name!r} cannot be read: {reason}. "
        "Convert it to strings, which preserve every digit of an id, or to another type that Spark supports."
    )


def _remove_pandas_types(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.CategoricalDtype) and isinstance(values.cat.categories, pd.IntervalIndex):
        return values.cat.rename_categories(str)
    return values


def _normalize_type(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_time(arrow_type):
        return pa.string()
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(_normalize_type(arrow_type.value_type))
    if pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(_normalize_type(arrow_type.value_type), getattr(arrow_type, "list_size", -1))
    return _SPARK_TYPES.get(str(arrow_type), arrow_type)


def to_numpy(values: pa.ChunkedArray) -> np.ndarray:
    """Return a writable array, since Numba would compile every kernel again for a read-only one."""
    return np.require(values.to_numpy(), requirements="W")


_MAX_VALUES_PER_CHUNK = 2**30  # A list array has 32-bit offsets.


def to_list_array(matrix: np.ndarray) -> pa.ChunkedArray:
    """Return each row of `matrix` as a list, without a copy if it is contiguous."""
    width = matrix.shape[1]
    parts = np.array_split(matrix, matrix.size // _MAX_VALUES_PER_CHUNK + 1)
    chunks = [
        pa.ListArray.from_arrays(np.arange(len(part) + 1, dtype=np.int32) * width, part.ravel()) for part in parts
    ]
    return pa.chunked_array(chunks)


def to_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    return to_numpy(pc.list_flatten(lists)).reshape(len(lists), width)


def find_indices(ids: pa.ChunkedArray | pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Return the index of each id in `vocabulary`, or -1."""
    if ids.type != vocabulary.type and pa.types.is_integer(ids.type):
        ids, vocabulary = ids.cast(pa.int64()), vocabulary.cast(pa.int64())
    return to_numpy(pc.index_in(ids.cast(vocabulary.type), vocabulary).fill_null(-1))
