"""Real executor processes, killed during a fit."""

import pytest

from sparkfm import MatrixFactorization
from sparkfm.algorithms.mf.training_loop import TrainingLoop
from sparkfm.errors import DataLostError
from sparkfm.spark import replicated_rdd
from sparkfm.spark.graphframes_jar import add_jar
from tests.cluster.executors import kill_executors, wait_for_executors
from tests.mf_support import assert_same_model, make_low_rank_ratings
from tests.support import get_cached_rdd_ids


@pytest.fixture
def ratings(spark):
    wait_for_executors(spark)
    return spark.createDataFrame(make_low_rank_ratings(users=40, items=30, rows=700))


def add_iteration_hook(monkeypatch, hook):
    run_iteration = TrainingLoop._run_iteration
    monkeypatch.setattr(
        TrainingLoop,
        "_run_iteration",
        lambda loop, progress: hook(loop, progress.iteration) or run_iteration(loop, progress),
    )


@pytest.mark.parametrize(("engine", "solver"), [("blocks", "variational"), ("graphframes", "gd")])
def test_fit_is_unchanged_by_executor_loss(spark, ratings, monkeypatch, engine, solver):
    if engine == "graphframes":
        add_jar(spark)
    estimator = MatrixFactorization(rank=3, solver=solver, maxIter=3, tol=0)
    expected, initial_rdd_ids = estimator.fit(ratings), get_cached_rdd_ids(spark)
    add_iteration_hook(monkeypatch, lambda _, iteration: iteration == 1 and kill_executors(spark, 1))
    assert_same_model(estimator.setEngine(engine).fit(ratings), expected)
    assert get_cached_rdd_ids(spark) <= initial_rdd_ids


def test_fit_restores_replicas_between_executor_losses(spark, ratings, monkeypatch):
    estimator = MatrixFactorization(rank=3, maxIter=5, tol=0)
    expected = estimator.fit(ratings)
    monkeypatch.setattr(replicated_rdd, "_REPAIR_INTERVAL_SECONDS", 0)

    def kill_oldest_executor(_, iteration):
        if iteration in (1, 3):
            kill_executors(spark, 1)
            wait_for_executors(spark)

    add_iteration_hook(monkeypatch, kill_oldest_executor)
    assert_same_model(estimator.setEngine("blocks").fit(ratings), expected)


def test_fit_raises_data_lost_error_without_replicas(spark, ratings, monkeypatch):
    initial_rdd_ids = get_cached_rdd_ids(spark)
    add_iteration_hook(monkeypatch, lambda _, iteration: iteration == 1 and kill_executors(spark, 2))
    with pytest.raises(DataLostError, match="all copies"):
        MatrixFactorization(rank=3, engine="blocks").fit(ratings)
    assert get_cached_rdd_ids(spark) <= initial_rdd_ids


def test_dataframe_engine_survives_the_loss_of_all_executors(spark, ratings, monkeypatch, tmp_path):
    estimator = MatrixFactorization(rank=3, maxIter=2)
    expected = estimator.fit(ratings)
    add_iteration_hook(monkeypatch, lambda _, iteration: iteration == 1 and kill_executors(spark, 2))
    assert_same_model(estimator.setParams(engine="dataframe", scratchDir=str(tmp_path)).fit(ratings), expected)
    assert not list(tmp_path.iterdir())
