"""Holdouts of Arrow tables, with the test rows that Spark selects from the same rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.data.hashing import get_string_buffers, hash_ids
from sparkfm.data.resources import get_thread_count
from sparkfm.data.sparse_rows import compute_offsets
from sparkfm.kernels.hashing import update_hashes_with_digits
from sparkfm.kernels.row_hashing import update_hashes
from sparkfm.kernels.threads import map_in_threads

BUCKET_COUNT = 1_000_000
_SPARK_SEED = 42
_BATCH_ROWS = 2**17


def _convert_to_bytes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes by which Spark hashes values without nulls, and each value's offset."""
    value_type = values.type
    if pa.types.is_decimal(value_type) and value_type.precision <= 18:
        values = pa.array(np.frombuffer(values.buffers()[1], np.int64)[2 * values.offset :: 2][: len(values)])
    elif pa.types.is_timestamp(value_type):
        values = values.cast(pa.timestamp("us", value_type.tz), safe=False).cast(pa.int64())
    elif pa.types.is_date32(value_type) or str(value_type) in ("bool", "int8", "int16"):
        values = values.cast(pa.int32())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        numbers = numbers + numbers.dtype.type(0)  # Spark hashes -0.0 as 0.0.
        return numbers.view(np.uint8), np.arange(len(numbers) + 1) * numbers.itemsize
    data, offsets = get_string_buffers(values if pa.types.is_binary(value_type) else values.cast(pa.string()))
    return data.copy(), offsets.copy()  # Numba would compile the kernel again for read-only arrays.


def _add_values(values: pa.Array, row_offsets: np.ndarray, hashes: np.ndarray) -> None:
    if values.null_count:  # Spark skips a null.
        row_offsets = compute_offsets(values.is_valid().to_numpy(zero_copy_only=False))[row_offsets]
        values = values.drop_null()
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            _add_values(child, row_offsets, hashes)
    elif pa.types.is_nested(values.type):
        _add_values(values.flatten(), compute_offsets(pc.list_value_length(values).to_numpy())[row_offsets], hashes)
    elif len(values):
        update_hashes(*_convert_to_bytes(values), row_offsets, hashes)


def hash_rows(columns: Sequence[pa.Array | pa.ChunkedArray | np.ndarray]) -> np.ndarray:
    """Return Spark's `xxhash64(*columns)`, as int64."""
    table = pa.table(list(columns), [str(index) for index in range(len(columns))])

    def hash_batch(batch: pa.RecordBatch) -> np.ndarray:
        hashes, row_offsets = np.full(len(batch), _SPARK_SEED, np.uint64), np.arange(len(batch) + 1)
        for values in batch.columns:
            _add_values(values, row_offsets, hashes)
        return hashes.view(np.int64)

    hashes = map_in_threads(hash_batch, table.to_batches(_BATCH_ROWS), get_thread_count())
    return np.concatenate([np.empty(0, np.int64), *hashes])


def select_test_rows(keys: Sequence[pa.Array | pa.ChunkedArray], fraction: float, seed: int) -> np.ndarray:
    """Return a mask of about `fraction` of the rows, by `xxhash64(seed, *keys)`. Integers are hashed as text."""
    table = pa.table(list(keys), [str(index) for index in range(len(keys))])
    (seed_hash,) = hash_ids(pa.array([seed], pa.int64()))

    def select_in_batch(batch: pa.RecordBatch) -> np.ndarray:
        hashes = np.full(len(batch), seed_hash)
        for values in batch.columns:
            is_integer = pa.types.is_integer(values.type)
            if is_integer and not values.null_count:
                update_hashes_with_digits(values.cast(pa.int64()).to_numpy(), np.empty(20, np.uint8), hashes)
            else:
                _add_values(values.cast(pa.string()) if is_integer else values, np.arange(len(batch) + 1), hashes)
        return hashes.view(np.int64) % BUCKET_COUNT < fraction * BUCKET_COUNT

    masks = map_in_threads(select_in_batch, table.to_batches(_BATCH_ROWS), get_thread_count())
    return np.concatenate([np.empty(0, bool), *masks])


def find_repeats(rows: pa.Table, others: pa.Table, keys: Sequence[str]) -> np.ndarray:
    """Return a mask of the `rows` whose values in the columns `keys` also occur in a row of `others`."""
    names = [f"key{index}" for index in range(len(keys))]
    left, right = (
        pa.table([c.cast(pa.int64()) if pa.types.is_integer(c.type) else c for c in table.select(keys).columns], names)
        for table in (others, rows)
    )
    matches = left.join(right.append_column("index", pa.array(np.arange(len(rows)))), names, join_type="right semi")
    is_repeat = np.zeros(len(rows), bool)
    is_repeat[matches["index"].to_numpy()] = True
    return is_repeat
