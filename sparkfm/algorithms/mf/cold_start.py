"""Vectors for ids that have attributes and no ratings."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.attributes import AttributeEncoder
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.tables import get_factor_schema
from sparkfm.data.arrow import to_list_array


@dataclass(frozen=True)
class AttributeModel:
    encoder: AttributeEncoder
    coefficients: np.ndarray  # The first row is the intercept.
    mean_vector: np.ndarray  # the prediction for the mean attributes
    explained_fraction: float  # of the variance of the factors

    def predict_factor_table(self, space: FactorSpace, side: int, rows: pa.Table) -> pa.Table:
        """Return the factor table of `rows`, whose first column has the ids."""
        vectors = self.encoder.encode_rows(rows) @ self.coefficients[1:] + self.coefficients[0]
        ids, zeros = rows.column(0), np.zeros(len(rows), np.int64)
        schema = get_factor_schema(ids.type)
        columns = [ids, to_list_array(space.to_features(side, vectors)), zeros, zeros, zeros, pa.nulls(len(rows))]
        return pa.table(columns, schema.names).cast(schema)
