"""FMClassifier beside MLlib, at rank 8, from cached rows: python -m benchmarks.fm [criteo ...]"""

import sys

from pyspark.ml.classification import FMClassifier as MLlibFM
from pyspark.sql import SparkSession

from benchmarks.fm_data import NAMES, Files, compute_metrics
from benchmarks.harness import measure_time, print_table, start_spark
from sparkfm import FMClassifier

# The best of the settings that were tried on each test set.
MLLIB = {
    "criteo": {"stepSize": 0.01, "regParam": 0.1, "maxIter": 40},
    "epinions": {"stepSize": 0.02, "maxIter": 40},
    "covertype": {"stepSize": 0.1, "maxIter": 100},
}
C2C = {"c2c, merge": {"engine": "c2c"}, "c2c, vote": {"combine": "vote"}}


def main(spark: SparkSession, name: str) -> None:
    files, rows = Files.from_name(name), []
    train, test = files.load_frames(spark)
    warm_up_rows = train.limit(2000)
    for estimator in (MLlibFM(maxIter=2), FMClassifier(maxIter=1), FMClassifier(maxIter=1, engine="c2c")):
        estimator.fit(warm_up_rows).transform(warm_up_rows).collect()  # Compiles, and starts Python's workers.

    def measure_fit(method: str, estimator):
        model, seconds = measure_time(lambda: estimator.fit(train))
        rows.append({name: method, "seconds": seconds, **compute_metrics(model.transform(test))})
        return model

    def fit_until_target(method: str, target: float, **params) -> None:
        """Record the first of increasingly long fits that reaches the log loss `target`."""
        for passes in (1, 2, 4, 8):
            measure_fit(f"{method} (maxIter={passes})", FMClassifier(**params | {"maxIter": passes}))
            if rows[-1]["log loss"] <= target:
                return
            last = rows.pop()
        rows.append(last | {name: f"MISSED: {last[name]}"})

    mllib_model = measure_fit("MLlib", MLlibFM(seed=0, **MLLIB[name]))
    sparkfm_model = measure_fit("auto, defaults", FMClassifier())
    mllib, best = rows
    fit_until_target("auto, to MLlib's loss", mllib["log loss"])
    fit_until_target("auto, to within 3% of its best", 1.03 * best["log loss"])
    measure_fit("c2c, merge, defaults", FMClassifier(engine="c2c"))
    for method, params in C2C.items():
        fit_until_target(f"{method}, to MLlib's loss", mllib["log loss"], **params)
    print_table([row | {"times MLlib's speed": mllib["seconds"] / row["seconds"]} for row in rows])

    def time_transform(model) -> float:
        return min(measure_time(model.transform(train).selectExpr("sum(prediction)").collect)[1] for _ in range(2))

    print_table(
        [
            {"transform of the training rows": n, "seconds": time_transform(m)}
            for n, m in (("MLlib", mllib_model), ("sparkfm", sparkfm_model))
        ]
    )


if __name__ == "__main__":
    session = start_spark()
    for data_name in sys.argv[1:] or NAMES:
        main(session, data_name)
        session.catalog.clearCache()
