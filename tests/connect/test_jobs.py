"""The jobs on a real Connect server. A server with its own storage, and serverless' refusals, are simulated."""

import gzip
import json
import zipfile

import pandas as pd
import pytest
from pyspark.errors import PySparkException
from pyspark.sql.connect.dataframe import DataFrame

from sparkfm import readers, serving
from sparkfm.cli.commands.predict import Predict
from sparkfm.cli.commands.predict_signs import PredictSigns
from sparkfm.cli.commands.recommend import Recommend
from sparkfm.cli.commands.train_fm import TrainFM
from sparkfm.cli.commands.train_mf import TrainMF
from sparkfm.cli.commands.train_recommender import TrainRecommender
from sparkfm.readers import connect
from sparkfm.readers.spark import open_spark_source, read_frame
from sparkfm.spark import filesystem
from tests.cli.support import ROOT, read_part_text, run_for_metrics, run_job
from tests.mf_support import make_low_rank_ratings
from tests.readers.support import ROLES, format_csv, read_result, to_tuples, write_input


@pytest.fixture
def ratings_path(tmp_path, monkeypatch):
    def refuse_call(*_, **__):
        raise PySparkException(message="[NOT_SUPPORTED_WITH_SERVERLESS]")

    for name in ("persist", "cache", "unpersist", "checkpoint"):
        monkeypatch.setattr(DataFrame, name, refuse_call)
    monkeypatch.chdir(tmp_path)  # The server keeps its working directory.
    make_low_rank_ratings(users=40, items=30, rows=700).to_csv("ratings.csv", index=False)
    return "ratings.csv"


@pytest.mark.parametrize("pattern", ["", "/day=*", "/*/part-?.csv*"])
def test_read_frame_equals_read_table(spark, tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(connect, "_MAX_FETCHED_BYTES", 0)
    directory = tmp_path / "my 100%"
    write_input(directory, "Title\n" + format_csv(), "day=1/part-0.csv")
    write_input(directory, gzip.compress(format_csv(rows=[("007", 1, 2)]).encode()), "day=2/part-1.csv.gz")
    with zipfile.ZipFile(directory / "day=2" / "part-2.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", format_csv(rows=[(8, 9, 1)]))
    path = f"{directory}{pattern}"
    source, expected = open_spark_source(spark, path, readers.get_known_names(ROLES)), read_result(path)
    assert source.names == readers.open_source(path, readers.get_known_names(ROLES)).names
    rows = read_frame(spark, source, readers.assign_roles(source, ROLES)).rows
    assert sorted(map(tuple, rows.collect())) == sorted(to_tuples(expected.rows)) and len(expected.rows) == 7


def test_rating_jobs_give_the_results_of_a_run_without_spark(spark, ratings_path, tmp_path):
    pd.read_csv(ratings_path).assign(day=lambda rows: rows.index % 2).to_parquet("rows", partition_cols=["day"])
    flags = {"input": "rows", "holdout": 0.1, "rank": 3}
    expected, actual = (
        run_for_metrics(TrainMF, tmp_path / "local", **flags),
        run_job(TrainMF, spark, output="mf", **flags),
    )
    metrics = json.loads((tmp_path / "mf" / "metrics.json").read_text())
    assert actual == 0 and metrics["rmse"] == pytest.approx(expected["rmse"], rel=1e-4)
    assert run_job(Predict, spark, model="mf", input=ratings_path, output="scores") == 0
    scores = pd.read_parquet("scores")
    served = serving.load("mf").predict(scores["user"], scores["item"])
    assert scores["prediction"].tolist() == pytest.approx(served.tolist(), abs=1e-5)  # The sums are of float32.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["local", "mf", "ratings.csv", "rows", "scores"]


def test_jobs_write_to_storage_that_only_the_server_reaches(spark, ratings_path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(filesystem, "_is_shared_with_spark", lambda *_: False)
    model, lists = tmp_path / "recommender", tmp_path / "lists"
    assert run_job(TrainRecommender, spark, input=ratings_path, output=model) == 0
    assert json.loads(read_part_text(model / "metrics.json"))["users"] == 40
    assert run_job(Recommend, spark, model=model, input=ratings_path, output=model, overwrite=True) == 2
    for k, overwrite, code in ((1, False, 0), (2, False, 2), (2, True, 0)):
        assert (
            run_job(Recommend, spark, model=model, input=ratings_path, output=lists, k=k, overwrite=overwrite) == code
        )
    assert len(pd.read_parquet(lists)) == 80 and "Pass --overwrite" in capsys.readouterr().err


def test_recommend_uploads_files_of_the_client_and_replaces_table(spark, ratings_path, tmp_path, monkeypatch):
    run_for_metrics(TrainMF, tmp_path / "mf", input=ratings_path, rank=3)
    spark.sql(f"CREATE DATABASE picks LOCATION '{tmp_path / 'picks'}'")
    query_files = filesystem.query_files

    def hide_client_files(spark, patterns, column):
        return query_files(spark, patterns, column) if "picks" in patterns[0] else []

    for module in (filesystem, connect):
        monkeypatch.setattr(module, "query_files", hide_client_files)
    for k in (1, 2):
        flags = {"format": "table", "output": "picks.daily", "overwrite": True, "k": k}
        assert run_job(Recommend, spark, model="mf", input=ratings_path, **flags) == 0
    assert spark.table("picks.daily").count() == 80
    assert len({path.parent for path in tmp_path.glob("picks/*/*.parquet")}) == 1
    spark.sql("DROP DATABASE picks CASCADE")


def test_fm_and_sign_jobs_beat_their_baselines(spark, ratings_path, tmp_path):
    assert run_for_metrics(TrainFM, tmp_path / "fm", spark, input=ROOT / "data/clicks.csv", holdout=0.2)["auc"] > 0.65
    metrics = run_for_metrics(PredictSigns, tmp_path / "signs", spark, input=ROOT / "data/signs.tsv", holdout=0.2)
    assert metrics["auc"] > 0.8 and len(pd.read_parquet("signs/predictions")) == metrics["unknownEdges"]
