"""Spark session, timing, memory measurement and output for all benchmarks."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import matplotlib
import psutil
import pyspark
from pyspark.sql import SparkSession

PUBLIC_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
PLOT_DIRECTORY = Path(__file__).parents[1] / "docs" / "plots"
THREAD_COUNT = os.cpu_count()
Result = TypeVar("Result")


def start_spark(master: str = "local[*]", **config: str) -> SparkSession:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("PYTHONPATH", str(Path(__file__).parents[1]))  # Some tasks run code from here.
    os.environ.setdefault("SPARK_HOME", pyspark.__path__[0])
    os.environ.setdefault("SPARK_SCALA_VERSION", "2.12" if pyspark.__version__ < "4" else "2.13")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    defaults = {"spark.driver.memory": "4g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master(master).config(map=defaults | config).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def measure_time(function: Callable[[], Result]) -> tuple[Result, float]:
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def print_table(rows: list[dict]) -> None:
    cells = [[f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    print("", *(f"| {' | '.join(line)} |" for line in [list(rows[0]), ["---"] * len(rows[0]), *cells]), sep="\n")


def save_plot(figure, name: str) -> None:
    PLOT_DIRECTORY.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(PLOT_DIRECTORY / f"{name}.svg", metadata={"Date": None})


@contextmanager
def track_peak_memory() -> Iterator[dict[str, float]]:
    """Yield the peak increase in resident MB of this process, and of all Python workers together."""

    def measure_memory() -> dict[str, float]:
        workers = 0
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                workers += child.memory_info().rss if child.name().startswith("python") else 0
        return {"driver MB": psutil.Process().memory_info().rss / 1e6, "workers MB": workers / 1e6}

    baseline, stop = measure_memory(), threading.Event()
    peaks = dict.fromkeys(baseline, 0.0)

    def poll_memory() -> None:
        while not stop.wait(0.1):
            peaks.update(
                {name: max(peaks[name], current - baseline[name]) for name, current in measure_memory().items()}
            )

    monitor = threading.Thread(target=poll_memory)
    monitor.start()
    try:
        yield peaks
    finally:
        stop.set()
        monitor.join()
