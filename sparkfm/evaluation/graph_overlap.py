"""Detect that a saved graph recommender was trained on the test rows."""

import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.graph.requests import count_seen_pairs
from sparkfm.algorithms.mf.graph import SIDE_NAMES, USER
from sparkfm.engines.graph.tables import select_users
from sparkfm.estimators.graph.model import GraphRecommenderModel
from sparkfm.evaluation import tables
from sparkfm.evaluation.overlap import MAX_OVERLAP_FRACTION
from sparkfm.evaluation.pair_scoring import convert_ids
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Table


def describe_graph_overlap(model: GraphRecommenderModel, test: Table) -> str | None:
    """Return the evidence that the model's histories have the pairs of `test`, or None."""
    rows, factors = tables.select_columns(test, {name: name for name in SIDE_NAMES}), model.factors
    pairs = tables.group_by_key(convert_ids(model, rows), list(SIDE_NAMES)).select(list(SIDE_NAMES))
    if isinstance(pairs, pa.Table):
        users = select_users(as_table(factors.tables[USER]), pairs["user"], {"pairs": pairs})
        counts = count_seen_pairs(factors.scorer, users, 1)
    else:
        pairs = pairs.toDF("id", "item")
        counts = as_table(factors.run_request(count_seen_pairs, pairs.select("id"), {"pairs": pairs}, 0))
    seen_count, known_count = (pc.sum(counts[name], min_count=0).as_py() for name in ("seen", "known"))
    if seen_count > MAX_OVERLAP_FRACTION * known_count:
        return f"was trained on {seen_count / known_count:.0%} of the test pairs whose ids it knows"
    return None
