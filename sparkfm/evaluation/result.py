"""The result of evaluating a model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

_CALIBRATION_POINTS = 12


@dataclass
class Evaluation:
    metrics: dict[str, Any]  # the entries of metrics.json
    calibration: pd.DataFrame | None = None  # from `compute_calibration`
    sample_lists: pd.DataFrame | None = None  # user, item, score, rank


def compute_calibration(sums: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `predicted` and `actual` values, and the `rows`, in groups of about equal size.

    `sums` has the sums of these three columns for each `bin` of predictions.
    """
    bins = sums.groupby("bin")[["predicted", "actual", "rows"]].sum()
    groups = bins.groupby((bins["rows"].cumsum() - bins["rows"]) * _CALIBRATION_POINTS // bins["rows"].sum()).sum()
    return groups.assign(predicted=groups["predicted"] / groups["rows"], actual=groups["actual"] / groups["rows"])


def add_prefix(prefix: str, metrics: dict[str, Any]) -> dict[str, Any]:
    """Return `metrics` with names such as `knownRmse`."""
    return {prefix + name[0].upper() + name[1:]: value for name, value in metrics.items()}
