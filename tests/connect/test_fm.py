import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

from sparkfm import FMClassifier, FMClassifierModel, InputError, SignPredictor, SignPredictorModel
from sparkfm.engines import loading
from tests.estimators.fm.samples import (
    COLUMNS,
    QUICK,
    clicks,
    collect_probabilities,
    compute_excess_loss,
    make_class_rows,
)
from tests.estimators.signs.test_sign_predictor import compute_test_auc, make_signed_edges


def test_classifier_fits_transforms_saves_and_loads(spark, tmp_path):
    table = clicks(3000)
    frame = spark.createDataFrame(table)
    model = FMClassifier(inputCols=COLUMNS, **QUICK).fit(frame)
    assert compute_excess_loss(model, clicks(1000, seed=1)) < 0.04
    model.save(str(tmp_path / "model"))
    loaded = FMClassifierModel.load(str(tmp_path / "model"))
    np.testing.assert_allclose(collect_probabilities(loaded, frame), model.toLocal().probability(table))


def test_classifier_accepts_vectors(spark):
    rows = [(n, Vectors.sparse(4, {n % 2: 1.0}), n % 2) for n in range(100)]
    frame = spark.createDataFrame(rows, ["row", "features", "label"])
    assert FMClassifier().fit(frame).transform(frame).where("prediction = label").count() == 100


def test_sign_predictor_fits_saves_and_loads(spark, tmp_path):
    SignPredictor().fit(spark.createDataFrame(make_signed_edges())).save(str(tmp_path / "model"))
    assert compute_test_auc(spark, SignPredictorModel.load(str(tmp_path / "model")), make_signed_edges()) > 0.86


def test_c2c_error_names_local_engine(spark):
    with pytest.raises(InputError, match="Use engine='auto' or 'dataframe'"):
        FMClassifier(inputCols=COLUMNS, engine="c2c").fit(spark.createDataFrame(clicks(10)))


def test_transform_scores_a_model_above_the_request_limit(spark):
    table = clicks(200).assign(site=lambda rows: [np.arange(row, 140_000, 200) for row in rows.row])
    model = FMClassifier(inputCols=["site"], minCount=1, factorSize=256, **{**QUICK, "maxIter": 1}).fit(table)
    assert model.toLocal().members[0][0].nbytes > 2**27
    frame = spark.createDataFrame([(row, table.site[row].tolist()) for row in range(3)], ["row", "site"])
    np.testing.assert_allclose(collect_probabilities(model, frame), model.toLocal().probability(table[:3]))


def test_auto_trains_beyond_the_client_and_leaves_no_scratch_data(spark, monkeypatch, tmp_path):
    table = make_class_rows(1500).drop(columns="truth")
    monkeypatch.setattr(loading, "get_driver_memory", lambda _: 1000)
    estimator = FMClassifier(inputCols=["a", "b"], scratchDir=str(tmp_path), factorSize=8, maxIter=1)
    model = estimator.fit(spark.createDataFrame(table))
    assert model.chosenParams["engine"] == "dataframe" and not list(tmp_path.iterdir())
    assert (model.toLocal().predict(table) == table.label).mean() > 0.7


def test_sign_predictor_trains_on_dataframe_engine_without_collecting_edges(spark):
    model = SignPredictor(numWorkers=2, period=200, batchSize=10, maxIter=2).fit(
        spark.createDataFrame(make_signed_edges())
    )
    assert model.chosenParams["engine"] == "dataframe" and not isinstance(model._features.graph, pa.Table)
    assert compute_test_auc(spark, model, make_signed_edges()) > 0.8
