"""Ratings for the benchmarks of matrix factorization, and how their results are scored."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow.parquet
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession

from benchmarks import synthetic
from benchmarks.harness import PUBLIC_DATA_DIRECTORY
from sparkfm.estimators.holdout import split_at_random

#: rows, users, items
SHAPES = {"1M": (10**6, 7000, 3000), "10M": (10**7, 70_000, 10_700), "100M": (10**8, 480_000, 17_800)}


def load_public_ratings(name: str) -> pd.DataFrame:
    if name == "jester":
        matrix = pd.read_csv(PUBLIC_DATA_DIRECTORY / "jester/jester-data-1.csv.gz", header=None).values[:, 1:]
        user, item = np.nonzero(matrix != 99)
        return pd.DataFrame({"user": user, "item": item, "rating": matrix[user, item]})
    path, separator = {"movielens": ("ml-latest-small/ratings.csv", ","), "lastfm": ("lastfm/user_artists.dat", "\t")}[
        name
    ]
    return (
        pd.read_csv(PUBLIC_DATA_DIRECTORY / path, sep=separator)
        .iloc[:, :3]
        .set_axis(["user", "item", "rating"], axis=1)
    )


@contextmanager
def write_synthetic_split(rows: int, users: int, items: int, **options: float) -> Iterator[str]:
    """Yield a temporary directory with `train` and `test`, split 90/10."""
    with tempfile.TemporaryDirectory() as directory:
        parts = max(2, rows // 5_000_000)
        for part in range(parts):
            table = synthetic.generate_ratings(rows // parts, users, items, part=part, **options)
            for name, split in (("train", table[len(table) // 10 :]), ("test", table[: len(table) // 10])):
                os.makedirs(f"{directory}/{name}", exist_ok=True)
                pyarrow.parquet.write_table(split, f"{directory}/{name}/{part}.parquet")
        yield directory


def cache_frames(*frames: DataFrame) -> list[DataFrame]:
    for frame in frames:
        frame.cache().count()
    return list(frames)


def read_synthetic_split(spark: SparkSession, directory: str) -> list[DataFrame]:
    return cache_frames(*(spark.read.parquet(f"{directory}/{name}") for name in ("train", "test")))


def load_public_split(
    spark: SparkSession, name: str, holdout: float = 0.1, drop_cold_start: bool = True
) -> list[DataFrame]:
    with tempfile.TemporaryDirectory() as directory:
        load_public_ratings(name).to_parquet(f"{directory}/rows.parquet")
        rows = spark.read.parquet(directory).repartition(2).localCheckpoint()
    train, test = split_at_random(rows, holdout, ["user", "item"])
    return cache_frames(
        train, test.join(train, "user", "semi").join(train, "item", "semi") if drop_cold_start else test
    )


def compute_rmse(model, test: DataFrame) -> float:
    scored = model.transform(test).where("NOT isnan(prediction)")
    return scored.selectExpr("sqrt(mean(pow(prediction - rating, 2)))").first()[0]


def create_mllib_als(**params) -> ALS:
    """Create MLlib's ALS with one block per core."""
    return ALS(seed=0, numUserBlocks=os.cpu_count(), numItemBlocks=os.cpu_count(), **params)


def require_native_blas(spark: SparkSession) -> None:
    name = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if name != "JNIBLAS":
        raise SystemExit(f"MLlib would use {name}, which is slower than native BLAS. Install libopenblas0-serial.")
