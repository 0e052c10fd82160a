from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from sparkfm import FMClassifier, FMClassifierModel, FMRegressor, InputError
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks, make_class_rows


def make_days(day_count, row_count=1500):
    """Return tables in which each day adds ten ads."""
    random = np.random.default_rng(0)
    site_effects, ad_effects, days = random.normal(size=50), random.normal(size=10 * day_count + 50), []
    for day in range(day_count):
        site, ad = random.integers(50, size=row_count), random.integers(10 * day + 50, size=row_count)
        margin = site_effects[site] + ad_effects[ad]
        labels = {
            "label": random.logistic(size=row_count) < margin,
            "amount": 100 + margin + random.normal(size=row_count),
        }
        days.append(pd.DataFrame({"site": site.astype(str), "ad": ad.astype(str), **labels}))
    return days


@pytest.mark.parametrize("params", [{}, {"solver": "sgld"}])
def test_ten_updates_match_a_full_retrain(params):
    *days, test = make_days(12)
    model = FMClassifier(inputCols=["site", "ad"], **params).fit(days[0])
    for day in days[1:]:
        model = FMClassifier(initialModel=model).fit(day)
    retrained = FMClassifier(inputCols=["site", "ad"], **params).fit(pd.concat(days))
    assert model.numFeatures == retrained.numFeatures and model.getInitialModel() is None
    losses = [log_loss(test.label, fitted.toLocal().probability(test)) for fitted in (model, retrained)]
    assert losses[0] < 1.01 * losses[1]


def test_regressor_updates_match_a_full_retrain():
    *days, test = make_days(6)
    estimator = FMRegressor(inputCols=["site", "ad"], labelCol="amount")
    model = estimator.fit(days[0])
    for day in days[1:]:
        model = estimator.copy().setInitialModel(model).fit(day)
    errors = [np.mean((m.toLocal().predict(test) - test.amount) ** 2) for m in (model, estimator.fit(pd.concat(days)))]
    assert errors[0] < 1.02 * errors[1]


def test_update_with_one_class_leaves_other_features_and_initial_model_unchanged():
    table = make_class_rows(2000)
    model = FMClassifier(inputCols=["a", "b"], **QUICK).fit(table)
    expected = model.toLocal().probability(table)
    updated = FMClassifier(initialModel=model).fit(pd.DataFrame({"a": ["new"] * 30, "b": "other", "label": "red"}))
    np.testing.assert_array_equal(model.toLocal().probability(table), expected)
    np.testing.assert_allclose(updated.toLocal().probability(table), expected, atol=0.02)
    assert updated.toLocal().probability({"a": ["new"], "b": ["other"]})[0, 2] > 0.7


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_update_with_skewed_labels_keeps_the_mean_label_of_all_rows(class_count):
    random, columns = np.random.default_rng(0), list("abcdefghijkl")
    rows = pd.DataFrame(random.integers(4, size=(4400, 12)).astype(str), columns=columns)
    rows["label"] = np.append(random.integers(max(class_count, 2), size=4000), np.ones(400, int))
    rows["weight"] = np.where(rows.a == "0", 5.0, 1.0)
    estimator_class = FMClassifier if class_count else FMRegressor
    model = estimator_class(inputCols=columns, weightCol="weight", **QUICK).fit(rows[:4000])
    means = []
    for fitted in (model, estimator_class(initialModel=model).fit(rows[4000:])):
        outputs = fitted.toLocal().probability(rows) if class_count else fitted.toLocal().predict(rows)
        means.append(np.average(outputs[:, 1] if class_count > 2 else outputs, weights=rows.weight))
    assert means[1] == pytest.approx(np.average([means[0], 1], weights=[4000, 400]), rel=0.02)


@pytest.mark.parametrize("params", [{"fitIntercept": False}, {"fitLinear": False}])
def test_update_trains_the_terms_that_are_not_fixed_at_zero(params):
    random = np.random.default_rng(0)
    vectors, labels = np.eye(20)[random.integers(20, size=6000)], np.repeat([1.0, 5.0], [1000, 5000])
    rows = pd.DataFrame({"features": list(vectors), "label": labels + random.normal(size=6000)})
    model = FMRegressor(maxIter=5, stepSize=0.2, factorSize=8, **params).fit(rows[:1000])
    updated = FMRegressor(initialModel=model).fit(rows[1000:])
    assert updated.toLocal().predict(vectors).mean() == pytest.approx(labels.mean(), rel=0.15)


def test_update_learns_new_indices_of_sparse_vectors():
    def make_rows(first_index):
        vectors = [{"size": first_index + 2, "indices": [first_index + row % 2], "values": [1.0]} for row in range(200)]
        return pd.DataFrame({"features": vectors, "label": np.arange(200) % 2})

    model = FMClassifier(initialModel=FMClassifier(fitIntercept=False, **QUICK).fit(make_rows(5))).fit(make_rows(0))
    rows = pd.concat([make_rows(0), make_rows(5)])
    assert model.toLocal().predict(rows).tolist() == rows.label.tolist()
    assert np.flatnonzero(model.linear).tolist() == [0, 1, 5, 6] and model.intercept == 0


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        ({}, {"factorSize": 4}, "factorSize=4 differs from initialModel's 8"),
        ({}, {"inputCols": ["site"]}, "differ from initialModel's"),
        ({"label": 2}, {}, "contains 2, which is no class of initialModel"),
        ({"label": "yes"}, {}, "is of type string"),
        ({}, {"initialModel": "path"}, "must be an FMClassifierModel"),
    ],
)
def test_update_rejects_incompatible_input(columns, params, message):
    model = FMClassifier(inputCols=COLUMNS, **QUICK).fit(clicks(100))
    with pytest.raises(InputError, match=message):
        FMClassifier(**{"initialModel": model, **params}).fit(clicks(100).assign(**columns))


def test_update_of_loaded_model_on_c2c_matches_local(spark, tmp_path):
    first, second, test = make_days(3)
    model = FMClassifier(inputCols=["site", "ad"], **QUICK).fit(first)
    model.toLocal().save(tmp_path / "model")
    estimator = FMClassifier(initialModel=FMClassifierModel.load(str(tmp_path / "model")), maxIter=1)
    expected = estimator.fit(second).toLocal().probability(test)
    actual = estimator.setParams(numWorkers=2, period=375, batchSize=1).fit(spark.createDataFrame(second))
    distances = [np.abs(fitted.toLocal().probability(test) - expected).mean() for fitted in (actual, model)]
    assert distances[0] < distances[1] / 2


def test_model_of_format_1_is_rejected_as_initial_model(spark):
    model = FMClassifierModel.load(str(Path(__file__).parents[2] / "formats" / "1" / "fm"))
    with pytest.raises(InputError, match="Train once without initialModel"):
        FMClassifier(initialModel=model).fit(clicks(10))
