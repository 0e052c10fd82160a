"""SignPredictor beside its baselines: python -m benchmarks.signs quality|speed [bitcoin-otc|epinions]"""

import sys
import tempfile

import numpy as np
import pandas as pd
from pyspark.ml.classification import FMClassifier as MLlibFM
from pyspark.ml.feature import OneHotEncoder, VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.fm import MLLIB
from benchmarks.fm_data import PUBLIC_DATA_DIRECTORY
from benchmarks.harness import measure_time, print_table, start_spark
from sparkfm import SignPredictor
from sparkfm.algorithms.signs import POSITIVE, SignedGraph
from sparkfm.cli.commands.predict_signs import PredictSigns
from sparkfm.kernels import signs

FILES = {"bitcoin-otc": ("soc-sign-bitcoinotc.csv.gz", ","), "epinions": ("soc-sign-epinions.txt.gz", "\t")}


def read_edges(name: str) -> pd.DataFrame:
    file, separator = FILES[name]
    table = pd.read_csv(PUBLIC_DATA_DIRECTORY / name / file, sep=separator, comment="#", header=None, usecols=range(3))
    return table.set_axis(["src", "dst", "truth"], axis=1).assign(truth=lambda t: np.sign(t.truth))


def mask_signs(edges: pd.DataFrame, seed: int) -> pd.DataFrame:
    return edges.assign(sign=edges.truth * (np.random.default_rng(seed).random(len(edges)) >= 0.2))


def compute_metrics(method: str, truth: pd.Series, probabilities: np.ndarray) -> dict:
    positive, predicted_positive = truth > 0, probabilities > 0.5
    return {
        "method": method,
        "AUC": roc_auc_score(positive, probabilities),
        "macro-F1": f1_score(positive, predicted_positive, average="macro"),
        "accuracy": accuracy_score(positive, predicted_positive),
    }


def evaluate_predictor(method: str, frame: DataFrame, **params) -> dict:
    scored = SignPredictor(**params).fit(frame).transform(frame.where("sign = 0"))
    scored = scored.select("truth", vector_to_array("probability")[1].alias("probability")).toPandas()
    return compute_metrics(method, scored.truth, scored.probability)


def evaluate_regression(edges: pd.DataFrame) -> dict:
    links, labeled = edges[edges.src != edges.dst], edges.sign != 0
    types = np.select([links.sign > 0, links.sign < 0], [POSITIVE, signs.NEGATIVE], signs.UNKNOWN)
    graph = SignedGraph.from_edges(links.src.to_numpy(), links.dst.to_numpy(), types)
    features = graph.compute_pair_features(edges.src.to_numpy(), edges.dst.to_numpy()).astype(np.float32)
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky")).fit(
        features[labeled], edges.sign[labeled]
    )
    return compute_metrics(
        "logistic regression on the structure", edges.truth[~labeled], model.predict_proba(features[~labeled])[:, 1]
    )


def create_frame(spark: SparkSession, edges: pd.DataFrame, directory: str) -> DataFrame:
    edges.to_parquet(f"{directory}/edges.parquet", row_group_size=len(edges) // 2 + 1)
    return spark.read.parquet(f"{directory}/edges.parquet")


def measure_quality(spark: SparkSession, name: str, directory: str) -> None:
    edges, rows = read_edges(name), []
    for seed in range(5):
        masked = mask_signs(edges, seed)
        frame, truth = create_frame(spark, masked, directory), masked.truth[masked.sign == 0]
        rows += [
            evaluate_predictor("SignPredictor", frame),
            evaluate_predictor("ids only", frame, structure=False),
            evaluate_regression(masked),
            compute_metrics("majority class", truth, np.full(len(truth), np.mean(masked.sign[masked.sign != 0] > 0))),
        ]
    shuffled = mask_signs(edges.assign(truth=np.random.default_rng(0).permutation(edges.truth)), 0)
    rows.append(
        evaluate_predictor("SignPredictor, signs shuffled (one split)", create_frame(spark, shuffled, directory))
    )
    print_table(pd.DataFrame(rows).groupby("method", sort=False).mean().reset_index().to_dict("records"))


def measure_speed(spark: SparkSession, name: str, directory: str) -> None:
    edges, rows = mask_signs(read_edges(name), 0), []
    others = np.random.default_rng(0).choice(edges.dst.max() + 100_000, 100_000, replace=False)
    hub = mask_signs(pd.DataFrame({"src": -1, "dst": others, "truth": np.where(others % 5, 1, -1)}), 0)
    # The first run also pays for a cold JVM, so the hub is compared with the second.
    for method, table in (("job, first run", edges), ("job", edges), ("job, with a hub", pd.concat([edges, hub]))):
        table[["src", "dst", "sign"]].to_csv(f"{directory}/edges.gz", sep="\t", header=False, index=False)
        arguments = ["--input", f"{directory}/edges.gz", "--output", f"{directory}/out", "--overwrite"]
        code, seconds = measure_time(lambda arguments=arguments: PredictSigns().main(arguments))
        assert code == 0
        rows.append({"work": f"{method}: from file to predictions", "seconds": seconds})
    labeled = create_frame(spark, edges[edges.sign != 0], directory).withColumn(
        "label", (F.col("sign") > 0).cast("int")
    )
    encoded = (
        OneHotEncoder(inputCols=["src", "dst"], outputCols=["a", "b"], dropLast=False).fit(labeled).transform(labeled)
    )
    ids = VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(encoded).select("features", "label")
    ids = ids.repartition(spark.sparkContext.defaultParallelism).cache()
    ids.count()
    rows.append(
        {
            "work": "MLlib's FM: fit on ids alone",
            "seconds": measure_time(lambda: MLlibFM(**MLLIB["epinions"]).fit(ids))[1],
        }
    )
    print_table(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        {"quality": measure_quality, "speed": measure_speed}[sys.argv[1]](
            start_spark(), (*sys.argv[2:], "epinions")[0], temporary_directory
        )
