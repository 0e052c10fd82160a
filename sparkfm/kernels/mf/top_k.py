"""The k best items for each query: a blocked matrix product, fused with a running top-k.

Scores are summed in one fixed order, so equal vectors tie exactly, and ties are ordered by ascending id.
"""

from typing import Any

import numpy as np

from sparkfm.kernels.jit import kernel
from sparkfm.kernels.simd import load, maximum, store, sum_lanes

PANEL_SIZE = 64  # items scored at once, in registers
TILE_SIZE = 64  # queries that share a panel while it is in the cache; one bit of the exclusion mask each


@kernel
def sift_down(scores: np.ndarray, items: np.ndarray, row: int, size: int, score: float, item: int) -> None:
    """Replace the root of a min-heap, whose root is its lowest-ranked entry."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size and (
            scores[row, child + 1] < scores[row, child]
            or (scores[row, child + 1] == scores[row, child] and items[row, child + 1] > items[row, child])
        ):
            child += 1
        if scores[row, child] > score or (scores[row, child] == score and items[row, child] < item):
            break
        scores[row, index], items[row, index] = scores[row, child], items[row, child]
        index = child
    scores[row, index], items[row, index] = score, item


@kernel
def search_top_k(
    queries: np.ndarray,
    panels: np.ndarray,
    excluded_offsets: np.ndarray,
    excluded: np.ndarray,
    mask: np.ndarray,
    scores: np.ndarray,
    items: np.ndarray,
    scratch: np.ndarray,
    lanes: Any,
) -> None:
    dimension, k = queries.shape[1], scores.shape[1]
    for first in range(0, len(queries), TILE_SIZE):
        last = min(first + TILE_SIZE, len(queries))
        for query in range(first, last):
            for entry in range(excluded_offsets[query], excluded_offsets[query + 1]):
                mask[excluded[entry]] |= 1 << (query - first)
        for panel in range(len(panels) // dimension):
            for query in range(first, last):
                sums = load(panels, panel * dimension, lanes) * queries[query, 0]
                for coordinate in range(1, dimension):
                    sums += load(panels, panel * dimension + coordinate, lanes) * queries[query, coordinate]
                if sum_lanes(maximum(sums - scores[query, 0], 0)) == 0:
                    continue
                store(scratch, 0, sums)
                for item in range(panel * PANEL_SIZE, min((panel + 1) * PANEL_SIZE, len(mask))):
                    score = scratch[0, item - panel * PANEL_SIZE]
                    if score > scores[query, 0] and not mask[item] >> (query - first) & 1:
                        sift_down(scores, items, query, k, score, item)
        for entry in range(excluded_offsets[first], excluded_offsets[last]):
            mask[excluded[entry]] = 0
    for query in range(len(queries)):
        for size in range(k - 1, 0, -1):
            score, item = scores[query, size], items[query, size]
            scores[query, size], items[query, size] = scores[query, 0], items[query, 0]
            sift_down(scores, items, query, size, score, item)
