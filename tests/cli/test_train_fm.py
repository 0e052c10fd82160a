import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import types as T
from sklearn import metrics as reference

from sparkfm import serving
from sparkfm.cli.commands.train_fm import TrainFM, _has_text_labels
from sparkfm.readers import ReadOptions
from sparkfm.readers.spark import _create_frame_source
from tests.cli.support import ROOT, assert_same_metrics_in_spark, run_for_metrics, run_job
from tests.estimators.fm.samples import clicks, make_class_rows


def test_train_fm_draws_timeline_for_example_configuration(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    metrics = run_for_metrics(TrainFM, tmp_path / "out", spark, config="conf/train_fm.yaml", period=40, max_iter=3)
    assert metrics["logloss"] < 0.9 * metrics["baselineLogloss"]
    assert metrics["testRows"] + metrics["trainRows"] == 12_000
    assert "Models on each worker" in (tmp_path / "out" / "report.html").read_text()


def test_train_fm_metrics_equal_scikit_learn_on_file_without_header(tmp_path):
    train, test = (
        clicks(2000, seed).assign(site=lambda t: t.site.str[1:].astype(int))[["label", "site", "device", "price"]]
        for seed in (0, 1)
    )
    for name, table in (("train", train), ("test", test)):
        table.to_csv(tmp_path / f"{name}.tsv", sep="\t", header=False, index=False)
    metrics = run_for_metrics(TrainFM, tmp_path / "out", input=tmp_path / "train.tsv", test=tmp_path / "test.tsv")
    probability = serving.load(tmp_path / "out").probability(test.set_axis(["_c0", "_c1", "_c2", "_c3"], axis=1))
    assert 0.9 < metrics["auc"] == pytest.approx(reference.roc_auc_score(test.label, probability), abs=1e-4)
    assert metrics["logloss"] == pytest.approx(reference.log_loss(test.label, probability))
    assert metrics["accuracy"] == pytest.approx(reference.accuracy_score(test.label, probability > 0.5))
    assert metrics["macroF1"] == pytest.approx(reference.f1_score(test.label, probability > 0.5, average="macro"))
    assert metrics["baselineLogloss"] == pytest.approx(reference.log_loss(test.label, [train.label.mean()] * 2000))


def test_train_fm_gives_same_regression_for_either_index_base(tmp_path):
    table, results, path = clicks(1500), [], tmp_path / "rows.gz"
    rows = list(zip(table.amount, table.site.str[1:], table.device.str[1:], table.price, strict=True))
    for base in (0, 1):
        lines = (f"{y} {20 + base}:{price} {int(s) + base}:1 {12 + int(d) + base}:1\n" for y, s, d, price in rows)
        path.write_bytes(gzip.compress("".join(lines).encode()))
        results.append(run_for_metrics(TrainFM, tmp_path / "out", input=path, task="regression", holdout=0.2))
    assert [metrics["indexBase"] for metrics in results] == [0, 1]
    assert results[0]["rmse"] == pytest.approx(results[1]["rmse"])
    assert results[0]["rmse"] < 0.3 * results[0]["baselineRmse"]


def test_train_fm_gives_same_metrics_in_spark_for_mllib_vectors(spark, tmp_path):
    table = clicks(600)
    vectors = [
        Vectors.sparse(2, {0: price, 1: int(site[1:])}) if index % 2 else Vectors.dense([price, int(site[1:])])
        for index, (price, site) in enumerate(zip(table.price, table.site, strict=True))
    ]
    frame = spark.createDataFrame(list(zip(table.label.tolist(), vectors, strict=True)), ["label", "features"])
    frame.write.parquet(str(tmp_path / "rows"))
    assert (
        assert_same_metrics_in_spark(TrainFM, spark, tmp_path, input=tmp_path / "rows", holdout=0.3)["testRows"] > 100
    )


def test_train_fm_gives_same_metrics_in_spark_for_text_labels_in_parquet(spark, tmp_path):
    table = clicks(600)
    table.assign(label=table["label"].map({0: "ignored", 1: "clicked"})).to_parquet(tmp_path / "rows.parquet")
    metrics = assert_same_metrics_in_spark(TrainFM, spark, tmp_path, input=tmp_path / "rows.parquet", holdout=0.3)
    assert metrics["testRows"] > 100


def test_train_fm_model_scores_booleans_and_dates_as_pandas_reads_them(tmp_path):
    path, index = tmp_path / "rows.csv", np.arange(200)
    days, is_member = pd.to_datetime(index % 3, unit="D"), index % 2 == 0
    table = pd.DataFrame({"label": (is_member & (index % 3 > 0)).astype(int), "member": is_member, "day": days})
    table.to_csv(path, index=False)
    assert run_for_metrics(TrainFM, tmp_path / "out", input=path, holdout=0.2)["accuracy"] == 1
    predictions = serving.load(tmp_path / "out").predict(pd.read_csv(path, parse_dates=["day"]))
    np.testing.assert_array_equal(predictions, table.label)


def test_train_fm_keeps_zero_padded_codes_distinct(tmp_path):
    (tmp_path / "rows.csv").write_text("label,code\n" + "1,007\n0,7\n0,12\n" * 40)
    assert run_for_metrics(TrainFM, tmp_path / "out", input=tmp_path / "rows.csv")["trainAccuracy"] == 1


def test_train_fm_rejects_malformed_libsvm_row(tmp_path, capsys):
    (tmp_path / "rows.txt").write_text("1 1:1\n0 2:1\n1 2:oops\n")
    assert run_job(TrainFM, input=tmp_path / "rows.txt", output=tmp_path / "out") == 2
    assert "rows.txt, the row '1 2:oops'" in capsys.readouterr().err


def test_train_fm_keeps_numbers_despite_typing_error(tmp_path, capsys):
    table, flags = clicks(300)[["label", "price"]].astype({"price": str}), {"input": tmp_path / "rows.csv"}
    table.loc[7, "price"] = "12.5O"
    table.to_csv(flags["input"], index=False)
    assert run_job(TrainFM, **flags, output=tmp_path / "out") == 2
    assert "12.5O' has a 'price' that is not a finite number" in capsys.readouterr().err
    assert run_for_metrics(TrainFM, tmp_path / "out", **flags, skip_bad_rows=True)["badRows"] == 1
    assert [spec.field_type for spec in serving.load(tmp_path / "out").encoder.specs] == ["number"]


def test_train_fm_multiclass_metrics_equal_scikit_learn(spark, tmp_path):
    train, test = (make_class_rows(600, seed).drop(columns="truth") for seed in (0, 1))
    train.to_csv(tmp_path / "train.csv", index=False)
    pd.concat([test, test[:1].assign(label="black")]).to_csv(tmp_path / "test.csv", index=False)
    metrics = run_for_metrics(TrainFM, tmp_path / "out", input=tmp_path / "train.csv", test=tmp_path / "test.csv")
    scorer, labels = serving.load(tmp_path / "out"), [*test.label, "black"]
    predictions = scorer.predict(pd.concat([test, test[:1]]))
    assert metrics["unknownLabelRows"] == 1
    assert metrics["logloss"] == pytest.approx(reference.log_loss(test.label, scorer.probability(test)))
    assert 0.7 < metrics["accuracy"] == pytest.approx(reference.accuracy_score(labels, predictions))
    assert metrics["macroF1"] == pytest.approx(reference.f1_score(labels, predictions, average="macro"))
    assert "a and b: " in (tmp_path / "out" / "report.html").read_text()
    assert_same_metrics_in_spark(TrainFM, spark, tmp_path, input=tmp_path / "train.csv", holdout=0.3)


@pytest.mark.parametrize(
    ("file_name", "labels"),
    [
        ("rows.csv", ["High", "Low", "None", "None", "None"]),
        ("rows.parquet", pd.Categorical(["a", "b", "b", "c", "c"])),
        ("rows.parquet", pd.to_datetime(["2020-01-01"] * 2 + ["2020-04-01"] * 3).date),
    ],
)
def test_train_fm_reads_labels_as_text(tmp_path, file_name, labels):
    table, path = pd.concat([pd.DataFrame({"site": list("vwxyz"), "label": labels})] * 20), tmp_path / file_name
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)
    metrics = run_for_metrics(TrainFM, tmp_path / "out", input=path, holdout=0.2)
    assert metrics["trainRows"] + metrics["testRows"] == 100
    assert serving.load(tmp_path / "out").classes == sorted(set(map(str, labels)))


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [(T.StringType(), True), (T.DateType(), True), (T.LongType(), False), (T.BooleanType(), False)],
)
def test_has_text_labels_uses_the_schema_of_a_spark_source(data_type, expected):
    frame = SimpleNamespace(columns=["label"], schema=T.StructType([T.StructField("label", data_type)]))
    assert _has_text_labels(_create_frame_source("rows", ReadOptions(), "parquet", frame), "label") == expected


def test_train_fm_updates_initial_model_with_its_columns(tmp_path):
    for name, seed, row_count in (("old", 0, 3000), ("new", 1, 200)):
        table = clicks(row_count, seed).assign(outcome=lambda t: np.where(t.label, "yes", "no"))
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    flags = {"label_col": "outcome", "input_cols": "site,device,price"}
    run_for_metrics(TrainFM, tmp_path / "first", input=tmp_path / "old.csv", **flags)
    flags = {"initial_model": tmp_path / "first", "test": tmp_path / "old.csv"}
    metrics = run_for_metrics(TrainFM, tmp_path / "second", input=tmp_path / "new.csv", **flags)
    assert metrics["trainRows"] == 200 and metrics["auc"] > 0.92
