"""`variational`: mean-field variational Bayes, which maximizes the evidence lower bound of

    rating ~ Normal(x . z, noise_variance / weight)        x[k] ~ Normal(prior_mean[k], prior_variance[k])

Each vertex has a mean and a diagonal variance. The noise and each side's priors are estimated from the global
aggregates, so a vertex's penalty is `noise_variance / prior_variance` (Lim and Teh 2007, "Variational
Bayesian approach to movie rating prediction"). `prior_regression` adds a term for each vertex to the prior mean.
"""

from dataclasses import dataclass, replace

import numpy as np

from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.graph import ITEM, SIDES, USER
from sparkfm.algorithms.mf.solvers.base import SolverConfig
from sparkfm.algorithms.mf.solvers.penalties import MIN_VARIANCE, create_problem
from sparkfm.algorithms.mf.solvers.prior_regression import FOLD_IN_COLUMNS
from sparkfm.algorithms.mf.solvers.rotation import compute_rotation, rotate_stats
from sparkfm.algorithms.mf.state import PriorRegression, RidgeProblem, SolverState, SuperstepStats
from sparkfm.algorithms.mf.steps import RidgeStep


def _get_regression(state: SolverState, side: int) -> PriorRegression | None:
    return state.regressions[side] if state.regressions else None


