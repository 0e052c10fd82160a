import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkfm import InputError, MatrixFactorization, MatrixFactorizationModel
from tests.mf_support import compute_rmse


@pytest.fixture(scope="module")
def ratings(spark):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(120 * 80, 6000, replace=False), 80)
    taste = (random.normal(size=(120, 2))[user] * random.normal(size=(80, 2))[item]).sum(axis=1)
    rating = 50 + 10 * (taste + random.normal(size=80)[item] + 0.5 * random.normal(size=6000))
    table = pd.DataFrame({"user": user, "item": np.char.add("i", item.astype(str)), "rating": rating})
    return spark.createDataFrame(table.assign(test=table.index % 10 == 0))


def test_c2c_fit_returns_a_factorization_model(ratings, tmp_path):
    train, test = ratings.where("not test"), ratings.where("test")
    MatrixFactorization(engine="c2c", rank=4).fit(train.where("user >= 10")).save(str(tmp_path / "m"))
    model = MatrixFactorizationModel.load(str(tmp_path / "m"))
    assert model.history.bytesMoved.min() > 0
    assert compute_rmse(model, test.where("user >= 10")) < 6  # The noise is 5, and biases alone leave 15.
    assert compute_rmse(model.foldIn(train.where("user < 10")), test.where("user < 10")) < 7
    assert model.recommendForAllUsers(3).count() == 110


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"engine": "c2c", "regParam": 0.1}, "does not apply to engine 'c2c'"),
        ({"engine": "c2c", "solver": "als"}, "runs solver='sgd' or 'sgld'"),
        ({"engine": "c2c", "solver": "sgd", "numDraws": 8}, "numDraws=8 does not apply"),
        ({"engine": "local", "schedule": "fcfs"}, "schedule='fcfs' does not apply"),
        ({"combine": "vote"}, "does not apply to matrix factorization"),
        ({"engine": "blocks", "numWorkers": 2}, "does not apply to engine 'blocks'"),
        ({"engine": "c2c", "ratingCol": "gaps"}, "'gaps' is null"),
    ],
)
def test_c2c_fit_rejects_inapplicable_params(ratings, params, message):
    with pytest.raises(InputError, match=message):
        MatrixFactorization(**params).fit(ratings.withColumn("gaps", F.when(~F.col("test"), 1.0)))
