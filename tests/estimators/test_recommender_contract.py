"""What every recommending model and its serving class must do. The oracle is the score of each pair."""

from dataclasses import replace

import numpy as np
import pytest

from sparkfm import GraphRecommender, InputError, MatrixFactorization, serving
from tests.graph_support import get_items, make_genre_events

USER_COUNT, ITEM_COUNT = 240, 120
EVENTS = make_genre_events(USER_COUNT, ITEM_COUNT)[["user", "item"]].assign(
    user=lambda rows: "u" + rows["user"].map(str)
)
ESTIMATORS = {"graph": GraphRecommender(), "mf": MatrixFactorization(implicitPrefs=True, rank=4)}


@pytest.fixture(scope="module", params=ESTIMATORS)
def fitted(request):
    return ESTIMATORS[request.param].fit(EVENTS)


@pytest.fixture(scope="module")
def served(fitted):
    return fitted.toLocal()


@pytest.fixture(scope="module", params=["driver", "executors"])
def model(request, spark, fitted):
    copy, factors = fitted.copy(), fitted.factors
    users = factors.tables[0] if request.param == "driver" else factors.get_frame(0, spark)
    copy.factors = replace(factors, tables=[users, factors.tables[1]], spark=spark)
    return copy


def get_seen(user):
    return EVENTS["item"][EVENTS["user"] == user].tolist()


def rank_by_scores(served, user, k, excluded=(), candidates=range(ITEM_COUNT)):
    items = np.setdiff1d(np.intersect1d(candidates, range(ITEM_COUNT)), [*get_seen(user), *excluded])
    return items[np.argsort(-served.predict(user, items), kind="stable")[:k]].tolist()


def collect_lists(frame):
    return {row[0]: get_items(row[1]) for row in frame.collect()}


def test_served_list_is_best_of_allowed_items(served):
    candidates, excluded = [*range(0, ITEM_COUNT, 2), 2, 777], [0, 4, 999]
    for user in ("u1", "u2"):
        items, scores = zip(*served.recommend(user, 999, exclude=get_seen(user)), strict=True)
        assert list(items) == rank_by_scores(served, user, 999)
        np.testing.assert_allclose(scores, served.predict(user, items), atol=1e-5)
        narrowed = served.recommend(user, 5, exclude=[*get_seen(user), *excluded], candidates=candidates)
        assert get_items(narrowed) == rank_by_scores(served, user, 5, excluded, candidates)
    assert served.recommend("u1", candidates=[]) == []


def test_served_visitor_gets_unseen_items_of_same_genre(served):
    items = get_items(served.recommend_for_visitor([1, 5, 9, 13, 999], 999))
    assert len(items) == ITEM_COUNT - 4 and [item % 4 for item in items[:3]] == [1] * 3
    assert get_items(served.recommend_for_visitor([], 3)) == get_items(served.recommend("nobody", 3))


def test_served_similar_items_omit_item_itself(served):
    items = get_items(served.similar_items(3, 4))
    assert 3 not in items and [item % 4 for item in items] == [3] * 4 and served.similar_items(999) == []


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("recommend", (1,), "user ids are strings, but these are integers"),
        ("recommend", (["u1"],), "Pass one user id"),
        ("recommend", ("u1", 2.5), "k must be an integer"),
        ("predict", (["u1"], [True]), "ids are integers, but these are bool"),
        ("predict", (["u1", "u2"], [1]), "equal length"),
        ("recommend_for_visitor", ({1: "good"},), "not a number"),
    ],
)
def test_served_model_rejects_ambiguous_arguments(served, method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(served, method)(*arguments)


def test_saved_model_is_same_in_spark_and_serving(spark, fitted, served, tmp_path):
    served.save(tmp_path / "served")
    type(fitted).load(str(tmp_path / "served")).save(str(tmp_path / "spark"))
    assert serving.load(tmp_path / "spark").recommend("u3") == served.recommend("u3")


def test_lists_are_best_of_allowed_items(spark, model, served):
    candidates = spark.createDataFrame([(item,) for item in [*range(0, ITEM_COUNT, 2), 2, 999]], "item int")
    lists = model.recommendForAllUsers(3, spark.createDataFrame(EVENTS), candidates)
    assert lists.schema.simpleString() == "struct<user:string,recommendations:array<struct<item:bigint,rating:float>>>"
    actual = collect_lists(lists)
    assert len(actual) == USER_COUNT
    assert all(actual[f"u{i}"] == rank_by_scores(served, f"u{i}", 3, (), range(0, ITEM_COUNT, 2)) for i in range(20))
    with pytest.raises(InputError, match="at least 1"):
        model.recommendForAllUsers(0)


def test_subset_has_one_list_of_own_candidates_for_each_user(spark, model, served):
    first, second, third = rank_by_scores(served, "u1", 3)
    offers = [("u1", third), ("u1", second), ("u1", second), ("u1", first), ("u1", 999), ("u2", 999), ("new", 8)]
    pairs = spark.createDataFrame([*offers, (None, 9)], "user string, item int")
    lists = model.recommendForUserSubset(pairs, 10, pairs.where(f"item = {first} AND user = 'u1'"), pairs)
    assert collect_lists(lists) == {"u1": [second, third], "u2": [], "new": [8]}


def test_similar_items_equal_serving(spark, model, served):
    lists = model.similarItems(4, spark.createDataFrame([(3,), (999,)], "item int"))
    assert collect_lists(lists) == {3: get_items(served.similar_items(3, 4))}


def test_transform_evaluates_input_once_and_keeps_every_row(spark, model, served):
    evaluations = spark.sparkContext.accumulator(0)
    pairs = [("u1", 5), ("u1", 5), ("u2", 6), ("nobody", 0), ("u1", 999), ("u1", None)]

    def read_pair(pair):
        evaluations.add(1)
        return *pair, {"key": 1}

    rows = spark.sparkContext.parallelize(pairs, 1).map(read_pair)
    scored = model.transform(spark.createDataFrame(rows, "user string, item int, extra map<string, int>")).collect()
    assert evaluations.value == len(scored) == len(pairs) and all(row.extra == {"key": 1} for row in scored)
    expected = served.predict([row.user for row in scored], [row.item for row in scored])
    np.testing.assert_allclose([row.prediction for row in scored], expected, atol=1e-5)


def test_fold_in_adds_new_users_and_items(spark, model, served):
    rows = [*(("new", item) for item in (1, 5, 9, 13)), *((f"u{user}", 500) for user in range(2, 80, 4))]
    folded = model.foldIn(spark.createDataFrame(rows, "user string, item int")).toLocal()
    assert [item % 4 for item in get_items(folded.recommend("new", 3))] == [1] * 3
    assert folded.predict("u202", 500)[0] > 2 * abs(folded.predict("u201", 500)[0])
    assert model.toLocal().recommend("new") == served.recommend("nobody")
