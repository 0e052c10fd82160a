"""GraphRecommender on DataFrames, against the model that is fitted and served without Spark."""

import pandas as pd
import pytest
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit

from sparkfm import GraphRecommender, GraphRecommenderModel, InputError, RankingEvaluator
from sparkfm.algorithms.graph import spectral
from sparkfm.spark.frames import as_frame
from tests.graph_support import assert_same_scores, get_items, make_genre_events, make_item_features, make_user_features
from tests.support import get_cached_rdd_ids

EVENTS = make_genre_events()
PARAMS = {"timeCol": "time", "itemFeatures": make_item_features(), "userFeatures": make_user_features()}


@pytest.fixture(scope="module")
def events(spark):
    return spark.createDataFrame(EVENTS)


@pytest.fixture(scope="module")
def fitted(events):
    return GraphRecommender(**PARAMS).fit(events)


@pytest.fixture(scope="module", params=["driver", "executors"])
def model(request, spark, fitted):
    if request.param == "driver":
        return fitted
    copy, tables = fitted.copy(), fitted.factors
    copy.factors = tables.replace_histories(as_frame(spark, tables.tables[0]), tables.sizes[0])
    return copy


def collect_lists(frame):
    return {row[0]: get_items(row[1]) for row in frame.collect()}


def test_blocks_equals_local_and_releases_its_data(spark, events, fitted):
    cached = get_cached_rdd_ids(spark)
    params = PARAMS | {"itemFeatures": spark.createDataFrame(make_item_features()), "timeCol": "day"}
    rows = events.selectExpr("user", "item", "date_from_unix_date(int(time)) AS day").repartition(3)
    actual = GraphRecommender(numBlocks=3, **params).fit(rows)
    assert_same_scores(fitted, actual, EVENTS)
    assert dict(actual.toLocal().recommend(245)) == pytest.approx(dict(fitted.toLocal().recommend(245)), rel=0.01)
    assert get_cached_rdd_ids(spark) <= cached


def test_interrupted_fit_resumes(events, fitted, tmp_path, monkeypatch):
    estimator, iterate_bases, calls = (
        GraphRecommender(checkpointDir=str(tmp_path / "state"), checkpointInterval=5, **PARAMS),
        spectral.iterate_bases,
        [],
    )

    def fail_in_sixth_call(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return iterate_bases(*arguments)

    monkeypatch.setattr(spectral, "iterate_bases", fail_in_sixth_call)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(events)
    assert_same_scores(fitted, estimator.fit(events), EVENTS)
    assert len(calls) == 7


def test_invalid_row_raises(events):
    with pytest.raises(InputError, match="'time' is null or not finite in 12 rows"):
        GraphRecommender(timeCol="time").fit(events.selectExpr("user", "item", "if(user = 0, NULL, time) AS time"))


def test_lists_equal_serving(spark, model, fitted):
    local, users = fitted.toLocal(), spark.createDataFrame([(1,), (1,), (2,), (245,), (-5,), (None,)], "user int")
    exclude = spark.createDataFrame([(1, item) for item in range(0, 999, 3)], "user long, item int")
    candidates = spark.range(10, 999).selectExpr("id AS item", "id % 3 AS shelf")
    options = {"candidates": range(10, 999), "exclude_seen": False, "group_col": "brand", "max_per_group": 2}
    lists = model.recommendForUserSubset(
        users, 5, exclude, candidates, excludeSeen=False, groupCol="shelf", maxPerGroup=2
    )
    assert lists.dtypes[1][1] == "array<struct<item:bigint,rating:float>>"
    assert collect_lists(lists) == {
        user: get_items(local.recommend(user, 5, exclude=range(0, 999 * (user == 1), 3), **options))
        for user in (1, 2, 245, -5)
    }


def test_transform_and_explain_equal_serving(spark, model, fitted):
    pairs = [(1, 5), (1, 5), (1, 125), (2, 6), (245, 1), (-5, 0), (1, 999), (1, None)]
    rows, local = (
        model.explain(model.transform(spark.createDataFrame(pairs, "user int, item int")), 2).collect(),
        fitted.toLocal(),
    )
    assert len(rows) == len(pairs)
    for user, item, prediction, reasons in rows:
        assert prediction == pytest.approx(local.predict([user], [item])[0], abs=1e-6)
        assert [reason.item for reason in reasons] == get_items(local.explain(user, item, 2))


def test_fold_in_adds_to_histories(spark, model, fitted):
    rows = spark.createDataFrame(
        [(1, 2, 9000), (900, 7, 2), (900, 3, 1), (2, 2**40, 9000), (901, 999, 3)], "user int, item long, time int"
    )
    folded, local = model.foldIn(rows).toLocal(), fitted.toLocal()
    history = EVENTS[EVENTS["user"] == 1].sort_values("time")["item"].tolist()
    for user, items in ((1, [*history, 2]), (900, [3, 7]), (3, EVENTS.query("user == 3").sort_values("time")["item"])):
        expected = local.recommend_for_visitor(list(items))
        assert dict(folded.recommend(user)) == pytest.approx(dict(expected), abs=1e-4)
    assert 2**40 in get_items(folded.explain(2, 6, 100)) and 999 not in get_items(folded.recommend(901, 1000))
    assert [item % 4 for item in get_items(folded.similar_items(2**40, 3))] == [2] * 3


def test_fold_in_updates_items_of_earlier_fold_in(spark, model, fitted, tmp_path):
    first = [(900, 999, 9000), (901, 500, 9000), (901, 3, 9000)]
    second = [(user, 999, 9001) for user in range(2, 80, 4)]
    frames = [spark.createDataFrame(pd.DataFrame(rows, columns=EVENTS.columns)) for rows in (first, second)]
    fitted.foldIn(frames[0]).save(str(tmp_path / "model"))
    loaded = GraphRecommenderModel.load(str(tmp_path / "model"))
    if model is not fitted:
        tables = loaded.factors
        loaded.factors = tables.replace_histories(as_frame(spark, tables.tables[0]), tables.sizes[0])
    actual, expected = loaded.foldIn(frames[1]).toLocal(), fitted.foldIn(frames[0].union(frames[1])).toLocal()
    assert [item % 4 for item in get_items(actual.similar_items(999, 3))] == [2] * 3
    for user in (2, 3, 900, 901):
        assert dict(actual.recommend(user, 200)) == pytest.approx(dict(expected.recommend(user, 200)), abs=1e-5)


def test_loaded_model_equals_fitted(spark, model, fitted, tmp_path):
    model.save(str(tmp_path / "model"))
    loaded, local = GraphRecommenderModel.load(str(tmp_path / "model")), fitted.toLocal()
    assert loaded.chosenParams == fitted.chosenParams
    assert loaded.toLocal().recommend(245) == local.recommend(245)
    lists = collect_lists(loaded.similarItems(3, spark.createDataFrame([(4,), (125,), (999,)], "item int")))
    assert lists == {item: get_items(local.similar_items(item, 3)) for item in (4, 125)}


def test_ranking_evaluator_selects_better_params(events):
    estimator = GraphRecommender()
    grid = ParamGridBuilder().addGrid(estimator.popularityPenalty, [4.0, 0.0]).build()
    split = TrainValidationSplit(estimator=estimator, estimatorParamMaps=grid, evaluator=RankingEvaluator(), seed=0)
    worse, better = split.fit(events).validationMetrics
    assert better > max(worse, 0.2)
