from contextlib import closing

import numpy as np
import pytest

from benchmarks import fm_methods as methods
from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.profiling import LabelStatistics
from sparkfm.algorithms.fm.solver import Objective, compute_mean_loss, get_state_width
from sparkfm.data.moments import Moments
from sparkfm.data.sparse_rows import partition_examples
from sparkfm.engines.fm.c2c.block_store import BlockStore
from tests.algorithms.fm.reference import make_examples


def test_parameter_server_matches_single_chain_and_carries_all_traffic(spark):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(2000, 4))
    train = make_examples(matrix, random.logistic(size=2000) < 3 * matrix[:, 0] * matrix[:, 1])
    objective = Objective(True, 4, methods.compute_batch_size(2000, 2))
    config = TrainingConfig(objective, is_sgld=True, step=0.3, lambda_w=1, lambda_v=1, temperature=0.01)
    with closing(BlockStore(spark.sparkContext)) as blocks:
        partitions, labels = partition_examples(train, 2, 0), LabelStatistics(2000, moments=Moments(2000, 0.5))
        shards = methods.load_shards(spark, blocks, partitions, lambda partition: [partition], 4, labels)
        server_result = methods.train_server(shards, config, passes=4, period=50)
    single_result = methods.train_single_chain(train, 4, config, passes=4)
    losses = [compute_mean_loss(result.members[0].draws, train, True) for result in (server_result, single_result)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert losses[0] < 0.5
    assert len(server_result.history) == 8
    assert (server_result.history.driverBytes > 2 * 2 * 5 * 4 * get_state_width(4)).all()
