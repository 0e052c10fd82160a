"""Prior means from the graph and from attributes."""

import numpy as np
import pandas as pd
import pytest

from sparkfm import InputError, MatrixFactorization, MatrixFactorizationModel, serving
from sparkfm.algorithms.mf import defaults
from sparkfm.estimators import vertex_features
from sparkfm.estimators.mf import model as mf_model
from tests.mf_support import assert_same_model, collect_recommendations, compute_rmse, get_factors

USER_COUNT, ITEM_COUNT, FIRST_COLD_ITEM = 300, 240, 200


def make_sample(seed=0):
    """Users mostly rate the genre that they like, and a newer item is better. Returns train, test and attributes."""
    rng = np.random.default_rng(seed)
    genres, tastes, years = rng.integers(4, size=ITEM_COUNT), rng.integers(4, size=USER_COUNT), rng.random(ITEM_COUNT)
    matches = tastes[:, None] == genres
    user, item = np.nonzero(rng.random(matches.shape) < np.where(matches, 0.12, 0.02))
    rating = 2 + 2 * matches[user, item] + years[item] + rng.normal(0, 0.4, len(user))
    rows = pd.DataFrame({"user": user, "item": item, "rating": rating})
    is_test = (item >= FIRST_COLD_ITEM) | (rng.random(len(rows)) < 0.2)
    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta((years * 7000).astype(int), "D")
    items = pd.DataFrame({"item": range(ITEM_COUNT), "tags": [[f"g{g}"] for g in genres], "released": dates.date})
    return rows[~is_test], rows[is_test], items, pd.DataFrame({"user": range(USER_COUNT), "taste": tastes.astype(str)})


TRAIN, TEST, ITEMS, USERS = make_sample()
WARM_TEST, COLD_TEST = TEST[TEST["item"] < FIRST_COLD_ITEM], TEST[TEST["item"] >= FIRST_COLD_ITEM]


@pytest.fixture(scope="module")
def model():
    return MatrixFactorization(itemFeatures=ITEMS, userFeatures=USERS).fit(TRAIN)


def test_graph_features_lower_the_error(monkeypatch):
    with_features = compute_rmse(MatrixFactorization().fit(TRAIN), WARM_TEST)
    monkeypatch.setattr(defaults, "MIN_FEATURE_ITERATIONS", 99)
    assert with_features < 0.9 * compute_rmse(MatrixFactorization().fit(TRAIN), WARM_TEST)


def test_item_without_ratings_is_predicted_recommended_and_similar(model):
    local, tags = model.toLocal(), ITEMS["tags"].str[0]
    assert compute_rmse(model, COLD_TEST) < 0.5
    best = [item for item, _ in local.recommend(0, 5, candidates=range(FIRST_COLD_ITEM, ITEM_COUNT))]
    assert set(tags[best]) == {f"g{USERS['taste'][0]}"}
    similar = [item for item, _ in local.similar_items(FIRST_COLD_ITEM, (tags == tags[FIRST_COLD_ITEM]).sum() - 1)]
    assert set(tags[similar[:20]]) == {tags[FIRST_COLD_ITEM]} and max(similar) > FIRST_COLD_ITEM


def test_uninformative_and_missing_attributes_cost_little():
    rng = np.random.default_rng(1)
    noise = pd.DataFrame(
        {
            "item": range(ITEM_COUNT),
            "number": np.where(rng.random(ITEM_COUNT) < 0.3, np.nan, rng.normal(size=ITEM_COUNT)),
            "title": [f"title {index}" for index in range(ITEM_COUNT)],
            "vector": [None if index % 3 else list(rng.normal(size=4)) for index in range(ITEM_COUNT)],
            "empty": None,
        }
    )
    errors = [compute_rmse(MatrixFactorization(itemFeatures=f).fit(TRAIN), WARM_TEST) for f in (None, noise[20:])]
    assert errors[1] < 1.01 * errors[0]


def test_visitor_gets_the_prior_of_the_rated_items():
    """One rating at the mean says nothing by its value, but its item reveals the genre."""
    local, tags = MatrixFactorization().fit(TRAIN).toLocal(), ITEMS["tags"].str[0][:FIRST_COLD_ITEM]
    history = dict.fromkeys(tags.index[tags == "g1"][:8].tolist(), 4.5)
    assert set(tags[[item for item, _ in local.recommend_for_visitor(history, 5)]]) == {"g1"}


