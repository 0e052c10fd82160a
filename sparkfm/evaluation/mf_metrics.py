"""Evaluate a matrix factorization model on tables or DataFrames of `user`, `item` and `rating`."""

from functools import partial
from typing import Any

import pandas as pd

from sparkfm.algorithms.mf.graph import USER
from sparkfm.estimators.holdout import split_at_random
from sparkfm.estimators.mf.model import MatrixFactorizationModel
from sparkfm.evaluation import regression, tables
from sparkfm.evaluation.list_metrics import (
    KNOWN_FLAGS,
    LIST_LENGTH,
    count_rows_by_group,
    create_sample_lists,
    evaluate_events,
    is_known,
    prepare_rows,
)
from sparkfm.evaluation.pair_scoring import (
    add_known_flags,
    add_predictions,
)
from sparkfm.evaluation.ranking import compute_ranking_metrics
from sparkfm.evaluation.result import Evaluation, add_prefix, compute_calibration
from sparkfm.spark.frames import Table

_TRAIN_SAMPLE_ROWS = 200_000
_RANKED_USERS = 2000  # for a model of ratings, whose main metric is the RMSE


def _sample_by_key(rows: Table, fraction: float, keys: list[str]) -> Table:
    return rows if fraction >= 1 else split_at_random(rows, fraction, keys, seed=-1)[1]


def _sum_errors(model: MatrixFactorizationModel, rows: Table) -> pd.DataFrame:
    space, rows = (
        model.factors.metadata.space,
        add_known_flags(model, add_predictions(model, rows, "predicted", coldStartStrategy="bias")),
    )
    return regression.sum_errors(rows, "rating", space.mean, space.max_rating - space.min_rating or 1, KNOWN_FLAGS)


def _evaluate_training_rows(model: MatrixFactorizationModel, train: Table) -> Evaluation:
    sample = _sample_by_key(train, _TRAIN_SAMPLE_ROWS / model.factors.metadata.row_count, ["user", "item"])
    sums = _sum_errors(model, sample)
    sums = sums[is_known(sums)]
    rmses = regression.compute_rmses(sums)
    return Evaluation(
        {"trainRmse": rmses["rmse"], "baselineTrainRmse": rmses["baselineRmse"]}, compute_calibration(sums)
    )


def _evaluate_ratings(model: MatrixFactorizationModel, train: Table, test: Table, comparison_model: Any) -> Evaluation:
    """Rows with an unknown id are scored only if `coldStartStrategy` is `bias`."""
    if comparison_model:  # It predicts every row, whatever its strategy, so that both models have the same rows.
        test = add_predictions(comparison_model, test, "compared", coldStartStrategy="bias")
    sums = _sum_errors(model, regression.add_bias_predictions(train, test, model.factors.metadata.space))
    known, unknown = sums[is_known(sums)], sums[~is_known(sums)]
    scores_unknown = model.get_value("coldStartStrategy") == "bias"
    scored = sums if scores_unknown else known
    metrics = regression.compute_rmses(scored) | {"testRows": int(scored["rows"].sum())}
    if not scores_unknown:
        metrics["coldTestRows"] = int(unknown["rows"].sum())
    metrics |= count_rows_by_group(sums)
    for group, group_sums in {"known": known, "unknown": unknown if scores_unknown else unknown[:0]}.items():
        if len(group_sums):
            metrics |= add_prefix(group, regression.compute_rmses(group_sums))
    return Evaluation(metrics, compute_calibration(scored))


def _evaluate_lists_of_ratings(model: MatrixFactorizationModel, train: Table, test: Table) -> dict[str, Any]:
    """Rank for a sample of the users. A test row is relevant if its rating is at least the training mean."""
    relevant = tables.filter_rows(test, tables.get_values(test, "rating") >= model.factors.metadata.space.mean)
    relevant = _sample_by_key(relevant, _RANKED_USERS / model.factors.sizes[USER], ["user"])
    if not tables.count_rows(relevant):
        return {}
    # A model of ratings has no test row whose pair is also in `train`.
    relevant = tables.group_by_key(relevant, ["user", "item"])
    own, popular = (compute_ranking_metrics(model, relevant, train, LIST_LENGTH, flag) for flag in (False, True))
    names = ("ndcg", "precision", "recall", "map")
    metrics = {name: own[name] for name in names} | add_prefix("baseline", {name: popular[name] for name in names})
    return metrics | {"rankedUsers": own["knownTestUsers"] + own["unknownTestUsers"]}


def evaluate_mf(model: MatrixFactorizationModel, train: Table, test: Table | None, comparison_model: Any) -> Evaluation:
    """Evaluate `model` beside the baselines and `comparison_model`, which may be None.

    Without `test`, a model of ratings is evaluated on `train`. That may also have a column `weight`.
    """
    train, *tests = prepare_rows(train, test, model.factors.engine_name)
    if model.get_value("implicitPrefs"):
        evaluation = evaluate_events(model, train, tests[0], comparison_model) if tests else Evaluation({})
    else:
        has_weights = "weight" in train.schema.names
        used = tables.filter_rows(train, tables.get_values(train, "weight") > 0) if has_weights else train
        if tests:
            evaluation, list_metrics = tables.run_evaluations(
                train,
                partial(_evaluate_ratings, model, used, tests[0], comparison_model),
                partial(_evaluate_lists_of_ratings, model, train, tests[0]),
            )
            evaluation.metrics |= list_metrics
        else:
            evaluation = _evaluate_training_rows(model, used)
    evaluation.sample_lists = create_sample_lists(model, train)
    return evaluation
