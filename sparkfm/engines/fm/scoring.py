"""A predictor as a Spark column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import ArrayType, DataType, IntegralType, TimestampType

from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.data.arrow import to_list_array
from sparkfm.engines.model_sharing import share_once
from sparkfm.spark.compat import supports_arrow_udf
from sparkfm.spark.resources import prepare_worker


def _copy_predictor(predictor: FMPredictor) -> FMPredictor:
    """Return `predictor` with a new encoder, which lacks the cached indices."""
    encoder = predictor.encoder
    return replace(predictor, encoder=Encoder.from_tables(encoder.specs, [field.table for field in encoder.fields]))


def build_score_column(
    predictor: FMPredictor, frame: DataFrame, inputs: Sequence[Column], includes_std: bool
) -> Column:
    """Return a struct of the members' `mean` output and the `prediction`.

    It also has `logMean` for more than two classes, and with `includes_std` the `std` over the draws.
    """
    shared, encoding = (
        share_once(frame.sparkSession, predictor.encoder, partial(_copy_predictor, predictor)),
        predictor.label_encoding,
    )
    threshold, thresholds = predictor.threshold, predictor.thresholds
    types = dict.fromkeys(["mean", "logMean"], "array<double>") if encoding.output_shape else {"mean": "double"}
    types |= {"prediction": "string" if encoding.has_text_classes else "double"} | (
        {"std": "double"} if includes_std else {}
    )
    schema = ", ".join(map(" ".join, types.items()))

    def score_arrays(*arrays: pa.Array) -> pa.Array:
        prepare_worker()
        task_predictor = replace(shared.value, threshold=threshold, thresholds=thresholds)
        mean, labels, stds = task_predictor.score_table(pa.table(list(arrays), task_predictor.columns), includes_std)
        outputs = [to_list_array(part).combine_chunks() for part in (mean, np.log(mean))] if mean.ndim == 2 else [mean]
        return pa.StructArray.from_arrays([*outputs, labels, *[stds] * includes_std], list(types))

    functions: Any = F
    if supports_arrow_udf(frame.sparkSession):
        return functions.arrow_udf(score_arrays, schema)(*inputs)

    # Before Spark 4.1, a vectorized UDF receives pandas objects.
    def score_pandas(*columns: pd.Series) -> pd.DataFrame:
        received = zip(map(_to_arrow, columns, transport_types), original_types, strict=True)
        arrays = [array if pa.types.is_struct(data_type) else array.cast(data_type) for array, data_type in received]
        return pa.RecordBatch.from_struct_array(score_arrays(*arrays)).to_pandas()

    input_types = [field.dataType for field in frame.select(*inputs).schema]
    transported = list(map(_convert_for_pandas, inputs, input_types))
    original_types = list(map(_get_arrow_type, input_types))
    transport_types = [to_arrow_type(field.dataType) for field in frame.select(*transported).schema]
    return functions.pandas_udf(score_pandas, schema)(*transported)


def _get_arrow_type(data_type: DataType) -> pa.DataType:
    """Return the Arrow type. For timestamps, `to_arrow_type` needs other arguments in each Spark version."""
    if isinstance(data_type, ArrayType):
        return pa.list_(_get_arrow_type(data_type.elementType))
    return pa.timestamp("us", "UTC") if isinstance(data_type, TimestampType) else to_arrow_type(data_type)


def _convert_for_pandas(value: Column, data_type: DataType) -> Column:
    """Avoid pandas' conversions of nullable integers to floats, and of timestamps to local times."""
    if isinstance(data_type, ArrayType) and isinstance(data_type.elementType, IntegralType | TimestampType):
        return F.transform(value, lambda element: _convert_for_pandas(element, data_type.elementType))
    if isinstance(data_type, TimestampType):
        return F.unix_micros(value)
    return value.cast("string") if isinstance(data_type, IntegralType) else value


def _to_arrow(values: Any, data_type: pa.DataType) -> pa.Array:
    if not pa.types.is_struct(data_type):
        return pa.array(values, data_type, from_pandas=True)
    members = [pa.array(values[member.name], member.type, from_pandas=True) for member in data_type]
    return pa.StructArray.from_arrays(members, [member.name for member in data_type])
