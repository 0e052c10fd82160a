"""The JSON of saved models and checkpoints. Its keys are fixed, whatever the fields are called."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.serialization import deserialize_encoder, serialize_encoder
from sparkfm.algorithms.mf.attributes import AttributeEncoder
from sparkfm.algorithms.mf.cold_start import AttributeModel
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.metadata import ModelMetadata
from sparkfm.algorithms.mf.state import PriorRegression, RidgeProblem, SolverState, SuperstepStats
from sparkfm.algorithms.mf.training_loop import TrainingProgress

Json = dict[str, Any]

# From saved key to field. A key that is absent, as the newer ones are in format 1, gives the field's default.
_SPACE_KEYS = {
    "rank": "rank",
    "implicit": "implicit",
    "nonnegative": "nonnegative",
    "centre": "mean",
    "scale": "scale",
    "lowest": "min_rating",
    "highest": "max_rating",
    "mean_weight": "mean_weight",
    "alpha": "alpha",
    "weight_exponent": "weight_exponent",
    "confidence_scale": "confidence_scale",
}
_PROBLEM_KEYS = {"penalty": "penalty", "penalty_per_edge": "penalty_per_edge", "prior": "prior", "gram": "gram"}
_STATS_KEYS = {
    "error": "error",
    "vertices": "vertex_count",
    "ratings": "edge_count",
    "sum": "vector_sum",
    "squares": "vector_squares",
    "gram": "gram",
    "variance": "variance_sum",
    "edge_variance": "edge_variance_sum",
    "feature_products": "feature_products",
}
_REGRESSION_KEYS = {"penalties": "penalties", "coefficients": "coefficients", "freedom": "freedom"}
_FIELD_TABLE_NAMES = ("userFields", "itemFields")
_STATE_KEYS = {
    "strength": "penalty_scale",
    "bias_penalties": "bias_penalties",
    "weakened": "penalty_decreased",
    "turn": "rotation",
}


def _write_fields(source: Any, keys: Mapping[str, str]) -> Json:
    return {key: np.asarray(getattr(source, name)).tolist() for key, name in keys.items()}


def _read_fields(saved: Json, keys: Mapping[str, str]) -> dict[str, Any]:
    values = {name: saved[key] for key, name in keys.items() if saved.get(key) is not None}
    return {name: np.array(value) if isinstance(value, list) else value for name, value in values.items()}


def _serialize_solver_state(state: SolverState) -> list[Json]:
    regressions = {"regressions": [_write_fields(regression, _REGRESSION_KEYS) for regression in state.regressions]}
    return [
        *(_write_fields(stats, _STATS_KEYS) for stats in state.stats),
        _write_fields(state, _STATE_KEYS) | regressions,
    ]


def _deserialize_solver_state(saved: list[Json], edge_count: int) -> SolverState:
    if not saved:
        return SolverState()
    stats = (SuperstepStats(**_read_fields({"ratings": edge_count} | side, _STATS_KEYS)) for side in saved[:2])
    regressions = (PriorRegression(**_read_fields(side, _REGRESSION_KEYS)) for side in saved[2].get("regressions", ()))
    return SolverState(tuple(stats), regressions=tuple(regressions), **_read_fields(saved[2], _STATE_KEYS))


def _serialize_attribute_models(metadata: ModelMetadata) -> tuple[Json, dict[str, pa.Table]]:
    saved, tables = {}, {}
    for name, model in zip(_FIELD_TABLE_NAMES, metadata.attribute_models, strict=True):
        if model:
            specs, tables[name] = serialize_encoder(model.encoder.encoder)
            saved[name] = {
                "fields": specs,
                "selected": model.encoder.selected.tolist(),
                "coefficients": model.coefficients.tolist(),
                "mean_vector": model.mean_vector.tolist(),
                "explained_fraction": model.explained_fraction,
            }
    return saved, tables


def _deserialize_attribute_model(saved: Json, fields: pa.Table) -> AttributeModel:
    encoder = AttributeEncoder(deserialize_encoder(saved["fields"], fields), np.array(saved["selected"]))
    return AttributeModel(
        encoder,
        np.array(saved["coefficients"], np.float32),
        np.array(saved["mean_vector"]),
        saved["explained_fraction"],
    )


def serialize_metadata(metadata: ModelMetadata) -> tuple[Json, dict[str, pa.Table]]:
    """Return the JSON, and the tables of the attributes' fields."""
    unbounded = (
        {"lowest": None, "highest": None} if np.isinf(metadata.space.max_rating) else {}
    )  # JSON has no infinity.
    # The problems have the Gram matrix, and a warm start regresses on its own features.
    stats = tuple(replace(side, gram=0, feature_products=0) for side in metadata.solver_state.stats)
    regressions = tuple(PriorRegression(regression.penalties) for regression in metadata.solver_state.regressions)
    attribute_models, tables = _serialize_attribute_models(metadata)
    return {
        "space": _write_fields(metadata.space, _SPACE_KEYS) | unbounded,
        "solver": metadata.solver_name,
        "ratings": metadata.edge_count,
        "row_count": metadata.row_count,
        "cold": [features.tolist() for features in metadata.cold_features],
        "problems": [_write_fields(problem, _PROBLEM_KEYS) for problem in metadata.fold_in_problems],
        "totals": _serialize_solver_state(
            replace(metadata.solver_state, stats=stats, rotation=None, regressions=regressions)
        ),
        "changed_fraction": metadata.changed_fraction,
        "fold_in_coefficients": [coefficients.tolist() for coefficients in metadata.fold_in_coefficients],
        "degree_offset": metadata.degree_offset,
        "attribute_models": attribute_models,
    }, tables


def deserialize_metadata(saved: Json, tables: Mapping[str, pa.Table]) -> ModelMetadata:
    models = saved.get("attribute_models", {})
    return ModelMetadata(
        FactorSpace(**_read_fields(saved["space"], _SPACE_KEYS)),
        saved["solver"],
        saved["ratings"],
        saved.get("row_count") or saved["ratings"],
        [np.array(features, np.float32) for features in saved["cold"]],
        [RidgeProblem(**_read_fields(problem, _PROBLEM_KEYS)) for problem in saved["problems"]],
        _deserialize_solver_state(saved["totals"], saved["ratings"]),
        saved.get("changed_fraction", 1.0),
        [np.array(coefficients) for coefficients in saved.get("fold_in_coefficients", ())],
        saved.get("degree_offset", 0.0),
        [_deserialize_attribute_model(models[n], tables[n]) if n in models else None for n in _FIELD_TABLE_NAMES],
    )


def serialize_progress(progress: TrainingProgress) -> Json:
    return {
        "restart": progress.restart,
        "iteration": progress.iteration,
        "totals": _serialize_solver_state(progress.state),
        "history": progress.history,
        "best": progress.best_row,
        "best_totals": _serialize_solver_state(progress.best_state),
        "stale_loss_row": progress.stale_loss_row,
    }


def deserialize_progress(saved: Json, edge_count: int, row_count: int) -> TrainingProgress:
    state, best_state = (_deserialize_solver_state(saved[key], row_count) for key in ("totals", "best_totals"))
    # In format 1 every row was an edge, so with repeated pairs its last loss is not comparable with the next.
    stale_loss_row = saved.get("stale_loss_row", len(saved["history"]) - 1 if edge_count < row_count else None)
    return TrainingProgress(
        saved["restart"], saved["iteration"], state, saved["history"], saved["best"], best_state, stale_loss_row
    )
