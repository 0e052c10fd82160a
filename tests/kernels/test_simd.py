import numba
import numpy as np

from sparkfm.kernels.simd import allocate_aligned_zeros, get_lanes, load, maximum, store, sum_lanes, widen_vector


@numba.njit
def evaluate_expression(matrix, lanes):
    left, right = load(matrix, 0, lanes), load(matrix, 1, lanes)
    result = (left + right) * left - right / 4
    result += left
    result -= 1
    result *= right
    store(matrix, 2, maximum(result, 0))
    return sum_lanes(widen_vector(left))


def test_vector_operators_match_numpy():
    matrix = allocate_aligned_zeros((3, 24))
    matrix[:2] = left, right = np.random.default_rng(0).normal(size=(2, 24))
    np.testing.assert_allclose(evaluate_expression(matrix, get_lanes(24)), left.sum(), atol=1e-5)
    expected = np.maximum(((left + right) * left - right / 4 + left - 1) * right, 0)
    np.testing.assert_allclose(matrix[2], expected, atol=1e-5)
    assert matrix.ctypes.data % 64 == 0
