"""Updates of a trained model on new rows alone.

In Laplace's approximation, the old rows act as a Gaussian prior around the old parameters, with the precision
h = lambda + their curvature. If the new rows have the curvature c, gradient flow from the old parameters reaches the
mode of the posterior at the time log(1 + c / h) / c. So an update is an ordinary chain without a prior, whose initial
AdaGrad sums make each feature's learning rates add up to that time. It runs on every engine.

A diagonal curvature ignores that a row's features move together, so that their sum would fit the new rows alone. The
chain therefore runs at higher rates, each feature retains a fraction of its change, and the intercept is corrected.

A model's *statistics* have for each feature the curvature of its weight, that of its factors, and its row count.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sparkfm.algorithms.fm import defaults
from sparkfm.algorithms.fm.calibration import solve_intercept_shift
from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.solver import (
    INVERSE_FREQUENCY,
    WEIGHT_SQUARES,
    Hyperparameters,
    average_draws,
    compute_margins,
    predict_rows,
)
from sparkfm.data.sparse_rows import LabeledRows

_INITIAL_SQUARES = np.array([defaults.INITIAL_WEIGHT_SQUARES, defaults.INITIAL_FACTOR_SQUARES], np.float32)


def compute_statistics(accumulators: np.ndarray, history: pd.DataFrame, logistic: bool) -> np.ndarray:
    """Return the statistics of a fit from scratch. Its squared gradients estimate the curvature, as in a merge."""
    divisor = history["passes"].iloc[-1] * (1.0 if logistic else max(history["loss"].mean(), 1e-12))
    curvatures = np.maximum(accumulators[..., :2] - _INITIAL_SQUARES, 0) / np.float32(max(divisor, 1e-12))
    return np.concatenate([curvatures, np.round(1 / accumulators[..., 2:])], axis=-1)


@dataclass(frozen=True)
class WarmStart:
    encoder: Encoder
    draws: list[np.ndarray]
    statistics: np.ndarray
    hyperparameters: Hyperparameters
    passes: int

    def list_update_specs(self, min_count: int | None) -> list[FieldSpec]:
        """Return the specs for the new rows. By default a single row gives a new category a feature.

        Its next rows may arrive one at a time. The exception is a column of mostly unique values.
        """
        counts, specs, start = self.statistics.reshape(len(self.statistics), -1)[:, -1], [], 0
        for field in self.encoder.fields:
            is_unique = counts[start] > defaults.MAX_POOLED_FRACTION * counts[start : start + field.width].sum()
            specs.append(replace(field.spec, min_count=min_count or (field.spec.min_count if is_unique else 1)))
            start += field.width
        return specs

    def extend_features(self, encoder: Encoder) -> WarmStart:
        """Return this for `encoder`, whose fields have more features. A new category starts as the pooled one."""
        sources, is_new, start = [], [], 0
        for old, new in zip(self.encoder.fields, encoder.fields, strict=True):
            added = np.full(new.width - old.width, start if old.has_pool else -1)
            sources += [np.arange(start, start + old.width), added]
            is_new += [np.zeros(old.width, bool), np.ones(len(added), bool)]
            start += old.width
        rows = np.concatenate([*sources, [start]])
        draws, statistics = [draw[rows] for draw in self.draws], self.statistics[rows]
        for draw in draws:
            draw[rows < 0] = 0
        statistics[np.concatenate([*is_new, [False]])] = 0
        return replace(self, encoder=encoder, draws=draws, statistics=statistics)

    def _estimate_curvatures(self, counts: np.ndarray) -> np.ndarray:
        """Return the curvatures of `counts` new rows of each feature."""
        totals, smoothing = self.statistics[:-1].sum(axis=0, dtype=float), defaults.UPDATE_SMOOTHING_ROWS
        means = totals[..., :2] / np.maximum(totals[..., 2:], 1)
        return counts * (self.statistics[..., :2] + smoothing * means) / (self.statistics[..., 2:] + smoothing)

    def _get_prior_precisions(self) -> np.ndarray:
        """Return the prior's part of each feature's two precisions."""
        _, lambda0, lambda_w, lambda_v, _ = self.hyperparameters
        priors = np.full(self.statistics[..., :2].shape, [lambda_w, lambda_v])
        priors[-1, ..., 0] = lambda0
        return np.maximum(priors, 1e-12)

    def _compute_update_fractions(self, counts: np.ndarray) -> np.ndarray:
        """Return the fraction of the chain's change that each feature retains, for `counts` new rows of it."""
        weighted = defaults.UPDATE_ROW_WEIGHT * np.maximum(counts, 1)
        return weighted / (weighted + self.statistics[..., 2:])

    def initialize_state(self, state: np.ndarray, counts: np.ndarray) -> None:
        """Set `state` to the old parameters, with the learning rates for `counts` new rows of each feature."""
        counts = counts.reshape(-1, *[1] * (state.ndim - 1))
        precisions = self.statistics[..., :2] * defaults.UPDATE_CURVATURE_SCALES + self._get_prior_precisions()
        curvatures = np.maximum(self._estimate_curvatures(counts) * defaults.UPDATE_CURVATURE_SCALES, 1e-9 * precisions)
        rates = defaults.UPDATE_TIME_SCALE * np.log1p(curvatures / precisions) / curvatures / self.passes
        rates /= self._compute_update_fractions(counts)
        state[..., :WEIGHT_SQUARES] = average_draws(self.draws)
        state[..., WEIGHT_SQUARES:INVERSE_FREQUENCY] = np.clip(
            (self.hyperparameters.step / rates) ** 2, _INITIAL_SQUARES, defaults.FROZEN_SQUARES
        )
        state[..., INVERSE_FREQUENCY:] = 1 / (counts + 1)  # Without a prior, it only carries the counts.

    def _compute_intercept_shift(
        self, old: np.ndarray, new: np.ndarray, counts: np.ndarray, sample: LabeledRows, mean_label: Any, logistic: bool
    ) -> Any:
        """Return the shift of the intercept of `new` at which the mean output on all rows is their mean label.

        `sample` is of the new rows. It represents the old rows too, if each feature's change is multiplied by the
        ratio of its old frequency to its new one.
        """
        old_counts = self.statistics[..., 2:]
        old_total, new_total = old_counts[-1].max(), counts[-1].max()
        ratios = old_counts / old_total * new_total / np.maximum(counts, 1)
        margins = np.concatenate([compute_margins(draw, sample.rows) for draw in (old + (new - old) * ratios, new)])
        weights = np.outer([old_total, new_total], sample.weights.astype(float)).ravel()
        old_mean = np.average(predict_rows([old], sample.rows, logistic), axis=0, weights=sample.weights)
        expected = old_mean + (mean_label - old_mean) * new_total / (old_total + new_total)
        if logistic:
            return solve_intercept_shift(margins, weights, expected)
        return expected - np.average(margins, weights=weights)

    def apply_update(
        self, trained: np.ndarray, accumulators: np.ndarray, sample: LabeledRows, mean_label: Any, logistic: bool
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the draws and the statistics after the chain that ended in the draw `trained`.

        `sample` and `mean_label` are of the new rows.
        """
        counts = np.round(1 / accumulators[..., 2:]) - 1
        statistics = self.statistics + np.concatenate([self._estimate_curvatures(counts), counts], axis=-1)
        # The draws move with their mean, and contract as the posterior's precision grows.
        priors = self._get_prior_precisions()
        ratios = np.sqrt((self.statistics[..., :2] + priors) / (statistics[..., :2] + priors)).astype(np.float32)
        contraction, mean = ratios[..., [1] * (trained.shape[-1] - 1) + [0]], average_draws(self.draws)
        new_mean = mean + (trained - mean) * self._compute_update_fractions(counts).astype(np.float32)
        if sample.size and self.hyperparameters.lambda0 <= defaults.MAX_CALIBRATED_LAMBDA_0:
            new_mean[-1, ..., -1] += self._compute_intercept_shift(mean, new_mean, counts, sample, mean_label, logistic)
        return [new_mean + (draw - mean) * contraction for draw in self.draws], statistics.astype(np.float32)
