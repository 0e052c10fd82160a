"""Other packages that provide `pyspark`, each in its own environment, against one local Connect server."""

import subprocess

import pandas as pd
import pytest

from tests.system.processes import (
    ROOT,
    SAMPLE,
    TRAIN_MF,
    find_free_port,
    read_metrics,
    run_command,
    start_process,
    wait_for_port,
)

CLIENT, DATABRICKS = (ROOT / f".venv-{name}" / "bin" / "python" for name in ("client", "databricks"))
LIBRARY_PROGRAM = """
import sys, pandas
from pyspark.sql.connect.session import SparkSession
from sparkfm import FMClassifier, MatrixFactorization, MatrixFactorizationModel, serving
spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
rows = spark.createDataFrame(pandas.read_csv(sys.argv[2], nrows=2000))
MatrixFactorization(rank=4).fit(rows).save(sys.argv[3])
model, served = MatrixFactorizationModel.load(sys.argv[3]), serving.load(sys.argv[3])
scored = model.transform(rows).toPandas()
assert abs(scored["prediction"] - served.predict(scored["user"], scored["item"])).max() < 1e-4
user, entries = model.recommendForAllUsers(3).first()
assert [entry["item"] for entry in entries] == [item for item, _ in served.recommend(user, 3)]
clicks = rows.selectExpr("string(item) AS item", "int(rating > 3) AS label")
classifier = FMClassifier(inputCols=["item"], maxIter=2).fit(clicks)
assert len(classifier.transform(clicks).select("prediction").collect()) == 2000
"""
REGISTRY_PROGRAM = """
import mlflow, pandas
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
from sparkfm import serving
from sparkfm.serving.mlflow import log_model
mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run():
    log_model("out/train-mf", registered_model_name="ratings", extra_pip_requirements=["six"])
UcModelRegistryStore._validate_model_signature(None, mlflow.artifacts.download_artifacts("models:/ratings/1"))
lists = mlflow.pyfunc.load_model("models:/ratings/1").predict(pandas.DataFrame({"user": [1], "k": [2]}))
assert [tuple(entry.values()) for entry in lists["recommendations"][0]] == serving.load("out/train-mf").recommend(1, 2)
"""


@pytest.fixture
def remote(tmp_path_factory):
    port = find_free_port()
    config = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port, "ui.enabled": "false"}
    flags = [f"--conf=spark.{name}={value}" for name, value in (config | {"sql.shuffle.partitions": 2}).items()]
    command = (
        "spark-submit",
        *flags,
        "--class=org.apache.spark.sql.connect.service.SparkConnectServer",
        "spark-internal",
    )
    with start_process(*command, cwd=tmp_path_factory.mktemp("server"), stderr=subprocess.DEVNULL) as server:
        wait_for_port(port, server)
        yield f"sc://127.0.0.1:{port}"


def test_clients_run_jobs_and_library(remote, tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_HOME")
    run_command(CLIENT, TRAIN_MF, "--holdout", 0.1, "--remote", remote, cwd=tmp_path)
    assert read_metrics(tmp_path / "out" / "train-mf")["rmse"] < 0.5
    for python in (CLIENT, DATABRICKS):
        output = tmp_path / python.parts[-3].lstrip(".")
        run_command(python, ROOT / "jobs/recommend.py", "--output", output, cwd=tmp_path, SPARK_REMOTE=remote)
        assert len(pd.read_parquet(output)) == 4000
    run_command(DATABRICKS, "-c", LIBRARY_PROGRAM, remote, SAMPLE, tmp_path / "model")


def test_client_trains_without_server_and_registers_model(tmp_path):
    # Some Databricks tasks execute a script's text, without `__file__`.
    run_command(CLIENT, "-c", TRAIN_MF.read_text(), "--input", SAMPLE, "--rank", 4, cwd=tmp_path)
    assert "Pass --remote" in run_command(CLIENT, TRAIN_MF, "--engine", "dataframe", cwd=tmp_path, code=2)
    run_command(CLIENT, "-c", REGISTRY_PROGRAM, cwd=tmp_path, MLFLOW_DISABLE_TELEMETRY="true")
