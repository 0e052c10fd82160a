"""MLlib's saved `ALSModel` as a model of ratings with zero biases, whose predictions are not clipped."""

from typing import Any

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.graph import SIDES
from sparkfm.algorithms.mf.metadata import MLLIB_SOLVER, ModelMetadata
from sparkfm.algorithms.mf.serialization import serialize_metadata
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.algorithms.mf.tables import get_factor_schema, upgrade_factor_table
from sparkfm.data.arrow import to_list_array, to_matrix


def convert_factor_table(rank: int, side: int, table: pa.Table) -> pa.Table:
    """MLlib saves no degrees, so each id counts as one rating."""
    constants = np.tile(FactorSpace(rank).make_vector(side, 0, 0, 1)[rank : rank + 2], (len(table), 1))
    features = np.hstack([to_matrix(table["features"], rank), constants.astype(np.float32)])
    history = {"degree": np.ones(len(table), np.int64), "ratingSum": np.zeros(len(table))}
    converted = upgrade_factor_table(pa.table({"id": table["id"], "features": to_list_array(features), **history}))
    return converted.cast(get_factor_schema(table["id"].type))


def create_saved_attributes(rank: int, sizes: list[int], moments: list[np.ndarray]) -> dict[str, Any]:
    """Return the attributes that a `MatrixFactorizationModel` saves. `moments` are each side's feature moments."""
    space = FactorSpace(rank)
    cold_features = [moments[side][rank + 1 - side] for side in SIDES]  # The means, since that coordinate is 1.
    learned, _ = serialize_metadata(ModelMetadata(space, MLLIB_SOLVER, 0, 0, cold_features, [], SolverState()))
    return {"learned": learned, "sizes": sizes, "history": [], "engine": MLLIB_SOLVER, "width": space.dimension}
