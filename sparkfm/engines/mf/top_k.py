"""Top-k lists on Spark: in the driver for small inputs, and otherwise on a grid of blocks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from numbers import Integral

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ArrayType, DataType, FloatType, StructField, StructType

from sparkfm.algorithms.mf.top_k import compute_top_k
from sparkfm.data.arrow import find_indices, to_list_array
from sparkfm.data.resources import get_thread_count
from sparkfm.engines import cost_model as costs
from sparkfm.engines.mf.factor_tables import FactorTables
from sparkfm.errors import InputError, format_size
from sparkfm.spark import resources
from sparkfm.spark.arrow import collect_if_small
from sparkfm.spark.compat import from_arrow
from sparkfm.spark.expressions import build_dot_product
from sparkfm.spark.parallelism import get_executor_cores

_MAX_LIST_LENGTH = 10**7
_QUERY, _ITEM, _EXCLUDED = range(3)


@dataclass
class TopKQuery:
    """Lists for the vertices of `side`. Each frame has only id columns.

    `subset` has `id`, `exclude` has `query` and `item`, and `candidates` has either.
    """

    factors: FactorTables
    side: int
    k: int
    subset: DataFrame | None = None
    candidates: DataFrame | None = None
    exclude: DataFrame | None = None
    keep_unknown: bool = True
    similar: bool = False  # Both sides are the items, and none is in its own list.

    def __post_init__(self) -> None:
        self._ranked_side = 1 - self.side
        if not isinstance(self.k, Integral) or self.k < 1:
            raise InputError(f"numItems or numUsers must be an integer, at least 1, not {self.k!r}.")
        self.k = min(int(self.k), self.factors.sizes[self._ranked_side])
        if self.k > _MAX_LIST_LENGTH:
            raise InputError(
                f"A list of {self.k:,} entries needs {format_size(40 * self.k)}. "
                f"Set numItems or numUsers to at most {_MAX_LIST_LENGTH:,}."
            )
        space = self.factors.metadata.space
        self._shape: tuple[int, int] = (self.k, space.dimension)
        inputs = [frame for frame in (self.subset, self.candidates, self.exclude) if frame is not None]
        self._spark: SparkSession = inputs[0].sparkSession if inputs else self.factors.get_session()

    def create_lists(self, query_name: str, item_name: str) -> DataFrame:
        """Return the lists in MLlib's schema."""
        has_pairs = self.candidates is not None and "query" in self.candidates.columns
        lists = self._rank_candidate_pairs() if has_pairs else self._rank_in_driver()
        lists = self._rank_on_grid() if lists is None else lists
        named = create_list_type(item_name, self.factors.get_id_type(self._ranked_side))
        return lists.select(F.col("id").alias(query_name), F.col("recommendations").cast(named))

    def _rank_in_driver(self) -> DataFrame | None:
        factors, spark = self.factors, self._spark
        if not (factors.is_in_driver(self.side) and factors.is_in_driver(self._ranked_side)):
            return None
        queries, items = (factors.tables[side].select(["id", "features"]) for side in (self.side, self._ranked_side))
        if self.subset is not None:
            if (subset_ids := collect_if_small(self.subset)) is None:
                return None
            queries = self._look_up_features(pc.unique(subset_ids["id"]).drop_null(), queries)
        products = len(queries) * len(items) * factors.metadata.space.dimension
        if products > costs.TOP_K_DRIVER_PRODUCTS * get_thread_count():
            return None
        if not resources.can_broadcast_values(spark, 3 * len(queries) * self.k):
            return None
        if self.candidates is not None:
            if (allowed := collect_if_small(self.candidates)) is None:
                return None
            items = items.filter(pa.array(find_indices(items["id"], pc.unique(allowed["id"])) >= 0))
        excluded = pa.table({"query": queries["id"], "item": queries["id"]}) if self.similar else None
        if self.exclude is not None and (excluded := collect_if_small(self.exclude)) is None:
            return None
        return from_arrow(spark, compute_top_k(queries, items, excluded, *self._shape, get_thread_count()))

    def _look_up_features(self, ids: pa.Array, known: pa.Table) -> pa.Table:
        indices = find_indices(ids, known["id"].combine_chunks())
        if not self.keep_unknown:
            ids, indices = ids.filter(pa.array(indices >= 0)), indices[indices >= 0]
        cold = to_list_array(self.factors.metadata.cold_features[self.side][None]).cast(known["features"].type)
        features = pa.chunked_array([*cold.chunks, *known["features"].chunks])
        return pa.table({"id": ids, "features": features.take(indices + 1)})

    def _select_queries(self) -> DataFrame:
        queries = self.factors.get_frame(self.side, self._spark).select("id", "features")
        if self.subset is None:
            return queries
        matched = self.subset.dropna().distinct().join(queries, "id", "left" if self.keep_unknown else "inner")
        return matched.select("id", self.factors.fill_cold_start(self.side, "features").alias("features"))

    def _rank_candidate_pairs(self) -> DataFrame:
        """Score only the given pairs. A query without one gets an empty list."""
        assert self.candidates is not None
        factors, queries, pairs = self.factors, self._select_queries(), self.candidates.distinct()
        if self.exclude is not None:
            pairs = pairs.join(
                self.exclude.toDF("excluded_query", "excluded_item"),
                F.expr("query = excluded_query AND item = excluded_item"),
                "anti",
            )
        pairs = queries.join(pairs.withColumnRenamed("query", "id"), "id")
        pairs = factors.join_features(self._ranked_side, pairs, F.col("item"), "item_features", "inner")
        score = build_dot_product("features", "item_features", factors.metadata.space.dimension)
        entry = F.struct(F.col("item").alias("id"), score.alias("rating"))
        lists = pairs.select("id", F.array(entry).alias("recommendations"))
        empty_lists = queries.select("id", F.expr("array()"))
        return _merge_lists(lists.union(empty_lists), self.k)

    def _rank_on_grid(self) -> DataFrame:
        """Score each pair of a query block and an item block in one task, and merge the lists."""
        factors, spark, dimension = self.factors, self._spark, self.factors.metadata.space.dimension
        queries, items = (self._select_queries(), factors.get_frame(self._ranked_side, spark).select("id", "features"))
        if self.candidates is not None:
            items = items.join(self.candidates, "id", "semi")
        excluded = (
            queries.select(F.col("id").alias("query"), F.col("id").alias("item")) if self.similar else self.exclude
        )
        cores = get_executor_cores(spark)
        columns = math.ceil(factors.sizes[self._ranked_side] * dimension / costs.TOP_K_BLOCK_VALUES)
        exclusion_blocks = (
            0 if self.exclude is None else factors.metadata.edge_count / columns / costs.TOP_K_BLOCK_EXCLUSIONS
        )
        rows = cores * math.ceil(
            max(factors.sizes[self.side] * dimension / costs.TOP_K_BLOCK_VALUES, exclusion_blocks) / cores
        )

        row, col = (
            _get_block_index("query", queries.schema["id"].dataType, rows),
            _get_block_index("item", items.schema["id"].dataType, columns),
        )
        every_row, every_col = (F.explode(F.sequence(F.lit(0), F.lit(count - 1))) for count in (rows, columns))
        parts = [
            queries.withColumnRenamed("id", "query")
            .withColumns({"row": row, "role": F.lit(_QUERY)})
            .withColumn("col", every_col),
            items.withColumnRenamed("id", "item")
            .withColumns({"col": col, "role": F.lit(_ITEM)})
            .withColumn("row", every_row),
        ]
        if excluded is not None:
            parts.append(excluded.dropna().withColumns({"row": row, "col": col, "role": F.lit(_EXCLUDED)}))
        cells = reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)
        cells = cells.withColumn("cell", F.col("row") * columns + F.col("col")).drop("row", "col")
        lists_type = create_list_type("id", cells.schema["item"].dataType)
        schema = StructType(
            [StructField("id", cells.schema["query"].dataType), StructField("recommendations", lists_type)]
        )
        ranker = _CellRanker(self._shape, to_arrow_schema(schema))
        lists = cells.repartition(rows * columns, "cell").mapInArrow(ranker, schema)
        lists = lists.withColumn("id", F.col("id").cast(queries.schema["id"].dataType))
        return lists if columns == 1 else _merge_lists(lists, self.k)


