"""Add the ids that have attributes and no ratings to a model's factor tables."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkfm.algorithms.mf.tables import concatenate_factor_tables, get_factor_schema, is_listed, select_rated_ids
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.spark.compat import get_batch_schema
from sparkfm.spark.frames import Table, as_frame
from sparkfm.spark.scratch import ScratchConfig, snapshot_frame


def add_cold_vertices(factors: FactorTables, side: int, rows: Table, scratch: ScratchConfig) -> FactorTables:
    """`rows` has distinct ids, and then the attributes. An id that has ratings in the model is left as it is."""
    model, space = factors.metadata.attribute_models[side], factors.metadata.space
    tables, sizes = list(factors.tables), list(factors.sizes)
    assert model
    if isinstance(rows, pa.Table) and factors.is_in_driver(side):
        new_rows = rows.filter(~is_listed(rows.column(0), select_rated_ids(tables[side])))
        kept = tables[side].filter(~is_listed(tables[side]["id"], new_rows.column(0)))
        tables[side] = concatenate_factor_tables(kept, model.predict_factor_table(space, side, new_rows))
        sizes[side] = len(tables[side])
        return replace(factors, tables=tables, sizes=sizes)

    def predict_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from model.predict_factor_table(space, side, pa.Table.from_batches([batch])).to_batches()

    spark = factors.get_session() if isinstance(rows, pa.Table) else rows.sparkSession
    known, frame = factors.get_frame(side, spark), as_frame(spark, rows)
    new_rows = frame.join(
        known.where("degree > 0").select(F.col("id").alias(frame.columns[0])), frame.columns[0], "anti"
    )
    schema = from_arrow_schema(get_factor_schema(get_batch_schema(frame).field(0).type))
    kept = known.join(new_rows.select(F.col(frame.columns[0]).alias("id")), "id", "anti")
    tables[side] = snapshot_frame(kept.unionByName(new_rows.mapInArrow(predict_batches, schema)), scratch)
    sizes[side] = tables[side].count()
    return replace(factors, tables=tables, sizes=sizes)
