import threading

import numpy as np
import pandas as pd
import pytest
from pyspark import InheritableThread
from pyspark.sql import functions as F

from sparkfm import FMClassifier, FMClassifierModel, FMRegressor, InputError
from sparkfm.algorithms.fm.solver import get_state_width, predict_rows
from sparkfm.engines.fm.c2c import block_store, config, training
from sparkfm.spark import arrow
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks, compute_excess_loss
from tests.support import get_cached_rdd_ids

TINY = {**QUICK, "maxIter": 1, "period": 10, "batchSize": 100}


@pytest.fixture(autouse=True)
def assert_no_leaked_resources(spark):
    before = get_cached_rdd_ids(spark)
    yield
    assert get_cached_rdd_ids(spark) <= before
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sparkfm")]


def test_merge_matches_local_accuracy(train, train_table, test_table):
    local = FMClassifier(inputCols=COLUMNS, **QUICK).fit(train_table)
    model = FMClassifier(inputCols=COLUMNS, engine="c2c", **QUICK).fit(train.orderBy("label"))
    assert model.numFeatures == local.numFeatures
    assert compute_excess_loss(model, test_table) < compute_excess_loss(local, test_table) + 0.01
    assert model.visits.rows.sum() == 4 * 4000
    assert model.history.passes.iloc[-1] == pytest.approx(4)


def test_merge_is_independent_of_schedule_and_chunked_collection(train, test_table, monkeypatch):
    expected = FMClassifier(inputCols=COLUMNS, **TINY).fit(train)
    assert list(expected.visits.rows) == [1000] * 4
    monkeypatch.setattr(block_store, "_CHUNK_BYTES", 20)
    for module in (block_store, arrow):
        monkeypatch.setattr(module, "get_max_collect_bytes", lambda _: 1000)
    actual = FMClassifier(inputCols=COLUMNS, schedule="random", **TINY).fit(train)
    np.testing.assert_array_equal(*(model.toLocal().probability(test_table) for model in (expected, actual)))


def test_vote_predicts_majority_of_independent_models(train, test_table, tmp_path):
    params = {**QUICK, "maxIter": 3, "period": 2000, "batchSize": 1}
    model = FMClassifier(inputCols=COLUMNS, numWorkers=3, combine="vote", solver="sgld", **params).fit(train)
    visits, scorer = model.visits, model.toLocal()
    assert len(visits) == len(visits.groupby(["iteration", "worker", "model"])) == 2 * 3 * 3
    for _, model_visits in visits.groupby("model"):
        assert (model_visits.start.to_numpy()[1:] >= model_visits.end.to_numpy()[:-1]).all()
    rows = scorer._encode_data(test_table)
    votes = sum(predict_rows(draws, rows, True) > 0.5 for draws in scorer.members)
    np.testing.assert_array_equal(scorer.predict(test_table), votes >= 2)
    assert compute_excess_loss(model, test_table) < 0.04
    model.save(str(tmp_path / "model"))
    loaded = FMClassifierModel.load(str(tmp_path / "model"))
    np.testing.assert_array_equal(loaded.toLocal().predict(test_table), votes >= 2)
    pd.testing.assert_frame_equal(loaded.visits, visits)


@pytest.mark.parametrize("combine", ["merge", "mean"])
def test_sparse_shard_transfers_only_its_features(spark, combine):
    table = pd.DataFrame({"name": [f"n{n}" for n in range(3000)], "label": np.arange(3000) % 2 * 10.0})
    params = {"stepSize": 1.0, "lambdaW": 0.01, "lambdaV": 100.0, "maxIter": 4, "period": 4000, "batchSize": 1}
    estimator = FMRegressor(inputCols=["name"], minCount=1, numWorkers=3, combine=combine, **params)
    model = estimator.fit(spark.createDataFrame(table))
    full_transfer_bytes = 2 * 3000 * 4 * get_state_width(8)
    assert (model.visits.bytesMoved < 0.5 * full_transfer_bytes).all()
    # Each row's feature occurs in only one shard.
    assert np.corrcoef(model.toLocal().predict(table), table.label)[0, 1] > 0.95


def test_tree_reduction_matches_flat_sum(train, test_table, monkeypatch):
    estimator = FMClassifier(inputCols=COLUMNS, numWorkers=3, **{**TINY, "period": 20})
    flat = estimator.fit(train)
    monkeypatch.setattr(training, "C2C_FAN_IN", 2)
    np.testing.assert_allclose(*(m.toLocal().probability(test_table) for m in (estimator.fit(train), flat)), atol=1e-5)


def test_fit_accepts_more_workers_than_rows(spark):
    frame = spark.createDataFrame([("a", 0), ("a", 0), ("b", 1), ("c", 1)], "x string, label int")
    model = FMClassifier(inputCols=["x"], numWorkers=64, **TINY).fit(frame)
    assert (model.visits.rows == 0).any()
    assert list(model.toLocal().predict({"x": ["a", "b"]})) == [0, 1]


def test_validation_stops_rounds_early(spark):
    frame = spark.createDataFrame(clicks(900, sites=150)).withColumn("is_validation", F.col("row") % 3 == 0)
    overfitting = {"lambdaW": 0.01, "lambdaV": 0.01, "stepSize": 1.0, "maxIter": 200}
    model = FMClassifier(inputCols=COLUMNS, engine="c2c", validationIndicatorCol="is_validation", **overfitting).fit(
        frame
    )
    assert model.history.passes.iloc[-1] < 50
    assert model.history.validationLoss.idxmin() == len(model.history) - 4


def test_fit_raises_error_of_failed_visit(train, monkeypatch):
    def create_failing_visit(*arguments):
        worker, _, round_index = arguments[-1]
        should_fail = (worker, round_index) == (1, 0)
        return (lambda _: 1 / 0) if should_fail else create_visit(*arguments)

    create_visit = config.C2CConfig.create_visit
    monkeypatch.setattr(config.C2CConfig, "create_visit", create_failing_visit)
    with pytest.raises(Exception, match="ZeroDivisionError"):
        FMClassifier(inputCols=COLUMNS, combine="vote", **TINY).fit(train)


def test_fit_stops_on_job_cancellation(spark, train, monkeypatch):
    context, visiting, errors, create_visit = (
        spark.sparkContext,
        threading.Event(),
        [],
        config.C2CConfig.create_visit,
    )
    monkeypatch.setattr(config.C2CConfig, "create_visit", lambda *args: visiting.set() or create_visit(*args))

    def run_fit():
        context.addJobTag("mine")
        try:
            FMClassifier(inputCols=COLUMNS, **{**TINY, "maxIter": 500}).fit(train)
        except Exception as error:
            errors.append(error)

    caller = InheritableThread(target=run_fit)
    caller.start()
    assert visiting.wait(60)
    while caller.is_alive():
        context.cancelJobsWithTag("mine")
        caller.join(0.05)
    assert "cancelled" in str(errors[0])


def test_fit_rejects_model_above_block_limit(train, monkeypatch):
    monkeypatch.setattr(config, "_MAX_BLOCK_BYTES", 2**20)
    frame = train.select(F.col("row").cast("string"), "label")
    with pytest.raises(InputError, match=r"4,001 features with factorSize=512 needs 9\.8 MiB"):
        FMClassifier(inputCols=["row"], minCount=1, factorSize=512, engine="c2c").fit(frame)
