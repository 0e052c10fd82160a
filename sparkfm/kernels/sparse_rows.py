"""Kernels on compressed sparse rows."""

import numpy as np

from sparkfm.kernels.hashing import hash_integer
from sparkfm.kernels.jit import kernel


@kernel
def gather_rows(
    offsets: np.ndarray, features: np.ndarray, values: np.ndarray, row_indices: np.ndarray, new_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    new_features = np.empty(new_offsets[-1], np.int32)
    new_values = np.empty(new_offsets[-1], np.float32)
    for position in range(len(row_indices)):
        source, target = np.uint64(offsets[row_indices[position]]), np.uint64(new_offsets[position])
        for entry in range(np.uint64(new_offsets[position + 1]) - target):  # Unsigned, to vectorize.
            new_features[target + entry] = features[source + entry]
            new_values[target + entry] = values[source + entry]
    return new_features, new_values


@kernel
def append_entries(
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    first_feature: int,
    cursors: np.ndarray,
    all_features: np.ndarray,
    all_values: np.ndarray,
) -> None:
    for row in range(len(cursors)):
        for entry in range(offsets[row], offsets[row + 1]):
            all_features[cursors[row]] = first_feature + features[entry]
            all_values[cursors[row]] = values[entry]
            cursors[row] += 1


@kernel
def compute_fingerprints(offsets: np.ndarray, features: np.ndarray, value_bits: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(offsets[row], offsets[row + 1]):
            total += hash_integer(features[entry], np.uint64(value_bits[entry]))
        hashes[row] = total
    return hashes


@kernel
def hash_columns(
    offsets: np.ndarray, features: np.ndarray, value_bits: np.ndarray, starts: np.ndarray, has_pool: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash for each row and column, and whether a row has the first feature of a column with `has_pool`.

    Column c has the features from `starts[c]`. A row's entries are ordered by column.
    """
    hashes, is_pooled = np.zeros((len(offsets) - 1, len(starts)), np.uint64), np.zeros(len(offsets) - 1, np.bool_)
    for row in range(len(hashes)):
        column = 0
        for entry in range(offsets[row], offsets[row + 1]):
            while column + 1 < len(starts) and features[entry] >= starts[column + 1]:
                column += 1
            hashes[row, column] += hash_integer(features[entry], np.uint64(value_bits[entry]))
            is_pooled[row] |= has_pool[column] and features[entry] == starts[column]
    return hashes, is_pooled


@kernel
def filter_entries(
    offsets: np.ndarray, features: np.ndarray, values: np.ndarray, is_dropped: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_offsets, new_features, new_values, count = offsets.copy(), features.copy(), values.copy(), 0
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            new_features[count], new_values[count] = features[entry], values[entry]
            count += not is_dropped[features[entry]]
        new_offsets[row + 1] = count
    return new_offsets, new_features[:count], new_values[:count]
