"""The differences between Spark 3.5, Spark 4 and Spark Connect."""

import inspect
import math
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from sparkfm.errors import InputError
from sparkfm.spark import internals

# Both came with Spark 4, but Databricks 15 has only the first. Its `pyspark.__version__` is 3.5.0.
_HAS_TO_ARROW = hasattr(DataFrame, "toArrow")
_TAKES_ARROW_TABLES = "pa.Table" in str(inspect.signature(SparkSession.createDataFrame).parameters["data"])
_SLICE_BYTES = 2**28  # A quarter of the default spark.driver.maxResultSize.
_SIZE_SAMPLE_ROWS = 1000
_MAX_SLICE_COUNT = 4096


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def require_classic(spark: SparkSession, engine: str) -> None:
    if is_connect(spark):
        raise InputError(
            f"engine={engine!r} needs RDDs, which Spark Connect does not support. Use engine='auto' "
            "or 'dataframe', or a cluster with a classic session, such as a dedicated one on Databricks."
        )


def supports_arrow_udf(spark: SparkSession) -> bool:
    """Return whether `arrow_udf` works. A Connect client may be newer than its server."""
    return hasattr(F, "arrow_udf") and tuple(map(int, re.findall(r"\d+", spark.version)[:2])) >= (4, 1)


def try_persist(frame: DataFrame) -> DataFrame:
    """Cache `frame`, unless the server refuses, as Databricks serverless does."""
    with suppress(*[PySparkException] * is_connect(frame.sparkSession)):
        frame.persist()
    return frame


def try_unpersist(frame: DataFrame) -> None:
    with suppress(*[PySparkException] * is_connect(frame.sparkSession)):
        frame.unpersist()


def get_batch_schema(frame: DataFrame) -> pa.Schema:
    """Return the schema of the JVM's Arrow batches. The options of `to_arrow_schema` depend on the Spark version."""
    use_large_types = str(frame.sparkSession.conf.get("spark.sql.execution.arrow.useLargeVarTypes", "false"))
    options: dict[str, Any] = {"timezone": "UTC", "prefers_large_types": use_large_types.lower() == "true"}
    supported = inspect.signature(to_arrow_schema).parameters
    return to_arrow_schema(frame.schema, **{name: options[name] for name in options if name in supported})


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect `frame`. On a classic session it must fit the driver's heap: see `arrow.as_table`.

    On Spark Connect, a result above `spark.driver.maxResultSize` is fetched in slices, in any order.
    """
    if is_connect(frame.sparkSession):
        table = _try_collect(frame)
        return _collect_in_slices(frame.select("*")) if table is None else table  # The copy has a cache of its own.
    if _HAS_TO_ARROW:
        return frame.toArrow()
    batches = internals.collect_arrow_batches(frame)
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def _try_collect(frame: DataFrame) -> pa.Table | None:
    """Return None if the rows exceed the Connect server's limit for one result."""
    try:
        return frame.toArrow() if _HAS_TO_ARROW else internals.collect_connect_table(frame)
    except PySparkException as error:
        if "maxResultSize" not in str(error):
            raise
        return None


def _collect_in_slices(frame: DataFrame) -> pa.Table:
    """The slices are selected by a hash of each row, so they do not depend on the partitioning."""
    hashes = F.xxhash64(*(frame[index] for index, (_, name) in enumerate(frame.dtypes) if "map<" not in name), F.lit(0))
    try:
        row_count, sample = try_persist(frame).count(), _try_collect(frame.limit(_SIZE_SAMPLE_ROWS))
        byte_count = row_count * sample.nbytes / len(sample) if sample else 0
        slice_count = max(4, math.ceil(byte_count / _SLICE_BYTES))
        tables, pending = [], list(range(slice_count))
        while pending:
            if (table := _try_collect(frame.where(F.pmod(hashes, F.lit(slice_count)) == pending[-1]))) is not None:
                tables.append(table)
                pending.pop()
            elif slice_count < _MAX_SLICE_COUNT:
                pending += [index + slice_count for index in pending]
                slice_count *= 2
            else:
                raise InputError(f"Even 1/{slice_count} of the rows exceeds spark.driver.maxResultSize. Raise it.")
    finally:
        try_unpersist(frame)
    if (collected_count := sum(map(len, tables))) != row_count:
        raise InputError(
            f"The input changed while it was fetched in slices: it had {row_count:,} rows, and then "
            f"{collected_count:,}. Write it to a table or to files first."
        )
    return pa.concat_tables(tables)


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    schema = from_arrow_schema(table.schema)
    if table.num_rows == 0:
        return spark.createDataFrame([], schema)
    if _TAKES_ARROW_TABLES:
        return spark.createDataFrame(table, schema)
    rows = table.to_pandas(integer_object_nulls=True)
    if is_connect(spark):
        return spark.createDataFrame(rows, schema)
    # The public API of Spark 3.5 uses Arrow only after a change to the user's session configuration.
    return internals.create_frame_with_arrow(spark, rows, schema)
