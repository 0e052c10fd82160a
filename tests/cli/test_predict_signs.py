import pandas as pd
import pytest

from sparkfm.cli.commands.predict import Predict
from sparkfm.cli.commands.predict_signs import PredictSigns
from tests.cli.support import ROOT, run_for_metrics

SAMPLE = ROOT / "data" / "signs.tsv"


def test_predict_signs_gives_every_unknown_edge_a_sign(spark, tmp_path):
    metrics = run_for_metrics(PredictSigns, tmp_path / "out", spark, input=SAMPLE, holdout=0.2)
    predictions = pd.read_parquet(tmp_path / "out" / "predictions").sort_values(["src", "dst"])
    edges = pd.read_csv(SAMPLE, sep="\t", comment="#", names=["src", "dst", "sign"])
    assert predictions[["src", "dst"]].values.tolist() == edges[edges.sign == 0][["src", "dst"]].values.tolist()
    assert ((predictions.probability > 0.5) == (predictions.sign == 1)).all()
    assert metrics["trainRows"] + metrics["testRows"] + metrics["unknownEdges"] == len(edges)
    assert metrics["auc"] > 0.8
    assert metrics["accuracy"] > metrics["baselineAccuracy"] == pytest.approx(0.73, abs=0.05)
    source, target, probability, _ = next(predictions.itertuples(index=False))
    (tmp_path / "pairs.csv").write_text(f"from,to\n{source},{target}\n-1,{target}\n")
    flags = {"model": tmp_path / "out", "input": tmp_path / "pairs.csv"}
    assert run_for_metrics(Predict, tmp_path / "scored", spark, **flags)["unseen"] == {"from": 0.5, "to": 0}
    assert pd.read_parquet(tmp_path / "scored").set_index("from").probability[source] == pytest.approx(probability)


def test_predict_signs_reads_bitcoin_otc_as_published(spark, public_data, tmp_path):
    path = public_data / "bitcoin-otc/soc-sign-bitcoinotc.csv.gz"
    metrics = run_for_metrics(PredictSigns, tmp_path / "out", spark, input=path, holdout=0.2)
    assert metrics["auc"] > 0.96 and metrics["macroF1"] > 0.87
    assert pd.read_parquet(tmp_path / "out" / "predictions").empty


def test_predict_signs_takes_named_columns_test_input_and_vertices(spark, tmp_path):
    vertices = pd.DataFrame({"Node": [f"p{index}" for index in range(400)], "Troll": ["yes", "no"] * 200})
    edges = pd.DataFrame({"Rater": "me", "Ratee": vertices.Node, "Trust": [-10, 3] * 200})
    edges.loc[:9, "Trust"] = None
    inputs = {"vertices": vertices, "input": edges[:350], "test": edges[300:]}
    for name, table in inputs.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    flags = {name: tmp_path / f"{name}.csv" for name in inputs}
    metrics = run_for_metrics(PredictSigns, tmp_path / "out", spark, **flags, vertex_cols="troll")
    assert (metrics["trainRows"], metrics["testRows"], metrics["accuracy"]) == (290, 100, 1)  # The overlap is masked.
    assert list(pd.read_parquet(tmp_path / "out" / "predictions").sort_values("Ratee").Trust) == [-1, 1] * 5
