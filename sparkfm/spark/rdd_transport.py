"""The transport of the `blocks` engine: co-partitioned RDDs, so that a stored value is never shuffled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkfm.spark.arrow import ArrowInput, collect_in_chunks, create_frame_from_tables
from sparkfm.spark.descriptions import describe_jobs
from sparkfm.spark.replicated_rdd import ReplicatedRDD, persist_with_reports, translate_block_loss
from sparkfm.spark.shuffle import map_blocks, shuffle_to_blocks
from sparkfm.spark.transport import BlockInput, Generation, Messages, Stage

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD


class RDDTransport:
    engine_name = "blocks"

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._shuffles: list[RDD] = []

    def _map_stage(self, stage: Stage, task: Callable[[BlockInput], Iterable[Any]]) -> RDD:
        generations: Any = stage.generations
        inputs, value_count = [generation.rdd for generation in generations], len(generations)
        if stage.messages is not None:
            inputs.append(shuffle_to_blocks(stage.messages, stage.block_count))
            self._shuffles.append(inputs[-1])

        def run_task(index: int, records: list[Any]) -> Iterable[Any]:
            return task(BlockInput(index, records[:value_count], [message for _, message in records[value_count:]]))

        return map_blocks(run_task, *inputs)

    @contextmanager
    def _run_jobs(self) -> Iterator[None]:
        with translate_block_loss():
            yield
        while self._shuffles:  # Otherwise the files remain until the driver's next garbage collection.
            self._shuffles.pop().cleanShuffleDependencies()

    def open_rows(self, frame: DataFrame) -> ArrowInput:
        return ArrowInput(frame)

    def send_rows(self, rows: ArrowInput, send: Callable[[pa.Table], Messages]) -> RDD:
        return rows.to_table_rdd().flatMap(send)

    def send_messages(self, stage: Stage, send: Callable[[BlockInput], Messages], is_cheap: bool = False) -> RDD:
        return self._map_stage(stage, send)

    def store_results(
        self, stage: Stage, task: Callable[[BlockInput], tuple[Any, Any]]
    ) -> tuple[Generation, list[Any]]:
        def build_rdd(emit: Callable[[int, Any, Any], list[Any]]) -> RDD:
            return self._map_stage(stage, lambda block: emit(block.index, *task(block)))

        with self._run_jobs():
            return persist_with_reports(ReplicatedRDD, self.spark.sparkContext, build_rdd)

    def collect_results(self, stage: Stage, task: Callable[[BlockInput], Any], byte_count: int = 0) -> list[Any]:
        with self._run_jobs():
            pairs = self._map_stage(stage, lambda block: [(block.index, task(block))])
            results = dict(collect_in_chunks(self.spark, pairs, byte_count))
        return [results[index] for index in range(stage.block_count)]

    def create_frame(
        self, stage: Stage, task: Callable[[BlockInput], pa.Table], schema: pa.Schema, outlives_stage: bool
    ) -> DataFrame:
        tables = self._map_stage(stage, lambda block: [task(block)])
        convert = partial(create_frame_from_tables, self.spark, schema=schema)
        return ReplicatedRDD(tables).create_frame(convert) if outlives_stage else convert(tables)

    def describe_jobs(self, description: str) -> AbstractContextManager[None]:
        return describe_jobs(self.spark.sparkContext, description)

    def close(self) -> None:
        self._shuffles.clear()
