from unittest import mock

import numpy as np
import pandas as pd
import pytest

import sparkfm
from sparkfm import MatrixFactorization, MatrixFactorizationModel, serving
from sparkfm.cli import inputs
from sparkfm.cli.commands.recommend import Recommend
from sparkfm.cli.commands.train_mf import TrainMF
from sparkfm.evaluation import list_metrics
from tests.cli.support import (
    ROOT,
    assert_same_metrics_in_spark,
    read_metrics,
    read_part_text,
    run_for_metrics,
    run_job,
)
from tests.mf_support import make_clustered_events, make_low_rank_ratings
from tests.support import get_cached_rdd_ids


def test_train_mf_writes_model_metrics_and_report(ratings_flags, mf_output):
    metrics, report = read_metrics(mf_output), (mf_output / "report.html").read_text()
    assert metrics["rmse"] < 0.45 < 1 < metrics["baselineRmse"] and metrics["trainRows"] + metrics["testRows"] == 4000
    assert metrics["ndcg"] > metrics["baselineNdcg"]
    assert (metrics["version"], metrics["input"]) == (sparkfm.__version__, str(ratings_flags["input"]))
    assert metrics["split"] == "random holdout of 0.1, seed 0" and pd.Timestamp(metrics["date"]).tzinfo
    assert metrics["params"].items() >= {"rank": 6, "solver": "variational", "maxIter": 20, "engine": "local"}.items()
    assert serving.load(mf_output).similar_items("007")
    assert "&lt;b&gt;stars" in report and "<b>" not in report and "Sample lists" in report
    assert "Learning curve" in report and "Active vertices" not in report


