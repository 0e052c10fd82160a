"""Implicit feedback compared with MLlib and `implicit`, all scored by one NDCG@10 in NumPy."""

import os
import timeit

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from benchmarks import mf_data as data
from benchmarks import synthetic
from benchmarks.harness import measure_time, print_table, start_spark
from sparkfm import MatrixFactorization
from sparkfm.data.arrow import to_matrix


def to_csr_matrix(rows: pd.DataFrame, shape: tuple[int, int]) -> scipy.sparse.csr_matrix:
    return scipy.sparse.csr_matrix((rows["rating"].to_numpy(np.float32), (rows["user"], rows["item"])), shape)


def to_factor_matrix(table: pa.Table, count: int) -> np.ndarray:
    rows = np.zeros((count, len(table["features"][0])), np.float32)
    rows[table["id"].to_numpy()] = to_matrix(table["features"], rows.shape[1])
    return rows


class Scorer:
    def __init__(self, train: pd.DataFrame, test: pd.DataFrame) -> None:
        self.shape = tuple(max(train[side].max(), test[side].max()) + 1 for side in ("user", "item"))
        in_train, in_test = (to_csr_matrix(rows, self.shape)[:3000].toarray() > 0 for rows in (train, test))
        self._users = np.flatnonzero((in_test & ~in_train).any(1))
        self._in_train, self._is_relevant = in_train[self._users], (in_test & ~in_train)[self._users]

    def compute_ndcg(self, users: np.ndarray, items: np.ndarray) -> float:
        scores = np.where(self._in_train, np.inf, -users[self._users] @ items.T)
        best, gains = np.argpartition(scores, range(10))[:, :10], 1 / np.log2(np.arange(2, 12))
        ideal = np.cumsum(gains)[np.minimum(self._is_relevant.sum(1), 10) - 1]
        return float((np.take_along_axis(self._is_relevant, best, 1) @ gains / ideal).mean())

    def evaluate_model(self, model) -> float:
        tables = [side.toArrow() for side in (model.userFactors, model.itemFactors)]
        return self.compute_ndcg(*map(to_factor_matrix, tables, self.shape))


def fit_implicit(rows: pd.DataFrame, shape: tuple[int, int], **params):
    from implicit.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # `implicit` requires this, since it has a thread pool.
        model = AlternatingLeastSquares(32, random_state=0, num_threads=os.cpu_count(), **params)
        model.fit(to_csr_matrix(rows, shape), show_progress=False)
    return model


def run_ranking() -> None:
    """Last.fm, 80/20, rank 32. The baselines get log1p of the counts and a grid search; sparkfm the raw counts."""
    train, test = data.load_public_split(start_spark(), "lastfm", 0.2, drop_cold_start=False)
    log_counts, scorer = train.withColumn("rating", F.log1p("rating")), Scorer(train.toPandas(), test.toPandas())
    rows = log_counts.toPandas()
    baselines = [
        fit_implicit(rows, scorer.shape, alpha=a, regularization=r) for a in (1, 2, 4) for r in (0.01, 10, 30, 60)
    ]
    popularity = np.bincount(rows["item"], minlength=scorer.shape[1])[:, None].astype(float)
    scores = {
        "sparkfm, defaults": scorer.evaluate_model(MatrixFactorization(implicitPrefs=True).fit(train)),
        "implicit, tuned": max(
            scorer.compute_ndcg(baseline.user_factors, baseline.item_factors) for baseline in baselines
        ),
        "MLlib, tuned": max(
            scorer.evaluate_model(
                data.create_mllib_als(rank=32, implicitPrefs=True, alpha=a, regParam=r).fit(log_counts)
            )
            for a in (0.5, 1.0)
            for r in (0.1, 0.3)
        ),
        "most popular": scorer.compute_ndcg(np.ones((scorer.shape[0], 1)), popularity),
    }
    print_table([{"method": name, "NDCG@10": score} for name, score in scores.items()])


def run_implicit_speed() -> None:
    """10M events: each method's time to get within 1% of the lower of the two final NDCGs."""
    table = synthetic.generate_events(*data.SHAPES["10M"])
    train, test = table[: 9 * 10**6].to_pandas(), table[9 * 10**6 :].to_pandas()
    train = train.groupby(["user", "item"], as_index=False)["rating"].max().sample(frac=1, random_state=0)
    scorer, spark = Scorer(train, test), start_spark()
    data.require_native_blas(spark)
    (frame,) = data.cache_frames(spark.createDataFrame(pa.table(train.reset_index(drop=True))).repartition(2))
    params = {"implicitPrefs": True, "tol": 0}
    for estimator in (
        MatrixFactorization(engine="blocks", maxIter=2, **params),
        data.create_mllib_als(rank=32, implicitPrefs=True, maxIter=2),
    ):
        estimator.fit(frame.limit(20_000).localCheckpoint())
    methods = {
        "implicit": (
            lambda n: fit_implicit(train, scorer.shape, iterations=n, alpha=3, regularization=30),
            lambda baseline: scorer.compute_ndcg(baseline.user_factors, baseline.item_factors),
        ),
        "local, from arrays": (lambda n: MatrixFactorization(maxIter=n, **params).fit(train), scorer.evaluate_model),
        "MLlib": (
            lambda n: data.create_mllib_als(rank=32, implicitPrefs=True, alpha=2.0, maxIter=n).fit(frame),
            scorer.evaluate_model,
        ),
        "blocks": (
            lambda n: MatrixFactorization(engine="blocks", maxIter=n, **params).fit(frame),
            scorer.evaluate_model,
        ),
    }
    target = 0.99 * min(score(fit(15)) for fit, score in (methods["implicit"], methods["local, from arrays"]))
    rows = []
    for name, (fit, score) in methods.items():
        for iterations in (2, 3, 4, 6, 10, 15):
            model, seconds = measure_time(lambda fit=fit, n=iterations: fit(n))
            if (ndcg := score(model)) >= target or (name == "MLlib" and iterations == 4):
                break
        rows.append({"method": name, "iterations": iterations, "seconds": seconds, "NDCG@10": ndcg, "target": target})
    print_table(rows)


def run_serving() -> None:
    """One top-10 over 100,000 items at rank 32, excluding 50 of them."""
    ids, rng = np.arange(100_000), np.random.default_rng(0)
    rows = pd.DataFrame({"user": ids % 2000, "item": rng.permutation(ids), "rating": 1.0})
    baseline, history = fit_implicit(rows, (2000, len(ids)), iterations=1), to_csr_matrix(rows, (2000, len(ids)))[7]
    recommender = MatrixFactorization(implicitPrefs=True, maxIter=1).fit(start_spark().createDataFrame(rows)).toLocal()
    calls = {
        "implicit": lambda: baseline.recommend(7, history),
        "sparkfm": lambda: recommender.recommend(7, exclude=history.indices),
    }
    print_table(
        [{"method": name, "milliseconds": 5 * min(timeit.repeat(call, number=200))} for name, call in calls.items()]
    )
