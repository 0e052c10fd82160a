"""A task that fails after its block is stored loses its accumulator update, and its retry reads the block."""

from contextlib import closing

import pytest
from pyspark import RDD, SparkContext

from sparkfm import MatrixFactorization
from sparkfm.engines.fm.c2c.block_store import BlockStore
from tests.mf_support import assert_same_model, make_low_rank_ratings


@pytest.fixture
def lost_updates(monkeypatch):
    """Store the last partition of every replicated RDD from a task that then fails."""
    local_checkpoint = RDD.localCheckpoint

    def run_failing_task(rdd):
        local_checkpoint(rdd)
        with pytest.raises(Exception, match="ZeroDivisionError"):
            rdd.context.runJob(rdd, lambda records: [len(list(records)) / 0], [rdd.getNumPartitions() - 1])

    monkeypatch.setattr(RDD, "localCheckpoint", run_failing_task)


def test_blocks_engine_reads_lost_reports_from_blocks(spark, lost_updates):
    ratings = make_low_rank_ratings(users=20, items=15, rows=200)
    estimator = MatrixFactorization(rank=2, solver="als", maxIter=1)
    expected = estimator.fit(ratings)
    model = estimator.setParams(engine="blocks", numBlocks=2).fit(spark.createDataFrame(ratings))
    assert_same_model(model, expected)


def sum_partition(spark, blocks):
    numbers = spark.sparkContext.parallelize([1, 2, 3], 1)
    return blocks.run_on_partition(numbers, 0, lambda values: (sum(values), "first"))


def test_c2c_block_reads_lost_report_from_block(spark, lost_updates):
    with closing(BlockStore(spark.sparkContext)) as blocks:
        first = sum_partition(spark, blocks)
        second = blocks.run_colocated(first, first, lambda values: (sum(values), "second"))
        assert (first.report, second.report, second.collect_value(spark, 8)) == ("first", "second", 12)


def test_c2c_block_runs_no_second_job_for_delivered_report(spark, monkeypatch):
    monkeypatch.setattr(SparkContext, "runJob", None)
    with closing(BlockStore(spark.sparkContext)) as blocks:
        assert sum_partition(spark, blocks).report == "first"
