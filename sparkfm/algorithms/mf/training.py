"""Creation of a training loop from an engine and a `FitConfig`, and of a model's metadata from its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkfm.algorithms.mf import defaults, weights
from sparkfm.algorithms.mf.attributes import AttributeTable
from sparkfm.algorithms.mf.cold_start import AttributeModel
from sparkfm.algorithms.mf.embedding import EmbeddingStep, compute_whitening
from sparkfm.algorithms.mf.engine import Engine, SideTables
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import FIRST_ATTRIBUTE, LOG_DEGREE
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, SIDES, USER
from sparkfm.algorithms.mf.metadata import ModelMetadata, compute_cold_features
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.algorithms.mf.solvers.base import SolverConfig
from sparkfm.algorithms.mf.solvers.prior_regression import FOLD_IN_COLUMNS, PriorRegressor
from sparkfm.algorithms.mf.solvers.registry import SOLVERS
from sparkfm.algorithms.mf.solvers.variational import VariationalSolver
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.algorithms.mf.training_loop import TrainingLoop
from sparkfm.errors import InputError
from sparkfm.kernels.mf.descent import SAFE_STEP_SIZE


@dataclass(frozen=True)
class FitConfig:
    """The estimator's parameters. None selects the solver's default."""

    solver_name: str
    space: FactorSpace  # without the fields that depend on the ratings
    seed: int = 0
    restarts: int = 1
    max_iter: int | None = None
    tol: float | None = None
    vertex_tol: float | None = None
    reg_param: float | None = None
    step_size: float | None = None
    attributes: Sequence[AttributeTable | None] = (None, None)
    allows_features: bool = True
    is_penalty_in_rating_units: bool = False

    @property
    def uses_features(self) -> bool:
        entry = SOLVERS[self.solver_name]
        is_useful = any(self.attributes) or (self.max_iter or entry.max_iter) >= defaults.MIN_FEATURE_ITERATIONS
        return self.allows_features and entry.uses_features and not self.space.nonnegative and is_useful


def fit_factor_space(space: FactorSpace, summary: RatingSummary, compresses_weights: bool = False) -> FactorSpace:
    moments, histogram = summary.moments, summary.weight_histogram
    exponent = weights.select_weight_exponent(histogram) if compresses_weights else 1.0
    mean_weight = (
        weights.compute_power_mean(histogram, exponent) if exponent < 1 else moments.weight / summary.edge_count
    )
    space = replace(space, mean=moments.mean, scale=moments.std, mean_weight=mean_weight, weight_exponent=exponent)
    return replace(space, min_rating=summary.min_rating, max_rating=summary.max_rating)


def _get_degree_offset(engine: Engine, side: int) -> float:
    summary = engine.summary
    vertex_count = summary.user_count if side == USER else engine.vertex_count - summary.user_count
    return defaults.EMBEDDING_DEGREE_OFFSET * summary.edge_count / vertex_count


def _create_regressors(engine: Engine, space: FactorSpace, config: FitConfig) -> tuple[PriorRegressor, ...]:
    """Compute the vertices' features. The users' embedding is a function of the items', as fold-in requires."""
    engine.initialize_state(
        InitializationConfig(FactorSpace(defaults.EMBEDDING_RANK, implicit=True), config.seed), None
    )
    sides, whitening = [ITEM, USER] * defaults.EMBEDDING_ITERATIONS, None
    for index, side in enumerate(sides):
        stats = engine.run_superstep(EmbeddingStep(space, side, _get_degree_offset(engine, side), whitening))
        whitening = compute_whitening(stats.gram) if index < len(sides) - 2 else None
    regressors = []
    for side, (gram, table) in enumerate(
        zip(engine.store_features(space, config.attributes), config.attributes, strict=True)
    ):
        if table and not gram[FIRST_ATTRIBUTE, FIRST_ATTRIBUTE]:
            raise InputError(
                f"No id in {SIDE_NAMES[side]}Features has a training rating, so its attributes predict nothing. "
                "Check that both inputs have the same ids."
            )
        regressors.append(PriorRegressor(space, side, gram, table.encoder.groups if table else np.empty(0, int)))
    return tuple(regressors)