def test_train_mf_flags_override_example_configuration(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    metrics = run_for_metrics(TrainMF, tmp_path / "out", config="conf/train_mf.yaml", max_iter=2)
    assert metrics["iterations"] == 2 and "rmse" in metrics


def test_train_mf_replaces_output_only_with_overwrite_and_on_success(ratings_flags, tmp_path, capsys):
    output = tmp_path / "out"
    flags = ratings_flags | {"output": output}
    assert run_job(TrainMF, **flags, max_iter=1) == 0
    assert run_job(TrainMF, **flags) == 2
    assert run_job(TrainMF, **flags, overwrite=True, step_size=99) == 2
    assert read_metrics(output)["iterations"] == 1
    output.rename(tmp_path / ".out.previous")  # The state after a driver was killed between the two renames.
    assert run_job(TrainMF, **flags) == 2
    assert run_job(TrainMF, **flags, overwrite=True, max_iter=2) == 0
    assert read_metrics(output)["iterations"] == 2 and [path.name for path in tmp_path.iterdir()] == ["out"]
    assert run_job(Recommend, model=output, input=flags["input"], output=output, overwrite=True) == 2
    (output / "model" / "notes.txt").write_text("mine")
    assert run_job(TrainMF, **flags, overwrite=True) == 2
    errors = capsys.readouterr().err
    assert "Pass --overwrite" in errors and "'model/notes.txt', which sparkfm did not write" in errors


def test_train_mf_rejects_checkpoints_within_output(spark, ratings_flags, tmp_path, capsys):
    assert run_job(TrainMF, spark, **ratings_flags, output=tmp_path / "a", checkpoint_dir=tmp_path / "a" / "b") == 2
    assert "lies within --output" in capsys.readouterr().err


def test_train_mf_by_time_reads_ids_as_initial_model_has_them(ratings_flags, tmp_path):
    earlier, path = tmp_path / "earlier", tmp_path / "latest.csv"
    run_for_metrics(TrainMF, earlier, **ratings_flags, until="2024-01-03")
    rows = pd.read_csv(ratings_flags["input"], dtype=str).query("item not in ('007', '=cmd()')")
    rows.to_csv(path, index=False)
    flags = {"test_from": "2024-01-03", "until": "2024-01-03 12:00", "initial_model": earlier, "compare_with": earlier}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", **ratings_flags | {"input": path}, **flags)
    assert metrics["warmStart"] and metrics["trainRows"] == (rows["date"] < "2024-01-03").sum()
    assert metrics["testRows"] == rows["date"].between("2024-01-03", "2024-01-03 11:59:59").sum()
    assert metrics["comparedRmse"] == pytest.approx(metrics["rmse"], rel=0.05) and metrics["rmse"] < 0.5


@pytest.mark.parametrize("times", [(20240114, 20240115), (1_705_276_799_000, 1_705_276_800_000)])
def test_train_mf_compares_date_with_times_in_other_units(tmp_path, times):
    path = tmp_path / "ratings.csv"
    make_low_rank_ratings(rows=40).assign(date=[times[0]] * 30 + [times[1]] * 10).to_csv(path, index=False)
    assert run_for_metrics(TrainMF, tmp_path / "out", input=path, until="2024-01-15", rank=6)["trainRows"] == 30


@pytest.mark.parametrize("name", ["ratings.csv.gz", "ratings.parquet"])
def test_train_mf_rejects_truncated_file(tmp_path, capsys, name):
    path, rows = tmp_path / name, make_low_rank_ratings()
    rows.to_parquet(path) if name.endswith("parquet") else rows.to_csv(path, index=False)
    path.write_bytes(path.read_bytes()[:20_000])
    assert run_job(TrainMF, input=path, output=tmp_path / "out") == 2
    assert "truncated" in capsys.readouterr().err


def test_train_mf_reads_events_without_ratings_and_saves_bad_row(tmp_path):
    path = tmp_path / "events.tsv"
    path.write_text(make_clustered_events()[["user", "item"]].to_csv(index=False, header=False, sep="\t") + "oops\n")
    flags = {"implicit_prefs": True, "rank": 3, "holdout": 0.2, "skip_bad_rows": True}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", input=path, **flags)
    assert metrics["ndcg"] > 2 * metrics["baselineNdcg"] and metrics["badRows"] == 1
    assert metrics["knownNdcg"] == pytest.approx(metrics["ndcg"]) and metrics["unknownTestUsers"] == 0
    assert "oops" in read_part_text(tmp_path / "out" / "_bad_rows")


def test_train_mf_reports_unknown_ids_and_drops_training_pairs_from_test(tmp_path):
    rows = make_low_rank_ratings()
    new_rows = rows[:50].assign(user=lambda some: some["user"].where(some.index >= 20, -1))
    pd.concat([rows[50:], rows[-5:]]).to_parquet(tmp_path / "train", index=False)
    pd.concat([new_rows, rows[-7:]]).to_parquet(tmp_path / "test", index=False)
    flags = {"input": tmp_path / "train", "test": tmp_path / "test", "rank": 6, "cold_start_strategy": "drop"}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", **flags)
    errors = serving.load(tmp_path / "out").predict(new_rows["user"], new_rows["item"]) - new_rows["rating"]
    assert (metrics["testRows"], metrics["coldTestRows"], metrics["repeatedTestRows"]) == (30, 20, 7)
    assert (metrics["unknownUserTestRows"], metrics["trainRows"], metrics["trainPairs"]) == (20, 3955, 3950)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.nanmean(errors**2)), rel=1e-5) and "unknownRmse" not in metrics


def test_train_mf_uses_weights_and_validation_rows(tmp_path):
    rows = make_low_rank_ratings().assign(weight=lambda r: r.index % 4, held=lambda r: r.index % 10 == 1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"input": tmp_path / "rows.csv", "weight_col": "weight", "validation_indicator_col": "held", "rank": 6}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", **flags)
    assert metrics["trainRows"] == ((rows["weight"] > 0) & ~rows["held"]).sum()
    assert metrics["trainRmse"] < 0.5 * metrics["baselineTrainRmse"]


def test_train_mf_uses_no_model_trained_on_test_rows(ratings_flags, mf_output, tmp_path, capsys):
    flags = ratings_flags | {"holdout": 0.1, "seed": 1}
    assert run_job(TrainMF, **flags, output=tmp_path / "out", compare_with=mf_output) == 2
    assert f"{mf_output} was trained on about" in capsys.readouterr().err
    assert run_for_metrics(TrainMF, tmp_path / "out", **flags, initial_model=mf_output)["warmStart"] is False


def test_train_mf_rejects_test_input_of_training_pairs(ratings_flags, tmp_path, capsys):
    assert run_job(TrainMF, **ratings_flags, output=tmp_path / "out", test=ratings_flags["input"]) == 2
    assert "all 4,000 test rows also occur" in capsys.readouterr().err


