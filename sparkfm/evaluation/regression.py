"""Metrics of predicted numbers."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.evaluation import tables
from sparkfm.evaluation.tables import get_values
from sparkfm.spark.frames import Table

#: In ratings: a bias is the sum of its residuals, over their count plus this.
BIAS_DAMPING = 5
_BINS_PER_SCALE = 100
#: The key in metrics.json for each sum of squared errors.
_METRIC_NAMES = {"error": "rmse", "baseline": "baselineRmse", "bias": "biasRmse", "compared": "comparedRmse"}


def add_bias_predictions(train: Table, test: Table, space: FactorSpace) -> Table:
    """Add `bias` to `test`: mean + item bias + user bias, estimated in that order from the ratings of `train`."""
    train = tables.set_column(train, "residual", get_values(train, "rating") - space.mean)
    for key in ("item", "user"):
        sums, name = tables.group_by_key(train, [key], "residual"), f"{key}_bias"
        biases = tables.set_column(sums, name, get_values(sums, "sum") / (get_values(sums, "count") + BIAS_DAMPING))
        test = tables.look_up_column(test, key, biases, name, 0.0)
        if key == "item":
            train = tables.look_up_column(train, key, biases, name, 0.0)
            train = tables.set_column(train, "residual", get_values(train, "residual") - get_values(train, name))
    predictions = get_values(test, "item_bias") + get_values(test, "user_bias") + space.mean
    return tables.set_column(test, "bias", tables.clip_values(predictions, space.min_rating, space.max_rating))


def sum_errors(rows: Table, label_name: str, mean: float, scale: float, keys: Sequence[str] = ()) -> pd.DataFrame:
    """Return the sums of squared errors for each combination of `keys` and each `bin` of predictions.

    `rows` has `predicted`, and may have `bias` and `compared`. The baseline predicts `mean`.
    """
    labels, predicted = get_values(rows, label_name), get_values(rows, "predicted").astype("double")
    predictions: dict[str, Any] = {"error": predicted, "baseline": mean}
    predictions |= {name: get_values(rows, name) for name in ("bias", "compared") if name in rows.schema.names}
    terms = {name: (labels - values) ** 2 for name, values in predictions.items()}
    groups = {"bin": tables.get_functions(rows).floor((predicted - mean) * (_BINS_PER_SCALE / scale))}
    groups |= {key: get_values(rows, key) for key in keys}
    return tables.sum_by_group(rows, groups, terms | {"predicted": predicted, "actual": labels})


def compute_rmses(sums: pd.DataFrame) -> dict[str, Any]:
    """Return the RMSE of each kind of prediction in the result of `sum_errors`, or None without rows."""
    row_count = sums["rows"].sum()
    return {
        metric: math.sqrt(sums[name].sum() / row_count) if row_count else None
        for name, metric in _METRIC_NAMES.items()
        if name in sums
    }
