"""The C2C paper's experiments, on local-cluster: python -m benchmarks.fm_paper [accuracy] [growth]

Times run from loaded rows to a model. Passes are summed over the models.
"""

import sys
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from benchmarks import fm_methods as methods
from benchmarks import synthetic
from benchmarks.fm_data import NAMES, Files
from benchmarks.fm_methods import PERIOD, PERIODIC_SERVER, SERVER
from benchmarks.harness import THREAD_COUNT, measure_time, print_table, save_plot, start_spark
from sparkfm import read_libsvm
from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.profiling import InputProfiler, LabelStatistics
from sparkfm.algorithms.fm.search import search_hyperparameters
from sparkfm.algorithms.fm.solver import Objective
from sparkfm.data.moments import Moments
from sparkfm.data.sparse_rows import LabeledRows, concatenate_rows, partition_examples
from sparkfm.engines.fm.c2c.block_store import BlockStore

PASSES, SERVER_PASSES = (2, 4, 8, 16), (0.1, 0.4)
MANY_WORKERS = 8
MILLIONS_OF_ROWS, FEATURES = (5, 10, 15), (10_000, 100_000, 1_000_000)
GROWTH_WORKERS, PART_ROWS = 4, 250_000
PROFILER = InputProfiler([FieldSpec("features", "vector")], True, "label")


def _read_table(path: str) -> pa.Table:
    rows = read_libsvm(path)
    constants = {"weight": np.ones(len(rows)), "is_validation": np.zeros(len(rows), bool)}
    return pa.table({"features": rows["features"], "label": rows["label"], **constants})


def _encode_data(name: str) -> tuple[LabeledRows, LabeledRows, int, LabelStatistics]:
    files = Files.from_name(name)
    (train, no_rows), (tests, _) = (PROFILER.split_rows(_read_table(path)) for path in (files.train, files.test))
    labels, summaries = PROFILER.compute_statistics(train, no_rows)
    encoding = PROFILER.build_encoding([labels], summaries)
    return (
        encoding.encode_examples(train).shuffle_rows(0),
        encoding.encode_examples(tests),
        encoding.encoder.width,
        labels,
    )


def _tune_config(train: LabeledRows, features: int, workers: int, is_sgld: bool) -> TrainingConfig:
    """Return the hyperparameters that sparkfm's search selects."""
    batch = methods.compute_batch_size(train.size, workers)
    config = TrainingConfig(Objective(True, 8, batch), is_sgld=is_sgld, passes=PASSES[-2])
    step, _, weights, factors, temperature = search_hyperparameters(
        train, train.size, features, config, THREAD_COUNT
    ).hyperparameters
    return replace(config, step=step, lambda_w=weights, lambda_v=factors, temperature=temperature)


def _measure_curves(spark: SparkSession, name: str, workers: int, budgets: dict[str, tuple]) -> list[dict]:
    train, tests, features, labels = _encode_data(name)
    sgld, sgd = (_tune_config(train, features, workers, is_sgld) for is_sgld in (True, False))
    rows = []
    with closing(BlockStore(spark.sparkContext)) as blocks:
        partitions = partition_examples(train, workers, 0)
        shards = methods.load_shards(spark, blocks, partitions, lambda partition: [partition], features, labels)
        runs = {"FM": partial(methods.train_single_chain, train, features, sgld)}
        runs |= methods.get_distributed_methods(spark, shards, sgld, sgd)
        runs[SERVER](0.02)  # Loads the kernels on the executors.
        for method, all_passes in budgets.items():
            for passes in all_passes:
                result, seconds = measure_time(partial(runs[method], passes))
                rows.append(
                    {
                        "data": name,
                        "workers": workers,
                        "method": method,
                        "passes": passes,
                        "seconds": seconds,
                        "accuracy": methods.compute_accuracy(result, tests),
                        "MB through the busiest": methods.compute_peak_megabytes(result),
                    }
                )
    print_table(rows)
    return rows


