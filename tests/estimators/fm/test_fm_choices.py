"""What a fit chooses from the data, its calibration, and the inspection of the result."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkfm import FMClassifier, FMRegressor, InputError
from sparkfm.engines.fm import dispatch
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks


def make_high_rank_rows(row_count=12_000):
    random = np.random.default_rng(0)
    a, b = random.integers(40, size=(2, row_count))
    labels = random.normal(size=(40, 40))[a, b] + 0.3 * random.normal(size=row_count)
    return pd.DataFrame({"a": a.astype(str), "b": b.astype(str), "label": labels})


def test_fit_raises_rank_within_the_memory_limit(monkeypatch):
    table = make_high_rank_rows()
    model = FMRegressor(inputCols=["a", "b"]).fit(table[2000:])
    assert model.getFactorSize() == model.chosenParams["factorSize"] >= 32
    assert np.std(model.toLocal().predict(table[:2000]) - table.label[:2000]) < 0.4
    fit_local = dispatch.fit_local
    monkeypatch.setattr(
        dispatch, "fit_local", lambda rows, profiler, config, _, store: fit_local(rows, profiler, config, 80_000, store)
    )
    assert FMRegressor(inputCols=["a", "b"]).fit(table[2000:]).getFactorSize() == 8


@pytest.mark.parametrize("is_id", [False, True])
def test_fit_reads_integers_as_categories_only_if_they_predict(is_id):
    random = np.random.default_rng(0)
    x = random.integers(500, size=(4000, 3))
    signal = random.normal(size=500)[x[:, 0]] if is_id else x[:, 0] / 100
    table = pd.DataFrame(x, columns=["a", "b", "c"]).assign(label=signal + random.normal(size=4000))
    model = FMRegressor(inputCols=["a", "b", "c"]).fit(table)
    assert model.chosenParams["integersAsCategories"] == is_id == (model.numFeatures > 500)
    repeated = FMRegressor(inputCols=["a", "b", "c"], **model.chosenParams).fit(table)
    np.testing.assert_array_equal(repeated.toLocal().predict(table), model.toLocal().predict(table))


@pytest.mark.parametrize("rates", [[0.999, 0.001], [0.989, 0.01, 0.001]])
def test_mean_probability_matches_rate_of_rare_class(rates):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(300, size=(60_000, 3)).astype(str), columns=["a", "b", "c"])
    table["label"] = random.choice(len(rates), len(table), p=rates)
    probabilities = FMClassifier(inputCols=["a", "b", "c"], **QUICK).fit(table).toLocal().probability(table)
    assert probabilities.reshape(len(table), -1)[:, -1].mean() == pytest.approx(
        (table.label == len(rates) - 1).mean(), rel=0.03
    )


def test_standard_deviation_matches_posterior_of_a_mean():
    random = np.random.default_rng(0)
    x = np.repeat(np.arange(60), [4] * 30 + [100] * 30)
    table = pd.DataFrame({"x": x.astype(str), "label": 10 * random.normal(size=len(x))})
    params = {"factorSize": 0, "temperature": 1.0, "numDraws": 50, "maxIter": 200, "stepSize": 1.0, "lambdaW": 1.0}
    scorer = FMRegressor(inputCols=["x"], **params).fit(table).toLocal()
    stds = scorer.standard_deviation({"x": np.arange(60).astype(str)}).reshape(2, 30).mean(axis=1)
    assert stds == pytest.approx(10 / np.sqrt([5, 101]), rel=0.3)
    with pytest.raises(InputError, match="solver='sgld'"):
        FMRegressor(inputCols=["x"], **QUICK).fit(table).toLocal().standard_deviation(table)


@settings(max_examples=5)
@given(st.integers(0, 1000), st.booleans())
def test_importances_rank_planted_interaction_first(seed, is_vector):
    random = np.random.default_rng(seed)
    x, (first, second) = random.choice([0.0, 2.0], size=(2000, 5)), sorted(random.choice(5, 2, replace=False))
    labels = 30 * (x[:, first] - 1) * (x[:, second] - 1) + 10 * x[:, 0] + random.normal(size=2000)
    names = [f"features[{index}]" if is_vector else f"x{index}" for index in range(5)]
    table = pd.DataFrame({"features": list(x)}) if is_vector else pd.DataFrame(x.astype(str), columns=names)
    model = FMRegressor(inputCols=None if is_vector else names, **QUICK).fit(table.assign(label=labels))
    importances = model.featureImportances
    assert len(importances) == 5 + 10
    assert importances[:2].to_numpy()[:, :2].tolist() == [[names[first], names[second]], [names[0], None]]
    assert importances.importance[:3].tolist() == pytest.approx([30, 10, 0], abs=1.5)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_coefficients_reproduce_predictions_on_raw_vectors(seed, fits_intercept, fits_linear):
    random = np.random.default_rng(seed)
    x = (3 + random.normal(size=(300, 5)) * [1, 2, 0.5, 4, 1]) * (random.random((300, 5)) < [1, 1, 0.7, 0.2, 0])
    table = pd.DataFrame({"features": list(x), "label": 50 + x[:, 0] * x[:, 1]})
    params = {
        **QUICK,
        "lambdaW": 1.0 if fits_linear else None,
        "fitIntercept": fits_intercept,
        "fitLinear": fits_linear,
    }
    model = FMRegressor(factorSize=3, **params).fit(table)
    gram = np.triu(model.factors.toArray() @ model.factors.toArray().T, 1)
    expected = model.intercept + x @ model.linear.toArray() + np.einsum("ri,ij,rj->r", x, gram, x)
    np.testing.assert_allclose(model.toLocal().predict(x), expected, rtol=1e-3, atol=1e-2)
    assert (model.intercept != 0, model.linear.toArray().any()) == (fits_intercept, fits_linear)


def test_tol_stops_on_the_training_loss_without_validation_rows():
    losses = FMClassifier(inputCols=COLUMNS, **{**QUICK, "maxIter": 100, "tol": 0.01}).fit(clicks(1000)).history.loss
    assert len(losses) < 100 and losses[-3:].min() >= 0.99 * losses[:-3].min()


def test_composed_and_decomposed_text_are_one_category():
    composed = ["café", "Ångström", "한글", "cafe"]
    decomposed = [unicodedata.normalize("NFD", text) for text in composed]
    model = FMRegressor(inputCols=["x"], **QUICK).fit(
        pd.DataFrame({"x": composed + decomposed, "label": [1, 2, 3, 4] * 2})
    )
    predictions = model.toLocal().predict({"x": composed + decomposed})
    assert model.numFeatures == 5 and predictions[:4].tolist() == predictions[4:].tolist() == sorted(set(predictions))