def _get_block_index(name: str, id_type: DataType, block_count: int) -> Column:
    ids = F.col(name) if id_type.typeName() == "string" else F.col(name).cast("long")  # Same hash for all widths.
    return F.pmod(F.xxhash64(ids), F.lit(block_count)).cast("int")


def create_list_type(id_name: str, id_type: DataType, value_name: str = "rating") -> ArrayType:
    return ArrayType(StructType([StructField(id_name, id_type), StructField(value_name, FloatType())]))


def _merge_lists(lists: DataFrame, k: int) -> DataFrame:
    ordered = "array_sort(transform(flatten(collect_list(recommendations)), e -> struct(-e.rating AS cost, e.id)))"
    best = f"transform(slice({ordered}, 1, {k}), e -> struct(e.id, -e.cost AS rating))"
    return lists.groupBy("id").agg(F.expr(best).alias("recommendations"))


@dataclass
class _CellRanker:
    shape: tuple[int, int]
    schema: pa.Schema

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        batch_list = list(batches)
        if not batch_list:
            return
        table = pa.Table.from_batches(batch_list)
        for cell in pc.unique(table["cell"]):
            queries, items, excluded = (
                table.filter(pc.and_(pc.equal(table["cell"], cell), pc.equal(table["role"], role))).select(names)
                for role, names in enumerate((["query", "features"], ["item", "features"], ["query", "item"]))
            )
            queries, items = (side.rename_columns(["id", "features"]) for side in (queries, items))
            step = max(1, costs.TOP_K_BATCH_ENTRIES // self.shape[0])
            for first in range(0, len(queries), step):
                lists = compute_top_k(
                    queries.slice(first, step), items, excluded, *self.shape, resources.get_task_threads()
                )
                yield from lists.cast(self.schema).to_batches()
