"""The input schema of a factorization machine: the fields of each column, and its form for Python."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkfm.algorithms.fm.encoding.encoder import get_input_columns
from sparkfm.algorithms.fm.encoding.spec import ENCODING_VERSION, FieldSpec
from sparkfm.errors import InputError
from sparkfm.estimators.fm.params import ENCODING_PARAMS, FMBaseParams, FMParams
from sparkfm.spark.frames import Frame, Table, find_column, get_column, get_column_type, get_column_values
from sparkfm.spark.local_frame import LocalFrame

TIME_TYPES = (T.DateType, T.TimestampType, T.TimestampNTZType)
_ORDERED_TYPES = (T.NumericType, *TIME_TYPES)
_CATEGORY_TYPES = (T.StringType, T.BooleanType, T.NullType)
_COLUMN_TYPES = {
    "labelCol": ((T.NumericType, T.BooleanType), "numeric or boolean"),
    "signCol": ((T.NumericType,), "numeric"),
    "weightCol": ((T.NumericType,), "numeric"),
    "validationIndicatorCol": ((T.BooleanType,), "boolean"),
}
_FEATURE_PARAMS = "featuresCol or inputCols"


def build_field_specs(params: FMParams, frame: Frame) -> list[FieldSpec]:
    names = params.get_value("inputCols")
    if names is None:
        params.reject_params(ENCODING_PARAMS, "without inputCols")
        spec = FieldSpec(params.get_value("featuresCol"), "vector", version=ENCODING_VERSION)
        return [replace(spec, allows_centering=params.get_value("fitIntercept") and params.get_value("fitLinear"))]
    params.reject_params(["featuresCol"], "together with inputCols")
    categorical = params.get_value("categoricalCols") or []
    if not names or len({find_column(frame, name) or name for name in names}) < len(names):
        raise InputError(f"inputCols must name at least one column and have no duplicates; got {names}.")
    if unknown_names := [name for name in categorical if name not in names]:
        raise InputError(f"categoricalCols names {', '.join(unknown_names)}, which inputCols must name too.")
    label = find_column(frame, params.get_value("labelCol"))
    if label and label in [find_column(frame, name) for name in names]:
        raise InputError(f"inputCols includes the label, {label!r}. Remove it.")
    options = params.get_value("minCount"), params.get_value("numBuckets") or 0
    return [spec for name in names for spec in build_column_specs(frame, name, name in categorical, *options)]


def build_column_specs(
    frame: Frame, name: str, is_categorical: bool, min_count: int, bucket_count: int = 0
) -> list[FieldSpec]:
    """Return the fields of a raw column, with its value type and time zone."""
    data_type = get_column_type(frame, name, "inputCols")
    element = data_type.elementType if isinstance(data_type, T.ArrayType) else data_type
    if isinstance(frame, LocalFrame):
        arrow_type = get_column_values(frame, name).type
        zone = getattr(getattr(arrow_type, "value_type", arrow_type), "tz", None)
        has_time_zone = zone is not None
    else:
        zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
        has_time_zone = isinstance(element, T.TimestampType)
    is_number = isinstance(element, T.NumericType | T.BooleanType)
    value_type = "time" if isinstance(element, TIME_TYPES) else "number" if is_number else "text"
    spec = FieldSpec(name, "", min_count, bucket_count, 1.0, ENCODING_VERSION, value_type, zone or "UTC", has_time_zone)
    return [replace(spec, field_type=field_type) for field_type in infer_field_types(name, data_type, is_categorical)]


def infer_field_types(name: str, data_type: T.DataType, is_categorical: bool = False) -> list[str]:
    """Return the types of the fields that encode a raw column."""
    element = data_type.elementType if isinstance(data_type, T.ArrayType) else data_type
    if isinstance(element, _CATEGORY_TYPES) or (is_categorical and isinstance(element, _ORDERED_TYPES)):
        return ["category"]
    if isinstance(element, T.IntegralType):
        return ["number", "code"] if element is data_type else ["category"]
    if isinstance(data_type, _ORDERED_TYPES):
        return ["number"]
    if _is_vector(data_type):
        return ["vector"]
    raise InputError(
        f"Column {name!r} is of type {data_type.simpleString()}, which cannot be encoded. Use strings, "
        "numbers, booleans, dates, timestamps, vectors, or arrays of strings or numbers."
    )


def build_field_columns(specs: Sequence[FieldSpec], frame: DataFrame) -> list[Column]:
    """Return one Column for each input column of the fields."""
    first_specs = {spec.column: spec for spec in reversed(specs)}
    return [
        _convert_for_python(first_specs[name], get_column_type(frame, name, _FEATURE_PARAMS))
        for name in get_input_columns(specs)
    ]


def _is_vector(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.StructType):
        names = [name for name in data_type.names if name not in ("type", "size")]  # as in MLlib's vectors
        return names == ["indices", "values"] and all(_is_vector(data_type[name].dataType) for name in names)
    is_array = isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.NumericType)
    return is_array or isinstance(data_type, VectorUDT)


def _require_vectors(name: str, data_type: T.DataType) -> None:
    if not _is_vector(data_type):
        raise InputError(
            f"Column {name!r} must contain arrays of numbers or, in Spark, pyspark.ml vectors, not "
            f"{data_type.simpleString()}. To train on raw columns, name them in inputCols."
        )


def _convert_for_python(spec: FieldSpec, data_type: T.DataType) -> Column:
    name, field_type, source = spec.column, spec.field_type, get_column(spec.column)
    if field_type == "packed":
        return source
    if field_type == "vector":
        _require_vectors(name, data_type)
        return F.unwrap_udt(source).dropFields("type") if isinstance(data_type, VectorUDT) else source
    number_types = (_ORDERED_TYPES, _CATEGORY_TYPES if spec.version > 1 else T.NullType)
    if field_type == "number" and not isinstance(data_type, number_types):
        raise InputError(f"Column {name!r} contained numbers in training, but is {data_type.simpleString()}. Cast it.")
    if infer_field_types(name, data_type, is_categorical=True) == ["vector"]:
        raise InputError(f"Column {name!r} contained categories in training, but now contains vectors.")
    if spec.version > 1 and not spec.has_time_zone:
        # Spark has interpreted local times in the session's zone, which these casts revert.
        if isinstance(data_type, T.TimestampType):
            return source.cast("timestamp_ntz")
        if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.TimestampType):
            return source.cast("array<timestamp_ntz>")
    return source.cast("double") if isinstance(data_type, T.NullType) else source


def get_checked_name(params: FMBaseParams, frame: Frame, param_name: str) -> Any:
    """Return the column name in the parameter `param_name`, or None, after validating the column's type."""
    return (name := params.get_value(param_name)) and require_column_type(frame, name, param_name)


