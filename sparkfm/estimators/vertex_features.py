"""The parameters `userFeatures` and `itemFeatures`, whose columns are typed as a factorization machine's."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql.types import DataType

from sparkfm.algorithms.fm.encoding.encoder import get_input_columns
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import build_column_specs, build_field_columns
from sparkfm.estimators.mf.input_schema import create_id_spec
from sparkfm.estimators.mf.ratings import nullify_invalid_array, nullify_invalid_column
from sparkfm.spark.arrow import collect_if_small
from sparkfm.spark.frames import Frame, Table, find_column, get_column, get_column_values
from sparkfm.spark.local_frame import LocalFrame, is_local_table

ID_NAME = "_sparkfm_id"


def open_features(source: Any, side: int, id_name: str, required_names: Sequence[str] = ()) -> Frame:
    frame = LocalFrame(source) if is_local_table(source) else source
    for name in (id_name, *required_names):
        if find_column(frame, name) is None:
            raise InputError(
                f"{SIDE_NAMES[side]}Features has no column {name!r}. Add it, or rename one of: "
                f"{', '.join(frame.columns)}."
            )
    return frame


def build_feature_specs(frame: Frame, id_name: str, min_count: int, bucket_count: int = 0) -> list[FieldSpec]:
    """Return the fields of every column but `id_name`."""
    names = [name for name in frame.columns if name != find_column(frame, id_name)]
    return [spec for name in names for spec in build_column_specs(frame, name, False, min_count, bucket_count)]


def select_feature_rows(frame: Frame, side: int, id_name: str, id_type: DataType, specs: Sequence[FieldSpec]) -> Table:
    """Return the ids, which are checked, as `ID_NAME`, and the fields' columns. A small DataFrame is collected."""
    role, names = SIDE_NAMES[side], get_input_columns(specs)
    id_spec = create_id_spec(frame, role, id_name, f"{role}Col", id_type)
    rows: Any
    if isinstance(frame, LocalFrame):
        ids = nullify_invalid_array(id_spec, get_column_values(frame, id_name))
        rows = pa.table([ids, *(get_column_values(frame, name) for name in names)], [ID_NAME, *names])
    else:
        rows = frame.select(nullify_invalid_column(id_spec), *build_field_columns(specs, frame)).toDF(ID_NAME, *names)
        rows = rows if (table := collect_if_small(rows)) is None else table
    count = rows[ID_NAME].null_count if isinstance(rows, pa.Table) else rows.where(get_column(ID_NAME).isNull()).count()
    if count:
        raise InputError(
            f"Column {id_name!r} of {role}Features {id_spec.problem} in {count:,} rows. Drop or repair them."
        )
    return rows
