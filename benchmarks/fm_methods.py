"""The C2C paper's four methods, on the same rows, for the same number of steps in all."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
from pyspark.sql import SparkSession

from benchmarks.fm_server import train_with_server
from sparkfm.algorithms.fm.config import TrainingConfig, TrainingResult
from sparkfm.algorithms.fm.predictor import compute_majority_vote
from sparkfm.algorithms.fm.profiling import LabelStatistics
from sparkfm.algorithms.fm.search import get_explicit_hyperparameters
from sparkfm.algorithms.fm.solver import predict_rows
from sparkfm.algorithms.fm.training import create_initial_state, run_chain
from sparkfm.data.sparse_rows import LabeledRows
from sparkfm.engines.fm.c2c import loading
from sparkfm.engines.fm.c2c.block_store import BlockStore
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.c2c.loading import Shards
from sparkfm.engines.fm.c2c.training import C2CTrainer

PERIOD = 100
SERVER, PERIODIC_SERVER = "MSFM", "MSFM at C2C's period"


def compute_batch_size(rows: int, workers: int) -> int:
    """Return the batch size at which a visit covers a shard once."""
    return -(-rows // (workers * PERIOD))


def load_shards(
    spark: SparkSession,
    blocks: BlockStore,
    partitions: list,
    load_examples: Callable,
    features: int,
    labels: LabelStatistics,
) -> Shards:
    """`load_examples` converts each of `partitions` to a list of LabeledRows, on the executors."""

    def create_records(partition) -> list:
        return [(0, (rows, rows.slice_rows(0, 0))) for rows in load_examples(partition)]

    partitioned = spark.sparkContext.parallelize(partitions, len(partitions)).flatMap(create_records)
    return loading.load_shards(blocks, partitioned, features, labels, 0)


def _get_mean_label(shards: Shards) -> float:
    return shards.labels.moments.mean


def train_single_chain(train: LabeledRows, features: int, config: TrainingConfig, passes: int) -> TrainingResult:
    config = replace(config, passes=passes)
    return run_chain(create_initial_state(train, features, config), train, config, get_explicit_hyperparameters(config))


def train_server(shards: Shards, config: TrainingConfig, passes: float, period: int) -> TrainingResult:
    return train_with_server(
        shards, replace(config, passes=1, mean_label=_get_mean_label(shards)), round(passes * PERIOD / period), period
    )


def train_c2c(spark: SparkSession, shards: Shards, config: TrainingConfig, passes: int) -> TrainingResult:
    """`passes` is the total over all models."""
    workers = len(shards.rows)
    c2c_config = C2CConfig(workers, is_merging=False, schedule="fcfs", period=PERIOD, has_explicit_batch_size=True)
    with closing(BlockStore(spark.sparkContext)) as blocks:
        config = replace(config, passes=passes // workers, mean_label=_get_mean_label(shards))
        return C2CTrainer(spark, blocks, shards, config, c2c_config).run_rounds()


def get_distributed_methods(
    spark: SparkSession, shards: Shards, sgld: TrainingConfig, sgd: TrainingConfig
) -> dict[str, Callable]:
    """Return each method as a function of the number of passes."""
    return {
        SERVER: lambda passes: train_server(shards, sgld, passes, 1),
        PERIODIC_SERVER: lambda passes: train_server(shards, sgld, passes, PERIOD),
        "C2CFM-SGD": lambda passes: train_c2c(spark, shards, sgd, passes),
        "C2CFM": lambda passes: train_c2c(spark, shards, sgld, passes),
    }


def compute_accuracy(result: TrainingResult, tests: LabeledRows) -> float:
    probabilities = np.stack([predict_rows(member.draws, tests.rows, True) for member in result.members])
    return float(np.mean(compute_majority_vote(probabilities, np.ones(2)) == tests.labels))


def compute_peak_megabytes(result: TrainingResult) -> float:
    """Return the traffic of the server, or of the busiest worker if each were a process that serves one model."""
    if (visits := result.visits) is None:
        return result.history.bytesMoved.sum() / 1e6
    remote_visits = visits[visits.worker != visits.model]
    return (
        remote_visits.groupby("worker").bytesMoved.sum() + remote_visits.groupby("model").bytesMoved.sum()
    ).max() / 1e6
