"""Partitions the input's Arrow tables into shards, on the executors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler, LabelStatistics
from sparkfm.algorithms.fm.shards import build_shard, get_feature_usage, partition_table
from sparkfm.engines.fm.c2c.block_store import BlockStore, CachedValue
from sparkfm.engines.fm.c2c.worker_pool import WorkerPool
from sparkfm.spark.shuffle import shuffle_to_blocks

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD


class Shards(NamedTuple):
    """The cached shards, and the statistics that training needs."""

    rows: Sequence[CachedValue]
    usages: Sequence[CachedValue]
    feature_count: int
    labels: LabelStatistics


def partition_rows(
    tables: RDD, profiler: InputProfiler, encoding: DatasetEncoding, worker_count: int, seed: int
) -> RDD:
    """Return an RDD whose partition j has the `(j, (training rows, validation rows))` records of worker j."""
    return shuffle_to_blocks(
        tables.flatMap(partial(partition_table, profiler, encoding, worker_count, seed)), worker_count
    )


def load_shards(blocks: BlockStore, partitioned: RDD, feature_count: int, labels: LabelStatistics, seed: int) -> Shards:
    """Cache one shard for each partition of an RDD like that of `partition_rows`."""

    def load_shard(worker: int) -> tuple[CachedValue, CachedValue]:
        shard = blocks.run_on_partition(partitioned, worker, partial(build_shard, feature_count, seed + worker))
        return shard, blocks.run_colocated(shard, None, get_feature_usage)

    pool = WorkerPool(partitioned.context, partitioned.getNumPartitions())
    rows, usages = zip(*pool.map_workers(load_shard), strict=True)
    return Shards(rows, usages, feature_count, labels)
