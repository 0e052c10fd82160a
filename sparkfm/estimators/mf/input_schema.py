"""The role of each column in a table of ratings, and the values that are valid in it."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

from pyspark.sql.types import BooleanType, DataType, FractionalType, NumericType, StringType

from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.errors import InputError
from sparkfm.estimators.params import BaseParams
from sparkfm.spark.frames import Frame, find_column, get_column_type

_MAX_MAGNITUDE = 1e30  # Sums of ratings and weights must stay finite in float32.
#: From these powers of two on, several integers round to one float.
INEXACT_ID_BITS = {"float": 24, "double": 53}


class ColumnSpec(NamedTuple):
    role: str  # user, item, rating, weight, time or is_validation
    param: str
    name: str
    data_type: DataType
    problem: str = "is null"  # describes an invalid value
    bounds: tuple[float, float] | None = None  # inclusive; with them, ids become longs and other values floats

    def check_values(self, values: Any) -> Any:
        """Return which values are within the bounds, for a Spark column or a NumPy array."""
        assert self.bounds
        in_bounds = (values >= self.bounds[0]) & (values <= self.bounds[1])
        return in_bounds & (values % 1 == 0) if self.role in SIDE_NAMES else in_bounds

    def describe_invalid_rows(self, count: int, example: Mapping[str, Any]) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in example.items())
        return f"{self.name!r} {self.problem} in {count:,} row{'s' * (count != 1)}, for example {values}."


def _describe_ids(data_type: DataType) -> str:
    return "strings" if isinstance(data_type, StringType) else "integers"


def create_id_spec(frame: Frame, role: str, name: str, param: str, model_type: DataType | None) -> ColumnSpec:
    """Ids are strings or numbers. With `model_type`, they must be of the same kind as the model's."""
    data_type = get_column_type(frame, name, param)
    if not isinstance(data_type, StringType | NumericType):
        raise InputError(
            f"Column {name!r} is of type {data_type.simpleString()}. Cast it to string or to an integer type."
        )
    if model_type is not None and _describe_ids(model_type) != _describe_ids(data_type):
        raise InputError(
            f"Column {name!r} holds {_describe_ids(data_type)} ({data_type.simpleString()}), but the "
            f"model's ids are {_describe_ids(model_type)}, so none would match. "
            f"Cast it to {model_type.simpleString()}."
        )
    if not isinstance(data_type, FractionalType):
        return ColumnSpec(role, param, name, data_type)
    bits, problem = INEXACT_ID_BITS.get(data_type.typeName(), 63), "null or not a 64-bit integer"
    if bits < 63:
        problem = f"2^{bits} or more (read such ids as integers or strings: floats lose digits), {problem}"
    return ColumnSpec(role, param, name, data_type, f"is {problem}", (1 - 2**bits, 2**bits - 1))


def _create_number_spec(frame: Frame, role: str, name: str, min_value: float) -> ColumnSpec:
    data_type = get_column_type(frame, name, f"{role}Col")
    if not isinstance(data_type, NumericType | BooleanType):
        raise InputError(f"Column {name!r} is of type {data_type.simpleString()}. Cast it to a number.")
    problem = f"is null, NaN, {'infinite' if min_value else 'negative'} or beyond 1e30"
    return ColumnSpec(role, f"{role}Col", name, data_type, problem, (min_value, _MAX_MAGNITUDE))


def _create_rating_specs(
    frame: Frame, params: BaseParams, model_types: tuple[Any, Any], needs_rating: bool
) -> list[ColumnSpec]:
    """Events without a rating column have no spec for it."""
    specs = [
        create_id_spec(frame, role, params.get_value(f"{role}Col"), f"{role}Col", model_type)
        for role, model_type in zip(SIDE_NAMES, model_types, strict=True)
    ]
    name = params.get_value("ratingCol")
    if needs_rating or (name != "" and (params.isSet("ratingCol") or find_column(frame, name))):
        specs.append(_create_number_spec(frame, "rating", name, -_MAX_MAGNITUDE))
    return specs


def create_event_specs(
    frame: Frame, params: BaseParams, model_types: tuple[Any, Any], has_stars: bool = False
) -> list[ColumnSpec]:
    """Check the schema for the graph recommender."""
    specs = _create_rating_specs(frame, params, model_types, has_stars or params.is_requested("minRating"))
    if name := params.get_value("timeCol"):
        data_type = get_column_type(frame, name, "timeCol")
        if not (isinstance(data_type, NumericType) or data_type.typeName() in ("date", "timestamp", "timestamp_ntz")):
            raise InputError(
                f"timeCol={name!r} is of type {data_type.simpleString()}. Convert it to timestamps, dates or numbers, "
                "for example with to_timestamp."
            )
        specs.append(
            ColumnSpec("time", "timeCol", name, data_type, "is null or not finite", (-_MAX_MAGNITUDE, _MAX_MAGNITUDE))
        )
    return _require_distinct_columns(frame, specs)


def create_column_specs(
    frame: Frame, params: BaseParams, model_types: tuple[Any, Any], has_validation: bool
) -> list[ColumnSpec]:
    """Check the schema for matrix factorization."""
    specs = _create_rating_specs(frame, params, model_types, not params.get_value("implicitPrefs"))
    if name := params.get_value("weightCol"):
        specs.append(_create_number_spec(frame, "weight", name, 0.0))
    if has_validation and (name := params.get_value("validationIndicatorCol")):
        if not isinstance(get_column_type(frame, name, "validationIndicatorCol"), BooleanType):
            raise InputError(f"validationIndicatorCol={name!r} must be a boolean column. Cast it to boolean.")
        specs.append(ColumnSpec("is_validation", "validationIndicatorCol", name, BooleanType()))
    return _require_distinct_columns(frame, specs)


def _require_distinct_columns(frame: Frame, specs: list[ColumnSpec]) -> list[ColumnSpec]:
    for first, second in combinations(specs, 2):
        is_same = find_column(frame, first.name) == find_column(frame, second.name)
        if is_same and (first.role, second.role) != ("rating", "weight"):
            raise InputError(
                f"{first.param}={first.name!r} and {second.param}={second.name!r} name the same column. "
                "Use a separate column for each."
            )
    return specs
