"""The users and items of a recommending model, in the driver while they are small, and otherwise in Spark."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType

from sparkfm.spark.frames import as_frame


@dataclass
class VertexTables:
    tables: list[Any]  # Each a `Table` with the column `id`
    sizes: list[int]
    spark: SparkSession | None = field(default=None, kw_only=True)  # None after a fit without Spark.
    #: The (user, item) training rows, unevaluated, which ranking metrics exclude. Never saved.
    training_rows: DataFrame | None = field(default=None, kw_only=True)
    _frames: dict[tuple[int, int], DataFrame] = field(default_factory=dict, init=False)

    @property
    def row_count(self) -> int:
        """The number of training rows."""
        raise NotImplementedError

    @property
    def is_implicit(self) -> bool:
        """Whether a value of 0 or less in `ratingCol` is not a preference."""
        raise NotImplementedError

    def get_session(self) -> SparkSession:
        return self.spark or SparkSession.active()

    def is_in_driver(self, side: int) -> bool:
        return isinstance(self.tables[side], pa.Table)

    def get_frame(self, side: int, spark: SparkSession | None = None) -> DataFrame:
        spark = spark or self.get_session()
        if not self.is_in_driver(side):
            self.tables[side] = as_frame(spark, self.tables[side])  # Restores the replicas of a lost executor.
            return self.tables[side]
        if (side, id(spark)) not in self._frames:
            self._frames[side, id(spark)] = as_frame(spark, self.tables[side])
        return self._frames[side, id(spark)]

    def get_id_type(self, side: int) -> DataType:
        table = self.tables[side]
        return from_arrow_type(table["id"].type) if isinstance(table, pa.Table) else table.schema["id"].dataType
