"""Ordering and weighting of the entries of users' histories, in compressed sparse row form."""

import numpy as np

from sparkfm.kernels.jit import kernel


@kernel
def sort_within_rows(offsets: np.ndarray, keys: np.ndarray, order: np.ndarray) -> None:
    """Write the stable permutation that sorts the `keys` of each row."""
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        for index, position in enumerate(np.argsort(keys[first:last], kind="mergesort")):
            order[first + index] = first + position


@kernel
def weigh_entries(
    offsets: np.ndarray, strengths: np.ndarray, times: np.ndarray, half_lives: np.ndarray, weights: np.ndarray
) -> None:
    """Write a column of `weights` for each half-life, counted in later entries; 0 weighs by strength instead.

    Rows are in time order. Each column is divided by the root of its sum, and entries that are not liked get 0.
    """
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        liked_count, later_count, root_sum = 0, 0, 0.0
        for entry in range(last - 1, first - 1, -1):
            if entry + 1 < last and times[entry] < times[entry + 1]:
                later_count = liked_count
            if strengths[entry] > 0:
                liked_count, root_sum = liked_count + 1, root_sum + np.sqrt(strengths[entry])
                for column, half_life in enumerate(half_lives):
                    # The exponent is bounded, since denormal numbers are slow.
                    decay = 0.5 ** min(later_count / half_life, 40.0) if half_life else np.sqrt(strengths[entry])
                    weights[entry, column] = decay
        for column in range(len(half_lives) if liked_count else 0):
            total = 0.0
            for entry in range(first, last):
                total += weights[entry, column]
            scale = 1 / np.sqrt(total) if half_lives[column] else np.sqrt(liked_count) / root_sum
            for entry in range(first, last):
                weights[entry, column] *= scale
