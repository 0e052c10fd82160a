"""Counts and sums by group. `np.bincount` would first copy the groups into 64-bit integers."""

import numpy as np

from sparkfm.kernels.jit import kernel


@kernel
def count_groups(groups: np.ndarray, counts: np.ndarray) -> None:
    for group in groups:
        counts[np.uint32(group)] += 1


@kernel
def accumulate_power_sums(groups: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add 1, the value and its square to the row of each value's group."""
    for entry in range(len(groups)):
        group, value = np.uint32(groups[entry]), values[entry]
        sums[group, 0] += 1
        sums[group, 1] += value
        sums[group, 2] += value * value
