import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from sparkfm import FMClassifier, FMClassifierModel, serving
from sparkfm.algorithms.fm.predictor import compute_majority_vote
from tests.estimators.fm.samples import QUICK, make_class_rows

COLUMNS = ["a", "b"]
TRAIN, TEST = make_class_rows(3000), make_class_rows(1000, seed=1)


def test_classifier_approaches_true_class_probabilities():
    scorer = FMClassifier(inputCols=COLUMNS).fit(TRAIN).toLocal()
    assert scorer.classes == ["blue", "green", "red"]
    assert log_loss(TEST.label, scorer.probability(TEST)) < log_loss(TEST.label, np.stack(TEST.truth)) + 0.03


@pytest.mark.parametrize(
    "classes",
    [
        [-1, 0, 1],
        [0.5, 2.0, 10.0],
        [1, 2],
        [-0.0, 3.0],
        ["no", "yes"],
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
    ],
)
def test_predict_returns_labels_of_any_type(classes):
    table = pd.DataFrame({"x": list(map(str, range(len(classes)))) * 30, "label": classes * 30})
    expected = [str(label) if isinstance(label, datetime.date) else label for label in table.label]
    assert FMClassifier(inputCols=["x"], **QUICK).fit(table).toLocal().predict(table).tolist() == expected


def test_thresholds_divide_the_probabilities():
    scorer = FMClassifier(inputCols=COLUMNS, thresholds=[1, 5, 0.2], **QUICK).fit(TRAIN).toLocal()
    expected = np.array(scorer.classes)[(scorer.probability(TEST) / [1, 5, 0.2]).argmax(axis=1)]
    np.testing.assert_array_equal(scorer.predict(TEST), expected)


def test_majority_vote_breaks_ties_by_the_mean():
    outputs = np.array(
        [[[0.4, 0.3, 0.3], [0.5, 0.4, 0.1]], [[0.4, 0.3, 0.3], [0.1, 0.8, 0.1]], [[0, 0, 1], [0.3, 0.3, 0.4]]]
    )
    assert compute_majority_vote(outputs, np.ones(3)).tolist() == [0, 1]


def test_c2c_model_scores_alike_in_spark_and_serving(spark, tmp_path):
    frame = spark.createDataFrame(TRAIN.drop(columns="truth"))
    params = {**QUICK, "maxIter": 2, "numWorkers": 2, "period": 20, "batchSize": 50, "temperature": 0.1}
    FMClassifier(inputCols=COLUMNS, predictionStdCol="std", **params).fit(frame).save(str(tmp_path / "model"))
    model, scorer = FMClassifierModel.load(str(tmp_path / "model")), serving.load(tmp_path / "model")
    scored = model.transform(frame).toPandas()
    probabilities = scorer.probability(scored)
    assert log_loss(scored.label, probabilities) < log_loss(TRAIN.label, np.stack(TRAIN.truth)) + 0.2
    np.testing.assert_allclose(np.stack(scored.probability), probabilities)
    np.testing.assert_allclose(np.stack(scored.rawPrediction), np.log(probabilities))
    np.testing.assert_allclose(scored["std"], scorer.standard_deviation(scored))
    assert scored.prediction.tolist() == scorer.predict(scored).tolist()
    assert model.featureImportances.iloc[0].tolist()[:2] == COLUMNS
