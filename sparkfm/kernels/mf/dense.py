"""Dense products. A fit runs them within `kernels.threads.limit_blas_threads`."""

from typing import Any

import numpy as np

from sparkfm.kernels.jit import kernel
from sparkfm.kernels.simd import allocate_aligned_zeros, load, store

_CHUNK_ROWS = 2**12  # Sums of float32 products are accurate over this many rows.


@kernel
def multiply_vector(matrix: np.ndarray, vector: Any, scratch: np.ndarray, lanes: Any) -> Any:
    store(scratch, 0, vector)
    product = vector * 0
    for coordinate in range(len(matrix)):
        product += load(matrix, coordinate, lanes) * scratch[0, coordinate]
    return product


def multiply_matrix(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.matmul(rows, matrix.astype(np.float32), out=allocate_aligned_zeros((len(rows), matrix.shape[1])))


def multiply_transposed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left.T @ right` as float64."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), _CHUNK_ROWS):
        total += left[start : start + _CHUNK_ROWS].T @ right[start : start + _CHUNK_ROWS]
    return total


def compute_gram(rows: np.ndarray) -> np.ndarray:
    """Return `rows.T @ rows`, computed in float64."""
    rows = rows.astype(np.float64, copy=False)
    return rows.T @ rows
