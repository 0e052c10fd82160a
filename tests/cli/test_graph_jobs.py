import numpy as np
import pandas as pd
import pytest

from sparkfm import serving
from sparkfm.cli.commands.predict import Predict
from sparkfm.cli.commands.recommend import Recommend
from sparkfm.cli.commands.train_mf import TrainMF
from sparkfm.cli.commands.train_recommender import TrainRecommender
from sparkfm.evaluation import list_metrics
from tests.cli.support import ROOT, read_metrics, run_for_metrics, run_job
from tests.graph_support import get_items, make_genre_events, make_item_features, make_user_features


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, features = tmp_path_factory.mktemp("graph"), make_item_features()
    make_genre_events().rename(columns={"item": "sku"}).to_csv(directory / "events.csv", index=False)
    features.to_parquet(directory / "items.parquet")
    features.assign(tags=features["tags"].str.join("|")).to_csv(directory / "items.csv", index=False)
    flags = {"input": directory / "events.csv", "item_features": directory / "items.csv", "holdout": 0.2}
    assert run_job(TrainRecommender, **flags, output=directory / "model") == 0
    return directory


def assert_lists_equal_serving(directory, output, spark=None, get_candidates=lambda user: None, **flags):
    pd.DataFrame({"user": [3, 999], "sku": [119, 0]}).to_csv(input_path := output.with_suffix(".csv"), index=False)
    run_for_metrics(Recommend, output, spark, model=directory / "model", input=input_path, k=4, **flags)
    lists, recommender = pd.read_parquet(output).sort_values("rank"), serving.load(directory / "model")
    for user, excluded in ((3, [119]), (4, []), (999, [0])):
        expected = recommender.recommend(user, 4, exclude=excluded, candidates=get_candidates(user))
        assert lists["sku"][lists["user"] == user].tolist() == get_items(expected)


def assert_predictions_equal_serving(directory, output, spark=None):
    pairs = pd.DataFrame({"user": [3, 999, 4], "sku": [7, 0, 999]})
    pairs.to_csv(input_path := output.with_suffix(".csv"), index=False)
    metrics = run_for_metrics(Predict, output, spark, model=directory / "model", input=input_path)
    rows = pd.read_parquet(output)
    expected = serving.load(directory / "model").predict(rows["user"], rows["sku"])
    np.testing.assert_allclose(rows["prediction"], expected, rtol=1e-4)
    assert len(rows) == 3 and metrics["unseen"] == pytest.approx({"user": 1 / 3, "sku": 1 / 3})


def test_train_recommender_holds_out_latest_rows_and_reports_chosen_params(directory):
    metrics = read_metrics(directory / "model")
    assert metrics["split"] == "holdout of the latest 0.2 of the rows" and metrics["params"]["timeCol"] == "time"
    assert metrics["ndcg"] > 1.5 * metrics["baselineNdcg"] and metrics["trainRows"] + metrics["testRows"] == 2880
    assert metrics["chosenParams"]["rank"] == metrics["params"]["rank"] and metrics["items"] == 128
    assert "popularityPenalty=" in (directory / "model" / "report.html").read_text()


def test_train_recommender_reads_bars_in_text_as_arrays(directory, tmp_path):
    flags = {"input": directory / "events.csv", "item_features": directory / "items.parquet", "holdout": 0.2}
    run_for_metrics(TrainRecommender, tmp_path / "out", **flags)
    expected, actual = (serving.load(path).similar_items(125, 3) for path in (tmp_path / "out", directory / "model"))
    assert len(expected) == 3 and dict(actual) == pytest.approx(dict(expected), rel=1e-3)


def test_train_recommender_holds_out_at_random_without_times(directory, tmp_path):
    metrics = run_for_metrics(
        TrainRecommender, tmp_path / "out", input=directory / "events.csv", holdout=0.2, time_col=""
    )
    assert metrics["split"] == "random holdout of 0.2, seed 0" and not metrics["params"].get("timeCol")


def test_train_recommender_gives_lists_to_users_in_user_features(directory, tmp_path):
    make_user_features().to_csv(path := tmp_path / "users.csv", index=False)
    metrics = run_for_metrics(TrainRecommender, tmp_path / "out", input=directory / "events.csv", user_features=path)
    assert metrics["users"] == 248
    assert [item % 4 for item in get_items(serving.load(tmp_path / "out").recommend(245, 3))] == [1] * 3


def test_train_mf_predicts_new_users_and_items_from_features(directory, tmp_path):
    events = make_genre_events().assign(rating=lambda rows: 1 + rows["user"] % 4 / 2 + rows["item"] % 4 / 2)
    events.to_csv(input_path := tmp_path / "ratings.csv", index=False)
    make_user_features().to_csv(users := tmp_path / "users.csv", index=False)
    flags = {"input": input_path, "user_features": users, "item_features": directory / "items.csv"}
    run_for_metrics(TrainMF, tmp_path / "out", **flags)
    np.testing.assert_allclose(serving.load(tmp_path / "out").predict([244, 247], [124, 127]), [1, 4], atol=0.5)


