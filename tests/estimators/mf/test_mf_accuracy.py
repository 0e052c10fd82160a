"""Defaults against MLlib's best settings, which benchmarks/mf.py finds, on public data."""

import pytest
from pyspark.ml.recommendation import ALS

from sparkfm import MatrixFactorization
from sparkfm.estimators.holdout import split_at_random
from tests.mf_support import compute_rmse


def test_defaults_beat_tuned_mllib_on_movielens(spark, public_data):
    path = str(public_data / "ml-latest-small" / "ratings.csv")
    ratings = spark.read.csv(path, "user int, item int, rating float, time long", header=True)
    train, test = split_at_random(ratings, 0.1, ["user", "item"])
    test = test.join(train, "item", "semi").join(train, "user", "semi")
    mllib_rmse = compute_rmse(ALS(rank=32, regParam=0.14, seed=0, numUserBlocks=2, numItemBlocks=2).fit(train), test)
    assert mllib_rmse == pytest.approx(0.87, abs=0.02)
    assert compute_rmse(MatrixFactorization().fit(train), test) < 0.98 * mllib_rmse
    assert compute_rmse(MatrixFactorization(solver="gd", maxIter=10).fit(train), test) < mllib_rmse
