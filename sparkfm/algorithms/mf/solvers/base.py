"""The solver protocol. A solver has no mutable state, so a fit can resume from a `SolverState`."""

from dataclasses import dataclass
from typing import Protocol

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.solvers.prior_regression import PriorRegressor
from sparkfm.algorithms.mf.state import RidgeProblem, SolverState
from sparkfm.algorithms.mf.steps import Step
from sparkfm.kernels.mf.descent import SAFE_STEP_SIZE


@dataclass(frozen=True)
class SolverConfig:
    space: FactorSpace
    edge_count: int
    reg_param: float | None = None
    vertex_tol: float = 0.0
    step_size: float = SAFE_STEP_SIZE
    effective_fraction: float = 1.0  # of the edges; excludes those of negligible weight from the noise estimate
    is_warm: bool = False  # The state starts as that of an earlier model.
    regressors: tuple[PriorRegressor, ...] = ()  # `variational`: for each side, if the vertices have features


class Solver(Protocol):
    config: SolverConfig

    def continue_state(self, state: SolverState, previous: SolverState) -> SolverState:
        """Return the initial `state`, with the estimates of an earlier model's `previous` state."""

    def create_step(self, side: int, iteration: int, state: SolverState) -> Step:
        """Return the update of every vertex of `side` in `iteration`, which counts from 1."""

    def compute_loss(self, state: SolverState) -> float:
        """Return the loss per edge after an iteration, for ratings of variance 1."""

    def update_state(self, iteration: int, state: SolverState) -> SolverState:
        """Return the state for the iteration after `iteration`."""

    def can_stop(self, iteration: int, state: SolverState) -> bool:
        """Return whether a small loss decrease now implies convergence. Must be false in iteration 1."""

    def create_problem(self, side: int, state: SolverState) -> RidgeProblem:
        """Return the problem that a vertex solves, given only its neighbors' vectors. Fold-in uses it."""