def create_training_loop(
    engine: Engine, config: FitConfig, initial: ModelMetadata | None = None, initial_tables: SideTables | None = None
) -> tuple[TrainingLoop, float]:
    """Return the loop, and the `changed_fraction` of the model that it will train."""
    entry, summary, changed_fraction = SOLVERS[config.solver_name], engine.summary, 1.0
    if config.space.implicit:
        density = summary.edge_count / summary.user_count / (engine.vertex_count - summary.user_count)
        scale = defaults.MIN_CONFIDENCE_SCALE * max(1, defaults.SPARSE_DENSITY / density) ** 1.5
        space = replace(config.space, confidence_scale=min(scale, defaults.MAX_CONFIDENCE_SCALE))
    else:
        space = fit_factor_space(config.space, summary, entry.compresses_weights)
    regressors = _create_regressors(engine, space, config) if config.uses_features else ()
    if initial and initial.solver_name == config.solver_name:
        sides = engine.initialize_state(InitializationConfig(space, config.seed), initial_tables)
        changed_fraction = initial.changed_fraction + float(max(s.changed_edges for s in sides)) / summary.edge_count
    is_warm = changed_fraction <= defaults.MAX_CHANGED_FRACTION
    solver_config = SolverConfig(
        space,
        summary.edge_count,
        config.reg_param and config.reg_param / (space.scale if config.is_penalty_in_rating_units else 1),
        entry.vertex_tol if config.vertex_tol is None else config.vertex_tol,
        config.step_size or SAFE_STEP_SIZE,
        weights.compute_effective_fraction(summary.weight_histogram, space.weight_exponent),
        is_warm,
        regressors,
    )
    default_tol = entry.implicit_tol if space.implicit else entry.tol
    loop = TrainingLoop(
        engine,
        entry.create_solver(solver_config),
        InitializationConfig(space, config.seed, perturbs_factors=not is_warm),
        config.max_iter or entry.max_iter,
        default_tol if config.tol is None else config.tol,
        config.restarts,
        initial_tables,
        initial.solver_state if initial and is_warm else None,
    )
    return loop, changed_fraction if is_warm else 0.0


def _create_attribute_model(
    solver: VariationalSolver, side: int, state: SolverState, table: AttributeTable
) -> AttributeModel:
    space, stats = solver.config.space, state.stats[side]
    regression = solver.solve_regression(side, state, slice(LOG_DEGREE, None))
    (mean, total), (_, residual) = (solver.estimate_prior(side, stats, r) for r in (None, regression))
    intercept = (
        solver.config.regressors[side].predict_cold_intercept(regression) + mean + space.make_vector(side, 0, 0, 1)
    )
    coefficients = np.vstack([intercept, regression.coefficients[FIRST_ATTRIBUTE:]])
    explained = 1 - residual[: space.rank].sum() / total[: space.rank].sum()
    mean_vector = intercept + solver.config.regressors[side].means[FIRST_ATTRIBUTE:] @ coefficients[1:]
    return AttributeModel(
        table.encoder, coefficients.astype(np.float32), mean_vector, float(np.clip(explained, 0, 0.99))
    )


def create_metadata(
    loop: TrainingLoop, config: FitConfig, state: SolverState, changed_fraction: float
) -> ModelMetadata:
    space, summary = loop.solver.config.space, loop.engine.summary
    cold_features = [compute_cold_features(space, side, state.stats[side]) for side in SIDES]
    problems = [loop.solver.create_problem(side, state) for side in SIDES]
    metadata = ModelMetadata(
        space,
        config.solver_name,
        summary.edge_count,
        summary.row_count,
        cold_features,
        problems,
        state,
        changed_fraction,
    )
    if not (isinstance(solver := loop.solver, VariationalSolver) and config.uses_features):
        return metadata
    regressions = (solver.solve_regression(side, state, FOLD_IN_COLUMNS[side]) for side in SIDES)
    return replace(
        metadata,
        fold_in_coefficients=[regression.coefficients[:FIRST_ATTRIBUTE] for regression in regressions],
        degree_offset=_get_degree_offset(loop.engine, USER),
        attribute_models=[
            table and _create_attribute_model(solver, side, state, table)
            for side, table in enumerate(config.attributes)
        ],
    )
