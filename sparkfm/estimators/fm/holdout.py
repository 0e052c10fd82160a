"""A random holdout of a factorization machine's rows that keeps the copies of a row on one side."""

from collections.abc import Sequence
from functools import cache

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType

from sparkfm.algorithms.fm.duplicates import (
    FAN_OUT_SAMPLE_ROWS,
    MAX_COPY_FRACTION,
    MIN_FAN_OUT_COLUMNS,
    Duplication,
    detect_duplication,
    find_joined_column,
)
from sparkfm.estimators.holdout import split_at_random
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import get_column, get_column_type

_HASH, _KEY = "_sparkfm_feature_hash", "_sparkfm_split_key"
_MAX_SAMPLE_ROWS = 200_000


def split_examples(
    rows: DataFrame, feature_names: Sequence[str], label_name: str, fraction: float, seed: int
) -> tuple[DataFrame, DataFrame]:
    """Return (train, test). Equal rows that are independent events may land on either side."""
    features, label = list(map(get_column, feature_names)), get_column(label_name)
    row_count = cache(rows.count)
    if (
        len(features) >= MIN_FAN_OUT_COLUMNS
        and (joined := _find_joined_column(rows, features, label, row_count())) is not None
    ):
        del features[joined]
    hashed = rows.withColumn(_HASH, _hash_values(features))
    duplication = Duplication()
    # With one scalar feature, a value absent from training is unpredictable.
    if len(features) > 1 or not isinstance(get_column_type(rows, feature_names[0], "inputCols"), AtomicType):
        distinct_rows = hashed.groupBy(_HASH, label.cast("double").alias("label")).count()
        sample = to_arrow(distinct_rows.orderBy(_HASH, "label").limit(_MAX_SAMPLE_ROWS))
        duplication = detect_duplication(*(values.to_numpy() for values in sample.columns))
    equal_rows = Window.partitionBy(_HASH, label).orderBy(F.xxhash64(*map(get_column, rows.columns)))
    copy_count = F.when(label > 0, duplication.copy_counts[1]).otherwise(duplication.copy_counts[0])
    key = F.xxhash64(_HASH, label, F.floor((F.row_number().over(equal_rows) - 1) / copy_count))
    if duplication.groups_by_features:
        is_grouped = F.count("*").over(Window.partitionBy(_HASH)) <= MAX_COPY_FRACTION * row_count()
        key = F.when(is_grouped, F.col(_HASH)).otherwise(key)
    train, test = split_at_random(hashed.withColumn(_KEY, key), fraction, [_KEY], seed)
    return train.drop(_HASH, _KEY), test.drop(_HASH, _KEY)


def _hash_values(columns: Sequence[Column]) -> Column:
    return F.xxhash64(*columns, *map(F.isnull, columns))  # xxhash64 skips nulls.


def _find_joined_column(rows: DataFrame, features: list[Column], label: Column, row_count: int) -> int | None:
    hashes = F.array(*(F.xxhash64(F.lit(index), value, F.isnull(value)) for index, value in enumerate(features)))
    hashed = rows.select(hashes.alias("hashes"), label.cast("double").alias("label"))
    row_hash = F.aggregate("hashes", F.lit(0).cast("long"), lambda left, right: left.bitwiseXOR(right))
    entries = hashed.withColumn("row", row_hash).select("row", "label", F.posexplode("hashes").alias("column", "value"))
    sample = entries.withColumn("hash", F.expr("row ^ value")).where(
        F.pmod("hash", F.lit(max(row_count, 1))) < FAN_OUT_SAMPLE_ROWS  # complete groups
    )
    groups = to_arrow(sample.groupBy("column", "hash", "label").agg(F.count_distinct("row")))
    return find_joined_column(*(values.to_numpy() for values in groups.columns))
