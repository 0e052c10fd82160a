"""The state of a trained factorization machine, and its saved form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfm.algorithms.fm.inspection import compute_importances, sort_importances
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.serialization import Serialized, deserialize_predictor
from sparkfm.data.arrow import to_list_array, to_matrix
from sparkfm.data.sparse_rows import SparseRows

_IMPORTANCE_SCHEMA = pa.schema([("column", pa.string()), ("otherColumn", pa.string()), ("importance", pa.float64())])


@dataclass(frozen=True, eq=False)
class FMFitResult:
    """A model of format 1 has no `statistics`, `sample` or `saved_importances`."""

    predictor: FMPredictor
    chosen_params: dict[str, Any]
    history: pd.DataFrame
    visits: pd.DataFrame | None
    statistics: np.ndarray | None = None  # for `warm_start`
    sample: SparseRows | None = None  # encoded training rows, which are never saved
    saved_importances: pd.DataFrame | None = None

    @cached_property
    def importances(self) -> pd.DataFrame | None:
        return self.saved_importances if self.sample is None else compute_importances(self.predictor, self.sample)

    def serialize_summary(self) -> Serialized:
        """Return the attributes and tables that are saved in addition to the predictor's."""
        logs = {"history": self.history, "visits": self.visits}
        tables = {
            name: pa.Table.from_pandas(log, preserve_index=False) for name, log in logs.items() if log is not None
        }
        if self.importances is not None:
            tables["importances"] = pa.Table.from_pandas(self.importances, _IMPORTANCE_SCHEMA, preserve_index=False)
        if self.statistics is not None:
            values = self.statistics.reshape(len(self.statistics), -1)
            tables["statistics"] = pa.table({"position": np.arange(len(values)), "values": to_list_array(values)})
        return {"chosen": self.chosen_params}, tables

    @classmethod
    def from_serialized(cls, attributes: dict[str, Any], tables: dict[str, pa.Table]) -> FMFitResult:
        predictor, statistics, importances = deserialize_predictor(attributes, tables), None, None
        history = tables["history"].sort_by("iteration").to_pandas()
        visits = tables["visits"].sort_by("start").to_pandas() if "visits" in tables else None
        if "statistics" in tables:
            values = to_matrix(tables["statistics"].sort_by("position")["values"], -1)
            statistics = values.reshape(len(values), *predictor.label_encoding.output_shape, -1)
        if "importances" in tables:
            importances = sort_importances(tables["importances"].to_pandas())
        chosen = {"factorSize": predictor.rank} | attributes["chosen"]
        return cls(predictor, chosen, history, visits, statistics, saved_importances=importances)
