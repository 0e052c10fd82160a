"""Ratings as pipelines produce them give the model of the clean ratings, or an error. No Spark is used."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkfm import InputError, MatrixFactorization
from sparkfm.algorithms.mf.fold_in import solve_vertices
from sparkfm.data.arrow import to_matrix
from tests.mf_support import compute_rmse, make_clustered_events, make_low_rank_ratings, predict_rows

SOLVERS = ["variational", "als", "gd"]


def split_rows(rows):
    is_test = np.random.default_rng(0).random(len(rows)) < 0.1
    return rows[~is_test], rows[is_test]


def measure_fit(train, test, **params):
    return compute_rmse(MatrixFactorization(**params).fit(train), test)


@pytest.fixture(scope="module")
def movielens(public_data):
    rows = pd.read_csv(public_data / "ml-latest-small" / "ratings.csv")
    return split_rows(rows.set_axis(["user", "item", "rating", "time"], axis=1))


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(SOLVERS), st.booleans())
def test_fit_ignores_copies_and_order_of_ratings(seed, solver, is_weighted):
    random = np.random.default_rng(seed)
    rows = make_low_rank_ratings(users=40, items=30, rows=500, seed=seed).assign(weight=random.uniform(0.5, 2, 500))
    copies = rows.loc[rows.index.repeat(random.integers(1, 6, 500))].sample(frac=1, random_state=0)
    estimator = MatrixFactorization(rank=4, solver=solver, maxIter=5, weightCol="weight" if is_weighted else None)
    np.testing.assert_allclose(*(predict_rows(estimator.fit(table), rows) for table in (rows, copies)), atol=2e-3)


def test_fit_never_validates_on_a_copy_of_a_training_rating():
    train, test = split_rows(make_low_rank_ratings())
    clean = pd.concat([train.assign(v=False), test.assign(v=True)])
    estimator = MatrixFactorization(rank=4, validationIndicatorCol="v")
    curves = (
        estimator.fit(rows).history["validationRmse"] for rows in (clean, pd.concat([clean, test.assign(v=False)]))
    )
    np.testing.assert_allclose(*curves, rtol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_movielens_joined_to_genres_gives_the_clean_error(movielens, public_data, solver):
    train, test = movielens
    movies = pd.read_csv(public_data / "ml-latest-small" / "movies.csv")
    genres = movies.assign(genres=movies["genres"].str.split("|")).explode("genres")
    joined = train.merge(genres, left_on="item", right_on="movieId")
    assert measure_fit(joined, test, solver=solver) == pytest.approx(measure_fit(train, test, solver=solver), rel=1e-3)


def test_variational_is_no_worse_than_als_under_skewed_weights(movielens):
    train, test = movielens
    train = train.assign(w=np.random.default_rng(0).lognormal(0, 2, len(train)))
    assert measure_fit(train, test, weightCol="w") < measure_fit(train, test, weightCol="w", solver="als")


@pytest.mark.parametrize("solver", SOLVERS)
def test_rows_of_negligible_weight_count_as_absent(solver):
    train, test = split_rows(make_low_rank_ratings(users=500, items=300, rows=30_000, noise=0.6))
    train = train.assign(w=np.where(np.arange(len(train)) % 2, 1, 1e-4))
    expected = measure_fit(train[train["w"] == 1], test, solver=solver)
    assert measure_fit(train, test, solver=solver, weightCol="w") < 1.05 * expected


@pytest.mark.parametrize(("count", "value"), [(1, 9999), (90, 99)])
def test_fit_rejects_outliers(movielens, count, value):
    train = movielens[0].copy()
    train.iloc[:count, 2] = value
    with pytest.raises(InputError, match=f"'rating' has {count} outlier.*such as {value}"):
        MatrixFactorization().fit(train)


def test_fit_accepts_heavy_tailed_values():
    train, test = split_rows(make_low_rank_ratings(rows=8000).assign(rating=lambda rows: np.exp(rows["rating"])))
    errors = [measure_fit(train, test, seed=seed) for seed in range(5)]  # Two test rows dominate each.
    assert np.median(errors) < 0.9 * test["rating"].std()


def test_chain_of_warm_starts_matches_a_cold_fit():
    train, test = split_rows(make_low_rank_ratings(users=1000, items=500, rows=60_000, rank=8, noise=0.5))
    model = None
    for fraction in [*(0.03 * 1.25 ** np.arange(16)), 1]:
        model = MatrixFactorization(initialModel=model).fit(train[: int(fraction * len(train))])
    assert compute_rmse(model, test) < 1.005 * measure_fit(train, test)


def test_warm_start_perturbs_factors_when_ratings_are_replaced():
    train, test = split_rows(make_low_rank_ratings(rows=8000))
    noise = train.assign(rating=np.random.default_rng(0).permutation(train["rating"]))
    assert measure_fit(train, test, initialModel=MatrixFactorization().fit(noise)) < 1.005 * measure_fit(train, test)


@pytest.mark.parametrize("solver", ["als", "gd"])
def test_default_penalties_follow_the_noise(solver):
    train, test = split_rows(make_low_rank_ratings(users=2000, items=300, rows=60_000, noise=0.1))
    hub = pd.DataFrame({"user": range(50_000), "item": -1, "rating": np.random.default_rng(0).normal(3, 1.5, 50_000)})
    assert measure_fit(pd.concat([train, hub]), test, solver=solver, rank=8) < 0.15
    assert measure_fit(*split_rows(make_low_rank_ratings(300, 200, 12_000, 4, noise=0.01)), solver=solver) < 0.05


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({"itemCol": "USER"}, {}, "userCol='user' and itemCol='USER' name the same column"),
        ({"ratingCol": "item"}, {}, "itemCol='item' and ratingCol='item' name the same column"),
        ({"weightCol": "user"}, {}, "name the same column"),
        ({}, {"rating": 1}, "implicitPrefs"),
        ({}, {"user": lambda rows: rows["user"] + 2.0**56}, r"2\^53 or more .read such ids as integers"),
        ({}, {"user": lambda rows: (rows["user"] + 2**24).astype("float32")}, r"2\^24 or more"),
    ],
)
def test_fit_rejects_meaningless_input(params, change, message):
    with pytest.raises(InputError, match=message):
        MatrixFactorization(**params).fit(make_low_rank_ratings().assign(**change))


def test_rating_column_that_is_set_must_exist():
    with pytest.raises(InputError, match="no column 'rating'"):
        MatrixFactorization(implicitPrefs=True, ratingCol="rating").fit(make_low_rank_ratings()[["user", "item"]])


def fold_in_users(model, rows):
    """Return the users' new vectors, and the items' vectors, as the Spark tasks of `foldIn` compute them."""
    factors = model.factors
    users, items = factors.tables
    table = pa.table({"id": rows["user"], "other": rows["item"], "rating": rows["rating"].astype("f4")})
    solved = solve_vertices(factors.metadata, 0, table, items, users, factors.compute_moments(1))
    return [
        pd.DataFrame(to_matrix(side["features"], factors.metadata.space.dimension), side["id"].to_numpy())
        for side in (solved, items)
    ]


@pytest.mark.parametrize("params", [{}, {"solver": "als"}, {"nonnegative": True}, {"implicitPrefs": True}], ids=str)
@pytest.mark.parametrize("new_count", [1, 10])
def test_fold_in_of_new_rows_approximates_the_whole_history(params, new_count):
    rows = (make_clustered_events() if "implicitPrefs" in params else make_low_rank_ratings()).sample(
        frac=1, random_state=0
    )
    is_new = (rows.groupby("user").cumcount() < new_count) & (rows["user"] < 30)
    model = MatrixFactorization(rank=4, **params).fit(rows[~is_new])
    (partial, items), (whole, _) = (fold_in_users(model, rows[is_new]), fold_in_users(model, rows[rows["user"] < 30]))
    previous = to_matrix(model.factors.tables[0]["features"], items.shape[1])
    previous = pd.DataFrame(previous, model.factors.tables[0]["id"].to_numpy()).reindex(whole.index).fillna(0)
    error, change = (np.linalg.norm((vectors - whole) @ items.T) for vectors in (partial, previous))
    # Nonnegative factors are correlated, which the diagonal curvature leaves out.
    assert error < (1.1 if "nonnegative" in params else 0.7) * change


def test_fold_in_of_a_whole_history_ignores_the_earlier_vector():
    rows = make_low_rank_ratings()
    model, flipped = (
        MatrixFactorization(rank=4).fit(rows),
        rows[rows["user"] == 1].assign(rating=lambda r: 6 - r["rating"]),
    )
    expected = model.toLocal().fold_in(dict(zip(flipped["item"], flipped["rating"], strict=True)))
    np.testing.assert_allclose(fold_in_users(model, flipped)[0].loc[1], expected, atol=1e-4)


def test_similar_items_of_popular_films_are_well_rated_and_stable(movielens):
    train = movielens[0]
    degrees = train["item"].value_counts()
    first, second = (
        [[item for item, _ in recommender.similar_items(film)] for film in degrees.index[:200]]
        for recommender in (MatrixFactorization(seed=seed).fit(train).toLocal() for seed in (0, 1))
    )
    assert (degrees[np.ravel(first)] <= 5).mean() <= 0.03
    assert np.mean([len({*left} & {*right}) for left, right in zip(first, second, strict=True)]) > 5.5


@pytest.mark.parametrize(("vertex_count", "expected"), [(100, 2), (1600, 2 * 2**1.5), (9000, 16)])
def test_default_confidence_rises_with_sparsity(vertex_count, expected):
    users = np.repeat(np.arange(vertex_count), 2)
    events = pd.DataFrame({"user": users, "item": np.roll(users, 1)})
    model = MatrixFactorization(implicitPrefs=True, rank=2, maxIter=1).fit(events)
    assert model.toLocal()._metadata.space.confidence_scale == pytest.approx(expected)