def require_column_type(frame: Frame, name: str, param_name: str) -> str:
    """Return `name` if its column has a type that the parameter `param_name` accepts."""
    data_type, (accepted_types, expected) = get_column_type(frame, name, param_name), _COLUMN_TYPES[param_name]
    if not isinstance(data_type, accepted_types):
        raise InputError(f"{param_name} {name!r} must be {expected}, not {data_type.simpleString()}. Cast it.")
    return name


def has_text_classes(frame: Frame, name: str) -> bool:
    """Return whether the classes in the label column `name` are compared as text, and not as numbers."""
    data_type = get_column_type(frame, name, "labelCol")
    if not isinstance(data_type, T.AtomicType):
        raise InputError(f"labelCol {name!r} must have one class in each row, not {data_type.simpleString()}.")
    return not isinstance(data_type, _COLUMN_TYPES["labelCol"][0])


def select_training_rows(
    params: FMBaseParams, frame: Frame, specs: Sequence[FieldSpec], label: Any, is_text_label: bool = False
) -> Table:
    """Return the columns that an `InputProfiler` takes. `label` is a Column, or the values for a LocalFrame."""
    weight, validation = (get_checked_name(params, frame, name) for name in ("weightCol", "validationIndicatorCol"))
    if isinstance(frame, LocalFrame):
        for name in (spec.column for spec in specs if spec.field_type == "vector"):
            _require_vectors(name, get_column_type(frame, name, _FEATURE_PARAMS))
        arrays = [
            *(get_column_values(frame, name) for name in get_input_columns(specs)),
            label.cast(pa.string() if is_text_label else pa.float64(), safe=False),
            get_column_values(frame, weight).cast(pa.float64(), safe=False) if weight else np.ones(frame.row_count),
            get_column_values(frame, validation) if validation else np.zeros(frame.row_count, bool),
        ]
        return pa.table({f"c{index}": values for index, values in enumerate(arrays)})
    columns = [
        *build_field_columns(specs, frame),
        label.cast("string" if is_text_label else "double"),
        get_column(weight).cast("double") if weight else F.lit(1.0),
        get_column(validation) if validation else F.lit(False),
    ]
    return frame.select(*(column.alias(f"c{index}") for index, column in enumerate(columns)))
