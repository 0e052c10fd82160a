"""What the models that recommend have in common."""

from typing import Any

from pyspark.ml import Model
from pyspark.sql import Column, DataFrame

from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.engines.vertex_tables import VertexTables
from sparkfm.estimators.mf.ratings import get_id_column, reject_inexact_ids
from sparkfm.estimators.persistence import Persistent


class RecommendingModel(Model, Persistent):
    """Every DataFrame argument uses the model's column names."""

    _accepts_frames = True
    factors: VertexTables

    @classmethod
    def _from_factors(cls, factors: VertexTables) -> Any:
        model = cls()
        model.factors = factors
        return model

    def _get_id_name(self, side: int) -> str:
        return self.get_value(f"{SIDE_NAMES[side]}Col")

    def _get_id_column(self, side: int, frame: DataFrame) -> Column:
        """Return the frame's user or item ids, checked against the model's type."""
        name = self._get_id_name(side)
        ids = get_id_column(frame, name, f"{SIDE_NAMES[side]}Col", self.factors.get_id_type(side))
        reject_inexact_ids(frame, name, self.factors.tables[side])
        return ids

    def _select_ids(self, frame: DataFrame | None, **sides: int) -> Any:
        """Return a column with each name in `sides`, or None for no frame."""
        if frame is None:
            return None
        columns = [self._get_id_column(side, frame).alias(name) for name, side in sides.items()]  # Checks its type.
        return frame.select(columns)

    def _attach_model(self, scored: Any) -> DataFrame:
        scored._sparkfm_model = self  # CrossValidator passes only this frame to a RankingEvaluator.
        return scored
