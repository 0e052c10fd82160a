"""The regression of a side's vectors on its features, from global aggregates.

    x[k] ~ Normal(mean[k] + features . coefficients[k], variance[k])
    coefficients[k][j] ~ Normal(0, variance[k] / (penalty[group(j)] * the group's total variance))

Each group of features has one penalty for the factors and one for the bias. They maximize the evidence (MacKay 1992,
"Bayesian interpolation"), so a group that predicts nothing is shrunk to 0.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import CONSTANT, FIRST_ATTRIBUTE, LOG_DEGREE
from sparkfm.algorithms.mf.state import PriorRegression, SuperstepStats

_MIN_RELATIVE_VARIANCE = 1e-5  # of a group's mean square. Below it, the group is constant up to rounding.
_MAX_PENALTY_RATIO = 4.0  # between iterations
_MAX_PENALTY = 1e15
_EXTRA_FREEDOM = 1.0  # A Gamma prior on the penalties, so that a single unusual vertex cannot support a group.


class PriorRegressor:
    def __init__(self, space: FactorSpace, side: int, gram: np.ndarray, attribute_groups: np.ndarray) -> None:
        self._gram, self._count, self.means = gram, gram[CONSTANT, CONSTANT], gram[CONSTANT] / gram[CONSTANT, CONSTANT]
        self._covariances = gram - self._count * np.outer(self.means, self.means)
        self._groups = np.concatenate([np.zeros(LOG_DEGREE, int), [1, 2], 3 + attribute_groups]).astype(int)
        squares, variances = (np.bincount(self._groups, m.diagonal()) for m in (gram, self._covariances))
        is_varying = variances > _MIN_RELATIVE_VARIANCE * squares
        self._inverse_variances = is_varying * self._count / np.where(is_varying, variances, 1)
        self._coordinates = np.arange(space.rank), np.array([space.rank + side])  # the factors, and the bias
        self._width = space.padded_dimension

    @property
    def feature_count(self) -> int:
        return len(self._gram)

    def predict_cold_intercept(self, regression: PriorRegression) -> np.ndarray:
        """Return the terms other than the attributes', for an id without ratings.

        Its factors are those of degree 0, extrapolated by at most two standard deviations. Its bias is that of the
        mean degree, since a new id may yet become popular.
        """
        log_degrees = np.full(self._width, self.means[LOG_DEGREE])
        std = np.sqrt(max(self._covariances[LOG_DEGREE, LOG_DEGREE], 0) / self._count)
        log_degrees[self._coordinates[0]] = max(self.means[LOG_DEGREE] - 2 * std, 0)
        return regression.coefficients[CONSTANT] + log_degrees * regression.coefficients[LOG_DEGREE]

    def _decompose_covariances(self, penalties: np.ndarray, is_used: np.ndarray | bool) -> Iterator[tuple]:
        """Yield coordinates, the coefficients' prior scales, and the eigenpairs of the scaled covariances."""
        for coordinates, group_penalties in zip(self._coordinates, penalties, strict=True):
            scales = np.sqrt(self._inverse_variances / group_penalties)[self._groups] * is_used
            values, directions = np.linalg.eigh(self._covariances * np.outer(scales, scales))
            yield coordinates, scales[:, None], np.maximum(values, 0)[:, None], directions

    def _center_products(self, stats: SuperstepStats) -> np.ndarray:
        return stats.feature_products - np.outer(self.means, stats.feature_products[CONSTANT])

    def _set_intercept(self, coefficients: np.ndarray) -> np.ndarray:
        """Center the predictions, since the solver estimates their mean."""
        coefficients[CONSTANT] = 0
        coefficients[CONSTANT] = -self.means @ coefficients
        return coefficients

    def create_regression(self, penalties: np.ndarray | None = None) -> PriorRegression:
        """Return zero coefficients, with an earlier model's `penalties` if it had the same groups."""
        default = np.full((2, len(self._inverse_variances)), defaults.INITIAL_PRIOR_PENALTY)
        penalties = penalties if penalties is not None and penalties.shape == default.shape else default
        return PriorRegression(penalties, np.zeros((self.feature_count, self._width)))

    def solve_regression(
        self, regression: PriorRegression, stats: SuperstepStats, columns: slice = slice(None)
    ) -> PriorRegression:
        """Return the ridge regression of the current vectors on the features `columns`."""
        is_used, products = np.zeros(self.feature_count, bool), self._center_products(stats)
        is_used[columns], coefficients = True, np.zeros_like(products)
        for coordinates, scales, values, directions in self._decompose_covariances(regression.penalties, is_used):
            projected = directions.T @ (scales * products[:, coordinates])
            coefficients[:, coordinates] = scales * (directions @ (projected / (values + 1)))
        return replace(regression, coefficients=self._set_intercept(coefficients))

    def compute_explained_squares(self, regression: PriorRegression, stats: SuperstepStats) -> np.ndarray:
        """Return the decrease of each coordinate's sum of squared deviations from the prior mean."""
        coefficients = regression.coefficients
        return (coefficients * (2 * stats.feature_products - self._gram @ coefficients)).sum(0)

    def update_regression(
        self, regression: PriorRegression, stats: SuperstepStats, variances: np.ndarray, learns_penalties: bool
    ) -> PriorRegression:
        """Take one step, given the prior `variances`.

        A vertex with few ratings follows its prior mean, so the ridge solution moves only part of the way. The
        curvature is scaled by the ratings' share of the information, but by no less than half, which cannot diverge.
        """
        shares = np.clip(1 - stats.variance_sum / stats.vertex_count / variances, 1e-4, 1)
        gradient = self._center_products(stats) - self._covariances @ regression.coefficients
        coefficients, freedom, penalties = np.zeros_like(gradient), np.zeros(self._width), regression.penalties.copy()
        decompositions = self._decompose_covariances(regression.penalties, True)
        for group_penalties, (coordinates, scales, values, directions) in zip(penalties, decompositions, strict=True):
            scaled = regression.coefficients[:, coordinates] / np.where(scales > 0, scales, np.inf)
            projected = directions.T @ (scales * gradient[:, coordinates] - scaled)
            scaled += directions @ (projected / (values * (1 + shares[coordinates]) / 2 + 1))
            coefficients[:, coordinates] = scales * scaled
            used_freedom = directions**2 @ (1 - 1 / (values * shares[coordinates] + 1))
            freedom[coordinates] = used_freedom.sum(0)
            if learns_penalties:
                norms = np.bincount(self._groups, (scaled**2 / variances[coordinates]).sum(1))
                ratios = (np.bincount(self._groups, used_freedom.sum(1)) + _EXTRA_FREEDOM) / (norms + 1e-9)
                group_penalties *= np.clip(ratios, 1 / _MAX_PENALTY_RATIO, _MAX_PENALTY_RATIO)
        return PriorRegression(np.minimum(penalties, _MAX_PENALTY), self._set_intercept(coefficients), freedom)


#: The features that fold-in can compute. Only users are embedded from the stored embedding of the other side.
FOLD_IN_COLUMNS = slice(FIRST_ATTRIBUTE), slice(LOG_DEGREE, FIRST_ATTRIBUTE)
