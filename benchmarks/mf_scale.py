"""The distributed engines on real executor processes: long runs, ten times the rows, and bytes shuffled."""

import threading

import numpy as np

from benchmarks import mf_data as data
from benchmarks.harness import measure_time, print_table, start_spark, track_peak_memory
from sparkfm import MatrixFactorization
from sparkfm.spark.graphframes_jar import add_jar

CLUSTER = "local-cluster[2,1,4096]"


def _measure_long_run(spark, engine: str, iterations: int) -> None:
    train = spark.read.csv("data/ratings.csv", header=True, inferSchema=True)
    params = {"solver": "gd", "rank": 4, "maxIter": iterations, "tol": 0, "vertexTol": 0}
    seconds = MatrixFactorization(engine=engine, **params).fit(train).history["seconds"]
    cached_rdd_count = len(spark.sparkContext._jsc.getPersistentRDDs())
    times = {"iterations 11 to 30": seconds[10:30].median(), "the last 20": seconds[-20:].median()}
    print_table([{"engine": engine, "iterations": len(seconds), **times, "RDDs still cached": cached_rdd_count}])


def run_long_blocks() -> None:
    """Seconds for each of 200 iterations on two executors, early and late."""
    _measure_long_run(start_spark(CLUSTER), "blocks", 200)


def run_long_graphframes() -> None:
    """Seconds for each of 100 iterations, early and late."""
    spark = start_spark()
    add_jar(spark)
    _measure_long_run(spark, "graphframes", 100)


def run_scale() -> None:
    """10M and 100M ratings from Parquet, on blocks with two replicas: 5 iterations, a 2 GB driver."""
    spark, rows = start_spark(CLUSTER, **{"spark.driver.memory": "2g", "spark.executor.memory": "4g"}), []
    MatrixFactorization(engine="blocks", maxIter=2).fit(
        spark.read.csv("data/ratings.csv", header=True, inferSchema=True)
    )
    context, runtime = spark.sparkContext._jsc.sc(), spark._jvm.Runtime.getRuntime()
    for size in ("10M", "100M"):
        with data.write_synthetic_split(*data.SHAPES[size]) as directory:
            train, test = (spark.read.parquet(f"{directory}/{name}") for name in ("train", "test"))
            cached_bytes, stop = [0], threading.Event()

            def poll_cache(cached_bytes=cached_bytes, stop=stop) -> None:
                while not stop.wait(1):
                    cached_bytes.append(sum(rdd.memSize() + rdd.diskSize() for rdd in context.getRDDStorageInfo()))

            monitor = threading.Thread(target=poll_cache)
            monitor.start()
            with track_peak_memory() as memory:
                model, seconds = measure_time(
                    lambda train=train: MatrixFactorization(engine="blocks", maxIter=5).fit(train)
                )
            stop.set()
            monitor.join()
            spark._jvm.System.gc()
            count, heap = train.count(), (runtime.totalMemory() - runtime.freeMemory()) / 1e6
            per_rating = {
                "microseconds per rating": 1e6 * seconds / count,
                "cached bytes per rating, both replicas": max(cached_bytes) / count,
            }
            rows.append(
                {
                    "ratings": size,
                    "seconds": seconds,
                    **per_rating,
                    **memory,
                    "driver heap MB": heap,
                    "RMSE": data.compute_rmse(model, test),
                }
            )
    print_table(rows)


def run_shuffle() -> None:
    """MB shuffled in one iteration at rank 32, on 1M ratings: the difference between fits of 3 and of 2."""
    spark, rows = start_spark(), []
    context = spark.sparkContext._jsc.sc()

    def get_shuffle_bytes() -> int:
        context.listenerBus().waitUntilEmpty()
        return context.statusStore().executorSummary("driver").totalShuffleWrite()

    def measure_iteration_shuffle(estimator) -> float:
        totals = [get_shuffle_bytes()]
        for iterations in (2, 3):
            estimator.setMaxIter(iterations).fit(train)
            threading.Event().wait(0.3)
            totals.append(get_shuffle_bytes())
        return (totals[2] - 2 * totals[1] + totals[0]) / 1e6

    with data.write_synthetic_split(*data.SHAPES["1M"]) as directory:
        train, _ = data.read_synthetic_split(spark, directory)
        pairs = train.select("user", "item").distinct().toPandas()
        degrees = np.concatenate([pairs[side].value_counts() for side in pairs])
        for blocks in (2, 8, 32):
            sparkfm_estimators = {
                solver: MatrixFactorization(solver=solver, numBlocks=blocks, tol=0) for solver in ("als", "variational")
            }
            estimators = {"MLlib": data.create_mllib_als(rank=32).setNumBlocks(blocks), **sparkfm_estimators}
            measured = {name: measure_iteration_shuffle(estimator) for name, estimator in estimators.items()}
            # A vertex is sent to each block that contains at least one of its neighbors.
            replica_count = (blocks * (1 - (1 - 1 / blocks) ** degrees)).sum()
            rows.append({"blocks": blocks, **measured, "als, by the formula": replica_count * 4 * (32 + 2) / 1e6})
    print_table(rows)
