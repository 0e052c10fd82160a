"""The parameters of a fit with `initialModel`."""

from dataclasses import replace
from typing import Any, TypeVar

from sparkfm.algorithms.fm import defaults
from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.solver import Hyperparameters
from sparkfm.algorithms.fm.warm_start import WarmStart
from sparkfm.errors import InputError
from sparkfm.estimators.fm.params import FMParams

Estimator = TypeVar("Estimator", bound=FMParams)
_INPUT_PARAMS = ("featuresCol", "inputCols", "categoricalCols")
_INHERITED_PARAMS = (
    *("labelCol", "weightCol", "minCount", "predictionCol", "predictionStdCol"),
    *("probabilityCol", "rawPredictionCol", "threshold", "thresholds"),
)
#: These shaped the initial model, so an update can only repeat them.
_FIXED_PARAMS = (
    *("factorSize", "solver", "temperature", "numDraws", "numBuckets", "integersAsCategories", "lambda0"),
    *("regParam", "initStd", "fitIntercept", "fitLinear"),
)


def inherit_params(estimator: Estimator, model_class: type) -> Estimator:
    """Return a copy of `estimator` with the unset columns and the structure of its `initialModel`, if it has one."""
    if (model := estimator.get_value("initialModel")) is None:
        return estimator
    if not isinstance(model, model_class):
        raise InputError(f"initialModel must be an {model_class.__name__}, not a {type(model).__name__}.")
    return _copy_model_params(estimator, model)


def _copy_model_params(estimator: Estimator, model: Any) -> Estimator:
    if model._fit_result.statistics is None:
        raise InputError(
            "initialModel has no statistics of its training rows, since it was saved by sparkfm 0.1 or trained with "
            "combine='vote' or 'mean'. Train once without initialModel."
        )
    estimator.reject_params(["combine"] * estimator.differs_from_default("combine"), "with initialModel")
    for name in filter(estimator.is_requested, _FIXED_PARAMS):
        accepted = [model.get_value(name), model.chosenParams.get(name)]
        if estimator.get_value(name) not in accepted:
            raise InputError(
                f"{name}={estimator.get_value(name)!r} differs from initialModel's {accepted[1] or accepted[0]!r}. "
                "Leave it unset, or train without initialModel."
            )
    names = [*_INHERITED_PARAMS, *_FIXED_PARAMS, *([] if estimator.is_requested("featuresCol") else _INPUT_PARAMS)]
    values = {name: model.get_value(name) for name in names if model.hasParam(name) and model.isSet(name)}
    copy = estimator.copy().setParams(**{name: value for name, value in values.items() if not estimator.isSet(name)})
    expected, actual = (params.get_value("inputCols") or [] for params in (model, copy))
    categorical = [set(params.get_value("categoricalCols") or []) for params in (model, copy)]
    if actual != expected or categorical[0] != categorical[1]:
        raise InputError(
            f"inputCols={actual} and categoricalCols={sorted(categorical[1])} differ from initialModel's {expected} "
            f"and {sorted(categorical[0])}. Leave them unset, or train without initialModel."
        )
    return copy


def configure_update(params: FMParams, config: TrainingConfig) -> TrainingConfig:
    """Return the configuration of the chain that updates `initialModel`: it has no search, prior or noise."""
    model = params.get_value("initialModel")
    predictor, chosen = model._get_predictor(), model.chosenParams
    step, passes = config.step or chosen["stepSize"], config.passes or defaults.UPDATE_PASSES
    lambda_w = chosen.get("lambdaW", 0.0) if config.lambda_w is None else config.lambda_w
    lambda_v = chosen.get("lambdaV", 0.0) if config.lambda_v is None else config.lambda_v
    hyperparameters = Hyperparameters(step, config.lambda0 or 0.0, lambda_w, lambda_v, chosen.get("temperature", 0.0))
    return replace(
        config,
        objective=config.objective._replace(rank=predictor.rank),
        warm_start=WarmStart(
            predictor.encoder, predictor.members[0], model._fit_result.statistics, hyperparameters, passes
        ),
        step=step,
        passes=passes,
        lambda0=0.0,
        lambda_w=0.0,
        lambda_v=0.0,
        is_sgld=False,
        chooses_rank=False,
        chooses_solver=False,
        drops_codes=False,
        calibrates=False,
    )
