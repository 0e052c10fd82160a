"""Matrix factorization compared with MLlib's ALS, both on Spark."""

from functools import partial
from statistics import median

from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from benchmarks import mf_data as data
from benchmarks.harness import measure_time, print_table, start_spark, track_peak_memory
from sparkfm import MatrixFactorization
from sparkfm.estimators.holdout import split_at_random

#: For MLlib on the synthetic ratings at rank 32, where 0.04 gives an RMSE of 0.7475 and 0.07 of 0.7577.
BEST_PENALTY = 0.05
PENALTIES = (0.04, 0.06, 0.09)


def run_warmup(train) -> None:
    """Start the Python workers and load both libraries' code, on a small sample."""
    sample = train.limit(20_000).localCheckpoint()
    for estimator in (
        data.create_mllib_als(rank=32, maxIter=2),
        *(MatrixFactorization(engine=e, maxIter=3) for e in ("local", "blocks")),
    ):
        data.compute_rmse(estimator.fit(sample), sample)


def find_min_iterations(meets_target, **params) -> int:
    return next(n for n in range(1, 41) if meets_target(MatrixFactorization(maxIter=n, tol=0, **params)))


def run_accuracy() -> None:
    """Defaults against the best of MLlib's grid, on the test rows that both can predict."""
    spark, rows = start_spark(), []
    grids = {"movielens": ((10, 64), (0.1, 0.14, 0.18)), "jester": ((32,), (0.2, 0.35, 0.5))}
    for name, (ranks, penalties) in grids.items():
        train, test = data.load_public_split(spark, name)
        best = min(
            (data.compute_rmse(data.create_mllib_als(rank=r, regParam=p).fit(train), test), r, p)
            for r in ranks
            for p in penalties
        )
        sparkfm_options = {
            "defaults": {},
            "als": {"solver": "als"},
            "gd": {"solver": "gd", "maxIter": 10 if name == "movielens" else 30},
        }
        scores = {
            label: data.compute_rmse(MatrixFactorization(**params).fit(train), test)
            for label, params in sparkfm_options.items()
        }
        rows.append({"data": name, "MLlib": best[0], "MLlib rank, penalty": best[1:], **scores})
    print_table(rows)


def run_speed() -> None:
    """10M ratings at rank 32: from a cached DataFrame to tuned MLlib's RMSE; then scoring and top-10."""
    spark = start_spark()
    data.require_native_blas(spark)
    with data.write_synthetic_split(*data.SHAPES["10M"]) as directory:
        train, test = data.read_synthetic_split(spark, directory)
        run_warmup(train)
        mllib_result, mllib_seconds = measure_time(
            lambda: data.create_mllib_als(rank=32, regParam=BEST_PENALTY).fit(train)
        )
        target = data.compute_rmse(mllib_result, test)
        rows = [
            {
                "method": "MLlib, 10 iterations",
                "seconds": mllib_seconds,
                "RMSE": target,
                "driver MB": "",
                "workers MB": "",
            }
        ]
        iteration_count = find_min_iterations(lambda estimator: data.compute_rmse(estimator.fit(train), test) <= target)
        for engine, max_iterations, repeats in (
            ("blocks", iteration_count, 3),
            ("auto", iteration_count, 3),
            ("blocks", None, 1),
            ("auto", None, 1),
        ):
            with track_peak_memory() as memory:
                runs = [
                    measure_time(lambda e=engine, n=max_iterations: MatrixFactorization(engine=e, maxIter=n).fit(train))
                    for _ in range(repeats)
                ]
            model, seconds = runs[0][0], median(seconds for _, seconds in runs)
            label = f"{engine}, {'' if max_iterations else 'defaults: '}{len(model.history)} iterations"
            rows.append({"method": label, "seconds": seconds, "RMSE": data.compute_rmse(model, test), **memory})
        print_table([row | {"times MLlib's speed": mllib_seconds / row["seconds"]} for row in rows])

        listed = train.where("user % 10 = 0")
        fold_in_seconds = min(measure_time(lambda: model.foldIn(listed))[1] for _ in range(2))
        print_table([{"foldIn of a tenth of the users, seconds": fold_in_seconds, "default fit": seconds}])

        def measure_min_time(build_frame) -> float:
            return min(
                measure_time(lambda: build_frame().write.format("noop").mode("overwrite").save())[1] for _ in range(2)
            )

        workloads = {
            "transform, 9M rows": (lambda: mllib_result.transform(train), lambda: model.transform(train)),
            "top-10; sparkfm excludes training pairs": (
                lambda: mllib_result.recommendForAllUsers(10),
                lambda: model.recommendForAllUsers(10, exclude=train),
            ),
        }
        times = {name: [measure_min_time(build_frame) for build_frame in pair] for name, pair in workloads.items()}
        print_table([{"workload": name, "MLlib": a, "sparkfm": b, "ratio": a / b} for name, (a, b) in times.items()])


