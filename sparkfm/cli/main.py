"""The `sparkfm` command, and the entry point of the scripts in `jobs/`."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

#: For each job, its class and its sample input.
_JOBS = {
    "train-recommender": ("TrainRecommender", "ratings.csv"),
    "train-mf": ("TrainMF", "ratings.csv"),
    "recommend": ("Recommend", "ratings.csv"),
    "predict": ("Predict", "ratings.csv"),
    "train-fm": ("TrainFM", "clicks.csv"),
    "predict-signs": ("PredictSigns", "signs.tsv"),
}
_GC_THRESHOLD = 100_000  # allocations. With Python's 700, imports and Numba's compiler take a tenth longer.


def _run_job(name: str, arguments: Sequence[str], default_input: Path | None = None) -> int:
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # The interpreter's last collections would traverse every module.
    try:
        module = import_module(f"sparkfm.cli.commands.{name.replace('-', '_')}")
        return getattr(module, _JOBS[name][0])(default_input).main(arguments)
    finally:
        gc.set_threshold(*thresholds)


def run_script(name: str, script_path: str | None) -> None:
    """Run the job `name` with the flags of the process.

    Args:
        name: The job, as the `sparkfm` command names it.
        script_path: The script's `__file__`, which locates the sample input. Some Databricks tasks define none.
    """
    sample = Path(script_path).parent / ".." / "data" / _JOBS[name][1] if script_path else None
    if code := _run_job(name, sys.argv[1:], sample and sample.resolve()):
        raise SystemExit(code)  # Only on failure: Databricks takes any SystemExit for one.


def main() -> int:
    """Run the job that the first argument names, and return its exit code."""
    parser = argparse.ArgumentParser(prog="sparkfm", description="Factorization models on Spark.")
    parser.add_argument("job", choices=_JOBS, help="`sparkfm JOB --help` lists its flags")
    name = parser.parse_args(sys.argv[1:2]).job
    if find_spec("pyspark") is None:
        parser.error("the jobs need PySpark: pip install pyspark")
    return _run_job(name, sys.argv[2:])
