"""Every night: train, check against the last published model, refit on everything, publish, recommend.

The published model predicts ratings. The lists come from a GraphRecommender, which is checked and trained likewise.

Needs Airflow 3, its Spark provider, `spark-submit` on the workers' PATH, a connection `spark_default`, and three
Variables: `sparkfm_input`, `sparkfm_root` and `sparkfm_jobs`. docs/running-unattended.md explains them.

Every path carries the end of the run's data interval, and a run trains on no rating after that. So a retry
or a backfill replaces only its own day, and the newest name in `published/` stays the live model.
"""

import argparse
import json
import math
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import yaml
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException
from airflow.sdk import DAG, ObjectStoragePath, Variable, get_current_context, task
from airflow.timetables.interval import CronDataIntervalTimetable

#: How much worse than the published model a new one may be.
TOLERANCE = 1.02
TIME_FORMAT = "%Y%m%dT%H%M%SZ"
#: The flags of train_mf.py that describe the input, and so apply to train_recommender.py too.
INPUT_FLAGS = (
    *("--user-col", "--item-col", "--rating-col", "--time-col", "--input-format", "--encoding"),
    *("--header", "--separator", "--quote", "--decimal", "--skip-bad-rows"),
)


class SparkJobOperator(SparkSubmitOperator):
    """Does not retry exit code 2, which means bad input."""

    def execute(self, context):
        try:
            return super().execute(context)
        except AirflowException as error:
            if re.search(r"(Error|exit) code is: 2\b", str(error)):
                raise AirflowFailException(f"The job rejected its input or flags. {error}") from error
            raise


def get_interval() -> tuple[str, str]:
    """Return the run's start and end. A run triggered without a logical date takes the last whole day, in UTC."""
    context = get_current_context()
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    if not start or start == end:
        time = end or context["dag_run"].run_after
        end = time.astimezone(timezone.utc).replace(hour=0, minute=0, second=0, microsecond=0)
        start = end - timedelta(days=1)
    return start.astimezone(timezone.utc).strftime(TIME_FORMAT), end.astimezone(timezone.utc).strftime(TIME_FORMAT)


def get_path(*parts: str) -> str:
    return "/".join([Variable.get("sparkfm_root").rstrip("/"), *parts])


def read_flags(variable: str) -> list[str]:
    return json.loads(Variable.get(variable, "[]"))


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def select_input_flags(train_flags: list[str]) -> list[str]:
    """Return the `INPUT_FLAGS` that `train_flags` sets, directly or in the file of `--config`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--config", *INPUT_FLAGS):
        parser.add_argument(flag, dest=normalize_name(flag), nargs="?", const="true")
    given = vars(parser.parse_known_args(train_flags)[0])
    entries = (yaml.load(Path(given["config"]).read_bytes(), yaml.BaseLoader) or {}) if given["config"] else {}
    values = {normalize_name(name): value for name, value in entries.items() if value not in ("", "null", "~")}
    values |= {name: value for name, value in given.items() if value is not None}
    return [f"{flag}={values[normalize_name(flag)]}" for flag in INPUT_FLAGS if normalize_name(flag) in values]


def select_comparison_flags(directory: str, marker_path: str, start: str) -> list[str]:
    """Select the last finished model in `directory` from before `start`: a later one was trained on the test rows."""
    root = ObjectStoragePath(get_path(directory))
    names = [entry.name for entry in root.iterdir()] if root.exists() else []
    for name in sorted((name for name in names if name[0].isdigit() and name <= start), reverse=True):
        if ObjectStoragePath(get_path(marker_path.format(name))).exists():
            return ["--compare-with", get_path(directory, name)]
    return []


@task(multiple_outputs=True)
def plan() -> dict[str, list[str]]:
    """Return the flags of each Spark job."""
    start, end = get_interval()
    rating_test = ["--test-from", start, *select_comparison_flags("models", "published/{}", start)]
    list_test = ["--test-from", start, *select_comparison_flags("recommenders", "recommenders/{}/metrics.json", start)]
    common = ["--input", Variable.get("sparkfm_input"), "--overwrite", *read_flags("sparkfm_input_flags")]
    training = [*common, "--until", end, *read_flags("sparkfm_train_flags")]
    recommender_flags = read_flags("sparkfm_recommender_flags") or select_input_flags(read_flags("sparkfm_train_flags"))
    ranking = [*common, "--until", end, *recommender_flags]
    return {
        "train": [*training, *rating_test, "--output", get_path("candidates", end)],
        "refit": [*training, "--output", get_path("models", end)],
        "test_recommender": [*ranking, *list_test, "--output", get_path("recommender_candidates", end)],
        "train_recommender": [*ranking, "--output", get_path("recommenders", end)],
        "recommend": [
            *common,
            "--model",
            get_path("recommenders", end),
            "--output",
            get_path("recommendations", end),
        ],
    }


def read_metrics(directory: str) -> dict:
    return json.loads(ObjectStoragePath(get_path(directory, get_interval()[1], "metrics.json")).read_text())


@task
def check_quality() -> None:
    """Fail if the candidate is worse than the trivial baseline or the published model."""
    metrics = read_metrics("candidates")
    name = "Rmse" if "rmse" in metrics else "Ndcg"
    value = metrics[name.lower()]
    for prefix, factor in (("baseline", 1.0), ("compared", TOLERANCE)):
        other = metrics.get(prefix + name)
        if other is not None and (value > other * factor if name == "Rmse" else value * factor < other):
            raise AirflowFailException(f"Not published: {name.lower()} is {value:.4f}, and {prefix}{name} {other:.4f}.")


@task
def check_recommender() -> None:
    """Fail if the candidate is worse than popularity or the last recommender, beyond the sampling error."""
    metrics = read_metrics("recommender_candidates")
    value, user_count = metrics["ndcg"], metrics["knownTestUsers"] + metrics["unknownTestUsers"]
    for name in ("baselineNdcg", "comparedNdcg"):
        other = metrics.get(name, 0)
        # A user's NDCG is between 0 and 1, which bounds the standard error of the mean.
        if value < other - math.sqrt(other * (1 - other) / user_count):
            raise AirflowFailException(f"No lists are written: ndcg is {value:.4f}, and {name} {other:.4f}.")


@task
def publish() -> None:
    """An empty file, which is there or not, says that the model of the same name may be served."""
    marker = ObjectStoragePath(get_path("published", get_interval()[1]))
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text("")


with DAG(
    "sparkfm_nightly",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2024, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    doc_md=__doc__,
) as dag:
    flags = plan()
    train, refit, test_recommender, train_recommender, recommend = (
        SparkJobOperator(
            task_id=name,
            name=f"sparkfm {name}",
            application="{{ var.value.sparkfm_jobs }}/" + script,
            application_args=flags[name],
        )
        for name, script in (
            ("train", "train_mf.py"),
            ("refit", "train_mf.py"),
            ("test_recommender", "train_recommender.py"),
            ("train_recommender", "train_recommender.py"),
            ("recommend", "recommend.py"),
        )
    )
    train >> check_quality() >> refit >> publish() >> test_recommender
    test_recommender >> check_recommender() >> train_recommender >> recommend
