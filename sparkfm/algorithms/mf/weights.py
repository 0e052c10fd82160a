"""The exponent and the effective sample size of unequal weights, for the noise estimates."""

import numpy as np

from sparkfm.algorithms.mf.defaults import MAX_LOG_WEIGHT_STD
from sparkfm.data.outliers import ValueHistogram


def _get_log_weights(histogram: ValueHistogram, exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each bin's log weight, and its fraction of the total weight, after raising to `exponent`."""
    log_weights = exponent * np.log(np.maximum(histogram.values, 1e-45))
    totals = histogram.counts * np.exp(log_weights)
    return log_weights, totals / totals.sum()


def select_weight_exponent(histogram: ValueHistogram) -> float:
    """Return the power that weights are raised to: below 1 if they have a long upper tail.

    `variational` treats a weight as a precision, so it would overfit a few ratings with very large weights.
    The standard deviation of the log weights is itself weighted, so rows of negligible weight do not affect it.
    """
    if not len(histogram.values):
        return 1.0
    log_weights, fractions = _get_log_weights(histogram, 1.0)
    std = np.sqrt(fractions @ (log_weights - fractions @ log_weights) ** 2)
    return float(MAX_LOG_WEIGHT_STD / max(std, MAX_LOG_WEIGHT_STD))


def compute_power_mean(histogram: ValueHistogram, exponent: float) -> float:
    return float(np.average(histogram.values**exponent, weights=histogram.counts) ** (1 / exponent))


def compute_effective_fraction(histogram: ValueHistogram, exponent: float) -> float:
    """Return the effective number of edges, from the entropy of the weights, as a fraction of all edges."""
    if not len(histogram.values):
        return 1.0
    log_weights, fractions = _get_log_weights(histogram, exponent)
    return float(np.average(np.exp(log_weights - fractions @ log_weights), weights=histogram.counts))
