"""Correction of a classifier's intercept, so that its mean probability is the training rate.

AdaGrad divides each gradient by a sum that includes its own square. This damps the large gradients of a rare class
more than the small ones of the others, and leaves the rare class's probability too low.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkfm.algorithms.fm import defaults
from sparkfm.algorithms.fm.solver import compute_margins, compute_probabilities
from sparkfm.data.sparse_rows import LabeledRows

_MAX_STEPS = 20


def _to_class_fractions(mean_label: Any) -> np.ndarray:
    return np.array([1 - mean_label, mean_label]) if np.ndim(mean_label) == 0 else mean_label


def compute_intercept_shift(draws: Sequence[np.ndarray], shuffled: LabeledRows, mean_label: Any) -> Any:
    """Return what to add to the intercept of all `draws`, from a sample of the training rows `shuffled`."""
    expected = _to_class_fractions(mean_label)
    max_rows = max(defaults.CALIBRATION_CLASS_ROWS, defaults.MAX_CALIBRATION_OUTPUTS // np.size(mean_label))
    row_count = min(shuffled.size, max_rows, defaults.CALIBRATION_CLASS_ROWS / max(expected.min(), 1e-12))
    sample = shuffled.slice_rows(0, int(row_count))
    # Each draw scores a part of a large sample, which estimates the same mean at the cost of one draw.
    part_count = len(draws) if sample.size > defaults.CALIBRATION_CLASS_ROWS else 1
    parts = [
        sample.slice_rows(*(sample.size * (index % part_count + side) // part_count for side in (0, 1)))
        for index in range(len(draws))
    ]
    margins = np.concatenate([compute_margins(draw, part.rows) for draw, part in zip(draws, parts, strict=True)])
    return solve_intercept_shift(margins, np.concatenate([part.weights for part in parts]), mean_label)


def solve_intercept_shift(margins: np.ndarray, weights: np.ndarray, mean_label: Any) -> Any:
    """Return what to add to `margins` so that their weighted mean probability is `mean_label`."""
    expected, shift = _to_class_fractions(mean_label), np.zeros(np.shape(mean_label))
    weights = weights.astype(float) / weights.sum(dtype=float)
    for _ in range(_MAX_STEPS):
        actual = _to_class_fractions(np.einsum("r,r...", weights, compute_probabilities(margins + shift)))
        log_ratios = np.log(np.maximum(expected, 1e-12) / np.maximum(actual, 1e-12))
        if np.abs(log_ratios).max() < defaults.CALIBRATION_TOLERANCE:
            break
        shift += log_ratios if shift.ndim else log_ratios[1] - log_ratios[0]  # iterative scaling
    return shift
