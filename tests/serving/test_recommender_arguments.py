import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkfm import InputError, MatrixFactorization
from tests.mf_support import make_clustered_events, make_low_rank_ratings

OFFSET = 2**56


def fit_recommender(rows, **params):
    rows = rows.assign(user=rows["user"] + OFFSET, item="i" + rows["item"].astype(str))
    return MatrixFactorization(rank=3, **params).fit(rows).toLocal()


@pytest.fixture(scope="module")
def explicit():
    return fit_recommender(make_low_rank_ratings())


@pytest.fixture(scope="module")
def implicit():
    return fit_recommender(make_clustered_events(), implicitPrefs=True)


@pytest.mark.parametrize("string_type", [object, "string", "string[pyarrow]", "category"])
def test_predict_reads_nullable_columns_as_lists(explicit, string_type):
    users, items = [OFFSET + 1, None, OFFSET + 2], ["i1", "i2", None]
    expected = explicit.predict(users, items)
    for column in (pd.Series(users, dtype="Int64"), pd.array(users, dtype="Int64"), pa.array(users)):
        np.testing.assert_array_equal(explicit.predict(column, pd.Series(items, dtype=string_type)), expected)
    assert expected[0] != explicit.predict([OFFSET], ["i1"])[0]


def test_one_id_stands_for_a_list(explicit):
    user = OFFSET + 1
    np.testing.assert_array_equal(explicit.predict(user, ["i1", "i2"]), explicit.predict([user] * 2, ["i1", "i2"]))
    np.testing.assert_array_equal(explicit.predict(None, ["i1", "i2"]), explicit.predict([None] * 2, ["i1", "i2"]))
    best, second = explicit.recommend_for_visitor({"i1": 5}, 2)
    assert explicit.recommend_for_visitor({"i1": 5}, 1, exclude=best[0]) == [second]
    assert [item for item, _ in explicit.recommend(user, candidates="i36")] == ["i36"]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("predict", (pd.Series([OFFSET, None], dtype=float), ["i1", "i2"]), "lost digits"),
        ("recommend", (float(OFFSET),), "lost digits"),
        ("recommend_for_visitor", (["i1"],), "dict from item to rating"),
        ("recommend_for_visitor", ({"i1": 9999},), "9999 is far outside the training range"),
    ],
)
def test_recommender_rejects_ambiguous_arguments(explicit, method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(explicit, method)(*arguments)


def test_visitor_events_may_be_a_list(implicit):
    assert implicit.recommend_for_visitor(["i1", "i4", "i1"]) == implicit.recommend_for_visitor({"i1": 2, "i4": 1})


@pytest.mark.parametrize("history", [{"unknown": 3}, {"i1": -1}, {"i1": 0, "unknown": 1}], ids=str)
def test_visitor_without_a_known_preference_gets_the_popular_list(implicit, history):
    assert implicit.recommend_for_visitor(history) == implicit.recommend_for_visitor({}, exclude=history)
