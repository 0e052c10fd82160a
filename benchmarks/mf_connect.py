"""The `dataframe` engine, in a client of a local Spark Connect server."""

import multiprocessing
import os
import resource
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from statistics import median

import psutil
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from benchmarks import mf_data as data
from benchmarks.harness import measure_time, print_table, start_spark
from benchmarks.mf_spark import BEST_PENALTY, find_min_iterations, run_warmup
from sparkfm import MatrixFactorization

CLIENT_DATA_BYTES = 2**30


def _start_server() -> tuple[SparkSession, str]:
    """Return a classic session, and the address at which the same JVM serves Connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    return start_spark(**config), f"sc://127.0.0.1:{port}"


def _call_function(function: Callable, *arguments):
    try:
        return function(*arguments)
    except PySparkException as error:  # The parent process could not unpickle it.
        raise RuntimeError(str(error)) from error


def _run_in_client(function: Callable, *arguments):
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The default reserves 1 GB, which RLIMIT_DATA counts.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_function, function, *arguments).result()


def _time_fits(address: str, directory: str, iteration_count: int) -> list[dict]:
    spark, rows = SparkSession.builder.remote(address).getOrCreate(), []
    train, test = data.read_synthetic_split(spark, directory)
    for name, scratch in (("localCheckpoint", {}), ("scratchDir", {"scratchDir": f"{directory}/scratch"})):
        estimator = MatrixFactorization(engine="dataframe", maxIter=iteration_count, **scratch)
        estimator.fit(train.limit(20_000))
        runs = [measure_time(lambda estimator=estimator: estimator.fit(train)) for _ in range(3)]
        seconds, rmse = median(seconds for _, seconds in runs), data.compute_rmse(runs[0][0], test)
        rows.append({"method": f"dataframe on Connect, {name}", "seconds": seconds, "RMSE": rmse})
    return rows


def run_connect_speed() -> None:
    """10M ratings at rank 32: from a cached DataFrame to the RMSE of tuned MLlib on a classic session."""
    spark, address = _start_server()
    data.require_native_blas(spark)
    with data.write_synthetic_split(*data.SHAPES["10M"]) as directory:
        train, test = data.read_synthetic_split(spark, directory)
        run_warmup(train)
        model, mllib_seconds = measure_time(lambda: data.create_mllib_als(rank=32, regParam=BEST_PENALTY).fit(train))
        rows = [{"method": "MLlib", "seconds": mllib_seconds, "RMSE": (target := data.compute_rmse(model, test))}]
        iteration_count = find_min_iterations(lambda estimator: data.compute_rmse(estimator.fit(train), test) <= target)
        estimator = MatrixFactorization(engine="blocks", maxIter=iteration_count)
        runs = [measure_time(lambda: estimator.fit(train)) for _ in range(3)]
        seconds = median(seconds for _, seconds in runs)
        rows.append({"method": "blocks", "seconds": seconds, "RMSE": data.compute_rmse(runs[0][0], test)})
        rows += _run_in_client(_time_fits, address, directory, iteration_count)
    print_table([row | {"times MLlib's speed": mllib_seconds / row["seconds"]} for row in rows])


def _fit_in_capped_client(address: str, directory: str) -> dict:
    resource.setrlimit(resource.RLIMIT_DATA, (CLIENT_DATA_BYTES, CLIENT_DATA_BYTES))
    spark = SparkSession.builder.remote(address).getOrCreate()
    train, test = (spark.read.parquet(f"{directory}/{name}") for name in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        model, seconds = measure_time(lambda: MatrixFactorization(maxIter=5, scratchDir=scratch).fit(train))
        return {
            "engine": model.factors.engine_name,
            "seconds": seconds,
            "RMSE": data.compute_rmse(model, test),
            "client peak MB": int(_read_peak_memory(os.getpid())),
        }


def _read_peak_memory(pid: int) -> float:
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) / 1e3 for line in status if line.startswith("VmHWM")), 0.0)


def run_connect_scale() -> None:
    """100M ratings from Parquet with engine='auto' and 5 iterations, in a client that may allocate 1 GB."""
    _, address = _start_server()
    task_peaks, stop = [0.0], threading.Event()

    def poll_workers() -> None:
        while not stop.wait(1):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess, OSError):
                    task_peaks.append(_read_peak_memory(child.pid) * ("pyspark.daemon" in child.cmdline()))

    with data.write_synthetic_split(*data.SHAPES["100M"]) as directory:
        threading.Thread(target=poll_workers, daemon=True).start()
        row = _run_in_client(_fit_in_capped_client, address, directory)
        stop.set()
    print_table([row | {"largest task MB": int(max(task_peaks))}])
