"""What a model computes for a table of histories, in the driver or in a task. Results have ids, not indices.

`users` has the columns of `get_history_schema`, which are null for an unknown user. A request's further inputs
are columns of lists of item ids.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.graph.histories import Histories, get_list_offsets, to_offsets
from sparkfm.algorithms.graph.scorer import GraphScorer, ItemLists, ListFilter
from sparkfm.algorithms.mf.top_k import build_lists, build_padded_lists
from sparkfm.data.arrow import find_indices
from sparkfm.kernels.mf.arrays import get_row_indices

_EXPLAINED_ENTRIES = 2**16  # history entries in one call, each of which has a query vector


def _find_item_lists(scorer: GraphScorer, lists: pa.ChunkedArray) -> ItemLists:
    indices = find_indices(pc.list_flatten(lists), scorer.item_ids)
    return to_offsets(indices >= 0)[get_list_offsets(lists)], indices[indices >= 0]


@dataclass(frozen=True)
class ListRequest:
    """Returns `id` and `recommendations`. The optional inputs are `excluded` and `candidates`."""

    k: int
    list_filter: ListFilter
    penalty: float | None

    def __call__(self, scorer: GraphScorer, users: pa.Table, thread_count: int) -> pa.Table:
        excluded, candidates = (
            _find_item_lists(scorer, users[name]) if name in users.column_names else None
            for name in ("excluded", "candidates")
        )
        list_filter = self.list_filter._replace(excluded=excluded, user_candidates=candidates)
        histories, query_rows = Histories.from_table(users), scorer.find_query_rows(users["id"])
        best = scorer.rank_items(histories, self.k, list_filter, self.penalty, thread_count, query_rows)
        return pa.table({"id": users["id"], "recommendations": build_padded_lists(scorer.item_ids, *best)})


@dataclass(frozen=True)
class PairRequest:
    """Returns `id`, `item`, and `result` for the input `pairs`: a score, or with `reason_count` a list of reasons."""

    penalty: float | None
    reason_count: int | None = None

    def compute_results(
        self, scorer: GraphScorer, users: pa.Table, rows: np.ndarray, item_ids: pa.ChunkedArray
    ) -> pa.ChunkedArray:
        """Return the result of each pair of an index into `users` and an item."""
        histories, items = Histories.from_table(users), find_indices(item_ids, scorer.item_ids)
        if self.reason_count is None:
            query_rows = scorer.find_query_rows(users["id"])
            return pa.chunked_array([scorer.score_pairs(histories, rows, items, self.penalty, query_rows)])
        batches = np.cumsum(np.diff(histories.offsets)[rows]) // _EXPLAINED_ENTRIES
        parts = [
            scorer.explain_pairs(histories.take_users(rows[batch]), items[batch], self.reason_count, self.penalty)
            for batch in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(batches)) + 1)
        ]
        return pa.chunked_array([build_lists(scorer.item_ids, *part) for part in parts])

    def __call__(self, scorer: GraphScorer, users: pa.Table, _: int) -> pa.Table:
        rows, item_ids = get_row_indices(get_list_offsets(users["pairs"])), pc.list_flatten(users["pairs"])
        results = self.compute_results(scorer, users, rows, item_ids)
        return pa.table({"id": users["id"].take(rows), "item": item_ids, "result": results})


def count_seen_pairs(scorer: GraphScorer, users: pa.Table, _: int) -> pa.Table:
    """Return one row: how many of the distinct input `pairs` have a `known` user and item, and how many are `seen`."""
    histories, (offsets, items) = Histories.from_table(users), _find_item_lists(scorer, users["pairs"])
    rows, item_count = get_row_indices(offsets), len(scorer.item_ids)
    is_seen = np.isin(
        rows.astype(np.int64) * item_count + items,
        get_row_indices(histories.offsets).astype(np.int64) * item_count + histories.items,
    )
    return pa.table({"known": [np.count_nonzero(np.diff(histories.offsets)[rows])], "seen": [is_seen.sum()]})
