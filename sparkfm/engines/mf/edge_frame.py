"""Edges and their statistics in Spark SQL, for engines whose rows do not pass through the kernels."""

from dataclasses import replace

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.data.moments import Moments
from sparkfm.data.outliers import ValueHistogram
from sparkfm.spark.compat import to_arrow


def merge_repeated_pairs(ratings: DataFrame) -> DataFrame:
    """Return one row for each pair, by the rules of `build_edges`."""
    weight = "double(weight)" if "weight" in ratings.columns else "1D"
    is_validation = "is_validation" if "is_validation" in ratings.columns else "false"
    return ratings.groupBy(*SIDE_NAMES).agg(
        F.expr(f"float(sum({weight} * rating) / sum({weight})) AS rating"),
        F.expr(f"float(sum({weight} * {weight}) / sum({weight})) AS weight"),
        F.expr(f"bool_or({is_validation}) AS is_validation"),
        F.expr(f"count_if(NOT {is_validation}) AS row_count"),
    )


def _aggregate_bins(edges: DataFrame, name: str, *aggregates: str) -> tuple[ValueHistogram, pd.DataFrame]:
    """Group the edges by the `ValueHistogram` bin of the column `name`."""
    unit = f"pow(2, floor(log2(abs({name}))) - 7)"
    binned = edges.withColumn("bin", F.expr(f"coalesce(signum({name}) * floor(abs({name}) / {unit}) * {unit}, 0D)"))
    bins = to_arrow(
        binned.groupBy("is_validation", "bin").agg(*map(F.expr, ("count(*) AS size", *aggregates)))
    ).to_pandas()
    return ValueHistogram() + ValueHistogram(bins["bin"].to_numpy(), bins["size"].to_numpy()), bins


def summarize_edges(edges: DataFrame) -> RatingSummary:
    sums = [f"sum(weight * pow(rating - bin, {power})) AS sum{power}" for power in range(3)]
    histogram, bins = _aggregate_bins(
        edges, "rating", *sums, "min(rating) AS low", "max(rating) AS high", "sum(row_count) AS row_count"
    )
    summary = RatingSummary(row_count=int(bins["row_count"].sum()), histogram=histogram)
    for b in bins.itertuples():
        moments = Moments(b.sum0, b.bin + b.sum1 / b.sum0, b.sum2 - b.sum1**2 / b.sum0)
        is_valid_validation = b.is_validation and not pd.isna(b.sum1)
        summary += (
            RatingSummary(validation_count=b.size)
            if is_valid_validation
            else RatingSummary(b.size, moments, b.low, b.high)
        )
    return replace(summary, weight_histogram=_aggregate_bins(edges.where("NOT is_validation"), "weight")[0])


def aggregate_vertices(edges: DataFrame, side: int) -> DataFrame:
    """Return each id as `key`, its `total_weight`, and the history columns of a factor table."""
    neighbor = SIDE_NAMES[1 - side]
    hashed = neighbor if dict(edges.dtypes)[neighbor] == "string" else f"bigint({neighbor})"
    return edges.groupBy(F.col(SIDE_NAMES[side]).alias("key")).agg(
        F.expr("count_if(NOT is_validation) AS degree"),
        F.expr("sum(if(is_validation, 0D, rating)) AS ratingSum"),
        F.expr(f"min(if(is_validation, NULL, xxhash64({hashed}))) AS minNeighborHash"),
        F.expr("sum(if(is_validation, 0D, weight)) AS total_weight"),
    )
