import pandas as pd
import pytest

from sparkfm import serving
from sparkfm.cli.commands.recommend import Recommend
from tests.cli.support import assert_same_metrics_in_spark, read_part_text, run_for_metrics, run_job


def test_recommend_equals_serving_without_history(ratings_flags, mf_output, tmp_path):
    flags = {"model": mf_output, "input": ratings_flags["input"], "k": 47}
    history = pd.read_csv(ratings_flags["input"], dtype={"item": str}).groupby("user")["item"].agg(list)
    metrics = run_for_metrics(Recommend, tmp_path / "lists", **flags)
    rows, recommender = pd.read_parquet(tmp_path / "lists"), serving.load(mf_output)
    for user, entries in rows.groupby("user"):
        assert entries["item"].tolist() == [item for item, _ in recommender.recommend(user, 47, exclude=history[user])]
        assert entries["rank"].tolist() == list(range(1, len(entries) + 1))
    assert (metrics["users"], metrics["servedUsers"], metrics["coverage"]) == (120, 120, 1)
    assert metrics["shortLists"] == (history.map(len) > 80 - 47).sum() > 0
    run_for_metrics(Recommend, tmp_path / "csv", **flags, format="csv")
    text = read_part_text(tmp_path / "csv")
    assert ",'=cmd()," in text and ",=cmd" not in text and ",007," in text


def test_recommend_uses_candidates_of_each_user_with_and_without_spark(spark, mf_output, tmp_path):
    (tmp_path / "history.csv").write_text("user,item\n1,12\n999,10\n")
    (tmp_path / "candidates.csv").write_text("item,user\n10,1\n11,1\n11,1\n12,1\n14,1\n13,2\nabsent,2\n13,999\n")
    flags = {"model": mf_output, "input": tmp_path / "history.csv", "candidates": tmp_path / "candidates.csv", "k": 2}
    metrics = assert_same_metrics_in_spark(Recommend, spark, tmp_path, **flags)
    local, distributed = (
        pd.read_parquet(tmp_path / name).sort_values(["user", "rank"], ignore_index=True) for name in ("local", "spark")
    )
    pd.testing.assert_frame_equal(local, distributed)
    best = [item for item, _ in serving.load(mf_output).recommend(1, 2, candidates=["10", "11", "14"])]
    assert local["item"].tolist() == [*best, "13", "13"] and local["user"].tolist() == [1, 1, 2, 999]
    assert (metrics["users"], metrics["servedUsers"], metrics["shortLists"]) == (121, 3, 2)


def test_recommend_limits_users_and_items(mf_output, tmp_path):
    for name, text in {"input": "user,item\n5,10\n", "users": ",user\n0,5\n1,6\n", "candidates": "10\n007\n"}.items():
        (tmp_path / name).write_text(text)
    flags = {name: tmp_path / name for name in ("input", "users", "candidates")}
    run_for_metrics(Recommend, tmp_path / "out", model=mf_output, **flags)
    pairs = pd.read_parquet(tmp_path / "out")[["user", "item"]].to_numpy().tolist()
    assert sorted(pairs) == [[5, "007"], [6, "007"], [6, "10"]]


def test_recommend_replaces_only_its_own_table(spark, ratings_flags, mf_output):
    flags = {"model": mf_output, "input": ratings_flags["input"], "format": "table"}
    assert run_job(Recommend, spark, **flags, output="picks", k=2) == 0
    assert run_job(Recommend, spark, **flags, output="picks", k=1) == 2
    assert run_job(Recommend, spark, **flags, output="picks", k=1, overwrite=True) == 0
    assert spark.table("picks").count() == 120
    spark.range(3).write.saveAsTable("customers")
    assert run_job(Recommend, spark, **flags, output="customers", overwrite=True) == 2


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("candidates", "item\nabsent\n", "knows none of the 1 item ids"),
        ("users", "user\n-5\n-6\n", "knows none of the 2 user ids"),
        ("candidates", "user,item\n{user},{item}\n", "No user has an item"),
        ("candidates", "1,2\n3,4\n", "2 columns and no header"),
    ],
)
def test_recommend_rejects_input_without_result(ratings_flags, mf_output, tmp_path, capsys, flag, text, message):
    (tmp_path / "ids.csv").write_text(text.format(**pd.read_csv(ratings_flags["input"], dtype=str).iloc[0]))
    flags = {"model": mf_output, "input": ratings_flags["input"], flag: tmp_path / "ids.csv"}
    assert run_job(Recommend, **flags, output=tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
