"""C2C with defaults, on 20M rows with 10M features and on a tenth of both: python -m benchmarks.fm_scale"""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.fm_data import compute_metrics
from benchmarks.harness import measure_time, print_table, start_spark, track_peak_memory
from sparkfm import FMClassifier

_FIELDS = (0.33, 0.15, 0.04, 0.005, 0.0005, 0.00005)  # Each field's values, for each row.


def generate_rows(spark: SparkSession, rows: int, first: int, last: int) -> DataFrame:
    """Rows `first` to `last` of a table shaped for `rows` rows. `probability` is the truth behind the label."""
    indices = [
        f"int({field * 10**8} + pmod(xxhash64(id, {field}), {int(fraction * rows)}))"
        for field, fraction in enumerate(_FIELDS)
    ]
    margin = "sin(x[2]) + sin(x[3]) + sin(x[4]) + 2 * cos(x[4]) * cos(x[5]) - 1"
    return (
        spark.range(first, last, numPartitions=2 + (last - first) // 2_000_000)
        .selectExpr("id", f"array({', '.join(indices)}) AS x")
        .selectExpr("*", f"1 / (1 + exp(-({margin}))) AS probability")
        .selectExpr(
            f"struct(x AS indices, array_repeat(1F, {len(indices)}) AS values) AS features",
            "int(pmod(xxhash64(id), 1000000) < 1e6 * probability) AS label",
            "probability",
        )
    )


if __name__ == "__main__":
    session = start_spark("local-cluster[2,1,5120]", **{"spark.executor.memory": "5g"})
    FMClassifier(engine="c2c", maxIter=1).fit(generate_rows(session, 10**5, 0, 2000))
    for size in (2 * 10**6, 2 * 10**7):
        train, test = generate_rows(session, size, 0, size), generate_rows(session, size, size, size + 200_000)
        with track_peak_memory() as memory:
            model, seconds = measure_time(lambda train=train: FMClassifier(engine="c2c").fit(train))
        shape = {"rows": size, "features": model.numFeatures, "workers": model.visits.worker.nunique()}
        training_stats = {"passes": model.chosenParams["maxIter"], "rounds": len(model.history), "seconds": seconds}
        training_stats["in rounds"] = model.history.seconds.sum()
        print_table([shape | training_stats | memory])
        scored, seconds = measure_time(lambda model=model, test=test: compute_metrics(model.transform(test)))
        optimal_loss = F.avg(
            -F.log(F.when(F.col("label") > 0, F.col("probability")).otherwise(1 - F.col("probability")))
        )
        fraction = F.avg("label")
        constant = -fraction * F.log(fraction) - (1 - fraction) * F.log(1 - fraction)
        bounds = test.select(optimal_loss.alias("the truth's"), constant.alias("a constant's")).first().asDict()
        print_table([{"seconds to score": seconds, "log loss": scored["log loss"], **bounds}])
