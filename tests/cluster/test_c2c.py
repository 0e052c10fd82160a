import numpy as np
from pyspark.sql import functions as F

from sparkfm import FMClassifier
from sparkfm.engines.fm.c2c import config, training
from tests.cluster.executors import kill_executors
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks
from tests.support import get_cached_rdd_ids

PARAMS = {**QUICK, "maxIter": 2, "period": 1000, "batchSize": 1}


def get_result_bytes(spark):
    """Return Spark's count of the bytes that tasks have sent to the driver."""
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    store = context.statusStore()
    defaults = (getattr(store, f"stageList$default${number}")() for number in range(2, 6))
    stages = store.stageList(None, *defaults)
    return sum(stages.apply(stage).resultSize() for stage in range(stages.size()))


def test_c2c_sends_no_parameters_to_driver_during_training(spark, monkeypatch):
    counts, end_round = [], training.C2CTrainer._end_round
    monkeypatch.setattr(
        training.C2CTrainer, "_end_round", lambda *args: counts.append(get_result_bytes(spark)) or end_round(*args)
    )
    frame = spark.range(100_000).select(F.col("id").cast("string"), (F.col("id") % 2).alias("label"))
    model = FMClassifier(inputCols=["id"], minCount=1, **{**PARAMS, "period": 30_000}).fit(frame)
    model_bytes = model.toLocal().members[0][0].nbytes
    assert 0 < counts[-1] - counts[0] < model_bytes / 100
    assert (
        get_result_bytes(spark) - counts[-1] > model_bytes / 2
    )  # The final model is collected, which verifies the metric.


def test_c2c_result_survives_executor_loss(spark, monkeypatch):
    table, before, killed, create_visit = clicks(4000), get_cached_rdd_ids(spark), [], config.C2CConfig.create_visit
    frame, estimator = spark.createDataFrame(table), FMClassifier(inputCols=COLUMNS, **PARAMS)
    expected = estimator.fit(frame).toLocal().probability(table)

    def kill_executor_and_visit(*arguments):
        worker, _, round_index = arguments[-1]
        if (round_index, worker) == (1, 0):
            kill_executors(spark, 1)
            killed.append(True)
        return create_visit(*arguments)

    monkeypatch.setattr(config.C2CConfig, "create_visit", kill_executor_and_visit)
    np.testing.assert_array_equal(estimator.fit(frame).toLocal().probability(table), expected)
    assert killed
    assert get_cached_rdd_ids(spark) <= before
