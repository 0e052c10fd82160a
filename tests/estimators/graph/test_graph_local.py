"""GraphRecommender on pandas tables. No Spark is used."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm import GraphRecommender, InputError, serving
from sparkfm.algorithms.graph import defaults, scorer
from tests.graph_support import assert_same_scores, get_items, make_genre_events, make_item_features, make_user_features

EVENTS = make_genre_events()


@pytest.fixture(scope="module")
def model():
    return GraphRecommender(timeCol="time", itemFeatures=make_item_features(), userFeatures=make_user_features()).fit(
        EVENTS
    )


@pytest.fixture(scope="module")
def recommender(model):
    return model.toLocal()


def get_history(user):
    return EVENTS[EVENTS["user"] == user].sort_values("time")["item"].tolist()


def test_lists_have_unseen_items_of_users_genre(recommender):
    lists = {user: get_items(recommender.recommend(user, 5)) for user in range(60)}
    assert all(len(items) == 5 and not {*items} & {*get_history(user)} for user, items in lists.items())
    assert np.mean([item % 4 == user % 4 for user, items in lists.items() for item in items]) > 0.9


def test_list_scores_equal_pair_scores(recommender):
    items, scores = zip(*recommender.recommend(3, 1000, exclude_seen=False), strict=True)
    assert sorted(items) == list(range(128)) and list(scores) == sorted(scores, reverse=True)
    np.testing.assert_allclose(recommender.predict(3, items), scores, atol=1e-5)


@pytest.mark.parametrize("item", [8, 125])
def test_contributions_sum_to_score(recommender, item):
    reasons, contributions = zip(*recommender.explain(5, item, 100), strict=True)
    assert sorted(reasons) == sorted({*get_history(5)}) and list(contributions) == sorted(contributions, reverse=True)
    assert sum(contributions) == pytest.approx(recommender.predict(5, item)[0], abs=2e-4)
    assert get_items(recommender.explain(5, item, 2)) == list(reasons[:2])
    assert recommender.explain(-1, item) == recommender.explain(5, -1) == []


def test_visitor_gets_list_of_user_with_same_history(recommender):
    assert recommender.recommend_for_visitor([*get_history(7), 9999], 8) == recommender.recommend(7, 8)


def test_group_limit_selects_from_full_ranking(recommender):
    ranking = get_items(recommender.recommend(2, 1000))
    first_of_brand = [item for index, item in enumerate(ranking) if item % 3 not in {i % 3 for i in ranking[:index]}]
    assert get_items(recommender.recommend(2, 5, group_col="brand", max_per_group=1)) == first_of_brand


def test_popularity_penalty_lowers_popularity(recommender):
    counts = EVENTS["item"].value_counts().reindex(range(128), fill_value=0)
    means = [
        np.mean(
            [counts[item] for user in range(30) for item, _ in recommender.recommend(user, 5, popularity_penalty=value)]
        )
        for value in (-1, 0, 1)
    ]
    assert means[0] > means[1] > means[2]


def test_new_items_are_ranked_by_attributes(recommender):
    assert (
        np.mean(
            [recommender.recommend(user, 1, candidates=range(120, 128))[0][0] % 4 == user % 4 for user in range(60)]
        )
        > 0.9
    )
    assert np.mean([item % 4 == 1 for item, _ in recommender.similar_items(121, 10)]) >= 0.5


@pytest.mark.parametrize(
    "encode",
    [
        lambda genres: [[float(genre == index) for index in range(4)] for genre in genres],
        lambda genres: pd.to_datetime(1000 * genres, unit="D"),
        lambda genres: genres + 0.5,
        lambda genres: [[genre, None] for genre in genres],
    ],
)
def test_attribute_of_any_type_ranks_new_items(encode):
    items = np.arange(128)
    features = pd.DataFrame({"item": items, "value": encode(items % 4), "note": np.where(items % 3, None, "")})
    recommender = GraphRecommender(itemFeatures=features).fit(EVENTS).toLocal()
    best = np.array([recommender.recommend(user, 1, candidates=range(120, 128))[0][0] for user in range(60)])
    assert np.mean(best % 4 == np.arange(60) % 4) > 0.9


def test_user_without_events_gets_lists_from_attributes(recommender):
    for user in range(240, 248):
        items, scores = zip(*recommender.recommend(user, 5), strict=True)
        assert {item % 4 for item in items} == {user % 4}
        np.testing.assert_allclose(recommender.predict(user, items), scores, atol=1e-5)


def test_user_features_do_not_change_users_with_events(model):
    expected = GraphRecommender(timeCol="time", itemFeatures=make_item_features()).fit(EVENTS).toLocal()
    assert all(model.toLocal().recommend(user) == expected.recommend(user) for user in (0, 1, 239, -1))


@pytest.mark.parametrize("has_times", [False, True])
def test_connected_items_rank_above_unconnected_ones(has_times):
    users = np.repeat(np.arange(150), 6)
    items = users % 3 * 20 + users // 3 % 15 + np.arange(900) % 6  # Each user takes a run of items of one block.
    events = pd.DataFrame({"user": users, "item": items, "time": np.arange(900)})
    recommender = GraphRecommender(timeCol="time" if has_times else None).fit(events).toLocal()
    for user in range(45):
        items, scores = zip(*recommender.recommend(user, 60), strict=True)
        assert [item // 20 == user % 3 for item in items] == [True] * 14 + [False] * 40
        np.testing.assert_allclose(recommender.predict(user, items), scores, atol=1e-5)
    assert sum(dict(recommender.explain(user, items[-1], 6)).values()) == pytest.approx(scores[-1], abs=2e-4)


def test_small_validation_fraction_reuses_neighbors(monkeypatch):
    monkeypatch.setattr(defaults, "VALIDATION_USERS", 30)
    expected = GraphRecommender().fit(EVENTS).factors.scorer
    monkeypatch.setattr(defaults, "MIN_REFIT_FRACTION", 1)
    actual = GraphRecommender().fit(EVENTS).factors.scorer
    np.testing.assert_array_equal(actual.degrees, expected.degrees)
    assert 0.95 * len(expected.neighbors[1]) < len(actual.neighbors[1]) < len(expected.neighbors[1])


def test_unknown_user_gets_recently_popular_item():
    recent = pd.DataFrame({"user": range(30), "item": 500, "time": 10**6})
    events = pd.concat([EVENTS, recent])
    assert get_items(GraphRecommender(timeCol="time").fit(events).toLocal().recommend(-1, 1)) == [500]
    assert get_items(GraphRecommender().fit(events).toLocal().recommend(-1, 1)) != [500]


def test_order_in_time_predicts_next_item():
    starts = np.repeat(np.random.default_rng(0).integers(0, 90, 400), 8)
    events = pd.DataFrame(
        {"user": np.arange(3200) // 8, "item": starts + np.arange(3200) % 8, "time": np.arange(3200) % 8}
    )
    recommender = GraphRecommender(timeCol="time").fit(events).toLocal()
    assert get_items(recommender.recommend_for_visitor(range(40, 47), 1)) == [47]


@pytest.mark.parametrize(("liked", "disliked", "min_rating"), [(5, 2, 3.5), (10, 6, 7), (1, -1, None), (300, 0, None)])
def test_low_rating_is_seen_but_not_liked(liked, disliked, min_rating):
    others = EVENTS.assign(item=EVENTS["item"] + 200, rating=disliked)[::2]
    model = GraphRecommender().fit(pd.concat([EVENTS.assign(rating=liked), others]))
    assert model.chosenParams["minRating"] == min_rating
    assert max(get_items(model.toLocal().recommend(0, 10))) < 200
    assert not {*get_items(model.toLocal().recommend(0, 1000))} & {*others[others["user"] == 0]["item"]}


def test_return_cancels_fractional_amounts():
    amounts = pd.DataFrame({"user": 999, "item": [1, 1, 1, 2, 2], "rating": [1.1, 2.2, -3.3, 1000.01, -1000]})
    recommender = GraphRecommender().fit(pd.concat([EVENTS.assign(rating=1), amounts])).toLocal()
    assert get_items(recommender.explain(999, 6)) == [2]


def test_empty_string_is_in_no_group():
    features = make_item_features().assign(brand=["a"] * 6 + [""] * 122)
    recommender = GraphRecommender(itemFeatures=features).fit(EVENTS).toLocal()
    assert len(recommender.recommend(1, 128, exclude_seen=False, group_col="brand", max_per_group=1)) == 123


def test_predict_is_independent_of_query_batch_size(recommender, monkeypatch):
    users, items = np.random.default_rng(0).integers(0, [250, 130], (500, 2)).T
    expected = recommender.predict(users, items)
    monkeypatch.setattr(scorer, "_MAX_QUERY_ROWS", 7)
    np.testing.assert_allclose(recommender.predict(users, items), expected, atol=1e-6)


def test_explain_accepts_k_beyond_int64(recommender):
    assert recommender.explain(1, 5, 2**64) == recommender.explain(1, 5, 100)


def test_return_cancels_purchase():
    events = pd.concat([EVENTS.assign(rating=2), EVENTS[EVENTS["user"] == 0].assign(rating=-2)])
    assert GraphRecommender().fit(events).toLocal().explain(0, 4) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda events: events[::-1],
        lambda events: pd.concat([events, events]),
        lambda events: events.assign(time=pd.to_datetime(events["time"], unit="D", utc=True)),
        lambda events: events.assign(time=pd.to_datetime(events["time"], unit="D").dt.date),
        lambda events: events.assign(time=events["time"] * 10**6 + 17 * 10**17, item=events["item"] * 1.0),
    ],
)
def test_equivalent_input_gives_same_model(change):
    estimator = GraphRecommender(timeCol="time")
    assert_same_scores(estimator.fit(EVENTS), estimator.fit(change(EVENTS)), EVENTS)


def test_saved_model_keeps_attributes_and_groups(recommender, tmp_path):
    recommender.save(tmp_path / "model")
    options = {"group_col": "brand", "max_per_group": 50}
    loaded = serving.load(tmp_path / "model")
    assert all(
        loaded.recommend(user, 128, **options) == recommender.recommend(user, 128, **options) for user in (1, 241)
    )


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("uvwxyz"), st.integers(0, 3)), min_size=1),
    st.booleans(),
)
def test_tiny_input_gives_finite_complete_lists(rows, has_times):
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    recommender = GraphRecommender(timeCol="time" if has_times else None).fit(events).toLocal()
    items, scores = zip(*recommender.recommend(rows[0][0], 10, exclude_seen=False), strict=True)
    assert {*items} == {*events["item"]} and np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("params", "events", "message"),
    [
        ({}, EVENTS[:0], "no events"),
        ({}, EVENTS.assign(rating=0), "No user likes"),
        ({"minRating": 4}, EVENTS, "no column 'rating'"),
        ({"timeCol": "time"}, EVENTS.assign(time="May"), "to_timestamp"),
        ({"timeCol": "time"}, EVENTS.assign(time=EVENTS["time"].where(EVENTS.index > 1)), "in 2 rows"),
        ({"engine": "blocks"}, EVENTS, "pandas or Arrow"),
        ({"itemFeatures": make_item_features().rename(columns={"item": "id"})}, EVENTS, "no column 'item'"),
        ({"itemFeatures": make_item_features().astype({"item": str})}, EVENTS, "holds strings"),
        ({"itemFeatures": make_item_features().assign(item=range(900, 1028))}, EVENTS, "No id in itemFeatures"),
        ({"itemFeatures": make_item_features()[["item"]]}, EVENTS, "none relates items"),
        ({"userFeatures": make_user_features().assign(user=range(900, 1148))}, EVENTS, "No id in userFeatures"),
        ({"userFeatures": make_user_features()[["user"]]}, EVENTS, "none relates users"),
    ],
)
def test_invalid_input_raises(params, events, message):
    with pytest.raises(InputError, match=message):
        GraphRecommender(**params).fit(events)


def test_stray_values_do_not_turn_stars_into_counts():
    ratings = np.append([3.7, -1, 99], np.resize([1, 3, 4, 4.5], len(EVENTS) - 3))
    assert GraphRecommender().fit(EVENTS.assign(rating=ratings)).chosenParams["minRating"] == 3.5


def test_scores_stay_bounded_with_isolated_new_items_and_excessive_rank():
    features = pd.DataFrame({"item": range(130), "category": np.where(np.arange(130) < 120, np.arange(130) % 4, 9)})
    recommender = GraphRecommender(itemFeatures=features, rank=500).fit(EVENTS).toLocal()
    assert recommender.recommend_for_visitor([125, 4, 8], 1, exclude_seen=False)[0][1] < 100


def test_uninformative_user_attributes_leave_the_popular_list():
    features = pd.DataFrame({"user": range(248), "segment": np.random.default_rng(0).integers(5, size=248).astype(str)})
    recommender = GraphRecommender(timeCol="time", userFeatures=features).fit(EVENTS).toLocal()
    assert recommender.recommend(247, 10) == recommender.recommend(9999, 10)
