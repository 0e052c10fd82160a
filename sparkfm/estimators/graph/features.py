"""The attributes of a graph recommender's users or items, in the driver."""

from typing import Any

from pyspark.sql.types import DataType

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.attributes import Features
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.estimators.vertex_features import build_feature_specs, open_features, select_feature_rows
from sparkfm.spark.arrow import as_table


def collect_features(source: Any, side: int, id_name: str, id_type: DataType) -> Features:
    """Collect a DataFrame or table in which every column but `id_name` is an attribute. `id_type` is the events'."""
    frame = open_features(source, side, id_name)
    specs = build_feature_specs(frame, id_name, 1, defaults.ATTRIBUTE_BINS)
    return Features(SIDE_NAMES[side], as_table(select_feature_rows(frame, side, id_name, id_type, specs)), specs)
