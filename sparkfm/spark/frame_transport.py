"""The transport of the `dataframe` engine, which uses only public DataFrame calls.

A stage is one query: the union of its generations and messages, as binary rows, is repartitioned by block and
passed to `mapInArrow`. Its result is a snapshot, from which a second, small query reads the reports.
"""

import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkfm.spark import descriptions, internals
from sparkfm.spark.arrow import as_table, combine_batches
from sparkfm.spark.binary_rows import DATA_LOSS_MESSAGE, ROW_SCHEMA, RowCodec, build_data_loss_error
from sparkfm.spark.compat import get_batch_schema, is_connect, to_arrow
from sparkfm.spark.frames import get_column
from sparkfm.spark.parallelism import find_partition_keys
from sparkfm.spark.resources import get_max_result_size, prepare_worker
from sparkfm.spark.scratch import ScratchConfig, ScratchStore, open_scratch_store, snapshot_frame
from sparkfm.spark.transport import BlockInput, Generation, Messages, Stage

_SAMPLE_ROWS = 1000
_MAX_BROADCAST_BYTES = 2**23  # A task receives this much in about the time that another Python stage takes.
_ROW_TYPE = from_arrow_schema(ROW_SCHEMA)
_Batches = Iterator[pa.RecordBatch]


class FrameInput:
    """An unevaluated DataFrame. Its size is an estimate from a separate evaluation, and affects no result."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame, self.schema = frame, get_batch_schema(frame)

    @cached_property
    def byte_count(self) -> int:
        if all(pa.types.is_primitive(field.type) for field in self.schema):
            return self.frame.count() * sum(math.ceil(field.type.bit_width / 8) for field in self.schema)
        sample = to_arrow(self.frame.limit(_SAMPLE_ROWS))
        return self.frame.count() * sample.nbytes // max(sample.num_rows, 1)

    def collect_table(self) -> pa.Table:
        return as_table(self.frame)

    def close(self) -> None:
        """Nothing is cached."""


class _Broadcast(NamedTuple):
    """Messages that each receiver selects itself, from a copy of the senders' whole generation."""

    senders: Any
    send: Callable[[BlockInput], Messages]


def _decode_blocks(
    batches: _Batches, keys: list[int], value_count: int, codec: RowCodec, send: Callable[[BlockInput], Messages] | None
) -> Iterator[BlockInput]:
    """Group a partition's rows by block. `source` is negative for a generation, and otherwise the sender."""
    prepare_worker()
    if not (batch_list := list(batches)):
        return
    rows = pa.Table.from_batches(batch_list)
    row_keys, sources, positions = (rows[name].to_numpy() for name in ("key", "source", "position"))
    order = np.lexsort((positions, sources))
    order = order[positions[order] >= 0]
    for key in (block_keys := np.unique(row_keys)):
        selected = order[row_keys[order] == key]
        values = list(codec.decode_values(rows, selected[sources[selected] < 0]))
        messages = list((codec if send else RowCodec()).decode_values(rows, selected[sources[selected] >= 0]))
        if len(values) != value_count or (send and len(messages) != len(keys)):
            raise build_data_loss_error()
        if send:
            sent = (pair for source, value in enumerate(messages) for pair in send(BlockInput(source, [value], [])))
            messages = [message for target, message in sent if keys[target] == key]
        if len(block_keys) == 1:
            del rows, batch_list[:]  # Frees the serialized copy before the task runs.
        yield BlockInput(keys.index(key), values, messages)


def _decode_results(rows: pa.Table, block_count: int, codec: RowCodec) -> list[Any]:
    """Return one value for each block, from rows whose key is `-1 - block`."""
    results = list(codec.decode_values(rows, np.lexsort((rows["position"].to_numpy(), -rows["key"].to_numpy()))))
    if len(results) != block_count:
        raise build_data_loss_error()
    return results


@contextmanager
def _translate_data_loss() -> Iterator[None]:
    try:
        yield
    except (internals.JavaError, PySparkException) as error:
        if DATA_LOSS_MESSAGE not in str(error) and "Checkpoint block" not in str(error):
            raise
        raise build_data_loss_error() from error