def test_warm_start_keeps_the_accuracy(model):
    warm = MatrixFactorization(itemFeatures=ITEMS, userFeatures=USERS, initialModel=model).fit(TRAIN)
    assert len(warm.history) <= 4 and compute_rmse(warm, TEST) < 1.01 * compute_rmse(model, TEST)


def test_fold_in_of_attributes_matches_fit_after_saving(model, tmp_path):
    model.toLocal().save(tmp_path / "model")
    assert serving.load(tmp_path / "model").predict(0, 239) == model.toLocal().predict(0, 239)
    factors = get_factors(model.foldIn(itemFeatures=ITEMS[-2:].assign(item=[0, 2**40])), 1)
    pd.testing.assert_series_equal(factors.loc[2**40], factors.loc[239], check_names=False)
    pd.testing.assert_series_equal(factors.loc[0], get_factors(model, 1).loc[0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"itemFeatures": pd.concat([ITEMS, ITEMS[7:8]])}, "lists item=7 2 times"),
        ({"itemFeatures": ITEMS.assign(item=ITEMS["item"].where(ITEMS["item"] > 0))}, "is null"),
        ({"itemFeatures": ITEMS.assign(item=ITEMS["item"] + 1000)}, "No id in itemFeatures"),
        ({"itemFeatures": ITEMS.astype({"item": str})}, "holds strings"),
        ({"itemFeatures": ITEMS[["item"]]}, "no column other than"),
        ({"itemFeatures": ITEMS[:0]}, "no rows"),
        ({"userFeatures": ITEMS}, "no column 'user'"),
        ({"itemFeatures": ITEMS, "implicitPrefs": True}, "GraphRecommender"),
        ({"itemFeatures": ITEMS, "regParam": 0.1}, "variational"),
    ],
)
def test_invalid_attributes_name_the_cause(params, message):
    with pytest.raises(InputError, match=message):
        MatrixFactorization(**params).fit(TRAIN)


def test_fold_in_replaces_the_attributes_of_an_unrated_item(model):
    factors = get_factors(model.foldIn(itemFeatures=ITEMS[-1:].assign(item=238)), 1)
    pd.testing.assert_series_equal(factors.loc[238], factors.loc[239], check_names=False)


@pytest.mark.parametrize("is_small", [True, False])
def test_fold_in_of_ratings_updates_an_unrated_item_and_not_its_raters(spark, model, monkeypatch, is_small):
    if not is_small:
        monkeypatch.setattr(mf_model, "collect_if_small", lambda _: None)
    rows = pd.DataFrame({"user": TRAIN["user"].unique(), "item": 239, "rating": 1.5})
    updated = model.foldIn(spark.createDataFrame(rows))
    assert compute_rmse(updated, rows) < 0.5 * compute_rmse(model, rows)
    pd.testing.assert_frame_equal(get_factors(updated, 0), get_factors(model, 0))


def test_blocks_with_distributed_attributes_matches_local(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "ATTRIBUTE_SAMPLE_ROWS", 200)
    expected = MatrixFactorization(itemFeatures=ITEMS, userFeatures=USERS, maxIter=5).fit(TRAIN)
    monkeypatch.setattr(vertex_features, "collect_if_small", lambda _: None)
    estimator = MatrixFactorization(itemFeatures=spark.createDataFrame(ITEMS), userFeatures=USERS, maxIter=5)
    actual = estimator.setEngine("blocks").fit(spark.createDataFrame(TRAIN))
    assert_same_model(actual, expected)
    actual.save(str(tmp_path / "model"))
    new_user = pd.DataFrame({"user": [1000], "taste": ["2"]})
    updated = MatrixFactorizationModel.load(str(tmp_path / "model")).foldIn(
        spark.createDataFrame(new_user.assign(item=239, rating=3.0)), userFeatures=spark.createDataFrame(new_user)
    )
    best = collect_recommendations(updated.recommendForUserSubset(spark.createDataFrame(new_user), 5))[1000]
    assert set(ITEMS["tags"].str[0][best]) == {"g2"}