def test_train_mf_gives_same_rating_metrics_on_executors(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(list_metrics, "collect_if_small", lambda frame: None)
    rows, cached_before = make_low_rank_ratings(), get_cached_rdd_ids(spark)
    is_test = (rows["user"] < 10) | (rows["item"] < 3) | (rows.index < 300)
    rows.assign(time=is_test.astype(int)).to_csv(tmp_path / "rows.csv", index=False)
    # String ids, which are converted to the integers of the new model.
    MatrixFactorization(rank=6).fit(rows[~is_test].astype({"item": str})).toLocal().save(tmp_path / "earlier")
    flags = {"input": tmp_path / "rows.csv", "test_from": 1, "rank": 6, "compare_with": tmp_path / "earlier"}
    metrics = assert_same_metrics_in_spark(TrainMF, spark, tmp_path, **flags)
    assert metrics["knownRmse"] < metrics["knownBiasRmse"] < metrics["knownBaselineRmse"]
    assert metrics["unknownTestRows"] == ((rows["user"] < 10) | (rows["item"] < 3)).sum()
    assert metrics["comparedRmse"] == pytest.approx(metrics["rmse"], rel=0.02)
    assert MatrixFactorizationModel.load(str(tmp_path / "local")).factors.sizes == [110, 77]
    assert get_cached_rdd_ids(spark) <= cached_before
    assert spark.sparkContext.getLocalProperty("spark.job.description") is None


def test_train_mf_compares_on_new_pairs_of_repeated_events(tmp_path):
    events = make_clustered_events()[["user", "item"]].sample(6000, replace=True, random_state=0)
    events["time"] = np.arange(len(events))
    events.loc[(events["time"] >= 3000) & (events["user"] < 10), "user"] += 1000
    train, test = events[:3000], events[3000:]
    events.to_parquet(tmp_path / "events", index=False)
    MatrixFactorization(implicitPrefs=True, rank=3).fit(train).toLocal().save(tmp_path / "earlier")
    flags = {"implicit_prefs": True, "rank": 3, "test_from": 3000, "compare_with": tmp_path / "earlier"}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", input=tmp_path / "events", **flags)
    assert metrics["repeatedTestRows"] == len(test.merge(train[["user", "item"]].drop_duplicates()))
    assert metrics["comparedNdcg"] == pytest.approx(metrics["ndcg"], rel=0.01)
    assert (metrics["unknownTestUsers"], metrics["unknownUserTestRows"]) == (10, (test["user"] >= 1000).sum())
    assert metrics["knownNdcg"] > 2 * metrics["knownBaselineNdcg"] and "unknownBaselineNdcg" in metrics


def test_train_mf_restarts_with_session_if_input_exceeds_memory(spark, ratings_flags, mf_output, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in ratings_flags.items()]
    job = TrainMF()
    with (
        mock.patch("sparkfm.cli.session.is_session_required", return_value=False),
        mock.patch.object(inputs, "get_available_memory", return_value=1000),
    ):
        assert job.main([*flags, "--holdout=0.1", f"--output={tmp_path / 'out'}"]) == 0
    assert job.spark is spark and [path.name for path in tmp_path.iterdir()] == ["out"]
    assert read_metrics(tmp_path / "out")["rmse"] == pytest.approx(read_metrics(mf_output)["rmse"], rel=1e-4)


@pytest.mark.parametrize("is_implicit", [False, True])
def test_train_mf_reports_test_input_of_only_unknown_users(tmp_path, is_implicit):
    rows = make_low_rank_ratings().assign(rating=lambda rows: rows["rating"].abs())
    rows.to_csv(tmp_path / "train.csv", index=False)
    rows[:50].assign(user=-1).to_csv(tmp_path / "test.csv", index=False)
    flags = {"input": tmp_path / "train.csv", "test": tmp_path / "test.csv", "implicit_prefs": is_implicit}
    metrics = run_for_metrics(TrainMF, tmp_path / "out", **flags, rank=6, cold_start_strategy="drop")
    assert (metrics["unknownTestRows"], metrics.get("rmse"), metrics["ndcg"]) == (50, None, 0)
