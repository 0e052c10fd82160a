"""Shuffles and joins of RDDs by partition index, with one Python stage each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sparkfm.spark.internals import create_union, drop_python_lineage
from sparkfm.spark.resources import prepare_worker

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD


def _get_partition_index(block: int) -> int:
    return block


def shuffle_to_blocks(pairs: RDD, block_count: int) -> RDD:
    """Shuffle each `(block, payload)` pair to the partition with index `block`."""
    # `mapPartitions` drops the partitioner, with which Spark would skip the shuffle.
    return pairs.mapPartitions(iter).partitionBy(block_count, _get_partition_index)


@dataclass(frozen=True)
class ReportedValue:
    """A task's result, stored with the task's report for the driver."""

    value: Any
    report: Any


def strip_report(record: Any) -> Any:
    return record.value if isinstance(record, ReportedValue) else record


def map_blocks(function: Callable[[int, list[Any]], Iterable[Any]], *rdds: RDD) -> RDD:
    """Call `function(block, records)` on the records of all `rdds` in each partition, in one task.

    Several RDDs must all derive from `shuffle_to_blocks` with the same `block_count`.
    """

    def run_task(block: int, records: Iterable[Any]) -> Iterable[Any]:
        prepare_worker()
        # Spark discards a Python worker that does not exhaust its input iterator.
        return function(block, [strip_report(record) for record in records])

    # `RDD.union` would pickle every record again, in an additional stage.
    union = create_union(*rdds) if len(rdds) > 1 else drop_python_lineage(rdds[0])
    return union.mapPartitionsWithIndex(run_task, preservesPartitioning=True)
