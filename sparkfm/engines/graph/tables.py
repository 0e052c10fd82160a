"""A graph model's histories and scorer, and requests on them: in the driver if all is small, and otherwise in tasks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type, to_arrow_type

from sparkfm.algorithms.graph.events import HistoryConfig, add_events
from sparkfm.algorithms.graph.histories import Histories, concatenate_ids, get_history_schema
from sparkfm.algorithms.graph.new_items import replace_folded_items, sum_folded_items
from sparkfm.algorithms.graph.requests import PairRequest
from sparkfm.algorithms.graph.scorer import GraphScorer
from sparkfm.algorithms.mf.graph import ITEM, USER, encode_ids
from sparkfm.algorithms.mf.tables import take_rows_by_id
from sparkfm.data.arrow import find_indices
from sparkfm.data.resources import get_thread_count
from sparkfm.engines import cost_model as costs
from sparkfm.engines.vertex_tables import VertexTables
from sparkfm.kernels.mf.csr import sort_by_group
from sparkfm.spark.arrow import as_table, collect_if_small
from sparkfm.spark.compat import from_arrow, get_batch_schema
from sparkfm.spark.frames import Table, as_frame
from sparkfm.spark.parallelism import get_executor_cores
from sparkfm.spark.resources import can_broadcast_values, get_task_threads
from sparkfm.spark.scratch import ScratchConfig, snapshot_frame
from sparkfm.spark.shared_value import SharedValue, share_value

Request = Callable[[GraphScorer, pa.Table, int], pa.Table]
_SharedValues = dict[int, tuple[SparkSession, SharedValue]]  # by the id of the session, which the entry keeps alive
_SCORED_ROWS = 2**18  # at once, since a user's query is computed once for them


def select_users(histories: pa.Table, ids: pa.ChunkedArray | None, pairs: dict[str, pa.Table]) -> pa.Table:
    """Return a request's input for the distinct `ids`, or all users. Each of `pairs` has user ids, then item ids."""
    users = histories
    if ids is not None:
        distinct = pc.unique(ids).drop_null()
        users = take_rows_by_id(histories, distinct).set_column(0, "id", distinct)
    for name, table in pairs.items():
        rows = find_indices(table.column(0), users["id"].combine_chunks())
        offsets, order = sort_by_group(rows[rows >= 0], len(users), np.flatnonzero(rows >= 0).astype(np.int32))
        lists = pa.ListArray.from_arrays(offsets.astype(np.int32), table.column(1).take(order).combine_chunks())
        users = users.append_column(name, lists)
    return users


def _share_once(cache: _SharedValues, spark: SparkSession, value: Any) -> SharedValue:
    if id(spark) not in cache:
        cache[id(spark)] = spark, share_value(spark, value)
    return cache[id(spark)][1]


def _combine_batches(batches: Iterable[tuple[pd.Series, ...]]) -> Iterator[list[pa.ChunkedArray]]:
    pending: list[list[pa.Array]] = []
    for columns in batches:
        pending.append([pa.array(column) for column in columns])
        if len(pending) * len(columns[0]) >= _SCORED_ROWS:
            yield list(map(pa.chunked_array, zip(*pending, strict=True)))
            pending = []
    if pending:
        yield list(map(pa.chunked_array, zip(*pending, strict=True)))


