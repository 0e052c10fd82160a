"""Top-k lists from tables of vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.data.arrow import find_indices, to_matrix
from sparkfm.kernels.mf.csr import sort_by_group
from sparkfm.kernels.mf.top_k import PANEL_SIZE, TILE_SIZE, search_top_k
from sparkfm.kernels.simd import allocate_aligned_zeros, get_lanes
from sparkfm.kernels.threads import map_in_threads

_QUERIES_PER_TASK = 16 * TILE_SIZE

_MIN_SCORE = np.float32(-3e38)


class TopKIndex:
    """Items, laid out for scoring. Their order breaks ties."""

    def __init__(self, features: np.ndarray) -> None:
        self.size, dimension = features.shape
        padded = np.zeros((-(-self.size // PANEL_SIZE) * PANEL_SIZE, dimension), np.float32)
        padded[: self.size] = features
        self._panels = allocate_aligned_zeros((padded.size // PANEL_SIZE, PANEL_SIZE))
        self._panels.reshape(-1, dimension, PANEL_SIZE)[:] = padded.reshape(-1, PANEL_SIZE, dimension).transpose(
            0, 2, 1
        )

    def find_top_k(
        self, queries: np.ndarray, excluded_offsets: np.ndarray, excluded: np.ndarray, k: int, thread_count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's best item indices, padded with -1, and their scores, in descending order."""
        shape = len(queries), max(1, min(k, self.size))
        items, scores = np.full(shape, -1, np.int32), np.full(shape, _MIN_SCORE)

        def search_queries(first: int) -> None:
            rows, offsets = (
                slice(first, first + _QUERIES_PER_TASK),
                excluded_offsets[first : first + _QUERIES_PER_TASK + 1],
            )
            mask, scratch = np.zeros(self.size, np.int64), np.empty((1, PANEL_SIZE), np.float32)
            search_top_k(
                queries[rows],
                self._panels,
                offsets,
                excluded,
                mask,
                scores[rows],
                items[rows],
                scratch,
                get_lanes(PANEL_SIZE),
            )

        map_in_threads(search_queries, range(0, len(queries), _QUERIES_PER_TASK), thread_count)
        return items, scores


def build_lists(item_ids: pa.Array, offsets: np.ndarray, items: np.ndarray, values: np.ndarray) -> pa.Array:
    """Return lists of (id, rating), from item indices in compressed sparse row form."""
    entries = pa.StructArray.from_arrays([item_ids.take(items), pa.array(values)], ["id", "rating"])
    return pa.ListArray.from_arrays(offsets.astype(np.int32), entries)


def build_padded_lists(item_ids: pa.Array, items: np.ndarray, scores: np.ndarray) -> pa.Array:
    """Return lists of (id, rating), from rows of item indices that are padded with -1."""
    is_filled = items >= 0
    return build_lists(item_ids, np.append(0, np.cumsum(is_filled.sum(1))), items[is_filled], scores[is_filled])


def compute_top_k(
    queries: pa.Table, items: pa.Table, excluded: pa.Table | None, k: int, dimension: int, thread_count: int
) -> pa.Table:
    """Return lists of (id, rating) for tables of (id, features), without the `excluded` pairs."""
    items = items.take(pc.sort_indices(items["id"]))
    ids = [table["id"].combine_chunks() for table in (queries, items)]
    vectors = [to_matrix(table["features"], dimension) for table in (queries, items)]
    query_indices = item_indices = np.empty(0, np.int32)
    if excluded is not None:
        columns = excluded.columns
        query_indices, item_indices = map_in_threads(
            lambda side: find_indices(columns[side], ids[side]), (0, 1), thread_count
        )
        is_known = (query_indices >= 0) & (item_indices >= 0)
        query_indices, item_indices = (
            (query_indices, item_indices) if is_known.all() else (query_indices[is_known], item_indices[is_known])
        )
    offsets, excluded = sort_by_group(query_indices, len(queries), item_indices)
    best, scores = TopKIndex(vectors[1]).find_top_k(vectors[0], offsets, excluded, k, thread_count)
    return pa.table({"id": ids[0], "recommendations": build_padded_lists(ids[1], best, scores)})
