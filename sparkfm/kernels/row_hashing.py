"""Spark's `xxhash64` of several arguments: each value is hashed with the hash so far as its seed."""

import numpy as np

from sparkfm.kernels.hashing import hash_bytes
from sparkfm.kernels.jit import kernel


@kernel
def update_hashes(data: np.ndarray, value_offsets: np.ndarray, row_offsets: np.ndarray, hashes: np.ndarray) -> None:
    """Add each row's values to its hash. `row_offsets` index `value_offsets`, which index the bytes `data`."""
    for row in range(len(hashes)):
        for value in range(row_offsets[row], row_offsets[row + 1]):
            hashes[row] = hash_bytes(data, value_offsets[value], value_offsets[value + 1], hashes[row])
