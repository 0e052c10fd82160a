"""The trained sign predictor."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.estimators.fm.model import FMBaseModel
from sparkfm.estimators.fm.validation import validate_values
from sparkfm.estimators.signs.features import GraphFeatures, add_vertex_keys, get_edges_and_vertices
from sparkfm.estimators.signs.params import SignParams
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Table, get_column

_GRAPH_TABLES = ("graph", "vertices")
_GRAPH_WIDTH = 4  # 32-bit values per edge, from which loading estimates whether a table fits the driver


class SignPredictorModel(FMBaseModel, SignParams):
    """`transform` adds `rawPrediction`, `probability` (negative, then positive) and `prediction` (-1 or 1).

    The model stores the graph that it was fitted on, so it needs only the pairs, and their `edgeCols`.
    """

    _accepts_frames = True
    _features: GraphFeatures

    def _transform(self, dataset: Any) -> DataFrame:
        pairs, _ = get_edges_and_vertices(dataset)
        keyed = add_vertex_keys(pairs, self)
        rows = self._features.add_features(keyed)
        outputs = self._build_outputs(rows)
        # The structural features are valid by construction, and too expensive to compute twice.
        fields = [field for field in self._get_predictor().encoder.fields if field.spec.field_type != "packed"]
        validate_values(Encoder(fields), replace(self._features, graph=None).add_features(keyed))
        return rows.select(*map(get_column, pairs.columns), *outputs)

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        attributes, tables = super()._serialize_state()
        features = self._features
        graph_tables = {"graph": features.graph, "vertices": features.vertices}
        tables |= {name: table for name, table in graph_tables.items() if table is not None}
        return {
            **attributes,
            "width": _GRAPH_WIDTH,
            "groups": features.group_count,
            "vertexNames": features.vertex_names,
        }, tables

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        fm_tables = {name: as_table(table) for name, table in tables.items() if name not in _GRAPH_TABLES}
        super()._deserialize_state(attributes, fm_tables, spark)
        self._features = GraphFeatures(
            tables.get("graph"), attributes["groups"], tables.get("vertices"), attributes["vertexNames"]
        )
