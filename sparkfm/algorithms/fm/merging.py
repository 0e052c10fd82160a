"""Merging of replicas that started from the same state and trained on different rows.

The mean of their changes would divide a rare feature's progress by the number of replicas, and the sum would
overshoot on a frequent feature. Let replica j cover the fraction a_j = 1 - exp(-x_j) of the distance to a feature's
optimum, where x_j is its learning rate times the curvature of its rows. A single chain on all their rows would have
covered 1 - exp(-x), so

    change = sum(change_j) * (1 - exp(-x)) / sum(a_j)

x is less than sum(x_j), because a single chain's AdaGrad rate would have decayed further than any replica's.

A replica's *contribution* has the layout of a state, with the last column replaced by three: its passes over the
feature, and a_j of the weight and of the factors. Contributions are summed, in any grouping.
"""

import numpy as np

from sparkfm.algorithms.fm.solver import (
    FACTOR_SQUARES,
    INVERSE_FREQUENCY,
    WEIGHT,
    WEIGHT_SQUARES,
    Hyperparameters,
    Objective,
)

Curvatures = tuple[float, float]  # per squared gradient, of a weight and of factors
EXTRA_COLUMNS = 2
_PASSES = -3


def _compute_progress(
    before: np.ndarray, contribution: np.ndarray, hyperparameters: Hyperparameters, curvatures: Curvatures
) -> list[np.ndarray]:
    """Return the fraction a of each feature's weight, and of its factors, for a contribution."""
    fractions = []
    for squares, precision, curvature in zip(
        (WEIGHT_SQUARES, FACTOR_SQUARES), (hyperparameters.lambda_w, hyperparameters.lambda_v), curvatures, strict=True
    ):
        growth = contribution[..., squares - EXTRA_COLUMNS]
        # AdaGrad's rate is step / sqrt(squares), and this is its mean over the growth of the squares.
        rate = 2 * hyperparameters.step / (np.sqrt(before[..., squares]) + np.sqrt(before[..., squares] + growth))
        fractions.append(-np.expm1(-rate * (curvature * growth + precision * contribution[..., _PASSES])))
    return fractions


def compute_contribution(
    before: np.ndarray,
    after: np.ndarray,
    occurrences: np.ndarray,
    hyperparameters: Hyperparameters,
    curvatures: Curvatures,
) -> np.ndarray:
    """Return a replica's contribution. `occurrences` counts the trained rows of each feature."""
    result = np.empty((*before.shape[:-1], before.shape[-1] + EXTRA_COLUMNS), np.float32)
    np.subtract(after[..., :INVERSE_FREQUENCY], before[..., :INVERSE_FREQUENCY], out=result[..., :_PASSES])
    result[..., _PASSES] = (occurrences * before[..., INVERSE_FREQUENCY].T).T
    result[..., -2], result[..., -1] = _compute_progress(before, result, hyperparameters, curvatures)
    return result


def merge_contributions(
    state: np.ndarray, summed: np.ndarray, hyperparameters: Hyperparameters, curvatures: Curvatures
) -> np.ndarray:
    """Return the next state, given the sum of all replicas' contributions."""
    result = state.copy()
    weight = state.shape[-1] + WEIGHT
    total_progress = _compute_progress(state, summed, hyperparameters, curvatures)
    for columns, combined, replica_sum in zip(
        (slice(weight, weight + 1), slice(weight)), total_progress, np.moveaxis(summed, -1, 0)[-2:], strict=True
    ):
        factor = np.divide(combined, replica_sum, out=np.ones_like(combined), where=replica_sum > 0)
        result[..., columns] += summed[..., columns] * np.minimum(factor, 1)[..., None]
    result[..., WEIGHT_SQUARES:INVERSE_FREQUENCY] += summed[..., weight + 1 : weight + 3]
    return result


def estimate_curvatures(objective: Objective, entries_per_row: float, mean_loss: float) -> Curvatures:
    """Return the curvature per squared gradient. A row's features move together, so their curvatures add.

    For log loss, the curvature equals the squared gradient on average. For squared error, the gradient also contains
    the error. In long rows the factor gradients are aligned, so their mean square underestimates the curvature in that
    direction by up to the rank.
    """
    weight = max(1.0, entries_per_row) / (1.0 if objective.logistic else max(mean_loss, 1e-12))
    return float(weight), float(weight * max(1.0, min(entries_per_row / 4, objective.rank)))
