"""Detects the values that a model's encoder rejects, so that `transform` raises InputError in the driver.

An error in the scoring UDF would reach the caller later, as Spark's PythonException.
"""

from functools import partial, reduce
from operator import or_
from typing import cast

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkfm.algorithms.fm.encoding.canonical import (
    EXACT_INTEGER_LIMITS,
    MISSING_NUMBER_TEXTS,
    NUMBER_PATTERN,
    YEAR_MONTH_PATTERN,
)
from sparkfm.algorithms.fm.encoding.encoder import Encoder, get_input_columns
from sparkfm.algorithms.fm.encoding.fields import CategoryField, Field, NumberField, VectorField
from sparkfm.algorithms.fm.encoding.spec import TIME_VALUE_TYPES, FieldSpec
from sparkfm.algorithms.fm.encoding.timestamps import TIME_PATTERN, ZONED_TIME_PATTERN
from sparkfm.estimators.fm.columns import TIME_TYPES, build_field_columns
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import get_column_type

_PARTITION_SAMPLE_ROWS, _PARTITION_ID_STRIDE = 20, 2**33
_INFINITY = float("inf")
_JAVA_TIME_PATTERN = TIME_PATTERN.replace("?P<", "?<")


def validate_values(encoder: Encoder, frame: DataFrame) -> None:
    """Filter in the JVM for rows that may be invalid, and encode a sample of them.

    No job runs if the column types rule out invalid values, or if `frame` is a stream.
    """
    names = get_input_columns(encoder.specs)
    aliases = {name: f"c{index}" for index, name in enumerate(names)}
    inputs = frame.select(*build_field_columns(encoder.specs, frame)).toDF(*aliases.values())
    conditions = []
    for field in encoder.fields:
        alias = aliases[field.spec.column]
        condition = _build_condition(field, F.col(alias), get_column_type(inputs, alias, "inputCols"))
        if condition is not None:
            conditions.append((field, condition))
    if not conditions or frame.isStreaming:
        return
    checked = Encoder([field for field, _ in conditions])
    checked_names = get_input_columns(checked.specs)
    candidates = inputs.where(reduce(or_, (condition for _, condition in conditions)))
    # The first candidates of each partition, in one stage. `limit` would need several jobs, or a shuffle.
    is_sampled = F.monotonically_increasing_id() % _PARTITION_ID_STRIDE < _PARTITION_SAMPLE_ROWS
    sample = (
        candidates.withColumn("is_sampled", is_sampled)
        .where("is_sampled")
        .select([aliases[name] for name in checked_names])
    )
    if (rows := to_arrow(sample)).num_rows:
        checked.encode_rows(pa.table(rows.columns, checked_names))


def _build_condition(field: Field, value: Column, data_type: T.DataType) -> Column | None:
    if isinstance(field, VectorField):
        return None if field.spec.field_type == "packed" else _build_vector_condition(field, value, data_type)
    if isinstance(field, NumberField):
        return _build_number_condition(field.spec, value, data_type)
    assert isinstance(field, CategoryField)
    if field.spec.version == 1 or (field.spec.field_type == "code" and not field.table.num_rows):
        return None
    if not isinstance(data_type, T.ArrayType):
        return _build_category_condition(field, value, data_type)
    build_condition = partial(_build_category_condition, field, data_type=data_type.elementType)
    if build_condition(value) is None:
        return None
    return F.exists(value, lambda item: cast(Column, build_condition(item)))


def _build_number_condition(spec: FieldSpec, value: Column, data_type: T.DataType) -> Column | None:
    if isinstance(data_type, T.StringType):
        is_time, text = spec.value_type == "time", F.trim(value)
        valid_words = [*MISSING_NUMBER_TEXTS, *([] if is_time else ["true", "false"])]
        is_invalid = ~text.rlike(_JAVA_TIME_PATTERN if is_time else NUMBER_PATTERN) & ~F.lower(text).isin(valid_words)
        return is_invalid | _has_unexpected_zone(spec, text)
    if spec.version > 1 and isinstance(data_type, TIME_TYPES) != (spec.value_type == "time"):
        return value.isNotNull()
    return F.abs(value) == _INFINITY if isinstance(data_type, T.FloatType | T.DoubleType) else None


def _build_category_condition(field: CategoryField, value: Column, data_type: T.DataType) -> Column | None:
    value_type = field.spec.value_type
    if isinstance(data_type, T.StringType):
        condition = _has_unexpected_zone(field.spec, value)
        if value_type == "time":
            condition |= value.rlike(r"\d") & ~value.rlike(f"{_JAVA_TIME_PATTERN}|{YEAR_MONTH_PATTERN}")
        return condition if value_type in TIME_VALUE_TYPES else None
    if isinstance(data_type, TIME_TYPES):
        is_time_of_day = value_type == "time_of_day" and not isinstance(data_type, T.DateType)
        return None if is_time_of_day or value_type in TIME_VALUE_TYPES else value.isNotNull()
    if value_type == "time" or field.has_ambiguous_numbers:
        return value.isNotNull()
    if isinstance(data_type, T.FloatType | T.DoubleType):
        limit = EXACT_INTEGER_LIMITS[32 if isinstance(data_type, T.FloatType) else 64]
        return (F.abs(value) >= limit) & ~F.isnan(value)
    return None


def _build_vector_condition(field: VectorField, vector: Column, data_type: T.DataType) -> Column:
    is_struct, spec = isinstance(data_type, T.StructType), field.spec
    values = vector["values"] if is_struct else vector
    # Spark orders NaN above infinity. `array_contains` is null if there is a null element and no match.
    condition = F.array_contains(values.cast("array<double>"), -_INFINITY)
    condition = F.coalesce(condition, F.lit(True)) | (F.array_max(values) >= _INFINITY)
    is_dense = F.lit(True)
    if isinstance(data_type, T.StructType):
        indices = vector["indices"]
        is_dense = indices.isNull() | (F.size(indices) == 0) & (F.size(values) > 0)
        condition |= ~is_dense & (F.size(indices) != F.size(values))
        if spec.has_dense_vectors and "size" in data_type.names:
            condition |= vector["size"] != spec.vector_size
    if spec.vector_size is not None:
        return condition | is_dense & (F.size(values) != spec.vector_size)
    return condition | is_dense & (F.size(values) < field.min_dense_size)


def _has_unexpected_zone(spec: FieldSpec, text: Column) -> Column:
    return text.rlike(ZONED_TIME_PATTERN) & F.lit(spec.value_type in TIME_VALUE_TYPES and not spec.has_time_zone)
