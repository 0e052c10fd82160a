"""Top-k lists in this process, from Arrow tables, with a row for each recommendation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.algorithms.mf.top_k import compute_top_k
from sparkfm.data.arrow import find_indices, to_list_array, to_matrix
from sparkfm.data.resources import get_thread_count
from sparkfm.data.splitting import find_repeats
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.spark.arrow import as_table

_BATCH_PAIRS = 2**16


def explode_lists(user_ids: pa.Array, lists: pa.Table) -> pa.Table:
    """Return `user`, `item`, `score` and `rank` for each entry of `lists`, which has a row for each of `user_ids`."""
    entries = lists["recommendations"].combine_chunks()
    user_indices, (item_ids, scores) = pc.list_parent_indices(entries).to_numpy(), entries.flatten().flatten()
    ranks = np.arange(len(user_indices)) - entries.offsets.to_numpy()[user_indices] + 1
    return pa.table(
        {"user": user_ids.take(user_indices), "item": item_ids, "score": scores, "rank": ranks.astype("i4")}
    )


def rank_items(user_ids: pa.Array, user_features: np.ndarray, items: pa.Table, exclude: pa.Table, k: int) -> pa.Table:
    """Return `user`, `item`, `score` and `rank` for the `k` best `items`, a table of `id` and `features`."""
    queries = pa.table({"id": user_ids, "features": to_list_array(user_features)})
    return explode_lists(
        user_ids, compute_top_k(queries, items, exclude, k, user_features.shape[1], get_thread_count())
    )


def _rank_pairs(user_ids: pa.Array, user_features: np.ndarray, items: pa.Table, pairs: pa.Table, k: int) -> pa.Table:
    items = items.sort_by("id")  # The order of the ids breaks ties.
    item_ids, item_features = items["id"].combine_chunks(), to_matrix(items["features"], user_features.shape[1])
    rows, columns = find_indices(pairs["user"], user_ids), find_indices(pairs["item"], item_ids)
    codes = np.unique((rows.astype(np.int64) * len(items) + columns)[(rows >= 0) & (columns >= 0)])
    rows, columns = np.divmod(codes, len(items))
    scores = np.empty(len(codes), np.float32)
    for start in range(0, len(codes), _BATCH_PAIRS):
        batch = slice(start, start + _BATCH_PAIRS)
        scores[batch] = np.einsum("pk,pk->p", user_features[rows[batch]], item_features[columns[batch]])
    ranks = (np.arange(len(rows)) - np.searchsorted(rows, rows) + 1).astype(np.int32)
    best = np.lexsort((-scores, rows))[ranks <= k]
    ids = {"user": user_ids.take(rows[best]), "item": item_ids.take(columns[best])}
    return pa.table(ids | {"score": scores[best], "rank": ranks[ranks <= k]})


def recommend_in_memory(
    factors: FactorTables, users: pa.Table, k: int, exclude: pa.Table, candidates: pa.Table | None, keep_unknown: bool
) -> pa.Table:
    """Return the rows of `rank_items` for `users`. The tables' id columns are `user` and `item`."""
    known_users, items = (as_table(factors.tables[side]).select(["id", "features"]) for side in (USER, ITEM))
    user_ids = pc.unique(users["user"]).drop_null()
    indices = find_indices(user_ids, known_users["id"].combine_chunks())
    if not keep_unknown:
        user_ids, indices = user_ids.filter(pa.array(indices >= 0)), indices[indices >= 0]
    known_features = to_matrix(known_users["features"], factors.metadata.space.dimension)
    features = np.vstack([known_features, factors.metadata.cold_features[USER]])[indices].astype(np.float32)
    if candidates is not None and "user" in candidates.column_names:
        pairs = candidates.filter(pa.array(~find_repeats(candidates, exclude, ["user", "item"])))
        return _rank_pairs(user_ids, features, items, pairs, k)
    if candidates is not None:
        items = items.filter(pa.array(find_indices(items["id"], pc.unique(candidates["item"])) >= 0))
    return rank_items(user_ids, features, items, exclude.select(["user", "item"]), k)
