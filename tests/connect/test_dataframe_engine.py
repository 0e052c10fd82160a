"""The `dataframe` engine on a real Connect server. The refusals of Databricks serverless are simulated."""

import shutil

import pandas as pd
import pytest
from pyspark.errors import PySparkException
from pyspark.sql.connect.dataframe import DataFrame

from sparkfm import DataLostError, GraphRecommender, InputError, MatrixFactorization, MatrixFactorizationModel
from sparkfm.algorithms.mf.training_loop import TrainingLoop
from sparkfm.engines import loading
from sparkfm.engines.mf import blocks
from sparkfm.spark import scratch, shared_value
from tests.graph_support import make_genre_events
from tests.mf_support import assert_same_model, collect_recommendations, make_low_rank_ratings

RATINGS = make_low_rank_ratings(users=40, items=30, rows=700)
PARAMS = {"rank": 3, "maxIter": 2}


@pytest.fixture
def serverless(monkeypatch):
    def refuse_call(*_, **__):
        raise PySparkException(message="[NOT_SUPPORTED_WITH_SERVERLESS]")

    for name in ("persist", "cache", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(DataFrame, name, refuse_call)


def test_auto_uses_local_checkpoints_for_data_beyond_the_client(spark, monkeypatch):
    expected = MatrixFactorization(**PARAMS).fit(RATINGS)
    monkeypatch.setattr(loading, "get_driver_memory", lambda _: 1000)
    model = MatrixFactorization(**PARAMS).fit(spark.createDataFrame(RATINGS))
    assert model.factors.engine_name == "dataframe"
    assert_same_model(model, expected)


def test_fit_without_storage_names_the_parameters(spark, serverless):
    with pytest.raises(InputError, match=r"scratchDir.*scratchSchema"):
        MatrixFactorization(engine="dataframe").fit(spark.createDataFrame(RATINGS))


@pytest.mark.parametrize(("name", "location"), [("scratchDir", "nofs://bucket"), ("scratchSchema", "no such schema")])
def test_fit_with_an_invalid_location_names_the_parameter(spark, name, location):
    with pytest.raises(InputError, match=f"{name}='{location}'"):
        MatrixFactorization(engine="dataframe", **{name: location}).fit(spark.createDataFrame(RATINGS))


def test_large_model_stays_in_tables_until_exit(spark, serverless, monkeypatch, tmp_path):
    spark.sql(f"CREATE DATABASE scratch LOCATION '{tmp_path / 'scratch'}'")
    monkeypatch.setattr(blocks, "can_broadcast_values", lambda *_: False)
    ratings, path = RATINGS.astype({"user": str}), str(tmp_path / "model")
    expected = MatrixFactorization(**PARAMS).fit(spark.createDataFrame(ratings))
    estimator = MatrixFactorization(engine="dataframe", scratchSchema="scratch", numBlocks=3, **PARAMS)
    model = estimator.fit(spark.createDataFrame(ratings))
    assert not model.factors.is_in_driver(0) and len(spark.catalog.listTables("scratch")) >= 2
    lists = [collect_recommendations(m.recommendForAllUsers(3)) for m in (model, expected)]
    assert lists[0] == lists[1]
    model.save(path)
    scratch.delete_retained_snapshots()
    assert not [table for table in spark.catalog.listTables("scratch") if not table.isTemporary]
    assert_same_model(MatrixFactorizationModel.load(path), expected)


def test_deleted_state_raises_and_leaves_no_scratch_data(spark, serverless, monkeypatch, tmp_path):
    def empty_files(loop, progress):
        for path in tmp_path.glob("*/*/*.parquet"):
            pd.read_parquet(path)[:0].to_parquet(tmp_path.parent / "empty.parquet")
            shutil.move(tmp_path.parent / "empty.parquet", path)
        for path in tmp_path.glob("*/*/.*.crc"):
            path.unlink()
        return run_iteration(loop, progress)

    run_iteration = TrainingLoop._run_iteration
    monkeypatch.setattr(TrainingLoop, "_run_iteration", empty_files)
    with pytest.raises(DataLostError, match="scratchDir"):
        MatrixFactorization(engine="dataframe", scratchDir=str(tmp_path), **PARAMS).fit(spark.createDataFrame(RATINGS))
    assert not list(tmp_path.iterdir())


def test_graph_recommender_matches_local(spark, serverless, monkeypatch, tmp_path):
    monkeypatch.setattr(shared_value, "_MAX_CLOSURE_BYTES", 5000)
    events, params = make_genre_events(), {"timeCol": "time", "rank": 4}
    estimator = GraphRecommender(engine="dataframe", scratchDir=str(tmp_path), **params)
    actual, expected = estimator.fit(spark.createDataFrame(events)), GraphRecommender(**params).fit(events)
    scores = [model.toLocal().predict(events["user"], events["item"]) for model in (actual, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert not list(tmp_path.iterdir())
