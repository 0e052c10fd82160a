"""Kernels that encode raw values as features."""

from typing import Any

import numpy as np

from sparkfm.kernels.jit import inline, kernel

# Scaled values are clipped to this bound, so that no product of two overflows.
MAX_SCALED_VALUE = 1e4
# Squares of larger raw values would overflow when they are summed.
MAX_RAW_VALUE = 1e140
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class KeyIndex:
    """An open-addressing hash table of the positions of distinct int64 keys."""

    def __init__(self, keys: Any) -> None:
        self._keys = np.array(keys)
        self._slots = _build_slots(self._keys)

    def find_keys(self, queries: np.ndarray) -> np.ndarray:
        """Return the position of each query, or -1."""
        return _find_keys(self._slots, self._keys, queries)


@kernel
def _build_slots(keys: np.ndarray) -> np.ndarray:
    size = 4
    while size < 3 * len(keys):
        size *= 2
    slots = np.full(size, -1, np.int32)
    for position in range(len(keys)):
        slots[_find_slot(slots, keys, keys[position])] = position
    return slots


@inline
def _find_slot(slots: np.ndarray, keys: np.ndarray, key: int) -> np.int64:
    mask = len(slots) - 1
    slot = np.int64(np.uint64(key) * _GOLDEN_RATIO >> np.uint64(32)) & mask
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def _find_keys(slots: np.ndarray, keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    positions = np.empty(len(queries), np.int32)
    for entry in range(len(queries)):
        positions[entry] = slots[_find_slot(slots, keys, queries[entry])]
    return positions


@kernel
def sort_entries(keys: np.ndarray, values: np.ndarray, start: int, stop: int) -> None:
    """Shellsort one row by key. Numba takes seconds to compile NumPy's sort."""
    gap = stop - start
    while gap > 1:
        gap = (gap + 2) // 3
        for entry in range(start + gap, stop):
            key, value, index = keys[entry], values[entry], entry
            while index - gap >= start and keys[index - gap] > key:
                keys[index], values[index] = keys[index - gap], values[index - gap]
                index -= gap
            keys[index], values[index] = key, value


@kernel
def extract_nonzeros(
    offsets: np.ndarray, values: np.ndarray, index_offsets: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, ascending indices and values of the vectors' nonzeros.

    A row without indices is dense. The values of a repeated index are summed, as in SciPy.
    """
    new_offsets = np.zeros(len(offsets), np.int64)
    keys = np.empty(len(values), np.int64)
    new_values = np.empty(len(values), np.float64)
    entry_count = 0
    for row in range(len(offsets) - 1):
        first, start, is_sparse = entry_count, offsets[row], index_offsets[row + 1] > index_offsets[row]
        is_sorted, previous, shift = True, np.int64(-1), index_offsets[row] - start
        for entry in range(start, offsets[row + 1]):
            key = indices[np.uint64(entry + shift)] if is_sparse else entry - start
            value = min(max(values[np.uint64(entry)], -MAX_RAW_VALUE), MAX_RAW_VALUE)
            keys[np.uint64(entry_count)], new_values[np.uint64(entry_count)] = key, value
            entry_count += value != 0.0
            is_sorted &= key > previous
            previous = key
        if not is_sorted:
            sort_entries(keys, new_values, first, entry_count)
            stop, entry_count = entry_count, first
            for entry in range(first, stop):
                if entry + 1 < stop and keys[entry + 1] == keys[entry]:
                    new_values[entry + 1] += new_values[entry]
                elif new_values[entry] != 0.0:
                    keys[entry_count], new_values[entry_count] = keys[entry], new_values[entry]
                    entry_count += 1
        new_offsets[row + 1] = entry_count
    return new_offsets, keys[:entry_count], new_values[:entry_count]


@kernel
def standardize_rows(
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    centers: np.ndarray,
    scales: np.ndarray,
    centered: np.ndarray,
    centered_indices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return scaled rows without the unknown (negative) features.

    Centering also shifts a feature's zeros, so every row starts with all `centered` features.
    `centered_indices` has each feature's position among them, or -1.
    """
    capacity = len(values) + (len(offsets) - 1) * len(centered)
    new_offsets = np.zeros(len(offsets), np.int64)
    new_features = np.empty(capacity, np.int32)
    new_values = np.empty(capacity, np.float32)
    entry_count = 0
    for row in range(len(offsets) - 1):
        for centered_feature in centered:
            new_features[entry_count] = centered_feature
            new_values[entry_count] = -centers[centered_feature] * scales[centered_feature]
            entry_count += 1
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            if features[entry] < 0:
                continue
            feature = np.uint32(features[entry])
            scaled = (values[entry] - centers[feature]) * scales[feature]
            target = np.uint64(
                new_offsets[row] + centered_indices[feature] if centered_indices[feature] >= 0 else entry_count
            )
            new_features[target] = feature
            new_values[target] = min(max(scaled, -MAX_SCALED_VALUE), MAX_SCALED_VALUE)
            entry_count += centered_indices[feature] < 0
        new_offsets[row + 1] = entry_count
    return new_offsets, new_features[:entry_count], new_values[:entry_count]


@kernel
def interpolate_knots(
    numbers: np.ndarray, is_missing: np.ndarray, knots: np.ndarray, reference_knot: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Encode each number as linear interpolation weights of its two adjacent knots.

    Feature k is knot k, and the feature after the last knot indicates a missing value. `reference_knot` gets no
    entry, so a column of mostly zeros stays sparse.
    """
    offsets = np.zeros(len(numbers) + 1, np.int64)
    features = np.empty(2 * len(numbers), np.int32)
    values = np.empty(2 * len(numbers), np.float32)
    entry_count = 0
    for row in range(len(numbers)):
        lower, fraction = len(knots), 0.0
        if not is_missing[row] and len(knots) > 0:
            lower = 0
            for knot in range(1, len(knots)):
                lower += knots[knot] <= numbers[row]
            if lower < len(knots) - 1 and numbers[row] > knots[lower]:
                fraction = (numbers[row] - knots[lower]) / (knots[lower + 1] - knots[lower])
        features[entry_count], values[entry_count] = lower, 1.0 - fraction
        entry_count += lower != reference_knot
        features[entry_count], values[entry_count] = lower + 1, fraction
        entry_count += fraction > 0.0 and lower + 1 != reference_knot
        offsets[row + 1] = entry_count
    return offsets, features[:entry_count], values[:entry_count]
