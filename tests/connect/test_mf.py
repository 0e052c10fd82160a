import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

from sparkfm import InputError, MatrixFactorization, MatrixFactorizationModel
from sparkfm.engines import cost_model
from tests.mf_support import (
    assert_same_model,
    collect_factors,
    collect_recommendations,
    compute_rmse,
    make_low_rank_ratings,
    rank_by_brute_force,
)

DATABRICKS = Path(__file__).parents[2] / "jobs" / "databricks"


def test_fit_transform_recommend_save_and_load(spark, tmp_path, monkeypatch):
    sample, path = make_low_rank_ratings(), str(tmp_path / "model")
    train, test = spark.createDataFrame(sample[:3600]), spark.createDataFrame(sample[3600:])
    model = MatrixFactorization(rank=6).fit(train)
    assert compute_rmse(model, test) < 0.42
    MatrixFactorization(rank=2).fit(train).save(path)
    model.write().overwrite().save(path)
    loaded = MatrixFactorizationModel.load(path)
    assert_same_model(loaded, model, 0)
    expected = rank_by_brute_force(
        collect_factors(model.userFactors),
        collect_factors(model.itemFactors),
        3,
        zip(sample["user"][:3600], sample["item"], strict=False),
    )
    assert collect_recommendations(loaded.recommendForAllUsers(3, exclude=train)) == expected
    monkeypatch.setattr(cost_model, "TOP_K_DRIVER_PRODUCTS", -1)
    assert collect_recommendations(loaded.recommendForAllUsers(3, exclude=train)) == expected
    assert loaded.foldIn(test.selectExpr("user + 1000 AS user", "item", "rating")).userFactors.count() > 200


@pytest.mark.parametrize("engine", ["blocks", "graphframes", "c2c"])
def test_engines_that_need_rdds_name_the_alternative(spark, engine):
    with pytest.raises(InputError, match="Use engine='auto' or 'dataframe'"):
        MatrixFactorization(engine=engine).fit(spark.createDataFrame(make_low_rank_ratings()))


def test_databricks_notebook_runs_on_connect(spark, tmp_path, monkeypatch):
    """Its cells run on real Connect and MLflow; `dbutils` and `display` are stand-ins."""
    mlflow = pytest.importorskip("mlflow", reason="the mlflow extra is not installed")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    spark.createDataFrame(make_low_rank_ratings()).createOrReplaceTempView("raw_ratings")
    spark.sql(f"CREATE DATABASE shop LOCATION '{tmp_path / 'shop'}'")
    job = yaml.safe_load((DATABRICKS / "databricks.yml").read_text())["resources"]["jobs"]["sparkfm_recommendations"]
    task = job["tasks"][0]["notebook_task"]
    values = task["base_parameters"] | {
        "ratings_table": "raw_ratings",
        "model_path": str(tmp_path / "model"),
        "output_table": "shop.picks",
    }
    displayed = []
    scope = {
        "spark": spark,
        "display": displayed.append,
        "dbutils": SimpleNamespace(widgets=SimpleNamespace(text=values.setdefault, get=values.get)),
    }
    source = (DATABRICKS / task["notebook_path"]).read_text()
    assert source.startswith("# Databricks notebook source\n")
    for cell in re.split(r"^# COMMAND -+$", source, flags=re.MULTILINE):
        exec(cell, scope)
    assert set(task["base_parameters"]) <= set(scope["WIDGETS"]) and len(displayed) == 2
    assert spark.table("shop.picks").where("size(recommendations) = 10").count() == 120
    assert mlflow.get_run(scope["logged"].run_id).data.metrics["rmse"] < 0.45
    assert len(mlflow.pyfunc.load_model(scope["logged"].model_uri).predict(make_low_rank_ratings()[:3])) == 3
    first_row = spark.table("shop.picks").first()
    served = mlflow.pyfunc.load_model(scope["logged_recommender"].model_uri).predict(
        pd.DataFrame({"user": [first_row["user"]]})
    )
    assert [entry["item"] for entry in served["recommendations"][0]] == [entry["item"] for entry in first_row[1]]
    assert (tmp_path / "model-recommender").is_dir()
