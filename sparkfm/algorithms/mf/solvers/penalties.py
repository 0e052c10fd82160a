"""Default penalties of `als` and `gd`, estimated from the residuals of the fit in progress.

The noise variance is the squared error over the residual degrees of freedom. A ridge problem with `d` edges,
whose neighbors have second moments with eigenvalues `g`, uses `f` degrees of freedom, where

    f = sum(g (d - f) / (g (d - f) + penalty))

so factors that the penalty has shrunk to 0 use none, and no vertex uses more than it has edges.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.graph import SIDES
from sparkfm.algorithms.mf.solvers.base import SolverConfig
from sparkfm.algorithms.mf.state import RidgeProblem, SolverState

MIN_VARIANCE = 1e-6
DEGREE_BIN_COUNT = 48  # Bin k has the degrees from 2^k up to 2^(k + 1).
_BISECTION_STEPS = 30


def compute_degree_histogram(degrees: np.ndarray) -> np.ndarray:
    """Return the vertex count and the edge count of each degree bin, as two rows."""
    degrees = degrees[degrees > 0]
    bins = np.frexp(degrees)[1] - 1
    return np.array([np.bincount(bins, weights, DEGREE_BIN_COUNT) for weights in (None, degrees)], float)


def create_problem(space: FactorSpace, side: int, penalty: tuple[float, float], bias_penalty: float) -> RidgeProblem:
    """`penalty` has the factors' fixed part and their part for each edge."""
    fixed, per_edge = (space.make_vector(side, penalty[0], bias_penalty), space.make_vector(side, penalty[1], 0))
    return RidgeProblem(fixed, per_edge, prior=0 * fixed)


def is_adaptive(config: SolverConfig) -> bool:
    return config.reg_param is None and not config.space.implicit


def _get_factor_penalty(config: SolverConfig, state: SolverState) -> tuple[float, float]:
    if not is_adaptive(config):
        return defaults.IMPLICIT_PENALTY if config.reg_param is None else (0.0, config.reg_param)
    # The fixed part suppresses the singular values of pure noise, which grow with the roots of the degrees.
    noise_level = sum((config.edge_count / stats.vertex_count) ** 0.5 for stats in state.stats)
    fixed, per_edge = defaults.FACTOR_PENALTY
    return state.penalty_scale * min(fixed, noise_level / 2), state.penalty_scale * per_edge


def adapt_penalties(config: SolverConfig, state: SolverState, loss: float) -> SolverState:
    """Lower the default penalties as the noise estimate falls. They never rise, so neither does the loss."""
    state, rank, edge_count = (
        replace(state, penalty_decreased=False, recompute_loss=False),
        config.space.rank,
        config.edge_count,
    )
    if not is_adaptive(config):
        return state
    penalty = _get_factor_penalty(config, state)
    eigenvalues = [np.linalg.eigvalsh(stats.edge_gram[:rank, :rank] / edge_count) for stats in state.stats]
    arguments = zip(state.degree_histograms, eigenvalues[::-1], state.bias_penalties, strict=True)
    factor_freedom, bias_freedom = np.transpose([compute_degrees_of_freedom(*side, penalty) for side in arguments])
    used_freedom = defaults.FACTOR_FREEDOM_MARGIN * factor_freedom.sum() + bias_freedom.sum()
    residual_freedom = edge_count * config.effective_fraction - used_freedom
    if residual_freedom < defaults.MIN_RESIDUAL_FREEDOM * edge_count:
        return state
    error = loss * edge_count - sum(stats.penalty_loss for stats in state.stats)
    noise = max(error / residual_freedom, MIN_VARIANCE)
    # MacKay's update: a bias penalty is the noise variance over the variance of the fitted biases.
    bias_squares = [max(state.stats[side].vector_squares[rank + side], MIN_VARIANCE) for side in SIDES]
    bias_estimates = defaults.BIAS_PENALTY_MARGIN * noise * bias_freedom / bias_squares
    scale_estimate = (noise / defaults.FULL_PENALTY_NOISE) ** defaults.NOISE_EXPONENT
    estimates = np.maximum([scale_estimate, *bias_estimates], defaults.MIN_PENALTY)
    current = np.array([state.penalty_scale, *state.bias_penalties])
    if not (estimates < defaults.PENALTY_UPDATE_RATIO * current).any():
        return state
    scale, *bias_penalties = np.minimum(estimates, current).tolist()
    return replace(state, penalty_scale=scale, bias_penalties=tuple(bias_penalties), penalty_decreased=True)


def compute_degrees_of_freedom(
    histogram: np.ndarray, eigenvalues: np.ndarray, bias_penalty: float, penalty: tuple[float, float]
) -> tuple[float, float]:
    """Return the degrees of freedom that one side's factors use, and those that its biases use."""
    vertex_counts, edge_counts = histogram[:, histogram[0] > 0]
    degrees = edge_counts / vertex_counts
    factor_ratios = np.maximum(eigenvalues, 0) / (penalty[0] + penalty[1] * degrees[:, None])
    ratios = np.column_stack([factor_ratios, np.full(len(degrees), 1 / bias_penalty)])
    lower, upper = np.zeros(len(degrees)), degrees
    for _ in range(_BISECTION_STEPS):
        residual_freedom = (lower + upper) / 2
        used = 1 - 1 / (1 + ratios * residual_freedom[:, None])
        is_too_high = residual_freedom + used.sum(1) > degrees
        lower, upper = np.where(is_too_high, [lower, residual_freedom], [residual_freedom, upper])
    return float(vertex_counts @ used[:, :-1].sum(1)), float(vertex_counts @ used[:, -1])


@dataclass
class PenalizedSolver(ABC):
    """The methods of `Solver` that `als` and `gd` share, since they have the same objective."""

    config: SolverConfig

    @abstractmethod
    def compute_loss(self, state: SolverState) -> float: ...

    def continue_state(self, state: SolverState, previous: SolverState) -> SolverState:
        continued = replace(state, penalty_scale=previous.penalty_scale, bias_penalties=previous.bias_penalties)
        return continued if self.config.reg_param is None else state

    def create_problem(self, side: int, state: SolverState) -> RidgeProblem:
        space, penalty = self.config.space, _get_factor_penalty(self.config, state)
        problem = create_problem(space, side, penalty, state.bias_penalties[side])
        return problem._replace(gram=state.stats[1 - side].gram) if space.implicit else problem

    def update_state(self, iteration: int, state: SolverState) -> SolverState:
        return adapt_penalties(self.config, state, self.compute_loss(state))

    def can_stop(self, iteration: int, state: SolverState) -> bool:
        return iteration > 1 and not state.penalty_decreased
