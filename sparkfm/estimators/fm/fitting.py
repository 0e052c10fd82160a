"""Converts Params to a training configuration, runs it, and assembles the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from sparkfm.algorithms.fm import defaults
from sparkfm.algorithms.fm.config import TrainingConfig, TrainingResult
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.algorithms.fm.solver import Objective
from sparkfm.algorithms.fm.warm_start import compute_statistics
from sparkfm.data.sparse_rows import SparseRows
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.dispatch import run_engine
from sparkfm.engines.loading import EngineRequest
from sparkfm.errors import InputError
from sparkfm.estimators.fm.checkpoint import FMCheckpointStore
from sparkfm.estimators.fm.params import C2C_PARAMS, SGLD_PARAMS, FMBaseParams, FMParams, ProbabilityParams
from sparkfm.estimators.fm.result import FMFitResult
from sparkfm.estimators.fm.updates import configure_update
from sparkfm.kernels.simd import MAX_RANK
from sparkfm.kernels.sparse_rows import filter_entries
from sparkfm.spark.compat import is_connect, require_classic
from sparkfm.spark.frames import Frame, Table, get_table_session
from sparkfm.spark.local_frame import LocalFrame

_HYPERPARAMETER_FIELDS = {
    "stepSize": "step",
    "lambda0": "lambda0",
    "lambdaW": "lambda_w",
    "lambdaV": "lambda_v",
    "temperature": "temperature",
}
_SCHEDULING_PARAMS = ("schedule", "combine")
_MLLIB_MAX_ITER = 100


def validate_params(params: FMBaseParams, frame: Frame, logistic: bool) -> None:
    """Reject the parameter combinations that can be detected before a row is read."""
    if params.get_value("engine") == "local":
        params.reject_params(C2C_PARAMS, "to engine='local'")
    if isinstance(frame, LocalFrame):
        params.reject_spark_params(C2C_PARAMS)
    elif (engine := create_engine_request(params, frame.sparkSession).name) == "c2c":
        require_classic(frame.sparkSession, "c2c")
    elif engine == "dataframe":
        params.reject_params(filter(params.differs_from_default, _SCHEDULING_PARAMS), "to engine='dataframe'")
    if not is_sgld(params):
        params.reject_params(SGLD_PARAMS, "to solver='sgd'")
    if isinstance(params, FMParams):
        _validate_column_model_params(params)
    params.validate_checkpoint_interval()
    if params.get_value("checkpointDir") and params.differs_from_default("combine"):
        raise InputError(
            f"combine={params.get_value('combine')!r} cannot resume from a checkpoint, because its models "
            "are never in the same round. Use combine='merge', or leave checkpointDir unset."
        )
    if not logistic and params.get_value("combine") == "vote":
        raise InputError("combine='vote' is not supported by FMRegressor; use combine='merge' or 'mean'.")
    rank = params.get_value("factorSize")
    if rank == 0:
        params.reject_params(["lambdaV"], "with factorSize=0")
    if rank and rank > MAX_RANK:
        raise InputError(
            f"factorSize={rank:,} needs {4 * rank:,} bytes of memory for each feature and draw. Use at most {MAX_RANK}."
        )


def _validate_column_model_params(params: FMParams) -> None:
    if not is_sgld(params) and not params.differs_from_default("combine"):
        params.reject_params(["predictionStdCol"], "to solver='sgd', whose model is a single draw")
    for switch, name in (("fitIntercept", "lambda0"), ("fitLinear", "lambdaW")):
        if not params.get_value(switch):
            params.reject_params([name], f"with {switch}=False")
    if params.is_requested("lambdaW") and params.is_requested("lambdaV") and params.get_value("initialModel") is None:
        params.reject_params(["regParam"], "together with lambdaW and lambdaV, which replace it")
    if params.get_value("factorSize") == 0:
        params.reject_params(["initStd", "fitLinear"], "with factorSize=0")


def create_engine_request(params: FMBaseParams, spark: SparkSession | None) -> EngineRequest:
    """With engine 'auto', a parameter of the distributed engines selects the one that the session supports."""
    request = params.create_engine_request()
    if request.name != "auto" or not any(map(params.differs_from_default, C2C_PARAMS)):
        return request
    needs_frames = any(request.scratch) or (spark is not None and is_connect(spark))
    needs_c2c = any(map(params.differs_from_default, _SCHEDULING_PARAMS)) and not any(request.scratch)
    return request._replace(name="dataframe" if needs_frames and not needs_c2c else "c2c")


def is_sgld(params: FMBaseParams) -> bool:
    if params.isSet(params.solver):
        return params.get_value("solver") == "sgld"
    needs_draws = isinstance(params, FMParams) and params.get_value("predictionStdCol")
    return bool(needs_draws) or any(map(params.isSet, SGLD_PARAMS))


def _create_config(params: FMBaseParams, logistic: bool) -> TrainingConfig:
    get_value, rank = params.get_value, params.get_value("factorSize")
    # A fit whose search the user has skipped by setting these stays without one.
    chooses_rank = rank is None and not all(map(params.is_requested, ("stepSize", "lambdaW", "lambdaV", "maxIter")))
    config = TrainingConfig(
        Objective(logistic, defaults.RANK if rank is None else rank, get_value("batchSize") or 1),
        seed=get_value("seed") % 2**62,
        is_sgld=is_sgld(params),
        max_draws=get_value("numDraws"),
        passes=get_value("maxIter"),
        tol=get_value("tol"),
        stops_on_training_loss=params.is_requested("tol"),
        chooses_rank=chooses_rank,
        chooses_solver=chooses_rank and not params.isSet(params.solver) and not is_sgld(params),
        drops_codes=False,
        calibrates=True,
        **{field: get_value(name) for name, field in _HYPERPARAMETER_FIELDS.items()},
    )
    if not isinstance(params, FMParams):
        return config
    if (fraction := get_value("miniBatchFraction")) < 1:
        config = replace(config, passes=math.ceil(fraction * (config.passes or _MLLIB_MAX_ITER)))
    config = replace(
        config,
        objective=config.objective._replace(initial_std=get_value("initStd")),
        drops_codes=None if (uses_codes := get_value("integersAsCategories")) is None else not uses_codes,
        reg_param=get_value("regParam"),
        lambda0=config.lambda0 if get_value("fitIntercept") else defaults.FIXING_PRECISION,
        lambda_w=config.lambda_w if get_value("fitLinear") else defaults.FIXING_PRECISION,
    )
    return config if get_value("initialModel") is None else configure_update(params, config)


def fit_fm(
    params: FMBaseParams, rows: Table, specs: Sequence[FieldSpec], label_name: str, logistic: bool
) -> FMFitResult:
    """Train on `rows` from `select_training_rows`."""
    get_value, config = params.get_value, _create_config(params, logistic)
    store = FMCheckpointStore(params, rows, config) if get_value("checkpointDir") else None
    c2c_config = C2CConfig(
        get_value("numWorkers") or (store and store.worker_count) or 0,
        get_value("combine") == "merge",
        get_value("schedule"),
        get_value("period") or 0,
        get_value("batchSize") is not None,
    )
    if store and store.is_format_1:
        specs, config = [replace(spec, version=1) for spec in specs], replace(config, calibrates=False)
    profiler = InputProfiler(
        specs,
        logistic,
        label_name,
        get_value("weightCol"),
        get_value("validationIndicatorCol"),
        config.lambda0 != defaults.FIXING_PRECISION,
    )
    if config.warm_start:
        label_encoding = get_value("initialModel")._fit_result.predictor.label_encoding
        specs = config.warm_start.list_update_specs(get_value("minCount") if params.isSet("minCount") else None)
        profiler = replace(profiler, specs=specs, initial_encodings=(config.warm_start.encoder, label_encoding))
    engine, encoding, result = run_engine(
        create_engine_request(params, get_table_session(rows)), rows, profiler, config, c2c_config, store
    )
    if store:
        store.clear()
    if isinstance(params, ProbabilityParams):
        params.validate_thresholds(len(encoding.label_encoding.classes))
    return _assemble_result(
        params, engine, encoding, encoding.complete_config(config).apply_choices(result.resolved), result
    )


def _assemble_result(
    params: FMBaseParams, engine: str, encoding: DatasetEncoding, config: TrainingConfig, result: TrainingResult
) -> FMFitResult:
    members, (_, accumulators, examples) = [member.draws for member in result.members], result.members[0]
    hyperparameters, logistic, statistics = result.resolved.hyperparameters, config.objective.logistic, None
    if warm_start := config.warm_start:
        members[0], statistics = warm_start.apply_update(
            members[0][0], accumulators, examples, config.mean_label, logistic
        )
        hyperparameters = warm_start.hyperparameters
    elif len(members) == 1:
        statistics = compute_statistics(accumulators, result.history, logistic)
    encoder, sample = encoding.encoder, examples.rows
    if config.drops_codes:
        encoder, is_retained = encoder.drop_code_fields()
        rows = np.append(is_retained, True)
        members = [[draw[rows] for draw in draws] for draws in members]
        statistics = None if statistics is None else statistics[rows]
        offsets, features, values = filter_entries(*sample, ~is_retained)
        sample = SparseRows(offsets, (np.cumsum(is_retained, dtype=np.int32) - 1)[features], values)
    chosen: dict[str, Any] = {"engine": engine, "factorSize": config.objective.rank, "solver": config.solver}
    chosen |= {"maxIter": result.resolved.passes}
    chosen |= {name: getattr(hyperparameters, field) for name, field in _HYPERPARAMETER_FIELDS.items()}
    if config.code_features is not None and isinstance(params, FMParams):
        chosen["integersAsCategories"] = not config.drops_codes
    if config.warm_start:
        initial = params.get_value("initialModel").chosenParams
        chosen |= {name: initial[name] for name in ("solver", "lambda0", "integersAsCategories") if name in initial}
    if not all(np.isfinite(draw).all() for draws in members for draw in draws):
        raise InputError(f"Training diverged with {chosen}. Lower stepSize or temperature, or leave them unset.")
    for name, features in (("lambda0", slice(-1, None)), ("lambdaW", slice(-1))):
        if chosen[name] == defaults.FIXING_PRECISION:  # Remove the rounding errors.
            del chosen[name]
            for draw in (draw for draws in members for draw in draws):
                draw[features, ..., -1] = 0
    if not logistic:
        result.history[["loss", "validationLoss"]] *= encoding.label_encoding.scale**2
    if chosen["solver"] == "sgd":
        del chosen["temperature"]
    if not config.objective.rank:
        del chosen["lambdaV"]
    is_voting = params.get_value("combine") == "vote"
    predictor = FMPredictor(encoder, encoding.label_encoding, members, config.objective.rank, is_voting)
    return FMFitResult(predictor, chosen, result.history, result.visits, statistics, sample)
