"""A graph model's top-k lists in this process, from Arrow tables, with a row for each recommendation."""

import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.graph.requests import ListRequest
from sparkfm.algorithms.graph.scorer import ListFilter, validate_list_length
from sparkfm.algorithms.mf.graph import SIDE_NAMES, USER
from sparkfm.data.arrow import find_indices
from sparkfm.data.resources import get_thread_count
from sparkfm.engines.graph.tables import GraphTables, select_users
from sparkfm.engines.mf.local_top_k import explode_lists
from sparkfm.spark.arrow import as_table


def recommend_in_memory(
    tables: GraphTables, users: pa.Table, k: int, exclude: pa.Table, candidates: pa.Table | None, penalty: float | None
) -> pa.Table:
    """Return the rows of `explode_lists` for `users`. The arguments' id columns are `user` and `item`."""
    pairs, list_filter = {"excluded": exclude.select(SIDE_NAMES)}, ListFilter()
    if candidates is not None and "user" in candidates.column_names:
        pairs["candidates"] = candidates.select(SIDE_NAMES)
    elif candidates is not None:
        indices = find_indices(pc.unique(candidates["item"]), tables.scorer.item_ids)
        list_filter = ListFilter.from_options(True, indices[indices >= 0], None, None)
    histories = select_users(as_table(tables.tables[USER]), users["user"], pairs)
    lists = ListRequest(validate_list_length(k), list_filter, penalty)(tables.scorer, histories, get_thread_count())
    return explode_lists(lists["id"].combine_chunks(), lists)