def run_shapes() -> None:
    """Other shapes, compared with MLlib with the best of three penalties."""
    spark, rows = start_spark(), []
    default_shape = (2_000_000, 20_000, 4000)
    cases = {
        "rank 8": (default_shape, {}, 8),
        "rank 256, 300,000 ratings": ((300_000, 3000, 1000), {}, 256),
        "string ids": (default_shape, {}, 32),
        "heavy skew": (default_shape, {"skew": 1.8}, 32),
        "more items than users": ((2_000_000, 3000, 100_000), {}, 32),
    }
    for name, (sizes, options, rank) in cases.items():
        with data.write_synthetic_split(*sizes, **options) as directory:
            train, test = data.read_synthetic_split(spark, directory)
            if not rows:
                run_warmup(train)
            rows.append({"shape": name, **_compare_with_mllib(train, test, rank, as_text=name == "string ids")})
            spark.catalog.clearCache()
    print_table(rows)


def _compare_with_mllib(train, test, rank: int, as_text: bool) -> dict:
    runs = [
        measure_time(partial(data.create_mllib_als(rank=rank, regParam=penalty).fit, train)) for penalty in PENALTIES
    ]
    (test,) = data.cache_frames(test.join(train, "item", "semi").join(train, "user", "semi"))
    target, penalty = min((data.compute_rmse(model, test), p) for (model, _), p in zip(runs, PENALTIES, strict=True))
    mllib_seconds = median(seconds for _, seconds in runs)
    if as_text:  # MLlib's time excludes the string indexing that it would need.
        texts = {side: F.md5(F.col(side).cast("string")) for side in ("user", "item")}
        train, test = data.cache_frames(train.withColumns(texts), test.withColumns(texts))
    iteration_count = find_min_iterations(
        lambda estimator: data.compute_rmse(estimator.fit(train), test) <= target, rank=rank
    )
    row = {
        "MLlib seconds": mllib_seconds,
        "MLlib RMSE": target,
        "MLlib penalty": penalty,
        "sparkfm iterations to that RMSE": iteration_count,
    }
    for engine in ("blocks", "auto"):
        estimator = MatrixFactorization(engine=engine, rank=rank, maxIter=iteration_count)
        row[f"{engine}: times faster"] = mllib_seconds / measure_time(partial(estimator.fit, train))[1]
    model, seconds = measure_time(lambda: MatrixFactorization(rank=rank).fit(train))
    return row | {
        "defaults: times faster": mllib_seconds / seconds,
        "RMSE with defaults": data.compute_rmse(model, test),
    }


def run_small() -> None:
    """100k ratings, with default parameters: `fit` in a warm session."""
    train, _ = data.load_public_split(start_spark(), "movielens")
    mllib_seconds, seconds = (
        median([measure_time(lambda e=estimator: e.fit(train))[1] for _ in range(6)][1:])
        for estimator in (ALS(), MatrixFactorization())
    )
    print_table([{"MLlib": mllib_seconds, "sparkfm": seconds, "ratio": mllib_seconds / seconds}])


def run_warm_start() -> None:
    """Iterations after 5% new ratings on MovieLens, with and without the model of the other 95% as initialModel."""
    train, test = data.load_public_split(start_spark(), "movielens")
    initial_model = MatrixFactorization().fit(split_at_random(train, 0.05, ["user", "item"], seed=1)[0])
    models = {
        "cold": MatrixFactorization().fit(train),
        "warm": MatrixFactorization(initialModel=initial_model).fit(train),
    }
    print_table(
        [{"start": n, "iterations": len(m.history), "RMSE": data.compute_rmse(m, test)} for n, m in models.items()]
    )
