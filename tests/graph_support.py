"""Events with known structure, for the tests of the graph recommender."""

import numpy as np
import pandas as pd

GENRE_COUNT = 4


def make_genre_events(user_count=240, item_count=120, seed=0):
    """A user mostly takes items of the genre `user % 4`, and an item has the genre `item % 4`."""
    generator = np.random.default_rng(seed)
    users = np.repeat(np.arange(user_count), 12)
    genres = np.where(generator.random(len(users)) < 0.9, users, generator.integers(0, 4, len(users))) % GENRE_COUNT
    items = (generator.random(len(users)) ** 2 * (item_count // GENRE_COUNT)).astype(int) * GENRE_COUNT + genres
    return pd.DataFrame({"user": users, "item": items, "time": generator.permutation(len(users))})


def make_item_features(item_count=128):
    items = np.arange(item_count)
    tags = [[f"genre{item % GENRE_COUNT}", f"other{item % 7}"] for item in items]
    return pd.DataFrame(
        {"item": items, "tags": tags, "brand": [f"brand{item % 3}" for item in items], "price": items**0.5}
    )


def make_user_features(user_count=248):
    users = np.arange(user_count)
    return pd.DataFrame({"user": users, "segment": [f"s{user % GENRE_COUNT}" for user in users], "age": users % 7})


def get_items(ranking):
    return [item for item, _ in ranking]


def score_all_pairs(model, events):
    users, items = np.meshgrid(events["user"].unique()[:40], events["item"].unique())
    return model.toLocal().predict(users.ravel(), items.ravel())


def assert_same_scores(expected, actual, events):
    scores = score_all_pairs(expected, events)
    np.testing.assert_allclose(score_all_pairs(actual, events), scores, atol=2e-3 * np.abs(scores).max())
