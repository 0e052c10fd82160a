import numpy as np
import pandas as pd
import pytest

from sparkfm import serving
from sparkfm.cli.commands.predict import Predict
from sparkfm.cli.commands.train_fm import TrainFM
from tests.cli.support import ROOT, assert_same_metrics_in_spark, read_part_text, run_for_metrics, run_job


def test_predict_keeps_columns_and_counts_unknown_ids(mf_output, tmp_path):
    (tmp_path / "pairs.csv").write_text("note,Item ID,customer\n-1.50,007,1\n=1+1,absent,2\n0042,9,999\nx,9,3\n")
    flags = {"model": mf_output, "input": tmp_path / "pairs.csv", "format": "csv"}
    metrics = run_for_metrics(Predict, tmp_path / "out", **flags)
    lines, scores = zip(*(line.rsplit(",", 1) for line in read_part_text(tmp_path / "out").splitlines()), strict=True)
    assert lines == ("note,Item ID,customer", "-1.50,007,1", "'=1+1,absent,2", "0042,9,999", "x,9,3")
    expected = serving.load(mf_output).predict([1, 2, 999, 3], ["007", "absent", "9", "9"])
    np.testing.assert_allclose(np.array(scores[1:], float), expected, rtol=1e-6)
    assert metrics["unseen"] == {"customer": 0.25, "Item ID": 0.25} and metrics["rows"] == 4


def test_predict_applies_click_model_with_and_without_spark(spark, tmp_path, capsys):
    run_for_metrics(TrainFM, tmp_path / "fm", input=ROOT / "data/clicks.csv", max_iter=2)
    rows = pd.read_csv(ROOT / "data/clicks.csv", nrows=40).assign(row=range(40))
    rows.loc[:9, "site"] = "unseen site"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"model": tmp_path / "fm", "input": tmp_path / "rows.csv"}
    assert assert_same_metrics_in_spark(Predict, spark, tmp_path, **flags)["unseen"]["site"] == 0.25
    for name in ("local", "spark"):
        scored = pd.read_parquet(tmp_path / name).astype({"row": int}).sort_values("row")
        assert list(scored) == [*rows, "probability", "prediction"]
        np.testing.assert_allclose(scored["probability"], serving.load(tmp_path / "fm").probability(rows), rtol=1e-6)
    run_for_metrics(Predict, tmp_path / "csv", format="csv", **flags)
    assert {line.rpartition(",")[2] for line in read_part_text(tmp_path / "csv").splitlines()[1:]} <= {"0.0", "1.0"}
    assert run_job(Predict, model=tmp_path / "fm", input=tmp_path / "local", output=tmp_path / "again") == 2
    assert "Set --probability-col" in capsys.readouterr().err


def test_predict_reads_libsvm_with_index_base_of_training(tmp_path):
    (tmp_path / "train.txt").write_text("3 0:1\n1 1:1\n2 2:1\n" * 50)
    (tmp_path / "rows.txt").write_text("0 1:1\n0 2:1 9:1\n")
    run_for_metrics(TrainFM, tmp_path / "fm", input=tmp_path / "train.txt", task="regression")
    metrics = run_for_metrics(Predict, tmp_path / "out", model=tmp_path / "fm", input=tmp_path / "rows.txt")
    assert pd.read_parquet(tmp_path / "out")["prediction"].tolist() == pytest.approx([1, 2], abs=0.2)
    assert metrics["unseen"] == {"features": pytest.approx(1 / 3)}
