"""The DAG on real Airflow, in a separate environment, running real spark-submit."""

import json
import sqlite3
from contextlib import closing

import pandas as pd

from tests.system.processes import ROOT, SAMPLE, read_metrics, run_command

AIRFLOW, OLDEST_AIRFLOW = (ROOT / f".venv-{name}" / "bin" for name in ("airflow", "airflow-oldest"))
TASKS = ("plan", "train", "check_quality", "refit", "publish")
TASKS += ("test_recommender", "check_recommender", "train_recommender", "recommend")
TRIGGER_PROGRAM = """
import sys, pendulum
from sparkfm_nightly import dag
dag.test(run_after=pendulum.parse(sys.argv[1]), logical_date=None)"""


def create_environment(directory, **variables):
    return {
        "AIRFLOW_HOME": str(directory),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "jobs" / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "AIRFLOW_VAR_SPARKFM_INPUT": str(directory / "ratings.csv"),
        "AIRFLOW_VAR_SPARKFM_ROOT": str(directory / "root"),
        "AIRFLOW_VAR_SPARKFM_JOBS": str(ROOT / "jobs"),
    } | {f"AIRFLOW_VAR_SPARKFM_{name.upper()}": json.dumps(flags) for name, flags in variables.items()}


def read_last_run(directory, column="state"):
    """Return `column` for each of `TASKS`."""
    with closing(sqlite3.connect(directory / "airflow.db")) as database:
        run_query = "SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1"
        values = dict(database.execute(f"SELECT task_id, {column} FROM task_instance WHERE run_id = ({run_query})"))
    return [values[task] for task in TASKS]


def test_nightly_dag_publishes_rejects_and_backfills(tmp_path):
    ratings, root = pd.read_csv(SAMPLE), tmp_path / "root"
    is_corrupted = pd.to_datetime(ratings["timestamp"], unit="s").dt.day == 30
    ratings.loc[is_corrupted, "rating"] = 5.5 - ratings["rating"]
    ratings.rename(columns={"rating": "grade", "timestamp": "rated"}).to_csv(tmp_path / "ratings.csv", index=False)
    (tmp_path / "train.yaml").write_text("timeCol: rated\nmax_iter: 20\n")
    train_flags = ["--rank", "32", "--rating-col", "grade", "--config", str(tmp_path / "train.yaml")]
    environment = create_environment(tmp_path, train_flags=train_flags)
    run_command(AIRFLOW / "airflow", "db", "migrate", **environment)

    def run_dag(day, code=0):
        """Run the interval that ends at 00:00 on `day`, and return the task states and the output."""
        output = run_command(AIRFLOW / "airflow", "dags", "test", "sparkfm_nightly", day, code=code, **environment)
        return read_last_run(tmp_path), output

    def list_published_dates():
        return sorted(marker.name[:8] for marker in (root / "published").iterdir())

    assert run_dag("2024-01-29")[0] == ["success"] * len(TASKS)
    assert len(pd.read_parquet(root / "recommendations" / "20240129T000000Z")) == 4000
    params = read_metrics(root / "recommenders" / "20240129T000000Z")["params"]
    assert (params["ratingCol"], params["timeCol"]) == ("grade", "rated") and params["rank"] != 32
    states, output = run_dag("2024-01-31", code=1)
    assert states == ["success", "success", "failed", *["upstream_failed"] * 6] and "Not published" in output
    assert "comparedRmse" in read_metrics(root / "candidates" / "20240131T000000Z") and list_published_dates() == [
        "20240129"
    ]

    assert run_dag("2024-01-20")[0] == ["success"] * len(TASKS)
    assert "comparedRmse" not in read_metrics(
        root / "candidates" / "20240120T000000Z"
    )  # The model of January 29 was trained on these rows.
    assert list_published_dates() == ["20240120", "20240129"]
    assert (
        read_metrics(root / "models" / "20240120T000000Z")["trainRows"] == (ratings["timestamp"] < 1_705_708_800).sum()
    )

    # The recommender of January 20 is compared, and the popular items now beat one that ranks them last.
    environment["AIRFLOW_VAR_SPARKFM_RECOMMENDER_FLAGS"] = json.dumps(
        ["--rating-col", "grade", "--time-col", "rated", "--popularity-penalty", "4"]
    )
    states, output = run_dag("2024-01-22", code=1)
    assert states[6:] == ["failed", "upstream_failed", "upstream_failed"] and "No lists are written" in output
    assert "comparedNdcg" in read_metrics(root / "recommender_candidates" / "20240122T000000Z")


def test_oldest_airflow_runs_without_logical_date_and_does_not_retry_bad_input(tmp_path):
    pd.read_csv(SAMPLE).to_csv(tmp_path / "ratings.csv", index=False)
    environment = create_environment(tmp_path, recommender_flags=["--user-col", "absent"])
    for command in (("db", "migrate"), ("dags", "reserialize")):
        run_command(OLDEST_AIRFLOW / "airflow", *command, **environment)
    command = OLDEST_AIRFLOW / "python", "-c", TRIGGER_PROGRAM, "2024-01-29T15:30:00Z"
    assert "rejected its input" in run_command(*command, cwd=ROOT / "jobs" / "airflow", **environment)
    assert read_last_run(tmp_path) == [*["success"] * 5, "failed", *["upstream_failed"] * 3]
    assert read_last_run(tmp_path, "try_number")[5] == 1
    assert [marker.name for marker in (tmp_path / "root" / "published").iterdir()] == ["20240129T000000Z"]