def test_train_recommender_compares_only_on_unseen_rows(directory, tmp_path, capsys):
    flags = {"input": directory / "events.csv", "compare_with": directory / "model"}
    metrics = run_for_metrics(TrainRecommender, tmp_path / "out", **flags, holdout=0.2)
    assert metrics["comparedNdcg"] == pytest.approx(read_metrics(directory / "model")["ndcg"])
    assert run_job(TrainRecommender, **flags, holdout=0.4, output=tmp_path / "other") == 2
    assert "of the test pairs" in capsys.readouterr().err
    run_for_metrics(TrainMF, tmp_path / "mf", input=flags["input"], implicit_prefs=True, holdout=0.2, holdout_by="time")
    metrics = run_for_metrics(
        TrainRecommender, tmp_path / "new", **flags | {"compare_with": tmp_path / "mf"}, holdout=0.2
    )
    assert metrics["comparedNdcg"] == pytest.approx(read_metrics(tmp_path / "mf")["ndcg"])


def test_train_recommender_ranks_only_liked_test_rows(tmp_path):
    (tmp_path / "test.csv").write_text("user,item,rating\n1,9001,5\n2,9001,3\n3,9001,3.5\n")
    flags = {"input": ROOT / "data" / "ratings.csv", "test": tmp_path / "test.csv", "rank": 4}
    metrics = run_for_metrics(TrainRecommender, tmp_path / "out", **flags)
    assert (metrics["testRows"], metrics["knownTestUsers"], metrics["chosenParams"]["minRating"]) == (3, 2, 3.5)


def test_train_recommender_runs_example_configuration(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    metrics = run_for_metrics(TrainRecommender, tmp_path / "out", config="conf/train_recommender.yaml")
    assert metrics["ndcg"] > metrics["baselineNdcg"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("sku,brand\n900,a\n901,b\n", "No id in column 'sku'"), ("code,size\n1,2\n2,3\n", "no column 'sku'")],
)
def test_train_recommender_rejects_unmatched_item_features(directory, tmp_path, capsys, text, message):
    (tmp_path / "items.csv").write_text(text)
    flags = {"input": directory / "events.csv", "item_features": tmp_path / "items.csv", "output": tmp_path / "out"}
    assert run_job(TrainRecommender, **flags) == 2 and message in capsys.readouterr().err


def test_recommend_with_graph_model_equals_serving(directory, tmp_path):
    assert_lists_equal_serving(directory, tmp_path / "all")
    (path := tmp_path / "candidates.csv").write_text("sku\n0\n50\n119\n125\n900\n")
    assert_lists_equal_serving(directory, tmp_path / "items", None, lambda user: [0, 50, 119, 125], candidates=path)
    path.write_text("user,sku\n3,119\n3,125\n999,0\n999,50\n")
    get_candidates = {3: [119, 125], 4: [], 999: [0, 50]}.get
    assert_lists_equal_serving(directory, tmp_path / "pairs", None, get_candidates, candidates=path)


def test_predict_with_graph_model_equals_serving(directory, tmp_path):
    assert_predictions_equal_serving(directory, tmp_path / "out")


def test_graph_jobs_give_same_results_in_spark(spark, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(list_metrics, "collect_if_small", lambda frame: None)
    flags = {"input": directory / "events.csv", "item_features": directory / "items.parquet", "holdout": 0.2}
    actual = run_for_metrics(TrainRecommender, tmp_path / "model", spark, **flags, compare_with=directory / "model")
    expected = read_metrics(directory / "model")
    expected["comparedNdcg"] = expected["ndcg"]
    for name in ("ndcg", "comparedNdcg", "baselineNdcg", "testRows", "repeatedTestRows", "items"):
        assert actual[name] == pytest.approx(expected[name], rel=0.01), name
    assert_lists_equal_serving(tmp_path, tmp_path / "lists", spark)
    assert_predictions_equal_serving(tmp_path, tmp_path / "scores", spark)


def test_mlflow_pyfunc_serves_graph_job_output(directory, tmp_path):
    pyfunc = pytest.importorskip("mlflow.pyfunc", reason="the mlflow extra is not installed")
    from sparkfm.serving.mlflow import save_model

    save_model(directory / "model" / "model", tmp_path / "mlflow")
    loaded, recommender = pyfunc.load_model(str(tmp_path / "mlflow")), serving.load(directory / "model")
    rows = pd.DataFrame({"user": [2, 999], "sku": [5, 6]})
    assert loaded.predict(rows)["prediction"].tolist() == recommender.predict(rows["user"], rows["sku"]).tolist()
    lists = loaded.predict(rows[["user"]].assign(k=2))["recommendations"]
    assert [entry["sku"] for entry in lists[0]] == get_items(recommender.recommend(2, 2))
