"""Samples and independent oracles for the tests of matrix factorization."""

import numpy as np
import pandas as pd

from sparkfm.spark.arrow import as_table


def make_low_rank_ratings(users=120, items=80, rows=4000, rank=3, noise=0.3, seed=0):
    """Distinct pairs, rated around 3."""
    rng = np.random.default_rng(seed)
    p, q = rng.normal(size=(users, rank)), rng.normal(size=(items, rank))
    user, item = np.divmod(rng.choice(users * items, rows, replace=False), items)
    biases = rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.4, items)[item]
    rating = 3 + biases + (p[user] * q[item]).sum(1) / rank**0.5 + rng.normal(0, noise, rows)
    return pd.DataFrame({"user": user, "item": item, "rating": rating.astype(np.float32).astype(float)})


def make_clustered_events(users=150, items=60, seed=0):
    """Each user plays mostly the items of one of three groups."""
    rng = np.random.default_rng(seed)
    likes = np.arange(users)[:, None] % 3 == np.arange(items) % 3
    user, item = np.nonzero(rng.random((users, items)) < np.where(likes, 0.6, 0.03))
    return pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 200, len(user)).astype(float)})


def collect_factors(frame):
    """A factor table as a pandas frame of floats, indexed by ascending id."""
    rows = sorted(frame.collect())
    return pd.DataFrame(np.array([row.features for row in rows]), [row.id for row in rows])


def get_factors(model, side):
    """The same, without a Spark job for a model in the driver."""
    table = as_table(model.factors.tables[side]).sort_by("id")
    return pd.DataFrame(np.array(table["features"].to_pylist()), table["id"].to_pylist())


def assert_same_model(expected, actual, tolerance=1e-3):
    for side in (0, 1):
        pd.testing.assert_frame_equal(get_factors(expected, side), get_factors(actual, side), rtol=0, atol=tolerance)


def predict_rows(model, rows):
    return model.toLocal().predict(rows["user"], rows["item"])


def compute_rmse(model, rows):
    """Through `transform` for a Spark DataFrame, and without Spark for a pandas table."""
    scored = (
        rows.assign(prediction=predict_rows(model, rows))
        if isinstance(rows, pd.DataFrame)
        else model.transform(rows).toPandas()
    )
    return float(np.sqrt(((scored["prediction"] - scored["rating"]) ** 2).mean()))


def rank_by_brute_force(queries, items, k, seen=()):
    """For each id in `queries`, the best ids in `items`; the lower id wins a tie."""
    seen, scores = set(seen), queries.values @ items.values.T
    return {
        query: [item for _, item in sorted(zip(-row, items.index, strict=True)) if (query, item) not in seen][:k]
        for query, row in zip(queries.index, scores, strict=True)
    }


def collect_recommendations(frame):
    rows = frame.collect()
    lists = {row[0]: [entry[0] for entry in row[1]] for row in rows}
    assert len(lists) == len(rows), "one row for each id"
    return lists
