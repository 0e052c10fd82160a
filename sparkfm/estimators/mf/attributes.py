"""Validation of `userFeatures` and `itemFeatures`, and their conversion to an `AttributeTable`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from sparkfm.algorithms.fm.encoding.encoder import get_input_columns
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.attributes import AttributeEncoder, AttributeTable
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.data.hashing import hash_ids
from sparkfm.errors import InputError
from sparkfm.estimators.vertex_features import ID_NAME, build_feature_specs, open_features, select_feature_rows
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Frame, Table, get_column


def _select_rows(frame: Frame, side: int, id_name: str, id_type: DataType, specs: Sequence[FieldSpec]) -> Table:
    rows = select_feature_rows(frame, side, id_name, id_type, specs)
    for repeated_id, count in _find_repeated_id(rows):
        raise InputError(
            f"{SIDE_NAMES[side]}Features lists {id_name}={repeated_id!r} {count} times. Give each id one row, and put "
            "several values of an attribute in an array."
        )
    return rows


def _find_repeated_id(rows: Table) -> Sequence[Any]:
    """Return at most one (id, row count)."""
    if not isinstance(rows, pa.Table):
        return rows.groupBy(ID_NAME).count().where(F.col("count") > 1).take(1)
    ids, counts = pc.value_counts(rows[ID_NAME]).flatten()
    repeated = np.flatnonzero(counts.to_numpy() > 1)[:1]
    return list(zip(ids.take(repeated).to_pylist(), counts.take(repeated).to_pylist(), strict=True))


def _sample_rows(rows: Any) -> pa.Table:
    """Sample by the ids' hashes, so that the encoder is the same in memory and in Spark."""
    is_table = isinstance(rows, pa.Table)
    stride = max(1, math.ceil((len(rows) if is_table else rows.count()) / defaults.ATTRIBUTE_SAMPLE_ROWS))
    if is_table:
        return rows.filter(hash_ids(rows[ID_NAME].combine_chunks()).view(np.int64) % stride == 0).sort_by(ID_NAME)
    ids = get_column(ID_NAME)
    hashes = F.xxhash64(ids if isinstance(rows.schema[ID_NAME].dataType, StringType) else ids.cast("long"))
    return as_table(rows.where(F.pmod(hashes, F.lit(stride)) == 0)).sort_by(ID_NAME)


def load_attributes(source: Any, side: int, id_name: str, id_type: DataType) -> AttributeTable:
    """Fit an encoder on a DataFrame or table in which every column but `id_name` is an attribute."""
    frame = open_features(source, side, id_name)
    specs = build_feature_specs(frame, id_name, defaults.MIN_ATTRIBUTE_COUNT)
    rows = _select_rows(frame, side, id_name, id_type, specs)
    if not (specs and len(sample := _sample_rows(rows))):
        raise InputError(
            f"{SIDE_NAMES[side]}Features has no {'rows' if specs else f'column other than {id_name!r}'}. "
            "Add attributes, or leave it unset."
        )
    return AttributeTable(rows, AttributeEncoder.from_sample(specs, sample))


def select_attribute_rows(source: Any, side: int, id_name: str, id_type: DataType, encoder: AttributeEncoder) -> Table:
    """Return the rows of `source` as a trained model's `encoder` takes them."""
    specs = encoder.encoder.specs
    return _select_rows(open_features(source, side, id_name, get_input_columns(specs)), side, id_name, id_type, specs)
