from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.mllib.evaluation import RankingMetrics
from pyspark.sql import functions as F

from sparkfm import InputError, MatrixFactorization, RankingEvaluator
from sparkfm.engines import cost_model
from sparkfm.estimators.holdout import split_at_random, split_by_time
from tests.mf_support import (
    assert_same_model,
    collect_recommendations,
    compute_rmse,
    get_factors,
    make_clustered_events,
    make_low_rank_ratings,
    rank_by_brute_force,
)


@pytest.fixture(params=["driver", "grid"])
def top_k_location(request, monkeypatch):
    if request.param == "grid":  # Several blocks of users and of items.
        monkeypatch.setattr(cost_model, "TOP_K_DRIVER_PRODUCTS", -1)
        monkeypatch.setattr(cost_model, "TOP_K_BLOCK_VALUES", 400)


def collect_pairs(frame, *names):
    return [tuple(row) for row in frame.select(*names).collect()]


def test_lists_equal_brute_force(spark, model, train, top_k_location):
    users, items = get_factors(model, 0), get_factors(model, 1)
    candidates = spark.createDataFrame([(item,) for item in [*range(0, 80, 2), 2, 999]], "item int")
    history = train.select(F.col("user").cast("int"), "item")
    lists = model.recommendForAllUsers(5, exclude=history, candidates=candidates)
    assert lists.schema.simpleString() == "struct<user:bigint,recommendations:array<struct<item:bigint,rating:float>>>"
    assert collect_recommendations(lists) == rank_by_brute_force(
        users, items.iloc[::2], 5, collect_pairs(train, "user", "item")
    )
    assert collect_recommendations(model.recommendForAllItems(3, exclude=train)) == rank_by_brute_force(
        items, users, 3, collect_pairs(train, "item", "user")
    )


def test_subset_lists_handle_repeated_and_unknown_users(spark, model, top_k_location):
    subset = spark.createDataFrame([(1,), (1,), (2,), (999,), (None,)], "user int")
    everything = spark.range(80).selectExpr("2 AS user", "id AS item")
    lists = collect_recommendations(model.recommendForUserSubset(subset, 10**9, exclude=everything))
    by_bias = get_factors(model, 1)[7].sort_values(ascending=False).index.tolist()
    assert set(lists) == {1, 2, 999} and len(lists[1]) == 80 and lists[2] == [] and lists[999] == by_bias
    assert set(
        collect_recommendations(model.copy().setColdStartStrategy("drop").recommendForUserSubset(subset, 1))
    ) == {1, 2}


def test_similar_items_compare_predictions_and_discount_rare_items(model, sample, top_k_location):
    users, items = get_factors(model, 0), get_factors(model, 1)
    user_degrees, item_degrees = (sample[:3600].groupby(name).size().to_numpy() for name in ("user", "item"))
    deviations = (items @ users.T - users[6]) * np.sqrt(user_degrees)
    scale = np.sqrt(item_degrees / (item_degrees + 15)) / np.linalg.norm(deviations, axis=1)
    vectors = deviations.mul(scale, axis=0)
    expected = rank_by_brute_force(vectors, vectors, 4, [(item, item) for item in range(80)])
    assert collect_recommendations(model.similarItems(4)) == expected


def test_model_in_spark_gives_the_same_similarities_and_fold_in(model, test):
    distributed = model.copy()
    distributed.factors = replace(model.factors, tables=[model.factors.get_frame(side) for side in (0, 1)])
    assert collect_recommendations(distributed.similarItems(3)) == collect_recommendations(model.similarItems(3))
    assert_same_model(distributed.foldIn(test), model.foldIn(test))


def test_transform_rejects_float_ids_that_lost_digits(spark, sample):
    model = MatrixFactorization(rank=2, maxIter=1).fit(sample.assign(user=sample["user"] + 2**56))
    rows = spark.createDataFrame([(2.0**56, 1, 1.0), (1.0, 1, 2.0)], "user double, item int, rating double")
    for call in (model.transform, MatrixFactorization().fit):
        with pytest.raises(InputError, match=r"2\^53 or more"):
            call(rows)


def test_item_with_two_high_ratings_does_not_dominate_lists():
    sample = make_low_rank_ratings(noise=0.7).assign(rating=lambda rows: rows["rating"].round().clip(1, 5))
    rare_item = pd.DataFrame({"user": [0, 1], "item": 500, "rating": 5.0})
    for solver in ("variational", "als", "gd"):
        recommender = MatrixFactorization(rank=6, solver=solver).fit(pd.concat([sample, rare_item])).toLocal()
        assert sum(recommender.recommend(user, 1)[0][0] == 500 for user in range(120)) < 120 / 3


@pytest.mark.parametrize("solver", ["variational", "als", "gd"])
def test_folded_in_users_are_as_good_as_trained_ones(spark, solver):
    rows = spark.createDataFrame(make_low_rank_ratings(users=500, rows=16_000, noise=0.6)).cache()
    train, test = split_at_random(rows, 0.2, ["user", "item"])
    estimator, late = MatrixFactorization(rank=6, solver=solver), F.col("user") < 40
    early = estimator.fit(train.where(~late))
    folded = early.foldIn(train.where(late))
    assert compute_rmse(folded, test.where(late)) < 1.02 * compute_rmse(estimator.fit(train), test.where(late))
    assert get_factors(folded, 1).equals(get_factors(early, 1)) and early.userFactors.count() == 460
    rows.unpersist()


