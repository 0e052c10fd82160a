"""The three public data sets as the same sparse features for every tool, split 80/20 at random."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import OneHotEncoder, minmax_scale

from benchmarks.harness import PUBLIC_DATA_DIRECTORY

NAMES = ("criteo", "epinions", "covertype")
_CACHE_DIRECTORY = Path(__file__).parents[1] / "out" / "benchmarks"
Matrix = scipy.sparse.csr_matrix


def _load_criteo() -> tuple[Matrix, np.ndarray]:
    """Encode integers in logarithmic buckets, and pool values with fewer than 5 rows."""
    table = pd.read_csv(PUBLIC_DATA_DIRECTORY / "criteo/sample.tsv.gz", sep="\t", header=None)
    labels, counts = table.pop(0).to_numpy(), table.columns[:13]
    table[counts] = table[counts].mask(table[counts] > 2, np.floor(np.log(table[counts].clip(1)) ** 2) + 3)
    return OneHotEncoder(min_frequency=5).fit_transform(table.astype(str)), labels


def _load_epinions() -> tuple[Matrix, np.ndarray]:
    table = pd.read_csv(PUBLIC_DATA_DIRECTORY / "epinions/soc-sign-epinions.txt.gz", sep="\t", header=None, comment="#")
    return OneHotEncoder().fit_transform(table[[0, 1]]), table[2].to_numpy() > 0


def _load_covertype() -> tuple[Matrix, np.ndarray]:
    table = pd.read_parquet(PUBLIC_DATA_DIRECTORY / "covertype/parquet")
    labels = table.pop("Cover_Type").to_numpy() == 2
    return Matrix(minmax_scale(table).round(5)), labels


@dataclass(frozen=True)
class Files:
    train: str
    test: str
    features: int

    @classmethod
    def from_name(cls, name: str) -> "Files":
        """Return the files of a data set. They are written on first use, and cached."""
        train, test, width = (_CACHE_DIRECTORY / f"{name}.{part}" for part in ("train", "test", "features"))
        if not width.exists():
            matrix, labels = {"criteo": _load_criteo, "epinions": _load_epinions, "covertype": _load_covertype}[name]()
            order = np.random.default_rng(0).permutation(len(labels))
            _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            for path, rows in zip((train, test), np.split(order, [len(order) * 4 // 5]), strict=True):
                dump_svmlight_file(matrix[rows], labels[rows].astype(int), str(path), zero_based=False)
            width.write_text(str(matrix.shape[1]))
        return cls(str(train), str(test), int(width.read_text()))

    def load_frames(self, spark: SparkSession) -> list[DataFrame]:
        """Train and test, cached, with a partition for each core."""
        cores = spark.sparkContext.defaultParallelism
        read = (spark.read.load(path, "libsvm", numFeatures=self.features) for path in (self.train, self.test))
        frames = [frame.repartition(cores).cache() for frame in read]
        for frame in frames:
            frame.count()
        return frames


def compute_metrics(scored: DataFrame) -> dict[str, float]:
    probability = vector_to_array("probability")[1]
    likelihood = F.greatest(F.when(F.col("label") > 0, probability).otherwise(1 - probability), F.lit(1e-15))
    loss, accuracy = scored.select(
        F.avg(-F.log(likelihood)), F.avg((F.col("prediction") == F.col("label")).cast("int"))
    ).collect()[0]
    return {"log loss": loss, "accuracy": accuracy}
