"""Scores of items for weighted histories. A sparse matrix is (offsets, columns, values), with 2-D values."""

import numpy as np

from sparkfm.kernels.jit import kernel
from sparkfm.kernels.mf.top_k import sift_down

Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def sum_queries(
    histories: Sparse,
    vectors: np.ndarray,
    source_scales: np.ndarray,
    basis_offsets: np.ndarray,
    gains: np.ndarray,
    queries: np.ndarray,
) -> None:
    """Add each history's item vectors, times the entry's weights and each profile's `gains`, to its query."""
    offsets, items, weights = histories
    for user in range(len(offsets) - 1):
        for entry in range(offsets[user], offsets[user + 1]):
            item = np.uint32(items[entry])
            for profile in range(len(gains)):
                for basis in range(len(basis_offsets) - 1):
                    scale = weights[entry, profile] * source_scales[item, basis]
                    for k in range(np.uint32(basis_offsets[basis]), np.uint32(basis_offsets[basis + 1])):
                        queries[user, k] += scale * gains[profile, k] * vectors[item, k]


@kernel
def multiply_bands(
    offsets: np.ndarray,
    items: np.ndarray,
    queries: np.ndarray,
    vectors: np.ndarray,
    band_offsets: np.ndarray,
    products: np.ndarray,
) -> None:
    """For each (user, item) pair, write the dot product over each range of coordinates."""
    for user in range(len(offsets) - 1):
        for pair in range(offsets[user], offsets[user + 1]):
            item = np.uint32(items[pair])
            for band in range(len(band_offsets) - 1):
                total = np.float32(0)
                for k in range(np.uint32(band_offsets[band]), np.uint32(band_offsets[band + 1])):
                    total += queries[user, k] * vectors[item, k]
                products[pair, band] = total


@kernel
def add_sparse_product(left: Sparse, right: Sparse, scores: np.ndarray) -> None:
    """Add `left @ right` to `scores`, where two values multiply as a dot product."""
    (offsets, rows, weights), (right_offsets, columns, values) = left, right
    for user in range(len(offsets) - 1):
        for entry in range(offsets[user], offsets[user + 1]):
            for index in range(right_offsets[rows[entry]], right_offsets[rows[entry] + 1]):
                total = np.float32(0)
                for profile in range(values.shape[1]):
                    total += weights[entry, profile] * values[index, profile]
                scores[user, np.uint32(columns[index])] += total


@kernel
def gather_sparse_product(
    left: Sparse, right: Sparse, pair_offsets: np.ndarray, items: np.ndarray, slots: np.ndarray, products: np.ndarray
) -> None:
    """Write `left @ right` at distinct (user, item) pairs, for each left and right column. `slots` is all -1."""
    (offsets, rows, weights), (right_offsets, columns, values) = left, right
    for user in range(len(offsets) - 1):
        for pair in range(pair_offsets[user], pair_offsets[user + 1]):
            slots[items[pair]] = pair
        for entry in range(offsets[user], offsets[user + 1]):
            for index in range(right_offsets[rows[entry]], right_offsets[rows[entry] + 1]):
                pair = slots[columns[index]]
                for profile in range(weights.shape[1] if pair >= 0 else 0):
                    for channel in range(values.shape[1]):
                        products[pair, profile, channel] += weights[entry, profile] * values[index, channel]
        for pair in range(pair_offsets[user], pair_offsets[user + 1]):
            slots[items[pair]] = -1


@kernel
def multiply_sparse_rows(
    left: Sparse, right: Sparse, pair_offsets: np.ndarray, items: np.ndarray, dense: np.ndarray, products: np.ndarray
) -> None:
    """Write the dot product of the user's `left` row and the item's `right` row. `dense` is all 0."""
    (offsets, left_columns, weights), (right_offsets, columns, values) = left, right
    for user in range(len(offsets) - 1):
        for entry in range(offsets[user], offsets[user + 1]):
            dense[left_columns[entry]] = weights[entry, 0]
        for pair in range(pair_offsets[user], pair_offsets[user + 1]):
            for index in range(right_offsets[items[pair]], right_offsets[items[pair] + 1]):
                products[pair] += dense[columns[index]] * values[index, 0]
        for entry in range(offsets[user], offsets[user + 1]):
            dense[left_columns[entry]] = 0


@kernel
def demote_unconnected(
    histories: Sparse,
    components: np.ndarray,
    minor_items: np.ndarray,
    is_connected: np.ndarray,
    floors: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write `floors` to the `scores` of the items that share no component with a history's weighted entries.

    Component -1 is connected to all. `minor_items` are those of the components above 0. `is_connected` is all False.
    """
    offsets, items, weights = histories
    for user in range(len(offsets) - 1):
        has_component = False
        for entry in range(offsets[user], offsets[user + 1]):
            if components[items[entry]] >= 0 and weights[entry].any():
                is_connected[components[items[entry]]] = has_component = True
        if has_component:
            for index in range(len(minor_items) if is_connected[0] else len(components)):
                item = minor_items[index] if is_connected[0] else index
                if components[item] >= 0 and not is_connected[components[item]]:
                    scores[user, item] = floors[item]
        for entry in range(offsets[user], offsets[user + 1]):
            is_connected[components[items[entry]]] = False


@kernel
def select_top_k(
    scores: np.ndarray,
    boosts: np.ndarray,
    prior_weights: np.ndarray,
    prior: np.ndarray,
    groups: np.ndarray,
    group_counts: np.ndarray,
    max_per_group: int,
    best_items: np.ndarray,
    best_scores: np.ndarray,
) -> None:
    """Write each row's best items by `scores * boosts + prior_weight * prior`, which overwrites `scores`.

    An item at -inf is never selected. A group with `max_per_group` items is full, except group -1.
    """
    k, item_count = best_items.shape[1], scores.shape[1]
    heap_items, heap_scores = best_items[:1].copy(), best_scores[:1].copy()
    for row in range(len(scores)):
        values, prior_weight, count, is_finished = scores[row], prior_weights[row], 0, False
        for item in range(item_count):
            values[item] = values[item] * boosts[item] + prior_weight * prior[item]
        while not is_finished:  # Each further round replaces the items that a full group rejected.
            size = k - count
            for index in range(size):
                heap_items[0, index], heap_scores[0, index] = -1, -np.inf
            for first in range(0, item_count, 64):
                last, threshold, has_candidate = min(first + 64, item_count), heap_scores[0, 0], 0
                for item in range(np.uint32(first), np.uint32(last)):
                    has_candidate += values[item] > threshold
                for item in range(first, last if has_candidate else first):
                    is_open = groups[item] < 0 or group_counts[groups[item]] < max_per_group
                    if values[item] > heap_scores[0, 0] and is_open:
                        sift_down(heap_scores, heap_items, 0, size, values[item], item)
            for index in range(size - 1, 0, -1):
                score, item = heap_scores[0, index], heap_items[0, index]
                heap_scores[0, index], heap_items[0, index] = heap_scores[0, 0], heap_items[0, 0]
                sift_down(heap_scores, heap_items, 0, index, score, item)
            for index in range(size):
                item = heap_items[0, index]
                if item >= 0 and (groups[item] < 0 or group_counts[groups[item]] < max_per_group):
                    group_counts[groups[item]] += 1  # The last element counts group -1.
                    best_items[row, count], best_scores[row, count], values[item] = item, values[item], -np.inf
                    count += 1
            is_finished = count == k or heap_items[0, size - 1] < 0
        for index in range(count):
            group_counts[groups[best_items[row, index]]] = 0
