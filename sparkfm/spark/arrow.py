"""Conversion between DataFrames and Arrow tables, in the driver or in an RDD.

Every pass through a Python worker costs about 0.1 s, so the JVM counts and copies the serialized batches itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from sparkfm.spark import internals
from sparkfm.spark.compat import get_batch_schema, is_connect, to_arrow
from sparkfm.spark.frames import Table
from sparkfm.spark.resources import get_driver_memory, get_max_collect_bytes, get_max_result_size

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD

_ROWS_PER_TABLE = 2**20
_ESTIMATED_ROW_BYTES = 100  # A pair of ids and its working memory. Spark Connect reports no sizes.


def collect_in_chunks(spark: SparkSession, rdd: RDD, byte_count: int) -> list[Any]:
    """Collect small records of `byte_count` bytes in total, in any order, in chunks that fit the driver's heap."""
    chunk_count = math.ceil(byte_count / get_max_collect_bytes(spark))
    if chunk_count <= 1:
        return rdd.collect()
    chunks = internals.repartition_in_jvm(rdd, 2 * chunk_count)
    records = list(chunks.toLocalIterator())
    chunks.cleanShuffleDependencies()
    return records


def combine_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield tables of about `_ROWS_PER_TABLE` rows each."""
    pending, row_count = [], 0
    for batch in batches:
        pending.append(batch)
        row_count += batch.num_rows
        if row_count >= _ROWS_PER_TABLE:
            yield pa.Table.from_batches(pending)
            pending, row_count = [], 0
    if row_count:
        yield pa.Table.from_batches(pending)


class ArrowInput:
    """A DataFrame, evaluated once and cached as Arrow batches. `mapInArrow` is three times slower."""

    def __init__(self, frame: DataFrame) -> None:
        self.spark, self.schema = frame.sparkSession, get_batch_schema(frame)
        with ExitStack() as cleanup:
            # Until `close`, since any job on `to_table_rdd()` may recompute a lost partition.
            cleanup.enter_context(internals.propagate_sql_config(self.spark))
            self._batches = internals.to_arrow_batch_rdd(frame).persist(StorageLevel.MEMORY_AND_DISK)
            self._batches.setName("sparkfm input rows")
            cleanup.callback(self._batches.unpersist, blocking=True)
            internals.materialize_rdd(self._batches)
            self.byte_count = internals.get_cached_bytes(self._batches)
            self.close = cleanup.pop_all().close

    def collect_table(self) -> pa.Table:
        """Return the rows, in any order."""
        messages = collect_in_chunks(self.spark, self._batches, self.byte_count)
        batches = [pa.ipc.read_record_batch(message, self.schema) for message in messages]
        return pa.Table.from_batches(batches, self.schema)

    def to_table_rdd(self) -> RDD:
        """Return the rows as Arrow tables of about `_ROWS_PER_TABLE` rows each."""
        schema = self.schema

        def read_tables(messages: Iterable[bytes]) -> Iterator[pa.Table]:
            return combine_batches(pa.ipc.read_record_batch(message, schema) for message in messages)

        return self._batches.mapPartitions(read_tables)


def as_table(table: Table) -> pa.Table:
    """Collect the rows, in any order, also if they exceed the heap of the driver's JVM."""
    if isinstance(table, pa.Table):
        return table
    if is_connect(table.sparkSession):
        return to_arrow(table)
    with closing(ArrowInput(table)) as rows:
        return rows.collect_table()


def collect_if_small(frame: DataFrame) -> pa.Table | None:
    """Collect the rows if they need only a fraction of the driver's memory and heap; otherwise return None."""
    spark = frame.sparkSession
    if is_connect(spark):
        return to_arrow(frame) if frame.count() * _ESTIMATED_ROW_BYTES < get_driver_memory(spark) / 2 else None
    max_bytes = min(get_max_result_size(spark) / 2, internals.get_driver_heap() / 6, get_driver_memory(spark) / 8)
    with closing(ArrowInput(frame)) as rows:
        return rows.collect_table() if rows.byte_count <= max_bytes else None


def create_frame_from_tables(spark: SparkSession, tables: RDD, schema: pa.Schema) -> DataFrame:
    """Return a DataFrame over an RDD of Arrow tables."""

    def serialize_table(table: pa.Table) -> list[tuple[bytes]]:
        return [(batch.serialize().to_pybytes(),) for batch in table.cast(schema).to_batches(10_000)]

    def deserialize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.ipc.read_record_batch(blob.as_buffer(), schema) for batch in batches for blob in batch.column(0))

    blobs = spark.createDataFrame(tables.flatMap(serialize_table), "blob binary", verifySchema=False)
    return blobs.mapInArrow(deserialize_batches, from_arrow_schema(schema))
