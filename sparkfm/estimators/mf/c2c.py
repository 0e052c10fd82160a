"""Matrix factorization on the `c2c` engine: a factorization machine whose only features are the two ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.solver import average_draws
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.graph import SIDE_NAMES, SIDES, USER
from sparkfm.algorithms.mf.metadata import ModelMetadata, compute_cold_features
from sparkfm.algorithms.mf.solvers.penalties import create_problem
from sparkfm.algorithms.mf.state import SolverState, SuperstepStats
from sparkfm.algorithms.mf.tables import get_factor_schema, upgrade_factor_table
from sparkfm.algorithms.mf.training import fit_factor_space
from sparkfm.data.arrow import to_list_array
from sparkfm.engines.mf.edge_frame import aggregate_vertices, merge_repeated_pairs, summarize_edges
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import select_training_rows
from sparkfm.estimators.fm.fitting import fit_fm, validate_params
from sparkfm.estimators.fm.params import C2CParams, FMBaseParams, SolverParams
from sparkfm.estimators.mf.ratings import Ratings
from sparkfm.estimators.params import BaseParams
from sparkfm.spark.arrow import as_table
from sparkfm.spark.replicated_frame import ReplicatedFrame

C2C_ONLY_PARAMS = [param.name for group in (C2CParams, SolverParams) for param in group.list_params()]
_SHARED_PARAMS = ("seed", "maxIter", "stepSize", "tol", "checkpointDir", "checkpointInterval")
_PREGEL_ONLY_PARAMS = ("regParam", "vertexTol", "restarts", "implicitPrefs", "alpha", "nonnegative", "numBlocks")


def is_c2c_requested(params: BaseParams) -> bool:
    """With engine 'auto', any parameter that only c2c accepts selects it."""
    if (engine := params.get_value("engine")) not in ("auto", "c2c"):
        params.reject_params(C2C_ONLY_PARAMS, f"to engine {engine!r}")
    return engine == "c2c" or any(map(params.is_requested, C2C_ONLY_PARAMS))


def fit_c2c(params: BaseParams, ratings: Ratings) -> FactorTables:
    fm_params = _create_fm_params(params, ratings.table)
    validate_params(fm_params, ratings.table, logistic=False)
    snapshot = ReplicatedFrame(merge_repeated_pairs(ratings.table))  # The input is evaluated once.
    try:
        edges = snapshot.to_frame(ratings.table.sparkSession)
        ratings.validate_summary(summary := summarize_edges(edges))
        vertices = [as_table(aggregate_vertices(edges, side).withColumnRenamed("key", "id")) for side in SIDES]
        specs = [FieldSpec(name, "category") for name in SIDE_NAMES]
        rows = select_training_rows(fm_params, edges, specs, F.col("rating"))
        result = fit_fm(fm_params, rows, specs, params.get_value("ratingCol"), logistic=False)
    finally:
        snapshot.release()
    space, chosen = fit_factor_space(FactorSpace(params.get_value("rank")), summary), result.chosen_params
    tables = [_create_factor_table(result.predictor, space, side, vertices[side]) for side in SIDES]
    history = result.history.assign(
        activeUsers=len(tables[0]), activeItems=len(tables[1]), activeEdges=summary.edge_count
    )
    history["validationRmse"] = np.sqrt(history.pop("validationLoss"))
    cold_features = [compute_cold_features(space, side, SuperstepStats()) for side in SIDES]
    # Fold-in uses the priors of training.
    problems = [
        create_problem(space, side, (max(chosen["lambdaV"], 1e-3), 0), max(chosen["lambdaW"], 1e-3)) for side in SIDES
    ]
    metadata = ModelMetadata(
        space, chosen["solver"], summary.edge_count, summary.row_count, cold_features, problems, SolverState()
    )
    records = history.dropna(axis="columns").to_dict("records")
    return FactorTables(tables, list(map(len, tables)), metadata, records, "c2c", visits=result.visits)


def _create_fm_params(params: BaseParams, frame: DataFrame) -> FMBaseParams:
    params.reject_params(_PREGEL_ONLY_PARAMS, "to engine 'c2c'")
    if params.get_value("combine") != "merge":
        params.reject_params(["combine"], "to matrix factorization, whose model is one pair of factor tables")
    if params.get_value("initialModel") is not None:
        raise InputError("engine='c2c' cannot start from an initialModel. Use engine='blocks'.")
    if (solver := params.get_value("solver")) not in ("auto", "sgd", "sgld"):
        raise InputError(f"engine='c2c' runs solver='sgd' or 'sgld', not {solver!r}.")
    has_checkpoints = params.get_value("checkpointDir") and params.get_value("checkpointInterval") > 0
    return FMBaseParams(
        engine="c2c",
        solver=None if solver == "auto" else solver,
        factorSize=params.get_value("rank"),
        weightCol="weight" if "weight" in frame.columns else None,
        validationIndicatorCol="is_validation" if "is_validation" in frame.columns else None,
        **{
            name: params.get_value(name)
            for name in (*C2C_ONLY_PARAMS, *_SHARED_PARAMS)
            if params.is_requested(name) and (name != "checkpointInterval" or has_checkpoints)
        },
    )


def _create_factor_table(predictor: FMPredictor, space: FactorSpace, side: int, vertices: pa.Table) -> pa.Table:
    vertices = vertices.filter(pc.greater(vertices["degree"], 0)).sort_by("id")
    fields, parameters = predictor.encoder.fields, average_draws(predictor.members[0])
    first_feature = sum(field.width for field in fields[:side])
    rows = parameters[first_feature + fields[side].encode_rows(vertices["id"].combine_chunks()).features]
    vectors = np.tile(space.make_vector(side, 0, 0, 1), (len(rows), 1))
    vectors[:, : space.rank] = rows[:, : space.rank]
    vectors[:, space.rank + side] = rows[:, -1] + (parameters[-1, -1] if side == USER else 0)
    schema = get_factor_schema(vertices["id"].type)
    table = vertices.append_column("features", to_list_array(space.to_features(side, vectors)))
    return upgrade_factor_table(table).select(schema.names).cast(schema)
