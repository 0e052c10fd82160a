"""Params that are declared once, from which defaults, validation, accessors, job flags and type stubs derive."""

import difflib
import inspect
import math
from collections.abc import Iterable
from typing import Any

from pyspark.ml.param import Param, Params, TypeConverters
from typing_extensions import Self

from sparkfm.engines.loading import EngineRequest
from sparkfm.errors import InputError
from sparkfm.spark.scratch import ScratchConfig

_CONVERTERS: dict[type, Any] = {
    int: TypeConverters.toInt,
    float: TypeConverters.toFloat,
    bool: TypeConverters.toBoolean,
    str: TypeConverters.toString,
    list: TypeConverters.toListString,
    object: TypeConverters.identity,
}
_NEUTRAL_DEFAULTS = ("engine", "featuresCol", "restarts")


class ValidatedParam(Param):
    """A Param with a default and limits. A default of None means unset, or chosen from the data.

    `value_type` is int, float, bool, str, list (of strings), or object for a value that is never saved.
    `is_hint` marks one of MLlib's execution hints, which is accepted and has no effect.
    """

    def __init__(
        self,
        value_type: type,
        default: Any,
        doc: str,
        *,
        choices: tuple[str, ...] = (),
        min_value: float = -math.inf,
        exclusive_min: float = -math.inf,
        max_value: float = math.inf,
        is_hint: bool = False,
    ) -> None:
        super().__init__(Params._dummy(), "", doc)
        self.value_type, self.default, self.choices = value_type, default, choices
        self.min_value, self.exclusive_min, self.max_value = min_value, exclusive_min, max_value
        self.typeConverter, self.is_hint = self.validate_value, is_hint

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        suffix = name[0].upper() + name[1:]
        setattr(owner, f"get{suffix}", lambda instance: instance.getOrDefault(name))
        setattr(owner, f"set{suffix}", lambda instance, value: instance.setParams(**{name: value}))

    def format_help(self) -> str:
        choices = f"; one of {', '.join(self.choices)}" if self.choices else ""
        return self.doc + choices + ("" if self.default is None else f" (default: {self.default!r})")

    def validate_value(self, value: Any) -> Any:
        try:
            value = _CONVERTERS[self.value_type](value)
        except (TypeError, ValueError, OverflowError):
            expected = "a list of strings" if self.value_type is list else f"of type {self.value_type.__name__}"
            raise InputError(f"{self.name} must be {expected}, not {value!r}.") from None
        if self.choices:  # In any letter case, as in MLlib.
            value = next((choice for choice in self.choices if choice.lower() == value.lower()), value)
        if self.choices and value not in self.choices:
            raise InputError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}.")
        if self.value_type in (int, float):
            for is_valid, constraint in (
                (math.isfinite(value), "finite"),
                (value >= self.min_value, f"at least {self.min_value}"),
                (value > self.exclusive_min, f"above {self.exclusive_min}"),
                (value <= self.max_value, f"at most {self.max_value}"),
            ):
                if not is_valid:
                    raise InputError(f"{self.name} must be {constraint}, not {value!r}.")
        return value


def _suggest_name(name: str, param_names: list[str]) -> str:
    by_lowercase = {param_name.lower(): param_name for param_name in param_names}
    matches = difflib.get_close_matches(name.lower().replace("_", ""), by_lowercase, 1, 0.7)
    return f"Did you mean {by_lowercase[matches[0]]}?" if matches else f"It has: {', '.join(param_names)}."


class BaseParams(Params):
    """The base class of every estimator, model and evaluator. Takes its Params as keyword arguments."""

    def __init_subclass__(cls) -> None:
        """List the Params in the docstring, for `help`."""
        super().__init_subclass__()
        lines = [f"\n    {param.name}: {param.format_help()}" for param in cls.list_params()]
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + "\n\nArgs:" + "".join(lines)

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{param.name: param.default for param in self.list_params()})
        self.setParams(**values)

    @classmethod
    def list_params(cls) -> list[ValidatedParam]:
        """Return the Params in declaration order, those of subclasses first."""
        names = dict.fromkeys(name for base in cls.__mro__ for name in vars(base))
        return [param for name in names if isinstance(param := getattr(cls, name, None), ValidatedParam)]

    def setParams(self, **values: Any) -> Self:
        """Set parameters by name, and return this instance.

        Args:
            values: The new values. None restores a parameter's default.
        """
        param_names = [param.name for param in self.list_params()]
        for name, value in values.items():
            if name not in param_names:
                raise InputError(f"{type(self).__name__} has no parameter {name}. {_suggest_name(name, param_names)}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def get_value(self, name: str) -> Any:
        """Return the value or the default of parameter `name`, which may be None."""
        return self.getOrDefault(name)

    def differs_from_default(self, name: str) -> bool:
        return self.get_value(name) != getattr(self, name).default

    def is_requested(self, name: str) -> bool:
        """Return whether `name` is set. For a switch or one of `_NEUTRAL_DEFAULTS`, its default does not count."""
        is_neutral = getattr(self, name).value_type is bool or name in _NEUTRAL_DEFAULTS
        return self.differs_from_default(name) if is_neutral else self.isSet(name) and self.get_value(name) is not None

    def reject_params(self, names: Iterable[str], reason: str) -> None:
        """Raise InputError if any of `names` is set. `reason` completes the sentence 'x does not apply ...'."""
        for name in names:
            if self.is_requested(name):
                raise InputError(f"{name}={self.get_value(name)!r} does not apply {reason}. Leave it unset.")


class EstimatorParams(BaseParams):
    """The Params that all estimators share."""

    seed = ValidatedParam(int, 0, "random seed", min_value=-(2**63), max_value=2**63 - 1)
    predictionCol = ValidatedParam(str, "prediction", "column that transform adds")
    checkpointDir = ValidatedParam(str, None, "directory from which an interrupted fit resumes")
    checkpointInterval = ValidatedParam(int, 5, "iterations between checkpoints", min_value=1)
    scratchDir = ValidatedParam(str, None, "dataframe: directory for intermediate results, such as a Volume")
    scratchSchema = ValidatedParam(str, None, "dataframe: schema for intermediate tables, in place of scratchDir")

    def get_scratch_config(self) -> ScratchConfig:
        return ScratchConfig(self.get_value("scratchDir"), self.get_value("scratchSchema"))

    def create_engine_request(self, block_count: int | None = None) -> EngineRequest:
        if (engine := self.get_value("engine")) not in ("auto", "dataframe"):
            self.reject_params(["scratchDir", "scratchSchema"], f"to engine={engine!r}")
        return EngineRequest(engine, block_count, self.get_scratch_config())

    def reject_spark_params(self, spark_param_names: Iterable[str]) -> None:
        """Reject the parameters that require Spark, including `spark_param_names`, for a local table."""
        engine = [] if self.get_value("engine") == "local" else ["engine"]
        reason = "to a pandas or Arrow table, which trains without Spark unless made a DataFrame"
        self.reject_params([*engine, "checkpointDir", "scratchDir", "scratchSchema", *spark_param_names], reason)

    def validate_checkpoint_interval(self) -> None:
        if not self.get_value("checkpointDir"):
            self.reject_params(["checkpointInterval"], "without checkpointDir")


class TrainingParams(EstimatorParams):
    """The Params of the estimators that minimize a loss over rows."""

    weightCol = ValidatedParam(str, None, "column of row weights, at least 0")
    validationIndicatorCol = ValidatedParam(
        str, None, "boolean column; its true rows are not trained on, and select the best iteration"
    )
