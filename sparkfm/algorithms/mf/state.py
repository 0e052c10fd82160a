"""The statistics that engines report to the training loop, and a solver's state between supersteps."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from sparkfm.algorithms.mf import defaults

#: An array, or 0 where a step does not report it.
ArraySum = Any


@dataclass(frozen=True)
class SuperstepStats:
    """Pregel's global aggregates: sums over one side's vertices that have training edges."""

    error: float = 0.0  # squared; `gd` reports `loss_contribution` instead
    expected_error: float = 0.0  # `variational`: with the unweighted variance terms, also during warm-up
    penalty_loss: float = 0.0
    active_vertices: int = 0
    active_edges: int = 0
    loss_contribution: float = 0.0
    vertex_count: int = 0
    edge_count: int = 0
    validation_error: float = 0.0  # squared, in rating units
    validation_weight: float = 0.0
    vector_sum: ArraySum = 0
    vector_squares: ArraySum = 0
    gram: ArraySum = 0
    edge_gram: ArraySum = 0  # An `edge_` sum counts each vertex once for every edge.
    variance_sum: ArraySum = 0
    edge_variance_sum: ArraySum = 0
    log_variance_sum: ArraySum = 0
    feature_products: ArraySum = 0  # the sum of features * vector'

    def __add__(self, other: "SuperstepStats") -> "SuperstepStats":
        return SuperstepStats(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class InitialStats:
    """Sums over one side's vertices before the first superstep."""

    vectors: SuperstepStats = SuperstepStats()
    degree_histogram: ArraySum = 0
    changed_edges: float = 0.0  # an estimate, relative to the initial model

    def __add__(self, other: "InitialStats") -> "InitialStats":
        return InitialStats(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class PriorRegression:
    penalties: np.ndarray  # of each group of features: a row for the factors, and one for the bias
    coefficients: ArraySum = 0  # a row for each feature
    freedom: ArraySum = 0  # the degrees of freedom that each coordinate's coefficients use


@dataclass(frozen=True)
class SolverState:
    """A solver's complete state. With the vertices' state, it determines the next superstep."""

    stats: tuple[SuperstepStats, ...] = (SuperstepStats(), SuperstepStats())  # each side's latest
    degree_histograms: list[np.ndarray] = field(default_factory=list)
    penalty_scale: float = 1.0  # of the default factor penalty
    bias_penalties: tuple[float, ...] = (defaults.BIAS_PENALTY, defaults.BIAS_PENALTY)
    penalty_decreased: bool = False  # after the last iteration
    recompute_loss: bool = False  # `gd`: the vertices' stored loss contributions are not valid
    rotation: np.ndarray | None = None  # `variational`: to apply in the next iteration
    regressions: tuple[PriorRegression, ...] = ()  # `variational`: of each side's prior mean, after `rotation`


class RidgeProblem(NamedTuple):
    """A vertex minimizes `error + sum((penalty + penalty_per_edge * degree) * (x - prior) ** 2)`."""

    penalty: np.ndarray
    penalty_per_edge: np.ndarray
    prior: np.ndarray
    gram: np.ndarray | None = None  # implicit feedback: the sum of z z' over the whole other side
