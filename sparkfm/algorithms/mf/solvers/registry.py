"""One entry for each solver: its class, defaults, parameters and engines."""

from collections.abc import Callable
from typing import NamedTuple

from sparkfm.algorithms.mf.solvers.als import ALSSolver
from sparkfm.algorithms.mf.solvers.base import Solver, SolverConfig
from sparkfm.algorithms.mf.solvers.gradient_descent import GradientDescentSolver
from sparkfm.algorithms.mf.solvers.variational import VariationalSolver


class SolverEntry(NamedTuple):
    create_solver: Callable[[SolverConfig], Solver]
    params: tuple[str, ...]  # the solver-specific Params that it accepts
    tol: float
    max_iter: int = 20
    vertex_tol: float = 0.0
    implicit_tol: float = 1e-4
    engines: tuple[str, ...] = ("auto", "local", "blocks", "dataframe")
    compresses_weights: bool = False  # See `weights.select_weight_exponent`.
    uses_features: bool = False


#: `solver="auto"` selects the first that accepts the given engine and parameters.
SOLVERS = {
    "variational": SolverEntry(VariationalSolver, ("nonnegative",), 2e-3, compresses_weights=True, uses_features=True),
    "als": SolverEntry(ALSSolver, ("regParam", "implicitPrefs", "nonnegative"), 2e-4),
    "gd": SolverEntry(
        GradientDescentSolver,
        ("regParam", "stepSize"),
        1e-5,
        100,
        1e-4,
        engines=("auto", "local", "blocks", "dataframe", "graphframes"),
    ),
}
