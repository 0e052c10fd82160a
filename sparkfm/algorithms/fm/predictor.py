"""Prediction with a trained factorization machine."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.encoding.labels import LabelEncoding
from sparkfm.algorithms.fm.solver import predict_draws, predict_rows
from sparkfm.data.sparse_rows import SparseRows
from sparkfm.errors import InputError


class Scores(NamedTuple):
    outputs: np.ndarray  # the members' mean of `predict_rows`
    labels: np.ndarray
    stds: np.ndarray | None = None


def _divide_by_thresholds(outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return a score for each class, on a new last axis if `outputs` are probabilities of class 1."""
    probabilities = outputs if len(thresholds) > 2 else np.stack([1 - outputs, outputs], axis=-1)
    return probabilities / np.maximum(thresholds, 1e-300)


def compute_majority_vote(outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the class with most votes, from the `predict_rows` of each model. Their mean breaks a tie."""
    scores = _divide_by_thresholds(outputs, thresholds)
    votes = (scores.argmax(axis=-1)[..., None] == np.arange(len(thresholds))).sum(axis=0)
    return np.where(votes == votes.max(axis=1, keepdims=True), scores.mean(axis=0), -1).argmax(axis=1)


@dataclass(frozen=True)
class FMPredictor:
    encoder: Encoder
    label_encoding: LabelEncoding
    members: list[list[np.ndarray]]  # the draws of each independent model
    rank: int
    voting: bool = False
    threshold: float = 0.5
    thresholds: list[float] | None = None  # The class with the largest probability / threshold is predicted.

    @property
    def columns(self) -> list[str]:
        """The names of the input columns."""
        return list(self.encoder.columns)

    def require_draws(self, origin: str) -> None:
        """Raise InputError if the model has too few draws for the standard deviation that `origin` requests."""
        if sum(map(len, self.members)) < 2:
            raise InputError(
                f"{origin} needs a model with several draws, but this one has one. Train with solver='sgld' and "
                "numDraws of at least 2, and with a factorSize at which two draws fit 256 MiB."
            )

    def score_table(self, table: pa.Table, includes_std: bool = False) -> Scores:
        return self.score_rows(self.encoder.encode_rows(table), includes_std)

    def score_rows(self, rows: SparseRows, includes_std: bool = False) -> Scores:
        """Score each row. The standard deviation over the draws is of the label, or of the predicted class."""
        encoding = self.label_encoding
        outputs = np.array([predict_rows(draws, rows, encoding.logistic) for draws in self.members])
        mean = outputs.sum(axis=0) / len(outputs)
        encoded, stds = self._select_classes(outputs, mean) if encoding.logistic else mean, None
        if includes_std:
            stds = predict_draws([draw for draws in self.members for draw in draws], rows, encoding.logistic).std(
                axis=0, ddof=1
            )
            stds = stds[np.arange(len(stds)), encoded] if encoding.output_shape else stds
            stds = stds if encoding.logistic else stds * encoding.scale
        return Scores(mean, encoding.restore_labels(encoded), stds)

    def _select_classes(self, outputs: np.ndarray, mean: np.ndarray) -> np.ndarray:
        if mean.ndim == 1 and not (self.voting or self.thresholds):
            return (mean > self.threshold).view(np.int8)
        default = [1 - self.threshold, self.threshold] if mean.ndim == 1 else [1.0] * mean.shape[1]
        thresholds = np.array(self.thresholds or default)
        if self.voting:
            return compute_majority_vote(outputs, thresholds)
        return _divide_by_thresholds(mean, thresholds).argmax(axis=1)
