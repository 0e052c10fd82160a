"""MLlib's summary of a classifier's predictions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfm.errors import InputError
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import get_column

_BINS_PER_LOG_ODDS = 200  # Ties within a bin change the area under the ROC curve by about 1e-6.


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)


class FMClassificationSummary:
    """The attributes of MLlib's class. The rows are aggregated on first use. Lists are in the order of `labels`."""

    def __init__(self, model: Any, dataset: DataFrame, objective_history: Sequence[float] = ()) -> None:
        self.labelCol, self.weightCol = model.get_value("labelCol"), model.get_value("weightCol") or ""
        self.predictionCol = model.get_value("predictionCol") or "prediction"
        self.scoreCol = model.get_value("probabilityCol") or "probability"
        model = model.copy().setParams(predictionCol=self.predictionCol, probabilityCol=self.scoreCol)
        self.predictions, self.labels = model.transform(dataset), model.classes
        self.objectiveHistory, self.totalIterations = list(objective_history), len(objective_history)

    def _sum_weights(self, key: Column) -> pd.DataFrame:
        """Return the total weight for each value of `key` (rows) and each class (columns)."""
        label = get_column(self.labelCol).cast("string" if isinstance(self.labels[0], str) else "double")
        weight = get_column(self.weightCol).cast("double") if self.weightCol else F.lit(1.0)
        groups = self.predictions.groupBy(key.alias("key"), label.alias("label")).agg(F.sum(weight).alias("weight"))
        sums = to_arrow(groups).to_pandas()
        if len(unknown := sums["label"][~sums["label"].isin(self.labels)]):
            raise InputError(f"{self.labelCol!r} contains {unknown.iloc[0]!r}, which is no class of the model.")
        return sums.pivot(index="key", columns="label", values="weight").reindex(columns=self.labels).fillna(0.0)

    @cached_property
    def _confusion(self) -> np.ndarray:
        """The weights by predicted class (rows) and label (columns)."""
        return self._sum_weights(get_column(self.predictionCol)).reindex(self.labels, fill_value=0.0).to_numpy()

    @cached_property
    def _curves(self) -> pd.DataFrame:
        """The rates at each threshold, in descending order."""
        if len(self.labels) > 2:
            raise InputError(f"Curves over thresholds need two classes, but the model has {len(self.labels)}.")
        scores = vector_to_array(get_column(self.scoreCol))
        sums = self._sum_weights(F.floor(F.log(scores[1] / scores[0]) * _BINS_PER_LOG_ODDS)).sort_index(ascending=False)
        false_positives, true_positives = sums.cumsum().to_numpy().T
        precision = _divide(true_positives, true_positives + false_positives)
        recall = true_positives / (true_positives[-1] or 1)
        return pd.DataFrame(
            {
                "threshold": 1 / (1 + np.exp(-sums.index.to_numpy() / _BINS_PER_LOG_ODDS)),
                "FPR": false_positives / (false_positives[-1] or 1),
                "TPR": recall,
                "recall": recall,
                "precision": precision,
                "F-Measure": _divide(2 * precision * recall, precision + recall),
            }
        )

    def _create_curve(self, x_name: str, y_name: str, *first_points: list[float]) -> DataFrame:
        points = [*first_points, *self._curves[[x_name, y_name]].to_numpy().tolist()]
        return self.predictions.sparkSession.createDataFrame(points, [x_name, y_name])

    def _average_by_label(self, values: list[float]) -> float:
        return float(np.average(values, weights=self._confusion.sum(axis=0)))

    @property
    def roc(self) -> DataFrame:
        return self._create_curve("FPR", "TPR", [0.0, 0.0])

    @property
    def pr(self) -> DataFrame:
        return self._create_curve("recall", "precision", [0.0, float(self._curves["precision"][0])])

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        return self._create_curve("threshold", "F-Measure")

    @property
    def precisionByThreshold(self) -> DataFrame:
        return self._create_curve("threshold", "precision")

    @property
    def recallByThreshold(self) -> DataFrame:
        return self._create_curve("threshold", "recall")

    @property
    def areaUnderROC(self) -> float:
        x, y = (np.append(0, self._curves[name]) for name in ("FPR", "TPR"))
        return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)

    @property
    def precisionByLabel(self) -> list[float]:
        return _divide(self._confusion.diagonal(), self._confusion.sum(axis=1)).tolist()

    @property
    def recallByLabel(self) -> list[float]:
        return _divide(self._confusion.diagonal(), self._confusion.sum(axis=0)).tolist()

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        matrix = self._confusion
        return _divide(matrix.sum(axis=1) - matrix.diagonal(), matrix.sum() - matrix.sum(axis=0)).tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        precision, recall = np.array(self.precisionByLabel), np.array(self.recallByLabel)
        return _divide((1 + beta**2) * precision * recall, beta**2 * precision + recall).tolist()

    @property
    def accuracy(self) -> float:
        return self._average_by_label(self.recallByLabel)

    @property
    def weightedPrecision(self) -> float:
        return self._average_by_label(self.precisionByLabel)

    @property
    def weightedFalsePositiveRate(self) -> float:
        return self._average_by_label(self.falsePositiveRateByLabel)

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        return self._average_by_label(self.fMeasureByLabel(beta))

    truePositiveRateByLabel = recallByLabel
    weightedRecall = weightedTruePositiveRate = accuracy
