"""A model's two factor tables, in the driver if they are small, and otherwise in Spark."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkfm.algorithms.mf import mllib
from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.algorithms.mf.metadata import ModelMetadata
from sparkfm.algorithms.mf.similarity import embed_items
from sparkfm.algorithms.mf.tables import (
    compute_feature_moments,
    get_factor_schema,
    sum_feature_moments,
    upgrade_factor_table,
)
from sparkfm.engines.vertex_tables import VertexTables
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import Table
from sparkfm.spark.resources import can_broadcast_values


def complete_factor_table(table: Table) -> Table:
    """Add the columns that format 1 and some engines lack, as nulls."""
    if isinstance(table, pa.Table):
        return upgrade_factor_table(table)
    fields = from_arrow_schema(get_factor_schema(pa.int64()))
    absent = {field.name: F.lit(None).cast(field.dataType) for field in fields if field.name not in table.columns}
    return table.withColumns(absent) if absent else table


def convert_mllib_table(rank: int, side: int, table: Table) -> Table:
    if isinstance(table, pa.Table):
        return mllib.convert_factor_table(rank, side, table)

    def convert_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from mllib.convert_factor_table(rank, side, pa.Table.from_batches([batch])).to_batches()

    return table.mapInArrow(convert_batches, from_arrow_schema(get_factor_schema(pa.int32())))


def compute_table_moments(table: Table, dimension: int) -> np.ndarray:
    if isinstance(table, pa.Table):
        return compute_feature_moments(table, dimension)

    def sum_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        sums = np.zeros(dimension**2 + 1)
        for batch in batches:
            moments = sum_feature_moments(pa.Table.from_batches([batch]), dimension)
            sums += np.append(moments, batch["degree"].to_numpy().sum())
        yield pa.record_batch([np.arange(len(sums)), sums], ["index", "sum"])

    parts = table.select("features", "degree").mapInArrow(sum_partition, "index long, sum double")
    sums = to_arrow(parts.groupBy("index").agg(F.sum("sum").alias("sum"))).sort_by("index")["sum"].to_numpy()
    return sums[:-1].reshape(dimension, dimension) / sums[-1]


@dataclass
class FactorTables(VertexTables):
    """`tables` have the columns of `get_factor_schema`."""

    metadata: ModelMetadata
    history: list[dict[str, Any]]
    engine_name: str
    visits: pd.DataFrame | None = None  # c2c: which worker trained which replica, and when. Never saved.

    @property
    def row_count(self) -> int:
        return self.metadata.row_count

    @property
    def is_implicit(self) -> bool:
        return self.metadata.space.implicit

    def join_features(
        self, side: int, rows: DataFrame, ids: Column, name: str, how: str = "left", other_names: Sequence[str] = ()
    ) -> DataFrame:
        """Return `rows` with the column `name`: the features of `ids`, or null. `other_names` keep their names."""
        lookup = self.get_frame(side, rows.sparkSession).select(
            F.col("id").alias(f"{name}_id"), F.col("features").alias(name), *other_names
        )
        width = self.metadata.stored_width if other_names else self.metadata.space.dimension
        if can_broadcast_values(rows.sparkSession, self.sizes[side] * width):
            lookup = lookup.hint("broadcast")
        return rows.join(lookup, ids == F.col(f"{name}_id"), how).drop(f"{name}_id")

    def compute_moments(self, side: int) -> np.ndarray:
        """Return the mean of `features * features'` over the training edges."""
        return compute_table_moments(self.tables[side], self.metadata.space.dimension)

    def embed_items(self) -> "FactorTables":
        """Return factors with the items' similarity vectors on both sides."""
        items, metadata, user_moments = self.tables[ITEM], self.metadata, self.compute_moments(USER)

        def embed_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                yield from embed_items(pa.Table.from_batches([batch]), metadata, user_moments).to_batches()

        if isinstance(items, pa.Table):
            embedded = embed_items(items, metadata, user_moments)
        else:
            embedded = items.mapInArrow(embed_batches, items.select("id", "features").schema)
        return replace(self, tables=[embedded, embedded], sizes=[self.sizes[ITEM]] * 2)

    def fill_cold_start(self, side: int, name: str) -> Column:
        cold = ", ".join(f"{value!r}D" for value in self.metadata.cold_features[side].tolist())
        return F.coalesce(F.col(name), F.expr(f"CAST(array({cold}) AS array<float>)"))
