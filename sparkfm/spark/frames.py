"""Column lookup by literal name in DataFrames and local tables."""

from collections.abc import Iterable
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from sparkfm.data.arrow import resolve_column_name
from sparkfm.errors import InputError
from sparkfm.spark.compat import from_arrow
from sparkfm.spark.local_frame import LocalFrame
from sparkfm.spark.replicated_rdd import restore_frame

Table: TypeAlias = pa.Table | DataFrame
Frame: TypeAlias = LocalFrame | DataFrame


def quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def get_column(name: str) -> Column:
    """Return the column `name`, which may contain dots, spaces or backticks."""
    return F.col(quote_identifier(name))


def find_column(frame: Frame, name: str) -> str | None:
    """Return the name in `frame` that matches `name`, or None."""
    if not isinstance(frame, LocalFrame) and not hasattr(type(frame), "sparkSession"):
        raise InputError(
            f"This call takes a Spark DataFrame, not {type(frame)}. Convert it with spark.createDataFrame. "
            "A pandas or Arrow table is accepted only by fit of the recommenders and factorization machines, "
            "and by the result of model.toLocal()."
        )
    return resolve_column_name(frame.columns, name)


def get_column_type(frame: Frame, name: str, param_name: str) -> DataType:
    """Return the type of column `name`. If it is missing, raise an InputError that names `param_name`."""
    resolved_name = find_column(frame, name)
    if resolved_name is None:
        raise InputError(
            f"There is no column {name!r}. Set {param_name} to one of those present: {', '.join(frame.columns)}."
        )
    return frame.get_type(resolved_name) if isinstance(frame, LocalFrame) else frame.schema[resolved_name].dataType


def get_column_values(frame: LocalFrame, name: str) -> pa.ChunkedArray:
    """Return the values of column `name`, which must exist."""
    return frame.get_values(find_column(frame, name) or name)


def require_absent(frame: DataFrame, names: Iterable[str], param_name: str) -> None:
    """Raise InputError if an output column in `names` would replace a column of `frame`."""
    for name in names:
        if find_column(frame, name):
            raise InputError(f"The input already has a column {name!r}. Drop it, or set {param_name}.")


def get_table_session(table: Table) -> SparkSession | None:
    return SparkSession.getActiveSession() if isinstance(table, pa.Table) else table.sparkSession


def as_frame(spark: SparkSession, table: Table) -> DataFrame:
    return from_arrow(spark, table) if isinstance(table, pa.Table) else restore_frame(table)
