"""Approximately normal values from the hash of an id, which Spark SQL can reproduce exactly."""

import numpy as np

from sparkfm.kernels.hashing import hash_integer
from sparkfm.kernels.jit import kernel

# The mean and standard deviation of the sum of a hash's four 16-bit parts.
HASH_SUM_MEAN, HASH_SUM_STD = 2 * 65535.0, 65536.0 / 3**0.5


@kernel
def draw_vectors(hashes: np.ndarray, seeds: np.ndarray, std: float, vectors: np.ndarray) -> None:
    mask = np.uint64(0xFFFF)
    for row in range(len(hashes)):
        for coordinate in range(len(seeds)):
            bits = hash_integer(seeds[coordinate], hashes[row])
            total = (bits & mask) + (bits >> np.uint64(16) & mask)
            total += (bits >> np.uint64(32) & mask) + (bits >> np.uint64(48))
            vectors[row, coordinate] = (total - HASH_SUM_MEAN) * (std / HASH_SUM_STD)
