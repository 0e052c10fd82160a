"""The folders under tests/formats were written by released versions, and must never be regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sparkfm
from sparkfm import MatrixFactorization, MatrixFactorizationModel, serving

FIRST = Path(__file__).parents[1] / "formats" / "1"


def test_a_factorization_of_format_1_opens(spark):
    expected = json.loads((FIRST / "mf.json").read_text())
    pair = spark.createDataFrame([("ann", 2)], "user string, item long")
    scored = MatrixFactorizationModel.load(str(FIRST / "mf")).transform(pair)
    assert scored.first().prediction == pytest.approx(expected["prediction"])
    assert serving.load(FIRST / "mf").fold_in({2: 5.0}).tolist() == pytest.approx(expected["visitor"], abs=1e-4)


def test_factorization_of_format_1_folds_in_and_warm_starts(spark):
    model = MatrixFactorizationModel.load(str(FIRST / "mf"))
    rows = spark.createDataFrame([("ann", 2, 1.0), ("new", 2, 5.0)], "user string, item long, rating double")
    before, after = (each.toLocal().predict("ann", [2]) for each in (model, model.foldIn(rows)))
    assert after < before
    assert MatrixFactorization(rank=model.getRank(), initialModel=model).fit(rows).userFactors.count() == 2


@pytest.mark.parametrize("solver", ["variational", "gd"])
def test_factorization_checkpoint_of_format_1_resumes(spark, tmp_path, caplog, solver):
    directory = shutil.copytree(FIRST / "mf-checkpoints", tmp_path / "copy")
    expected = json.loads((directory / "expected.json").read_text())[solver]
    estimator = MatrixFactorization(**expected["params"], checkpointDir=str(directory / solver))
    with caplog.at_level("INFO", "sparkfm"):
        model = estimator.fit(spark.createDataFrame(pd.read_csv(directory / "ratings.csv")))
    assert "resuming after iteration 2" in caplog.text
    assert model.toLocal().predict(range(10), range(10)) == pytest.approx(expected["predictions"], abs=1e-4)


@pytest.mark.parametrize("name", ["fm", "signs"])
def test_a_machine_of_format_1_opens(spark, name):
    expected = json.loads((FIRST / f"{name}.json").read_text())
    row = spark.createDataFrame([expected["row"]], expected["schema"])
    scored = getattr(sparkfm, expected["class"]).load(str(FIRST / name)).transform(row)
    assert scored.first().probability[1] == pytest.approx(expected["probability"], rel=1e-5)
