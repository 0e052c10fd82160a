"""Evaluate a recommending model's lists on tables or DataFrames of `user`, `item` and `rating`."""

from typing import Any

import pandas as pd
import pyarrow as pa

from sparkfm.algorithms.mf.graph import USER
from sparkfm.estimators.graph.model import GraphRecommenderModel
from sparkfm.estimators.recommending_model import RecommendingModel
from sparkfm.evaluation import tables
from sparkfm.evaluation.pair_scoring import (
    add_known_flags,
    convert_ids,
    recommend_rows,
    select_vertices,
)
from sparkfm.evaluation.ranking import compute_ranking_metrics, select_relevant_pairs
from sparkfm.evaluation.result import Evaluation, add_prefix
from sparkfm.spark.arrow import collect_if_small
from sparkfm.spark.frames import Table, as_frame

LIST_LENGTH = 10
_SAMPLE_USERS = _SAMPLE_ITEMS = 5
KNOWN_FLAGS = ("known_user", "known_item")


def is_known(sums: pd.DataFrame) -> pd.Series:
    return sums["known_user"] & sums["known_item"]


def count_rows_by_group(sums: pd.DataFrame) -> dict[str, int]:
    groups = {"known": is_known(sums), "unknown": ~is_known(sums)}
    groups |= {"unknownUser": ~sums["known_user"], "unknownItem": ~sums["known_item"]}
    return {f"{name}TestRows": int(sums["rows"][is_member].sum()) for name, is_member in groups.items()}


def evaluate_events(
    model: RecommendingModel, train: Table, test: Table, comparison_model: Any = None, min_rating: float | None = None
) -> Evaluation:
    """Rank for all test users. A test row is relevant from `min_rating` on, or without one above 0."""
    ratings = tables.get_values(test, "rating")
    is_relevant = ratings > 0 if min_rating is None else ratings >= min_rating
    relevant = select_relevant_pairs(tables.filter_rows(test, is_relevant), train)
    metrics, popular = (compute_ranking_metrics(model, relevant, train, LIST_LENGTH, flag) for flag in (False, True))
    for group in ("known", "unknown"):
        if f"{group}Ndcg" in popular:
            metrics[f"{group}BaselineNdcg"] = popular[f"{group}Ndcg"]
    metrics |= add_prefix(
        "baseline", {name: popular[name] for name in ("ndcg", "precision", "recall", "map", "coverage")}
    )
    if comparison_model:
        other = comparison_model.copy()
        if other.hasParam(name := "coldStartStrategy"):  # Both models give unknown users a list, or neither does.
            other.setParams(coldStartStrategy=model.get_value(name) if model.hasParam(name) else "bias")
        rows = convert_ids(other, relevant), convert_ids(other, train)
        metrics["comparedNdcg"] = compute_ranking_metrics(other, *rows, LIST_LENGTH)["ndcg"]
    test = add_known_flags(model, test)
    counts = tables.sum_by_group(test, {name: tables.get_values(test, name) for name in KNOWN_FLAGS}, {})
    return Evaluation(metrics | {"testRows": int(counts["rows"].sum())} | count_rows_by_group(counts))


def create_sample_lists(model: RecommendingModel, train: Table) -> pd.DataFrame:
    first_users = tables.take_first_rows(select_vertices(model, USER, train), ["user"], _SAMPLE_USERS)
    users = first_users if isinstance(train, pa.Table) else as_frame(train.sparkSession, first_users)
    history = train if isinstance(train, pa.Table) else train.join(users, "user", "semi")
    lists = recommend_rows(model, users, _SAMPLE_ITEMS, history)
    return tables.take_first_rows(lists, ["user", "rank"], _SAMPLE_USERS * _SAMPLE_ITEMS).to_pandas()


def prepare_rows(train: Table, test: Table | None, engine_name: str) -> list[Table]:
    """Return `train`, and `test` if there is one, with `rating`: 1 for events without one."""
    inputs = [rows for rows in (train, test) if rows is not None]
    inputs = [rows if "rating" in rows.schema.names else tables.set_column(rows, "rating", 1.0) for rows in inputs]
    if isinstance(train, pa.Table) or engine_name != "local":
        return inputs
    collected = [collect_if_small(rows) for rows in inputs]  # Spark's joins would take longer than a small fit.
    return inputs if any(table is None for table in collected) else collected


def evaluate_recommender(
    model: GraphRecommenderModel, train: Table, test: Table | None, comparison_model: Any
) -> Evaluation:
    """Evaluate `model` beside the popular items. With stars, only a liked test row is relevant."""
    min_rating = model.chosenParams["minRating"] if test is not None and "rating" in test.schema.names else None
    train, *tests = prepare_rows(train, test, model.factors.engine_name)
    evaluation = evaluate_events(model, train, tests[0], comparison_model, min_rating) if tests else Evaluation({})
    evaluation.sample_lists = create_sample_lists(model, train)
    return evaluation