def _plot_panels(name: str, panels: dict[str, tuple[pd.DataFrame, str, str]], **scales: str) -> None:
    figure, axes = plt.subplots(1, len(panels), figsize=(11, 3.6), c2c_config="constrained")
    for axis, (title, (table, x, y)) in zip(axes, panels.items(), strict=True):
        for method, line in table.groupby("method", sort=False):
            axis.plot(line[x], line[y], "o--" if "extrapolated" in method else "o-", label=method)
        axis.set(title=title, xlabel=x, ylabel=y, **scales)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    save_plot(figure, name)


def measure_accuracy(spark: SparkSession) -> None:
    budgets = dict.fromkeys(("FM", SERVER, PERIODIC_SERVER, "C2CFM-SGD", "C2CFM"), PASSES)
    curves = {name: pd.DataFrame(_measure_curves(spark, name, 2, budgets | {SERVER: SERVER_PASSES})) for name in NAMES}
    _plot_panels("paper-accuracy", {n: (curve, "seconds", "accuracy") for n, curve in curves.items()}, xscale="log")
    _measure_curves(spark, "criteo", MANY_WORKERS, dict.fromkeys((PERIODIC_SERVER, "C2CFM"), (MANY_WORKERS,)))


def _measure_times(spark: SparkSession, millions: int, features: int) -> list[dict]:
    """Time each method for one pass per worker."""
    size, workers = millions * 10**6, GROWTH_WORKERS
    objective = Objective(True, 8, methods.compute_batch_size(size, workers))
    sgd = TrainingConfig(objective, step=0.05, lambda_w=10.0, lambda_v=100.0)
    sgld = replace(sgd, is_sgld=True, temperature=0.05)

    def generate_parts(parts: range) -> list[LabeledRows]:
        return [synthetic.generate_clicks(PART_ROWS, features, part) for part in parts]

    train = concatenate_rows(generate_parts(range(size // PART_ROWS)))
    labels = LabelStatistics(size, moments=Moments(size, float(train.labels.mean())))
    seconds = {"FM": measure_time(partial(methods.train_single_chain, train, features, sgld, workers))[1]}
    del train
    partitions = [range(worker, size // PART_ROWS, workers) for worker in range(workers)]
    with closing(BlockStore(spark.sparkContext)) as blocks:
        runs = methods.get_distributed_methods(
            spark, methods.load_shards(spark, blocks, partitions, generate_parts, features, labels), sgld, sgd
        )
        one_step = runs.pop(SERVER)(2 / PERIOD).history.seconds.min()
        seconds[f"{SERVER}, extrapolated"] = one_step * PERIOD * workers
        seconds |= {method: measure_time(partial(run, workers))[1] for method, run in runs.items()}
    print_table([{"millions of rows": millions, "features": features, **seconds}])
    point = {"millions of rows": millions, "millions of features": features / 1e6}
    return [point | {"method": method, "seconds": elapsed} for method, elapsed in seconds.items()]


def measure_growth(spark: SparkSession) -> None:
    timings, rows, features = cache(partial(_measure_times, spark)), MILLIONS_OF_ROWS[0], FEATURES[1]
    by_features = [row for count in FEATURES for row in timings(rows, count)]
    by_rows = [row for millions in MILLIONS_OF_ROWS for row in timings(millions, features)]
    panels = {
        f"{features:,} features": (pd.DataFrame(by_rows), "millions of rows", "seconds"),
        f"{rows}M rows": (pd.DataFrame(by_features), "millions of features", "seconds"),
    }
    _plot_panels("paper-growth", panels, yscale="log")


if __name__ == "__main__":
    session = start_spark("local-cluster[2,1,4096]", **{"spark.executor.memory": "4g", "spark.driver.memory": "2g"})
    for experiment in sys.argv[1:] or ("accuracy", "growth"):
        {"accuracy": measure_accuracy, "growth": measure_growth}[experiment](session)
