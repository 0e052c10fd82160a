"""The parallelism and the hash partitioning of a session, found with public DataFrame calls where necessary."""

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkfm.spark.compat import is_connect, to_arrow


def get_executor_cores(spark: SparkSession) -> int:
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    partitions = spark.range(2**14).select(F.spark_partition_id().alias("index"))  # A range has one for each core.
    return partitions.agg(F.max("index")).collect()[0][0] + 1


def find_partition_keys(spark: SparkSession, partition_count: int) -> list[int]:
    """Return distinct longs, which `repartition(partition_count, key)` sends to different partitions."""
    candidates = spark.range(0, 40 * partition_count, 1, 1).select("id", F.pmod(F.hash("id"), F.lit(partition_count)))
    keys, partitions = (column.to_numpy() for column in to_arrow(candidates).columns)
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(partitions, return_index=True)[1]] = True
    return keys[np.argsort(~is_first, kind="stable")[:partition_count]].tolist()
