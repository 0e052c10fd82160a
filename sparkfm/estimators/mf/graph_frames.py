"""Conversion of ratings and factors to and from a GraphFrame."""

from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.graph import SIDE_NAMES, SIDES
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.engines.mf.graphframes import ENDPOINT_NAMES
from sparkfm.errors import InputError
from sparkfm.estimators.mf.ratings import get_id_column
from sparkfm.spark.frames import find_column, get_column, require_absent
from sparkfm.spark.graphframes_jar import create_graph_frame


def get_graph_ratings(graph: Any, *id_names: str) -> DataFrame:
    """Return the edges. Without a user or an item column, `src` is the user and `dst` the item."""
    edges = graph.edges
    for name, endpoint in zip(id_names, ENDPOINT_NAMES, strict=True):
        edges = edges if find_column(edges, name) else edges.withColumn(name, get_column(endpoint))
    return edges


def to_graph_frame(factors: FactorTables, ratings: DataFrame, *id_names: str) -> Any:
    """Vertex ids are "user:<id>" and "item:<id>", so that a user and an item with one id differ."""
    if id_names == ENDPOINT_NAMES:
        ratings = ratings.withColumnsRenamed(dict(zip(ENDPOINT_NAMES, SIDE_NAMES, strict=True)))
        id_names = SIDE_NAMES
    try:
        require_absent(ratings, ENDPOINT_NAMES, "another name for it")
    except InputError as error:
        raise InputError(f"A graph's edges get the columns src and dst. {error}") from None
    sides, edges = [], ratings
    for side, side_name in zip(SIDES, SIDE_NAMES, strict=True):
        ids = get_id_column(ratings, id_names[side], f"{side_name}Col", factors.get_id_type(side))
        edges = edges.withColumn(ENDPOINT_NAMES[side], F.concat(F.lit(f"{side_name}:"), ids.cast("string")))
        known = factors.get_frame(side, ratings.sparkSession).select("id", "features")
        vertices = known.join(ratings.select(ids.alias("id")).dropna().distinct(), "id", "full")
        sides.append(
            vertices.select(
                F.concat(F.lit(f"{side_name}:"), F.col("id").cast("string")).alias("id"),
                F.lit(side_name).alias("kind"),
                F.col("id").alias(side_name),
                factors.fill_cold_start(side, "features").alias("features"),
            )
        )
    vertices = reduce(lambda users, items: users.unionByName(items, allowMissingColumns=True), sides)
    return create_graph_frame(vertices.select("id", "kind", *SIDE_NAMES, "features"), edges)