class FrameTransport:
    engine_name = "dataframe"

    def __init__(self, spark: SparkSession, scratch: ScratchConfig) -> None:
        self.spark, self._scratch = spark, scratch
        self._store: ScratchStore | None = None
        self._codec = RowCodec(secrets.token_bytes(32) if any(scratch) else None)
        self._byte_counts: WeakKeyDictionary[Generation, int] = WeakKeyDictionary()
        self._keys: dict[int, list[int]] = {}

    def _get_keys(self, block_count: int) -> list[int]:
        if block_count not in self._keys:
            self._keys[block_count] = find_partition_keys(self.spark, block_count)
        return self._keys[block_count]

    def _map_stage(self, stage: Stage, task: Callable[[Iterator[BlockInput]], _Batches], schema: Any) -> DataFrame:
        keys, codec, value_count = self._get_keys(stage.block_count), self._codec, len(stage.generations)
        generations: Any = stage.generations
        parts = [
            generation.to_frame(self.spark).where("key >= 0").withColumn("source", F.lit(index - value_count))
            for index, generation in enumerate(generations)
        ]
        key_array, send = f"array({', '.join(f'{key}L' for key in keys)})", None
        if isinstance(stage.messages, _Broadcast):
            senders, send = stage.messages
            copies = f"explode({key_array})", *ROW_SCHEMA.names[1:], f"int(array_position({key_array}, key))"
            parts.append(
                senders.to_frame(self.spark).where("key >= 0").selectExpr(*copies).toDF(*ROW_SCHEMA.names, "source")
            )
        elif stage.messages is not None:
            parts.append(stage.messages(keys).withColumn("source", F.spark_partition_id()))
        # A row for each block, so that one without messages has a task, and one without its values raises.
        columns = f"explode({key_array})", "-1L", "0L", "X''", "0"
        parts.append(self.spark.range(0, 1, 1, 1).selectExpr(*columns).toDF(*ROW_SCHEMA.names, "source"))
        rows = reduce(lambda left, right: left.union(right), parts).repartition(stage.block_count, get_column("key"))
        return rows.mapInArrow(lambda batches: task(_decode_blocks(batches, keys, value_count, codec, send)), schema)

    def open_rows(self, frame: DataFrame) -> FrameInput:
        return FrameInput(frame)

    def send_rows(self, rows: FrameInput, send: Callable[[pa.Table], Messages]) -> Callable[[list[int]], DataFrame]:
        schema = rows.schema

        def create_frame(keys: list[int]) -> DataFrame:
            def send_partition(batches: _Batches) -> _Batches:
                prepare_worker()
                messages = (message for table in combine_batches(batches) for message in send(table.cast(schema)))
                return RowCodec().encode_values((keys[target], message) for target, message in messages)

            return rows.frame.mapInArrow(send_partition, _ROW_TYPE)

        return create_frame

    def send_messages(self, stage: Stage, send: Callable[[BlockInput], Messages], is_cheap: bool = False) -> Any:
        if is_cheap and self._byte_counts[stage.generations[0]] <= _MAX_BROADCAST_BYTES:
            return _Broadcast(stage.generations[0], send)

        def create_frame(keys: list[int]) -> DataFrame:
            def send_partition(blocks: Iterator[BlockInput]) -> _Batches:
                messages = (message for block in blocks for message in send(block))
                return RowCodec().encode_values((keys[target], message) for target, message in messages)

            return self._map_stage(stage, send_partition, _ROW_TYPE)

        return create_frame

    @_translate_data_loss()
    def store_results(
        self, stage: Stage, task: Callable[[BlockInput], tuple[Any, Any]]
    ) -> tuple[Generation, list[Any]]:
        keys, codec = self._get_keys(stage.block_count), self._codec

        def run_partition(blocks: Iterator[BlockInput]) -> _Batches:
            for block in blocks:
                (value, report), byte_count = task(block), 0
                for batch in codec.encode_values([(keys[block.index], value)]):
                    byte_count += batch.nbytes
                    yield batch
                yield from codec.encode_values([(-1 - block.index, (byte_count, report))])

        self._store = self._store or open_scratch_store(self.spark, self._scratch)
        snapshot = self._store.write_snapshot(self._map_stage(stage, run_partition, _ROW_TYPE))
        try:
            rows = to_arrow(snapshot.to_frame(self.spark).where("key < 0"))
            byte_counts, reports = zip(*_decode_results(rows, stage.block_count, codec), strict=True)
            self._byte_counts[snapshot] = sum(byte_counts)
            return snapshot, list(reports)
        except BaseException:
            snapshot.release()
            raise

    @_translate_data_loss()
    def collect_results(self, stage: Stage, task: Callable[[BlockInput], Any], byte_count: int = 0) -> list[Any]:
        codec = self._codec

        def run_partition(blocks: Iterator[BlockInput]) -> _Batches:
            return codec.encode_values((-1 - block.index, task(block)) for block in blocks)

        results = self._map_stage(stage, run_partition, _ROW_TYPE)
        if byte_count <= min(2**26, get_max_result_size(self.spark) / 2):
            return _decode_results(to_arrow(results), stage.block_count, codec)
        self._store = self._store or open_scratch_store(self.spark, self._scratch)
        snapshot = self._store.write_snapshot(results)  # Each slice would run the tasks again.
        try:
            return _decode_results(as_table(snapshot.to_frame(self.spark)), stage.block_count, codec)
        finally:
            snapshot.release()

    def create_frame(
        self, stage: Stage, task: Callable[[BlockInput], pa.Table], schema: pa.Schema, outlives_stage: bool
    ) -> DataFrame:
        def run_partition(blocks: Iterator[BlockInput]) -> _Batches:
            return (batch for block in blocks for batch in task(block).cast(schema).to_batches(10_000))

        frame = self._map_stage(stage, run_partition, from_arrow_schema(schema))
        return snapshot_frame(frame, self._scratch) if outlives_stage else frame

    def describe_jobs(self, description: str) -> AbstractContextManager[None]:
        if is_connect(self.spark):
            return nullcontext()
        return descriptions.describe_jobs(self.spark.sparkContext, description)

    def close(self) -> None:
        if self._store:
            self._store.close()
