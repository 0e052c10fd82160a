import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

from sparkfm import FMClassifier, FMRegressor, InputError, MatrixFactorization, SignPredictor
from sparkfm.algorithms.fm import checkpoint
from sparkfm.engines.fm import local
from sparkfm.estimators import persistence
from sparkfm.estimators.fm.checkpoint import FMCheckpointStore
from tests.estimators.fm.samples import COLUMNS, QUICK
from tests.support import get_cached_rdd_ids

FOUR_ROUNDS = {**QUICK, "maxIter": 1, "period": 5, "batchSize": 100}


class Interrupted(Exception):
    pass


def run_interrupted_fit(monkeypatch, base_estimator, rows, directory, after):
    """Return a copy of `base_estimator` whose fit failed right after its first checkpoint."""
    estimator = base_estimator.copy().setParams(checkpointDir=str(directory), checkpointInterval=after)
    save_chain = FMCheckpointStore.save_chain

    def save_and_fail(store, saved):
        save_chain(store, saved)
        raise Interrupted

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(FMCheckpointStore, "save_chain", save_and_fail)
        estimator.fit(rows)
    return estimator


def resume_fit(caplog, estimator, rows):
    with caplog.at_level("INFO", "sparkfm"):
        model = estimator.fit(rows)
    assert f"resuming after iteration {estimator.getCheckpointInterval()}" in caplog.text
    return model


def assert_same_model(model, expected):
    np.testing.assert_array_equal(model._fit_result.predictor.members, expected._fit_result.predictor.members)
    columns = ["iteration", "passes", "loss", "validationLoss"]
    np.testing.assert_array_equal(model.history[columns], expected.history[columns])
    assert model.chosenParams == expected.chosenParams


def test_local_resumes_without_search_and_stops_early(monkeypatch, caplog, train, tmp_path):
    rows = train.withColumn("v", F.col("row") >= 600)
    base_estimator = FMClassifier(inputCols=COLUMNS, solver="sgld", validationIndicatorCol="v", maxIter=60, tol=0.01)
    expected = base_estimator.fit(rows)
    assert len(expected.history) < 60
    estimator = run_interrupted_fit(monkeypatch, base_estimator, rows, tmp_path, after=len(expected.history) - 1)
    for other, data, cause in (
        (estimator.copy().setSeed(1), rows, "seed"),
        (estimator, rows.where("row > 0"), "the data"),
        (estimator.copy().setEngine("c2c"), rows, "engine"),
    ):
        with pytest.raises(InputError, match=f": {cause}"):
            other.fit(data)
    with monkeypatch.context() as patch:
        patch.delattr(local, "search_hyperparameters")
        assert_same_model(resume_fit(caplog, estimator.setThreshold(0.4), rows), expected)
    estimator.setParams(seed=1, maxIter=1).fit(rows)  # A finished fit clears the checkpoint.


def test_c2c_resumes_with_saved_worker_count(spark, monkeypatch, caplog, train, tmp_path):
    before, rows = get_cached_rdd_ids(spark), train.withColumn("v", F.col("row") >= 3000)
    params = {**FOUR_ROUNDS, "period": 2, "numWorkers": 3, "validationIndicatorCol": "v"}
    base_estimator = FMRegressor(inputCols=COLUMNS, labelCol="amount", solver="sgld", **params)
    estimator = run_interrupted_fit(monkeypatch, base_estimator, rows, tmp_path, after=4)
    monkeypatch.setattr(persistence, "can_broadcast_values", lambda *_: False)  # The executors read it.
    model = resume_fit(caplog, estimator.setNumWorkers(None), rows)
    assert_same_model(model, base_estimator.fit(rows))
    assert list(model.visits.iteration) == sorted([1, 2, 3, 4, 5] * 3)
    assert get_cached_rdd_ids(spark) <= before


def test_checkpoint_of_format_1_resumes_with_its_encoding(spark, caplog, tmp_path):
    fixture = Path(__file__).parents[2] / "formats" / "1" / "fm-checkpoint"
    expected = json.loads(fixture.with_suffix(".json").read_text())
    directory = shutil.copytree(fixture, tmp_path / "checkpoint")
    rows = spark.range(200).selectExpr(*expected["columns"]).withColumn("x", array_to_vector("x"))
    estimator = FMClassifier(**expected["params"], checkpointDir=str(directory), checkpointInterval=2)
    model = resume_fit(caplog, estimator, rows)
    assert model.history.loss.tolist() == pytest.approx(expected["loss"], rel=1e-4)
    assert model.toLocal().probability(expected["row"])[0] == pytest.approx(expected["probability"], rel=1e-4)


def test_sign_predictor_resumes(monkeypatch, caplog, train, tmp_path):
    edges = train.selectExpr("row % 61 as src", "row % 67 as dst", "2 * label - 1 as sign")
    base_estimator = SignPredictor(maxIter=5)
    estimator = run_interrupted_fit(monkeypatch, base_estimator, edges, tmp_path, after=3)
    assert_same_model(resume_fit(caplog, estimator, edges), base_estimator.fit(edges))


def test_matrix_factorization_resumes_on_c2c(monkeypatch, caplog, train, tmp_path):
    ratings = train.selectExpr("row % 61 as user", "row % 67 as item", "truth as rating")
    base_estimator = MatrixFactorization(engine="c2c", rank=2, **{**FOUR_ROUNDS, "period": 10})
    model = resume_fit(caplog, run_interrupted_fit(monkeypatch, base_estimator, ratings, tmp_path, after=1), ratings)
    assert model.factors.tables == base_estimator.fit(ratings).factors.tables


def test_join_chunks_accepts_any_order():
    array = np.arange(400_000 * 12, dtype=np.float32).reshape(-1, 12)
    pieces = [(row["start"], row["values"]) for t in checkpoint.split_into_chunks(0, array) for row in t.to_pylist()]
    np.testing.assert_array_equal(checkpoint.join_chunks(reversed(pieces), (len(array),)), array)


@pytest.mark.parametrize("combine", ["vote", "mean"])
def test_independent_models_reject_checkpoints(train, tmp_path, combine):
    with pytest.raises(InputError, match="cannot resume from a checkpoint"):
        FMClassifier(inputCols=COLUMNS, combine=combine, checkpointDir=str(tmp_path)).fit(train)


def test_checkpoint_interval_requires_directory(train):
    with pytest.raises(InputError, match="does not apply without checkpointDir"):
        FMClassifier(inputCols=COLUMNS, checkpointInterval=2).fit(train)


@pytest.mark.parametrize("columns", [COLUMNS, ["row", "price"]], ids=["dense shards", "sparse shards"])
def test_dataframe_engine_resumes_to_the_model_of_c2c(spark, monkeypatch, caplog, train, tmp_path, columns):
    before, params = get_cached_rdd_ids(spark), {**FOUR_ROUNDS, "numWorkers": 3, "solver": "sgld", "temperature": 0.1}
    base_estimator = FMClassifier(inputCols=columns, minCount=1, **params)
    estimator = run_interrupted_fit(monkeypatch, base_estimator.copy().setEngine("dataframe"), train, tmp_path, after=2)
    models = resume_fit(caplog, estimator, train), base_estimator.fit(train)
    np.testing.assert_array_equal(*(model._fit_result.predictor.members for model in models))
    assert get_cached_rdd_ids(spark) <= before
