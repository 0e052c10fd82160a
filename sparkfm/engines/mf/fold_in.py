"""New or changed users and items, solved against the other side's fixed factors."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from sparkfm.algorithms.mf.fold_in import solve_vertices
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.algorithms.mf.tables import concatenate_factor_tables, get_factor_schema, is_listed, select_rated_ids
from sparkfm.data.resources import get_thread_count
from sparkfm.engines.cost_model import FOLD_IN_TASK_VALUES
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.kernels.threads import limit_blas_threads
from sparkfm.spark.compat import is_connect, to_arrow
from sparkfm.spark.resources import can_broadcast_values
from sparkfm.spark.scratch import ScratchConfig, snapshot_frame


@limit_blas_threads()
def fold_in_locally(factors: FactorTables, rows: pa.Table, side: int) -> FactorTables:
    """`fold_in`, for rows and factors in the driver."""
    ids, tables = rows[SIDE_NAMES[side]], list(factors.tables)
    has_known_neighbor = is_listed(rows[SIDE_NAMES[1 - side]], select_rated_ids(tables[1 - side]))
    is_changed = is_listed(ids, ids.filter(has_known_neighbor)) | ~is_listed(ids, select_rated_ids(tables[side]))
    for target, is_used in ((side, is_changed), (1 - side, ~has_known_neighbor)):
        if not is_used.any():
            continue
        names = {SIDE_NAMES[target]: "id", SIDE_NAMES[1 - target]: "other"}
        ratings = rows.filter(is_used).rename_columns([names.get(name, name) for name in rows.column_names])
        known, moments = tables[target], replace(factors, tables=tables).compute_moments(1 - target)
        solved = solve_vertices(
            factors.metadata, target, ratings, tables[1 - target], known, moments, get_thread_count()
        )
        tables[target] = concatenate_factor_tables(known.filter(~is_listed(known["id"], solved["id"])), solved)
    return replace(factors, tables=tables, sizes=list(map(len, tables)), training_rows=None)


def fold_in(factors: FactorTables, rows: DataFrame, row_count: int, side: int, scratch: ScratchConfig) -> FactorTables:
    """Solve the listed vertices of `side`, and then the new vertices of the other side. One without ratings is new."""
    spark = rows.sparkSession
    id_name, neighbor_name = SIDE_NAMES[side], SIDE_NAMES[1 - side]
    known, known_neighbors = (
        factors.get_frame(s, spark).where("degree > 0").select(F.col("id").alias(SIDE_NAMES[s]))
        for s in (side, 1 - side)
    )
    task_count = 2 + row_count * factors.metadata.space.dimension // FOLD_IN_TASK_VALUES
    # A known vertex is not updated if all its rows are with new neighbors.
    changed = (
        rows.join(known_neighbors, neighbor_name, "semi")
        .select(id_name)
        .union(rows.select(id_name).join(known, id_name, "anti"))
    )
    factors = _solve_side(factors, side, rows.join(changed, id_name, "semi"), row_count, task_count, scratch)
    return _solve_side(
        factors, 1 - side, rows.join(known_neighbors, neighbor_name, "anti"), row_count, task_count, scratch
    )


def _solve_side(
    factors: FactorTables, side: int, rows: DataFrame, row_count: int, task_count: int, scratch: ScratchConfig
) -> FactorTables:
    metadata, spark = factors.metadata, rows.sparkSession
    rows = rows.withColumnsRenamed({SIDE_NAMES[side]: "id", SIDE_NAMES[1 - side]: "other"})
    rows = factors.join_features(1 - side, rows, F.col("other"), "features", other_names=["embedding"])
    schema = get_factor_schema(to_arrow_type(rows.schema["id"].dataType))
    old, neighbor_moments = (factors.get_frame(side, spark).select(*schema.names), factors.compute_moments(1 - side))
    # The model's own rows for the listed ids go to the same tasks, with no rating.
    known = old.join(rows, "id", "semi").withColumn("id", F.col("id").cast(rows.schema["id"].dataType))
    records = rows.unionByName(known, allowMissingColumns=True).repartition(task_count, "id")

    def solve_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if batch_list := list(batches):
            table = pa.Table.from_batches(batch_list)
            ratings, known = table.filter(table["rating"].is_valid()), table.filter(table["rating"].is_null())
            neighbors = ratings.select(["other", "features", "embedding"]).rename_columns(
                ["id", "features", "embedding"]
            )
            yield from (
                solve_vertices(metadata, side, ratings, neighbors, known, neighbor_moments).cast(schema).to_batches()
            )

    solved = records.mapInArrow(solve_partition, from_arrow_schema(schema))
    merged = solved.withColumn("isNew", F.lit(True)).unionByName(old.withColumn("isNew", F.lit(False)))
    latest = F.max_by(F.struct(*schema.names[1:]), "isNew").alias("latest")
    merged = merged.groupBy("id").agg(latest).select("id", "latest.*")
    tables, sizes = list(factors.tables), list(factors.sizes)
    was_collected = is_connect(spark) and factors.is_in_driver(side)
    if was_collected or can_broadcast_values(spark, sizes[side] * metadata.stored_width + row_count):
        tables[side] = to_arrow(merged)
        sizes[side] = len(tables[side])
    else:
        tables[side] = snapshot_frame(merged, scratch)
        sizes[side] = tables[side].count()
    return replace(factors, tables=tables, sizes=sizes, training_rows=None)
