"""Values in Spark's block manager, and tasks that compute new ones from them without involving the driver."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from sparkfm.spark.arrow import collect_in_chunks
from sparkfm.spark.descriptions import describe_jobs
from sparkfm.spark.internals import concatenate_partitions, select_partition
from sparkfm.spark.replicated_rdd import ReplicatedRDD, persist_with_reports
from sparkfm.spark.resources import get_max_collect_bytes, prepare_worker
from sparkfm.spark.shuffle import strip_report

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD, SparkContext

_CHUNK_BYTES = 2**18

#: Takes the input values, and returns the new value with a small report for the driver.
Task = Callable[[Iterator[Any]], tuple[Any, Any]]


class CachedValue(ReplicatedRDD):
    """One replicated value, with the report of the task that computed it."""

    report: Any
    driver_bytes: int  # the task's closure and its report

    def select_value(self) -> RDD:
        """Return an RDD of the value without its report."""
        return self.rdd.map(strip_report)

    def collect_value(self, spark: SparkSession, byte_count: int) -> Any:
        """Return the value, of about `byte_count` bytes, in the driver."""
        if byte_count <= get_max_collect_bytes(spark):
            return strip_report(self.rdd.collect()[0])
        chunks = sorted(collect_in_chunks(spark, self.select_value().flatMap(_split_pickle), byte_count))
        return pickle.loads(b"".join(chunk for _, chunk in chunks))


def _split_pickle(value: Any) -> Iterator[tuple[int, bytes]]:
    pickled = pickle.dumps(value)
    return ((start, pickled[start : start + _CHUNK_BYTES]) for start in range(0, len(pickled), _CHUNK_BYTES))


class BlockStore:
    """A thread-safe factory of cached values. `close` releases those that remain."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context
        self._live_blocks: set[CachedValue] = set()
        self._lock = threading.Lock()

    def run_on_partition(self, rdd: RDD, partition: int, task: Task) -> CachedValue:
        """Run `task` on the records of one partition."""
        return self._run_task(select_partition(rdd, partition), task)

    def run_colocated(self, local_block: CachedValue, remote_block: CachedValue | None, task: Task) -> CachedValue:
        """Run `task` on the executor of `local_block`, which fetches `remote_block`.

        Spark schedules a cartesian product by the locality of its left side, which it does not do for a union.
        """
        if remote_block is None:
            return self._run_task(local_block.rdd, task)
        return self._run_task(
            local_block.rdd.cartesian(remote_block.rdd), lambda pairs: task(map(strip_report, next(pairs)))
        )

    def reduce_blocks(self, blocks: Sequence[CachedValue], task: Task) -> CachedValue:
        """Run `task` on an iterator over the blocks' values, in order."""
        return self._run_task(concatenate_partitions([block.rdd for block in blocks]), task)

    def describe_jobs(self, text: str) -> AbstractContextManager[None]:
        return describe_jobs(self._context, text)

    def release_blocks(self, blocks: Iterable[CachedValue]) -> None:
        for block in blocks:
            with self._lock:
                self._live_blocks.discard(block)
            block.release()

    def close(self) -> None:
        self.release_blocks(list(self._live_blocks))

    def _run_task(self, inputs: RDD, task: Task) -> CachedValue:
        def build_rdd(emit: Callable[[int, Any, Any], list[Any]]) -> RDD:
            def run_partition(records: Iterable[Any]) -> list[Any]:
                prepare_worker()
                remaining = map(strip_report, records)
                value, report = task(remaining)
                list(remaining)  # Spark does not reuse a Python worker whose input was not exhausted.
                return emit(0, value, report)

            return inputs.mapPartitions(run_partition)

        block, (report,) = persist_with_reports(CachedValue, self._context, build_rdd)
        with self._lock:
            self._live_blocks.add(block)
        block.report = report
        block.driver_bytes = len(cloudpickle.dumps((task, block.report)))
        return block