@dataclass
class GraphTables(VertexTables):
    """`tables` has the histories and the item ids."""

    scorer: GraphScorer
    event_count: int
    engine_name: str
    _shared_scorers: _SharedValues = field(default_factory=dict)  # Copies with this scorer share it.
    _shared_histories: _SharedValues = field(default_factory=dict, init=False)

    @classmethod
    def from_histories(
        cls, histories: Table, user_count: int, scorer: GraphScorer, event_count: int, engine_name: str
    ) -> "GraphTables":
        tables = [histories, pa.table({"id": scorer.item_ids})]
        return cls(tables, [user_count, len(scorer.item_ids)], scorer, event_count, engine_name)

    @property
    def row_count(self) -> int:
        return self.event_count

    @property
    def is_implicit(self) -> bool:
        return True

    def replace_histories(self, histories: Table, user_count: int) -> "GraphTables":
        return replace(
            self, tables=[histories, self.tables[ITEM]], sizes=[user_count, self.sizes[ITEM]], training_rows=None
        )

    def _share_scorer(self, spark: SparkSession) -> SharedValue:
        return _share_once(self._shared_scorers, spark, replace(self.scorer))  # Without its cached values.

    def run_request(
        self, request: Request, subset: DataFrame | None, pairs: dict[str, DataFrame], list_length: int
    ) -> DataFrame:
        """Run `request` for the users in `subset` (`id`), or all. Each of `pairs` has `id` and `item`.

        `list_length` is 0 for a request that ranks no items.
        """
        frames = [frame for frame in (subset, *pairs.values()) if frame is not None]
        spark = frames[0].sparkSession if frames else self.get_session()
        if (users := self._collect_users(spark, subset, pairs, list_length)) is not None:
            return from_arrow(spark, request(self.scorer, users, get_thread_count()))
        rows = self.get_frame(USER, spark)
        if subset is not None:
            rows = subset.dropna().distinct().join(rows, "id", "left")
        for name, frame in pairs.items():
            rows = rows.join(frame.groupBy("id").agg(F.collect_set("item").alias(name)), "id", "left")
        schema = request(self.scorer, get_batch_schema(rows).empty_table(), 1).schema
        scorer, step = self._share_scorer(spark), max(1, costs.TOP_K_BATCH_ENTRIES // max(1, list_length))

        def run_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for first in range(0, len(batch), step):
                    table = pa.Table.from_batches([batch.slice(first, step)])
                    yield from request(scorer.value, table, get_task_threads()).cast(schema).to_batches()

        # Spark sizes partitions by bytes, but a few bytes of history cost a pass over all items.
        rows = rows.repartition(4 * get_executor_cores(spark), "id") if list_length else rows
        return rows.mapInArrow(run_partition, from_arrow_schema(schema))

    def _collect_users(
        self, spark: SparkSession, subset: DataFrame | None, pairs: dict[str, DataFrame], list_length: int
    ) -> pa.Table | None:
        """Return the request's input if the driver should run it."""
        if not self.is_in_driver(USER):
            return None
        if (ids := None if subset is None else collect_if_small(subset.distinct())) is None and subset is not None:
            return None
        user_count = self.sizes[USER] if ids is None else len(ids)
        is_fast = user_count * self.scorer.vectors.size <= costs.TOP_K_DRIVER_PRODUCTS * get_thread_count()
        if list_length and not (is_fast and can_broadcast_values(spark, 3 * user_count * list_length)):
            return None
        tables = {name: table for name, frame in pairs.items() if (table := collect_if_small(frame)) is not None}
        is_small = list_length or can_broadcast_values(spark, 4 * sum(map(len, tables.values())))
        if len(tables) < len(pairs) or not is_small:
            return None
        return select_users(self.tables[USER], None if ids is None else ids["id"], tables)

    def add_pair_column(
        self, rows: DataFrame, user: Column, item: Column, name: str, request: PairRequest, scratch: ScratchConfig
    ) -> DataFrame:
        """Add the result of each row's pair, evaluating `rows` once. A null id gives 0, or an empty list."""
        spark, is_valid = rows.sparkSession, user.isNotNull() & item.isNotNull()
        if self.is_in_driver(USER) and can_broadcast_values(spark, self.tables[USER].nbytes // 4):
            # pandas would convert integers with nulls to floats.
            ids = [
                F.coalesce(column, F.lit(0).cast(self.get_id_type(side))) for side, column in enumerate((user, item))
            ]
            return rows.withColumn(name, self._create_pair_udf(spark, request)(*ids, is_valid))
        rows = snapshot_frame(rows, scratch)
        pairs = rows.where(is_valid).select(user.alias("id"), item.alias("item")).distinct()
        results = self.run_request(request, pairs.select("id"), {"pairs": pairs}, 0)
        keys = results.toDF("_sparkfm_user", "_sparkfm_item", "_sparkfm_result")
        rows = rows.join(keys, (user == F.col("_sparkfm_user")) & (item == F.col("_sparkfm_item")), "left")
        default = F.array() if request.reason_count else F.lit(0.0).cast("float")
        return rows.withColumn(name, F.coalesce("_sparkfm_result", default)).drop(*keys.columns)

    def _create_pair_udf(self, spark: SparkSession, request: PairRequest) -> Callable[..., Column]:
        scorer, histories = self._share_scorer(spark), _share_once(self._shared_histories, spark, self.tables[USER])

        def compute_results(batches: Iterator[tuple[pd.Series, pd.Series, pd.Series]]) -> Iterator[pd.Series]:
            for user_ids, item_ids, is_valid in _combine_batches(batches):
                users = select_users(histories.value, user_ids, {})
                rows = find_indices(user_ids, users["id"].combine_chunks())
                item_ids = pc.if_else(is_valid, item_ids, None)
                yield request.compute_results(scorer.value, users, rows, item_ids).to_pandas()

        no_ids = pa.chunked_array([self.scorer.item_ids[:0]])
        result_type = request.compute_results(self.scorer, self.tables[USER][:0], np.empty(0, int), no_ids).type
        return F.pandas_udf(compute_results, from_arrow_type(result_type))  # type: ignore[call-overload]

    def add_users(self, ids: pa.Array) -> "GraphTables":
        """Return a copy that also has these new users, with empty histories."""
        users, id_type = self.tables[USER], to_arrow_type(self.get_id_type(USER))
        added = Histories.from_no_events(len(ids)).to_table(concatenate_ids(pa.array([], id_type), ids))
        if isinstance(users, pa.Table):
            users = pa.concat_tables([users.cast(added.schema), added])
        else:
            users = users.union(as_frame(users.sparkSession, added))
        return self.replace_histories(users, self.sizes[USER] + len(ids))

    def add_events(
        self, frame: DataFrame, scratch: ScratchConfig, build_error: Callable[[], Exception]
    ) -> "GraphTables":
        """Return a copy with the events of `frame`, and their new items. An invalid row raises `build_error()`."""
        spark, known_ids = frame.sparkSession, self.scorer.item_ids
        if (table := collect_if_small(frame) if self.is_in_driver(USER) else None) is None:
            frame = snapshot_frame(frame, scratch)
            counts = as_table(frame.groupBy("item").agg(F.count("*").alias("rows"), F.max("rating").alias("rating")))
        else:
            counts = table.append_column("rows", pa.array(np.ones(len(table), np.int8)))
        if pc.any(pc.is_nan(counts["rating"])).as_py():
            raise build_error()
        new_ids = encode_ids(counts["item"].filter(pa.array(find_indices(counts["item"], known_ids) < 0)))[0]
        config = HistoryConfig(concatenate_ids(known_ids, new_ids), self.scorer.min_rating)
        if table is None:
            histories = snapshot_frame(_add_event_frame(as_frame(spark, self.tables[USER]), frame, config), scratch)
            folded = self.replace_histories(histories, histories.count())
        else:
            folded = self.replace_histories(merged := add_events(self.tables[USER], table, config), len(merged))
        folded.event_count += pc.sum(counts["rows"], min_count=0).as_py()
        has_folded_items = len(config.item_ids) > self.scorer.trained_item_count
        return folded._compute_folded_items(config.item_ids) if has_folded_items else folded

    def _compute_folded_items(self, item_ids: pa.Array) -> "GraphTables":
        """Recompute the items of earlier calls too, so that the result does not depend on how events are batched."""
        request, histories = sum_folded_items, self.tables[USER]
        sums = request(self.scorer, histories, 1) if self.is_in_driver(USER) else self.run_request(request, None, {}, 0)
        scorer = replace_folded_items(self.scorer, item_ids, as_table(sums))
        tables = self.from_histories(histories, self.sizes[USER], scorer, self.event_count, self.engine_name)
        tables.spark = self.spark
        return tables


def _add_event_frame(histories: DataFrame, events: DataFrame, config: HistoryConfig) -> DataFrame:
    rows = histories.withColumnRenamed("id", "user").unionByName(events, allowMissingColumns=True)
    schema, event_names = get_history_schema(get_batch_schema(rows).field("user").type), events.columns
    shared = share_value(events.sparkSession, config)

    def merge_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if batch_list := list(batches):
            table = pa.Table.from_batches(batch_list)
            known = table.filter(table["items"].is_valid()).select(range(len(schema))).rename_columns(schema.names)
            merged = add_events(known, table.filter(table["items"].is_null()).select(event_names), shared.value)
            yield from merged.to_batches(10_000)

    return rows.repartition("user").mapInArrow(merge_partition, from_arrow_schema(schema))
