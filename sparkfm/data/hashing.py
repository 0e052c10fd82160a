"""Spark's `xxhash64` of Arrow ids."""

import numpy as np
import pyarrow as pa

from sparkfm.kernels.hashing import hash_integers, hash_strings


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated bytes of a string or binary array, and its `len(texts) + 1` offsets."""
    strings = texts.cast(pa.large_binary())
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int64)[strings.offset : strings.offset + len(strings) + 1]
    return np.frombuffer(data or b"", np.uint8), starts


def hash_ids(ids: pa.Array) -> np.ndarray:
    """Return the uint64 `xxhash64` of strings, or of integers cast to long. `ids` must contain no null."""
    hashes = np.empty(len(ids), np.uint64)
    if len(ids) and pa.types.is_integer(ids.type):
        hash_integers(ids.cast(pa.int64()).to_numpy(), hashes)
    elif len(ids):
        hash_strings(*get_string_buffers(ids), hashes)
    return hashes