@dataclass
class VariationalSolver:
    config: SolverConfig

    def _estimate_noise(self, stats: SuperstepStats) -> float:
        return max(float(stats.error / stats.edge_count) / self.config.effective_fraction, MIN_VARIANCE)

    def estimate_prior(
        self, side: int, stats: SuperstepStats, regression: PriorRegression | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance. Signed factors have mean 0, so that they do not act as biases."""
        space, count = self.config.space, stats.vertex_count
        mean = stats.vector_sum / count * space.make_vector(side, space.nonnegative, 1)
        variance = (stats.vector_squares + stats.variance_sum) / count - mean**2
        if regression:
            explained = self.config.regressors[side].compute_explained_squares(regression, stats)
            variance = (variance * count - explained) / np.maximum(count - regression.freedom, 1)
        return mean, np.maximum(variance, MIN_VARIANCE)

    def _create_prior_problem(
        self, side: int, stats: SuperstepStats, regression: PriorRegression | None, noise_variance: float
    ) -> RidgeProblem:
        mean, variance = self.estimate_prior(side, stats, regression)
        return RidgeProblem(self.config.space.make_vector(side, 1, 1) * noise_variance / variance, 0 * mean, mean)

    def solve_regression(self, side: int, state: SolverState, columns: slice) -> PriorRegression:
        """Return the regression of the current vectors on only the features `columns`."""
        regressor = self.config.regressors[side]
        regression = _get_regression(state, side) or regressor.create_regression()
        return regressor.solve_regression(regression, state.stats[side], columns)

    def _should_rotate(self, iteration: int) -> bool:
        return iteration in defaults.ROTATION_ITERATIONS and not (self.config.is_warm or self.config.space.nonnegative)

    def continue_state(self, state: SolverState, previous: SolverState) -> SolverState:
        if not self.config.regressors:
            return replace(state, stats=previous.stats)
        stats, regressions = [], []
        for side, (regressor, new, old) in enumerate(
            zip(self.config.regressors, state.stats, previous.stats, strict=True)
        ):
            # The features have changed with the graph, so the moments are those of the initial vectors.
            sums = {
                name: getattr(new, name)
                for name in ("vertex_count", "vector_sum", "vector_squares", "feature_products")
            }
            stats.append(replace(old, variance_sum=old.variance_sum * new.vertex_count / old.vertex_count, **sums))
            penalties = previous.regressions[side].penalties if previous.regressions else None
            regressions.append(regressor.solve_regression(regressor.create_regression(penalties), new))
        return replace(state, stats=tuple(stats), regressions=tuple(regressions))

    def _create_problem_without_variances(
        self, side: int, state: SolverState, regression: PriorRegression | None
    ) -> RidgeProblem:
        """A model stores no variances, so their mean over the edges replaces each neighbor's."""
        neighbors = state.stats[1 - side]
        variance = self.config.space.make_vector(side, 1, 0) * neighbors.edge_variance_sum / neighbors.edge_count
        problem = self._create_prior_problem(side, state.stats[side], regression, self._estimate_noise(neighbors))
        return problem._replace(penalty_per_edge=variance)

    def create_problem(self, side: int, state: SolverState) -> RidgeProblem:
        regression = self.solve_regression(side, state, FOLD_IN_COLUMNS[side]) if self.config.regressors else None
        return self._create_problem_without_variances(side, state, regression)

    def create_step(self, side: int, iteration: int, state: SolverState) -> RidgeStep:
        space, is_warm, rotation = self.config.space, self.config.is_warm, state.rotation
        regression = _get_regression(state, side)
        schedule = () if is_warm else defaults.WARM_UP_VARIANCE_WEIGHTS
        variance_weight = schedule[iteration - 1] if iteration <= len(schedule) else 1.0
        if variance_weight:
            noise_variance = self._estimate_noise(state.stats[1 - side])
            stats = state.stats[side] if rotation is None else rotate_stats(state.stats[side], rotation)
            problem = self._create_prior_problem(side, stats, regression, noise_variance)
            if is_warm and iteration == 1 and side == USER:
                problem = self._create_problem_without_variances(side, state, regression)
        else:
            noise_variance = defaults.DEFAULT_NOISE_VARIANCE * min(1, defaults.WARM_UP_MAX_RANK / space.rank)
            problem = create_problem(space, side, defaults.WARM_UP_PENALTY, defaults.BIAS_PENALTY)
        return RidgeStep(
            space,
            side,
            problem,
            max_steps=1 if iteration == 1 and not is_warm else 2,  # One suffices against random neighbors.
            relaxation_factor=defaults.RELAXATION_FACTOR if variance_weight == 1 and iteration > 1 else 1.0,
            noise_variance=noise_variance,
            variance_weight=variance_weight,
            vertex_rotation=rotation,
            message_rotation=rotation if side == USER else None,
            reports_gram=self._should_rotate(iteration),
            vertex_tol=self.config.vertex_tol,
            prior_coefficients=regression.coefficients if regression else None,
        )

    def compute_loss(self, state: SolverState) -> float:
        """Return the evidence bound, as the squared error that would give the same bound with no prior."""
        config, divergence = self.config, 0.0
        for side, stats in enumerate(state.stats):
            variance = self.estimate_prior(side, stats, _get_regression(state, side))[1]
            log_ratios = stats.vertex_count * np.log(variance) - stats.log_variance_sum
            divergence += config.space.make_vector(side, 1, 1) @ log_ratios
        error = max(state.stats[ITEM].expected_error / config.edge_count, MIN_VARIANCE)
        return float(error * np.exp(min(divergence / (config.edge_count * config.effective_fraction), 100)))

    def update_state(self, iteration: int, state: SolverState) -> SolverState:
        rotation = compute_rotation(state.stats, self.config.space.rank) if self._should_rotate(iteration) else None
        state = replace(state, rotation=rotation)
        if self.config.regressors and (state.regressions or iteration >= defaults.FIRST_REGRESSION_ITERATION):
            return replace(state, regressions=tuple(self._update_regression(side, state) for side in SIDES))
        return state

    def _update_regression(self, side: int, state: SolverState) -> PriorRegression:
        regressor, previous = self.config.regressors[side], _get_regression(state, side)
        stats = state.stats[side] if state.rotation is None else rotate_stats(state.stats[side], state.rotation)
        variances = self.estimate_prior(side, stats, previous)[1]
        return regressor.update_regression(previous or regressor.create_regression(), stats, variances, bool(previous))

    def can_stop(self, iteration: int, state: SolverState) -> bool:
        return iteration > 1 + (0 if self.config.is_warm else len(defaults.WARM_UP_VARIANCE_WEIGHTS))
