"""Conversion of the Params to a `FitConfig`. Contradictory parameters raise here."""

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.solvers.registry import SOLVERS
from sparkfm.algorithms.mf.training import FitConfig
from sparkfm.errors import InputError, format_size
from sparkfm.estimators.params import BaseParams, TrainingParams
from sparkfm.kernels.simd import MAX_RANK

_SOLVER_PARAMS = tuple(dict.fromkeys(name for entry in SOLVERS.values() for name in entry.params))


def require_feasible_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise InputError(
            f"rank={rank:,} needs {format_size(16_000 * rank)} of memory for every 1,000 users or items. "
            f"The limit is {MAX_RANK:,}; ranks of 16 to 256 are typical."
        )


def _select_solver(params: BaseParams) -> str:
    name, engine = params.get_value("solver"), params.get_value("engine")
    supported = [solver for solver, entry in SOLVERS.items() if engine in entry.engines]
    if name == "auto":
        requested = set(filter(params.is_requested, _SOLVER_PARAMS))
        return min(supported, key=lambda solver: len(requested - set(SOLVERS[solver].params)))
    if name not in SOLVERS:
        raise InputError(f"solver={name!r} runs only on engine='c2c'. Set that engine, or leave solver unset.")
    if name not in supported:
        raise InputError(f"engine={engine!r} runs only solver={supported[0]!r}. Use engine='blocks' for {name!r}.")
    return name


def create_fit_config(params: TrainingParams) -> FitConfig:
    name, get_value = _select_solver(params), params.get_value
    params.reject_params((p for p in _SOLVER_PARAMS if p not in SOLVERS[name].params), f"to solver {name!r}")
    if get_value("implicitPrefs"):
        params.reject_params(["validationIndicatorCol"], "to implicit feedback, which has no RMSE to stop on")
    elif get_value("alpha") != 1:  # MLlib's default, which a program may spell out.
        params.reject_params(["alpha"], "without implicitPrefs=True")
    if get_value("engine") == "local":
        params.reject_params(["numBlocks"], "to engine 'local'")
    if get_value("initialModel") is not None:
        params.reject_params(["restarts"], "with initialModel, which determines the initial factors")
    space = FactorSpace(
        get_value("rank"), get_value("implicitPrefs"), get_value("nonnegative"), alpha=get_value("alpha")
    )
    return FitConfig(
        name, space, *map(get_value, ("seed", "restarts", "maxIter", "tol", "vertexTol", "regParam", "stepSize"))
    )
