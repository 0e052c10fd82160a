"""Structural features of pairs of vertices, computed on the executors with DataFrame operations.

A small graph is broadcast to the tasks that process the pairs. Otherwise vertices are hashed into groups, and each
pair belongs to the *cell* of its endpoints' groups. A cell's task receives the edges of each endpoint once. A join of
pairs with their endpoints' edges would cost the square of a vertex's degree.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.signs import POSITIVE, SignedGraph
from sparkfm.engines.cost_model import SIGN_GROUP_EDGES
from sparkfm.kernels.signs import INCOMING, NEGATIVE, UNKNOWN
from sparkfm.spark.resources import prepare_worker
from sparkfm.spark.shared_value import SharedValue

SOURCE, TARGET, STRUCTURE = "_sparkfm_source", "_sparkfm_target", "_sparkfm_structure"


def hash_vertex_ids(ids: Column) -> Column:
    """Hash the ids as text, so that 7 and "7" are one vertex."""
    return F.xxhash64(ids.cast("string"))


def build_edge_table(edges: DataFrame, sign: Column) -> DataFrame:
    """Return one edge for each ordered pair of distinct vertices, with the majority sign of its rows."""
    sign_sum = F.sum(sign)
    edge_type = F.when(sign_sum > 0, POSITIVE).when(sign_sum < 0, NEGATIVE).otherwise(UNKNOWN).cast("tinyint")
    return edges.where(F.col(SOURCE) != F.col(TARGET)).groupBy(SOURCE, TARGET).agg(edge_type.alias("type"))


def build_signed_graph(graph: pa.Table) -> SignedGraph:
    return SignedGraph.from_edges(*(graph[name].to_numpy() for name in (SOURCE, TARGET, "type")))


def select_group_count(edge_count: int) -> int:
    return max(1, math.ceil(edge_count / SIGN_GROUP_EDGES))


def add_structure(rows: DataFrame, graph: SharedValue) -> DataFrame:
    """Add STRUCTURE, a binary vector of float16, to rows with the columns SOURCE and TARGET, from a `SignedGraph`."""

    def compute_batch(sources: pd.Series, targets: pd.Series) -> pd.Series:
        prepare_worker()
        return pd.Series(_pack_features(graph.value, sources, targets))

    functions: Any = F
    return rows.select("*", functions.pandas_udf(compute_batch, "binary")(SOURCE, TARGET).alias(STRUCTURE))


def join_structure(rows: DataFrame, graph: DataFrame, group_count: int) -> DataFrame:
    """Add STRUCTURE as `add_structure` does, from the result of `build_edge_table`."""
    first, second = (F.pmod(F.col(end), F.lit(group_count)) for end in (SOURCE, TARGET))
    cell = F.least(first, second) * group_count + F.greatest(first, second)
    pairs = rows.select(SOURCE, TARGET).distinct().withColumn("cell", cell)
    endpoints = rows.select(cell.alias("vertex_cell"), F.explode(F.array(SOURCE, TARGET)).alias("vertex")).distinct()
    outgoing = graph.select(F.col(SOURCE).alias("vertex"), F.col(TARGET).alias("neighbor"), "type")
    incoming = graph.select(TARGET, SOURCE, (F.col("type") + INCOMING).cast("tinyint"))
    edges = outgoing.union(incoming).join(endpoints, "vertex")
    schema = f"{SOURCE} long, {TARGET} long, {STRUCTURE} binary"
    features = pairs.groupBy("cell").cogroup(edges.groupBy("vertex_cell")).applyInPandas(_compute_cell, schema)
    return rows.join(features, [SOURCE, TARGET], "left")


def _compute_cell(pairs: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    graph = SignedGraph(*(edges[name].to_numpy(np.int64) for name in ("vertex", "neighbor", "type")))
    return pairs[[SOURCE, TARGET]].assign(**{STRUCTURE: _pack_features(graph, pairs[SOURCE], pairs[TARGET])})


def _pack_features(graph: SignedGraph, sources: pd.Series, targets: pd.Series) -> np.ndarray:
    if sources.empty:
        return np.empty(0, object)
    features = graph.compute_pair_features(sources.to_numpy(), targets.to_numpy())
    packed = pa.Array.from_buffers(pa.binary(features[0].nbytes), len(features), [None, pa.py_buffer(features)])
    return packed.to_numpy(zero_copy_only=False)
