"""RDDs that survive the loss of an executor, and the reports of the tasks that compute them."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark import AccumulatorParam, StorageLevel
from pyspark.sql import DataFrame

from sparkfm.errors import DataLostError
from sparkfm.spark import internals
from sparkfm.spark.shuffle import ReportedValue

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD, SparkContext

_REPAIR_INTERVAL_SECONDS = 10.0  # Executors can take a minute to discover a new peer, and replicate nothing before.
_RESTORE_ATTRIBUTE = "_sparkfm_restore_replicas"
_MAX_REPLICAS = 9  # Beyond this, all replicas of a partition are rarely on one host.
_ACCUMULATOR_LOCK = threading.Lock()  # PySpark assigns accumulator ids without a lock.


class _ReportAccumulatorParam(AccumulatorParam):
    """Merges `{partition: report}`, so that a task that runs twice is counted once."""

    def zero(self, value: dict) -> dict:
        return {}

    def addInPlace(self, value1: dict, value2: dict) -> dict:
        value1.update(value2)
        return value1


@contextmanager
def translate_block_loss() -> Iterator[None]:
    """Raise `DataLostError` in place of Spark's error for a missing checkpoint block."""
    try:
        yield
    except internals.JavaError as error:
        if "Checkpoint block" not in str(error):
            raise
        raise DataLostError(
            "The executors with all copies of a partition of the training state were lost at the same time. "
            "Run the fit again; with checkpointDir set, it resumes from its last checkpoint."
        ) from error


def select_replica_count(executor_hosts: list[str]) -> int:
    """Return the fewest replicas that span two hosts. Spark places them on random executors, whatever their host."""
    executor_counts = Counter(executor_hosts).values()
    return min(max(executor_counts) + 1, _MAX_REPLICAS) if len(executor_counts) > 1 else 2


def _count_replicas(context: SparkContext) -> int:
    return select_replica_count(internals.list_executor_hosts(context))


class ReplicatedRDD:
    """An eagerly computed RDD with truncated lineage, and replicas on two hosts, or else on two executors.

    With `keep_lineage`, a partition that loses all replicas is recomputed.
    """

    def __init__(self, rdd: RDD, keep_lineage: bool = False) -> None:
        self._keep_lineage = keep_lineage
        self._name = f"sparkfm state ({rdd.context.getLocalProperty('spark.job.description') or 'model'})"
        self.rdd = self._persist_rdd(rdd)
        self._replicated_managers: set[str] = set()  # The block managers when the replicas were last verified.
        self._next_repair_time = 0.0

    def _persist_rdd(self, rdd: RDD) -> RDD:
        rdd = internals.drop_python_lineage(rdd).setName(self._name)
        replica_count = 1 if str(rdd.context.master).partition("[")[0] == "local" else _count_replicas(rdd.context)
        rdd.persist(StorageLevel(True, True, False, True, replica_count))  # Deserialized, so a read copies nothing.
        if not self._keep_lineage:
            rdd.localCheckpoint()
        try:
            with translate_block_loss():
                internals.materialize_rdd(rdd)
        except BaseException:
            internals.release_rdd(rdd)
            raise
        return rdd

    def restore_replication(self, keep_previous: bool = False) -> None:
        """Recreate the replicas of a lost executor, which Spark does not do. This may replace `rdd`.

        With `keep_previous`, what was derived from the previous `rdd` stays valid, until it is garbage collected.
        """
        managers = internals.list_block_managers(self.rdd.context)  # One of them is the driver's.
        if managers == self._replicated_managers or len(managers) < 3 or time.monotonic() < self._next_repair_time:
            return
        has_several_hosts = len(set(internals.list_executor_hosts(self.rdd.context))) > 1
        if all(len(set(hosts) if has_several_hosts else hosts) > 1 for hosts in internals.list_replica_hosts(self.rdd)):
            self._replicated_managers = managers
            return
        copy = self._persist_rdd(internals.create_union(self.rdd))
        if not keep_previous:
            self.release()
        self.rdd, self._next_repair_time = copy, time.monotonic() + _REPAIR_INTERVAL_SECONDS

    def release(self) -> None:
        internals.release_rdd(self.rdd)

    def create_frame(self, convert: Callable[[RDD], DataFrame]) -> DataFrame:
        """Return `convert(rdd)` for a model, whose replicas `restore_frame` recreates."""
        frame, source = convert(self.rdd), self.rdd

        def restore_replicas() -> DataFrame | None:
            self.restore_replication(keep_previous=True)
            return None if self.rdd is source else self.create_frame(convert)

        vars(frame)[_RESTORE_ATTRIBUTE] = restore_replicas
        return frame


def restore_frame(frame: DataFrame) -> DataFrame:
    """Return the rows of `frame`, with any lost replicas recreated if it came from `ReplicatedRDD.create_frame`."""
    restore_replicas = vars(frame).get(_RESTORE_ATTRIBUTE)
    return (restore_replicas and restore_replicas()) or frame


ReplicatedType = TypeVar("ReplicatedType", bound=ReplicatedRDD)


def persist_with_reports(
    rdd_class: type[ReplicatedType],
    context: SparkContext,
    build_rdd: Callable[[Callable[[int, Any, Any], list[Any]]], RDD],
) -> tuple[ReplicatedType, list[Any]]:
    """Persist `build_rdd(emit)`, each of whose tasks returns `emit(partition, value, report)`.

    Returns it with the reports in partition order. They normally arrive by accumulator, in the same job.
    If an executor fails between replicating a block and finishing its task, the retry reads the replica and
    runs no Python code (SPARK-41497). So the report is also stored in the block, and then read from there.
    """

    def emit_result(partition: int, value: Any, report: Any) -> list[Any]:
        accumulator.add({partition: report})
        return [ReportedValue(value, report)]

    with _ACCUMULATOR_LOCK:
        accumulator = context.accumulator({}, _ReportAccumulatorParam())
    try:
        persisted = rdd_class(build_rdd(emit_result))
    finally:
        internals.remove_accumulator(accumulator)
    reports, partitions = accumulator.value, range(persisted.rdd.getNumPartitions())
    if missing := [partition for partition in partitions if partition not in reports]:
        try:
            with translate_block_loss():
                stored = context.runJob(persisted.rdd, lambda records: [record.report for record in records], missing)
            reports.update(zip(missing, stored, strict=True))
        except BaseException:
            persisted.release()
            raise
    return persisted, [reports[partition] for partition in partitions]
