"""Gradient descent: the speedup of pruning, and the graphframes engine compared with higher-order functions."""

from statistics import median

import matplotlib.pyplot as plt
from pyspark.sql import functions as F

from benchmarks import mf_data as data
from benchmarks.harness import measure_time, print_table, save_plot, start_spark
from sparkfm import MatrixFactorization
from sparkfm.algorithms.mf.graph import USER
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.algorithms.mf.training import create_training_loop
from sparkfm.engines.mf.graphframes import GraphFramesEngine
from sparkfm.estimators.mf.solver_config import create_fit_config
from sparkfm.spark.graphframes_jar import add_jar, create_graph_frame


def run_pruning() -> None:
    """Defaults, with and without pruning, on 10M ratings; graphframes, pruned, on 1M at rank 10."""
    spark, rows = start_spark(), []
    figure, axes = plt.subplots(2, 3, figsize=(11, 5), layout="constrained", sharex="col")

    def measure_fit(train, test, engine: str, run: str, **params) -> float:
        model, seconds = measure_time(lambda: MatrixFactorization(solver="gd", engine=engine, **params).fit(train))
        history, column = model.history, ["local", "blocks", "graphframes"].index(engine)
        rows.append(
            {
                "engine": engine,
                "run": run,
                "iterations": len(history),
                "seconds": seconds,
                "RMSE": data.compute_rmse(model, test),
                "full iteration seconds": history["seconds"][1:10].median(),
                "last iteration seconds": history["seconds"].iloc[-1],
                "last active edge fraction": history["activeEdges"].iloc[-1] / history["activeEdges"].max(),
            }
        )
        if run in ("pruned", "unpruned"):
            for axis, values in zip(
                axes[:, column], (history["seconds"], history["activeUsers"] + history["activeItems"]), strict=True
            ):
                axis.plot(history["iteration"], values, label=run)
                axis.set_ylim(0, max(axis.get_ylim()[1], 1.1 * values.max()))
            axes[0, column].set_title(engine)
        return rows[-1]["RMSE"]

    with data.write_synthetic_split(*data.SHAPES["10M"]) as directory:
        train, test = data.read_synthetic_split(spark, directory)
        for tolerance in (0, None):
            MatrixFactorization(solver="gd", engine="blocks", maxIter=2, vertexTol=tolerance).fit(train.limit(9999))
        all_rows = train.withColumn("is_validation", F.lit(False)).union(test.withColumn("is_validation", F.lit(True)))
        curve = (
            MatrixFactorization(solver="gd", vertexTol=0, validationIndicatorCol="is_validation").fit(all_rows).history
        )
        for engine in ("local", "blocks"):
            pruned_rmse = measure_fit(train, test, engine, "pruned")
            measure_fit(train, test, engine, "unpruned", vertexTol=0)
            # If no unpruned iteration is as good as the pruned run, use the best one.
            errors = curve["validationRmse"]
            iteration_count = int(curve["iteration"][errors <= max(pruned_rmse, errors.min())].min())
            measure_fit(train, test, engine, "unpruned, stopped at that RMSE", vertexTol=0, maxIter=iteration_count)
    print_table(rows)
    spark.catalog.clearCache()
    add_jar(spark)
    with data.write_synthetic_split(*data.SHAPES["1M"]) as directory:
        measure_fit(*data.read_synthetic_split(spark, directory), "graphframes", "pruned", rank=10)
    axes[0, 0].set_ylabel("seconds")
    axes[1, 0].set_ylabel("active vertices")
    axes[0, 0].legend()
    figure.supxlabel("iteration")
    save_plot(figure, "pruning")
    print_table(rows[-1:])


def compute_baseline_sums(vertices, edges, length: int):
    """Compute the engine's three sums with higher-order functions, and Spark's default joins and configuration."""

    def build_dot_product(vector: str) -> str:
        return f"aggregate(zip_with({vector}, dst.x, (a, b) -> double(a) * b), 0D, (a, b) -> a + b)"

    size = "aggregate(dst.x, 0D, (total, z) -> total + abs(z))"
    prediction, projection = build_dot_product("src.x"), build_dot_product("src.m")
    scales = f"array(struct({prediction} - edge.value AS error, {projection} AS projection, {size} AS size))"
    parts = (f"transform(dst.x, z -> {term})" for term in ("z * s.error", "z * s.projection", "abs(z) * s.size"))
    terms, add = f"concat({', '.join(parts)})", "(t, m) -> zip_with(t, m, (a, b) -> a + b)"
    total = f"aggregate(collect_list(MSG), array_repeat(0D, {3 * length}), {add})"
    message = F.expr(f"transform({scales}, s -> {terms})[0]")
    return create_graph_frame(vertices, edges).aggregateMessages([F.expr(total).alias("sums")], sendToSrc=[message])


def run_superstep() -> None:
    """1M ratings: a complete user superstep, compared with only the sums as higher-order functions."""
    spark, rows = start_spark(), []
    add_jar(spark)
    with data.write_synthetic_split(*data.SHAPES["1M"]) as directory:
        train, _ = data.read_synthetic_split(spark, directory)
        engine = GraphFramesEngine(train, None)
        (edges,) = data.cache_frames(train.selectExpr("2L * user AS src", "2L * item + 1 AS dst", "rating AS value"))
        for rank in (10, 32):
            config = create_fit_config(MatrixFactorization(solver="gd", rank=rank, vertexTol=0, regParam=0.05))
            loop, _ = create_training_loop(engine, config)
            engine.initialize_state(loop.initialization, None)
            step = loop.solver.create_step(USER, 3, SolverState())
            sparkfm_seconds = median(
                [measure_time(lambda step=step: engine.run_superstep(step))[1] for _ in range(5)][2:]
            )
            vector = f"transform(sequence(0, {rank + 1}), k -> float(sin(id + k)))"
            ids = edges.selectExpr("explode(array(src, dst)) AS id").distinct()
            vertices = ids.selectExpr("id", f"{vector} AS x", f"{vector} AS m").coalesce(2).localCheckpoint()
            baseline_seconds = min(
                measure_time(lambda v=vertices, n=rank + 2: compute_baseline_sums(v, edges, n).unpersist())[1]
                for _ in range(2)
            )
            rows.append(
                {
                    "rank": rank,
                    "baseline sums seconds": baseline_seconds,
                    "superstep seconds": sparkfm_seconds,
                    "ratio": baseline_seconds / sparkfm_seconds,
                }
            )
    print_table(rows)
