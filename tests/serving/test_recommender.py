import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sparkfm import FMClassifier, MatrixFactorization, serving
from tests.mf_support import (
    collect_factors,
    get_factors,
    make_low_rank_ratings,
    rank_by_brute_force,
)


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(make_low_rank_ratings().assign(user=lambda rows: "u" + rows["user"].astype(str)))


@pytest.fixture(scope="module")
def model(ratings):
    return MatrixFactorization(rank=6).fit(ratings)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("serving") / "model"
    model.toLocal().save(directory)
    return directory


def get_item_ids(ranking):
    return [item for item, _ in ranking]


def test_serving_agrees_with_spark_and_brute_force(spark, model, path):
    served, users, items = (serving.Recommender.load(path), get_factors(model, 0), get_factors(model, 1))
    pairs = [("u1", 2), ("nobody", 2), ("u1", 999), (None, 3)]
    expected = model.transform(spark.createDataFrame(pairs, "user string, item int")).toPandas()
    np.testing.assert_allclose(served.predict(expected["user"], expected["item"]), expected["prediction"], atol=1e-5)
    assert {user: get_item_ids(served.recommend(user, 5)) for user in users.index} == rank_by_brute_force(
        users, items, 5
    )


def test_visitor_fold_in_equals_spark(spark, model, path):
    ratings_by_item, served = {1: 5.0, 2: 1.0, 7: 4.0, 999: 3.0}, serving.load(path)
    rows = spark.createDataFrame(
        [("new", *entry) for entry in ratings_by_item.items()], "user string, item int, rating double"
    )
    np.testing.assert_allclose(
        served.fold_in(ratings_by_item), collect_factors(model.foldIn(rows).userFactors).loc["new"], atol=1e-4
    )


def test_serving_needs_no_spark(path):
    code = f"""
import sys
sys.modules["pyspark"] = None
from sparkfm import serving
print(len(serving.load({str(path)!r}).recommend("u1")))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "10"


def test_mlflow_pyfunc_equals_serving(ratings, path, tmp_path):
    pyfunc = pytest.importorskip("mlflow.pyfunc", reason="the mlflow extra is not installed")
    from sparkfm.serving.mlflow import save_model

    save_model(path, tmp_path / "mf")
    loaded, served = pyfunc.load_model(str(tmp_path / "mf")), serving.load(path)
    rows = pd.DataFrame({"user": ["u2", "u1"], "item": [5, 6]})
    assert loaded.predict(rows)["prediction"].tolist() == served.predict(rows["user"], rows["item"]).tolist()
    lists = loaded.predict(rows[["user"]].assign(k=2))["recommendations"]
    assert [entry["item"] for entry in lists[1]] == get_item_ids(served.recommend("u1", 2))
    clicks = ratings.selectExpr("user", "int(rating > 3) AS label")
    machine = FMClassifier(inputCols=["user"], maxIter=2).fit(clicks)
    machine.save(str(tmp_path / "saved"))
    save_model(tmp_path / "saved", tmp_path / "fm")
    on_spark = machine.transform(clicks.limit(5)).toPandas()
    scored = pyfunc.load_model(str(tmp_path / "fm")).predict(on_spark[["user"]])
    np.testing.assert_allclose(scored["probability"], [vector[1] for vector in on_spark["probability"]], atol=1e-6)
    assert not list(tmp_path.rglob("*.pkl"))
