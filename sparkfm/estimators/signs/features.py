"""The graph and vertex attributes of a sign model, and the FM features that they give a pair of vertices."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.fm.defaults import STRUCTURE_STD
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.engines.cost_model import MAX_BROADCAST_EDGES
from sparkfm.engines.model_sharing import share_once
from sparkfm.engines.signs import (
    SOURCE,
    STRUCTURE,
    TARGET,
    add_structure,
    build_signed_graph,
    hash_vertex_ids,
    join_structure,
)
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import build_column_specs, infer_field_types
from sparkfm.estimators.mf.ratings import get_id_column
from sparkfm.estimators.signs.params import SignParams
from sparkfm.spark.frames import Table, as_frame, get_column, get_column_type

_KEY = "key"
_MIN_COUNT = 2


def get_edges_and_vertices(dataset: Any) -> tuple[DataFrame, DataFrame | None]:
    is_graph = hasattr(type(dataset), "edges")
    return (dataset.edges, dataset.vertices) if is_graph else (dataset, None)


def get_endpoint_ids(edges: DataFrame, params: SignParams) -> list[Column]:
    return [get_id_column(edges, params.get_value(param_name), param_name) for param_name in ("srcCol", "dstCol")]


def add_vertex_keys(edges: DataFrame, params: SignParams) -> DataFrame:
    source, target = map(hash_vertex_ids, get_endpoint_ids(edges, params))
    return edges.select("*", source.alias(SOURCE), target.alias(TARGET))


def select_vertex_attributes(vertices: DataFrame, names: list[str]) -> DataFrame:
    """Return the vertex keys and the columns `names`, numbered, since Parquet rejects some names."""
    key = hash_vertex_ids(get_id_column(vertices, "id", "the name of the vertices' id column"))
    for name in names:
        infer_field_types(name, get_column_type(vertices, name, "vertexCols"))
    values = (get_column(name).alias(f"value{index}") for index, name in enumerate(names))
    return vertices.select(key.alias(_KEY), *values)


def require_unique_vertices(attributes: DataFrame) -> None:
    if not attributes.groupBy(_KEY).count().where("count > 1").isEmpty():
        raise InputError("The vertices have repeated or null ids. Each vertex needs exactly one row.")


def _format_endpoint_column(endpoint: str, name: str) -> str:
    return f"{endpoint}.{name}"


@dataclass(frozen=True, eq=False)
class GraphFeatures:
    """A table is None if the model does not use it."""

    graph: Table | None
    group_count: int
    vertices: Table | None
    vertex_names: list[str]

    def add_features(self, keyed: DataFrame) -> DataFrame:
        """Add the structural features and vertex attributes of each pair. The number of rows is unchanged."""
        spark, rows = keyed.sparkSession, keyed
        if isinstance(self.graph, pa.Table) and self.graph.num_rows <= MAX_BROADCAST_EDGES:
            rows = add_structure(rows, share_once(spark, self, partial(build_signed_graph, self.graph)))
        elif self.graph is not None:
            rows = join_structure(rows, as_frame(spark, self.graph), self.group_count)
        if self.vertices is not None:
            vertices = as_frame(spark, self.vertices)
            for endpoint in (SOURCE, TARGET):
                values = (
                    F.col(f"value{index}").alias(_format_endpoint_column(endpoint, name))
                    for index, name in enumerate(self.vertex_names)
                )
                rows = rows.join(vertices.select(F.col(_KEY).alias(endpoint), *values), endpoint, "left")
        return rows

    def build_specs(self, rows: DataFrame, params: SignParams) -> list[FieldSpec]:
        specs = [FieldSpec(endpoint, "category", _MIN_COUNT) for endpoint in (SOURCE, TARGET)]
        if self.graph is not None:
            specs.append(FieldSpec(STRUCTURE, "packed", target_std=STRUCTURE_STD))
        source_names = {name: name for name in params.get_value("edgeCols") or []}
        source_names |= {
            _format_endpoint_column(endpoint, name): name for name in self.vertex_names for endpoint in (SOURCE, TARGET)
        }
        categorical = params.get_value("categoricalCols") or []
        for name, source_name in source_names.items():
            specs += build_column_specs(rows, name, source_name in categorical, _MIN_COUNT)
        return specs