def test_fold_in_of_a_new_item_does_not_change_its_raters(model, train):
    folded = model.foldIn(train.where("item = 3").withColumn("item", F.lit(2**40)))
    items = get_factors(folded, 1)
    assert get_factors(folded, 0).equals(get_factors(model, 0))
    np.testing.assert_allclose(items.loc[2**40], items.loc[3], atol=0.1)


def test_fold_in_updates_a_changed_user(model, train):
    flipped = train.where("user = 1").withColumn("rating", 6 - F.col("rating"))
    assert compute_rmse(model.foldIn(flipped), flipped) < 0.5 * compute_rmse(model, flipped)
    with pytest.raises(InputError, match="'rating' is null"):
        model.foldIn(flipped.withColumn("rating", F.lit(None).cast("double")))


@pytest.mark.parametrize(
    ("solver", "engine"), [("variational", "local"), ("als", "local"), ("gd", "local"), ("variational", "blocks")]
)
def test_warm_start_activates_only_vertices_with_new_ratings(spark, train, test, solver, engine):
    previous = MatrixFactorization(rank=6, solver=solver).fit(train)
    new_ratings = train.where("user != 0").union(spark.createDataFrame([(1, 500, 4.0), (500, 2, 3.0)], train.schema))
    warm = MatrixFactorization(rank=6, solver=solver, engine=engine, initialModel=previous, maxIter=3).fit(new_ratings)
    first = warm.history.iloc[0]
    assert first["activeUsers"] == 2 and first["activeItems"] <= train.where("user = 0").count() + 2
    assert set(get_factors(warm, 0).index) == {*range(1, 120), 500}
    assert compute_rmse(warm, test.where("user != 0")) < 1.02 * compute_rmse(previous, test.where("user != 0"))


@pytest.mark.parametrize("solver", ["variational", "gd"])
def test_warm_start_recovers_from_a_poor_initial_model(train_rows, test_rows, solver):
    estimator = MatrixFactorization(rank=6, solver=solver)
    unfinished = estimator.copy().setMaxIter(1).fit(train_rows)
    cold = compute_rmse(estimator.fit(train_rows), test_rows)
    for poor in (unfinished, estimator.fit(train_rows[:200])):
        assert compute_rmse(estimator.copy().setInitialModel(poor).fit(train_rows), test_rows) < 1.05 * cold


def test_warm_start_rejects_an_incompatible_model(train, model):
    with pytest.raises(InputError, match="initialModel has rank=6"):
        MatrixFactorization(rank=7, initialModel=model).fit(train)
    with pytest.raises(InputError, match="ids are integers"):
        MatrixFactorization(rank=6, initialModel=model).fit(train.withColumn("user", F.col("user").cast("string")))


def test_ranking_metrics_equal_sparks_and_beat_popularity(spark):
    train, test = split_at_random(spark.createDataFrame(make_clustered_events()), 0.3, ["user", "item"])
    model, evaluator = MatrixFactorization(rank=3, implicitPrefs=True).fit(train), RankingEvaluator(k=4)
    truth = test.toPandas().groupby("user")["item"].agg(list)

    def compute_expected(lists):
        oracle = RankingMetrics(
            spark.sparkContext.parallelize([(lists[user], items) for user, items in truth.items()], 1)
        )
        displayed = {item for user in truth.index for item in lists[user]}
        scores = (
            oracle.ndcgAt(4),
            oracle.precisionAt(4),
            oracle.recallAt(4),
            oracle.meanAveragePrecisionAt(4),
            len(displayed) / 60,
        )
        return pytest.approx(dict(zip(("ndcg", "precision", "recall", "map", "coverage"), scores, strict=True)))

    actual, popular = evaluator.evaluateModel(model, test), evaluator.evaluatePopular(model, test)
    assert actual == compute_expected(collect_recommendations(model.recommendForAllUsers(4, exclude=train)))
    counts = train.toPandas().groupby("item").size().to_frame()
    assert popular == compute_expected(
        rank_by_brute_force(pd.DataFrame(1, truth.index, [0]), counts, 4, collect_pairs(train, "user", "item"))
    )
    assert actual["ndcg"] > 2 * popular["ndcg"]


def test_ranking_evaluator_in_a_cross_validator(spark):
    estimator = MatrixFactorization(implicitPrefs=True)
    grid = ParamGridBuilder().addGrid(estimator.rank, [1, 3]).build()
    search = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=RankingEvaluator(), numFolds=2, seed=1
    )
    assert search.fit(spark.createDataFrame(make_clustered_events())).bestModel.getRank() == 3


def test_split_by_time_selects_the_latest_rows(spark):
    rows = spark.range(100).selectExpr("date_add(date'2024-01-01', int(id div 2)) AS day")
    train, test = (part.toPandas()["day"] for part in split_by_time(rows, 0.2, "day"))
    assert (len(train), len(test)) == (80, 20) and train.max() < test.min()
