"""The tables of a model and of a checkpoint."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.data.arrow import find_indices, to_matrix
from sparkfm.kernels.mf.dense import compute_gram

TABLE_NAMES = ("userFactors", "itemFactors")


def get_factor_schema(id_type: pa.DataType) -> pa.Schema:
    """The columns after `features` serve warm starts and fold-in. Only items may have an `embedding`."""
    history = {"degree": pa.int64(), "ratingSum": pa.float64(), "minNeighborHash": pa.int64()}
    return pa.schema(
        {"id": id_type, "features": pa.list_(pa.float32()), **history, "embedding": pa.list_(pa.float32())}
    )


def upgrade_factor_table(table: pa.Table) -> pa.Table:
    """Add the columns that are absent, as in format 1, as nulls."""
    for field in get_factor_schema(table["id"].type):
        if field.name not in table.column_names:
            table = table.append_column(field.name, pa.nulls(len(table), field.type))
    return table


def is_listed(ids: pa.ChunkedArray, vocabulary: pa.ChunkedArray) -> np.ndarray:
    return find_indices(ids, pc.unique(vocabulary)) >= 0


def select_rated_ids(table: pa.Table) -> pa.ChunkedArray:
    """Return the ids of a factor table, except those whose vectors are from their attributes alone."""
    return table["id"].filter(pc.greater(table["degree"], 0))


def take_rows_by_id(table: pa.Table, ids: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return the first row of `table` for each of `ids`, or a row of nulls."""
    indices = find_indices(ids, table["id"].combine_chunks())
    return table.take(pa.array(indices, mask=indices < 0))


def concatenate_factor_tables(known: pa.Table, added: pa.Table) -> pa.Table:
    known = known.select(added.column_names)
    try:
        return pa.concat_tables([known, added.cast(known.schema)])
    except pa.ArrowInvalid:  # An added id exceeds the integer type of the others.
        return pa.concat_tables([known.cast(added.schema), added])


def to_matrix_or_zeros(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    matrix = np.zeros((len(lists), width), np.float32)
    matrix[lists.is_valid().to_numpy()] = to_matrix(lists.drop_null(), width)
    return matrix


def get_state_schema(id_type: pa.DataType) -> pa.Schema:
    return pa.schema({"id": id_type, "state": pa.list_(pa.float32())})


def sum_feature_moments(table: pa.Table, dimension: int) -> np.ndarray:
    """Return the sum of `features * features'` over the edges of a factor table's ids."""
    return compute_gram(to_matrix(table["features"], dimension) * np.sqrt(table["degree"].to_numpy())[:, None])


def compute_feature_moments(table: pa.Table, dimension: int) -> np.ndarray:
    """Return the mean of `features * features'` over those edges."""
    return sum_feature_moments(table, dimension) / table["degree"].to_numpy().sum()
