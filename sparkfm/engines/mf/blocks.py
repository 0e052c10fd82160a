"""Engines `blocks` and `dataframe`: edges and vertices stay in the cluster, and the sides exchange vectors.

The driver receives only each block's statistics for each superstep.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.attributes import AttributeTable
from sparkfm.algorithms.mf.defaults import EMBEDDING_RANK
from sparkfm.algorithms.mf.engine import SideTables
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, SIDES
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import Step
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.algorithms.mf.tables import get_factor_schema, get_state_schema
from sparkfm.data.resources import require_memory
from sparkfm.engines.cost_model import MAX_BLOCK_STATE_BYTES, TARGET_BLOCK_STATE_BYTES
from sparkfm.engines.mf import block_layout as layout
from sparkfm.engines.mf import block_tasks as tasks
from sparkfm.engines.mf.state_cache import StateCache
from sparkfm.spark.frames import as_frame
from sparkfm.spark.resources import can_broadcast_values
from sparkfm.spark.transport import BlockInput, Generation, RowInput, Stage, Transport


class BlocksEngine:
    def __init__(
        self, transport: Transport, ratings: RowInput, block_count: int, space: FactorSpace, may_split: bool
    ) -> None:
        self._transport, self._block_count, self._schema, self._space = transport, block_count, ratings.schema, space
        self._cache: StateCache[Generation] = StateCache()
        try:
            with transport.describe_jobs("sparkfm: partition the ratings"):
                self._load_graph(ratings, may_split)
        except BaseException:
            self._cache.close()
            raise

    def _load_graph(self, ratings: RowInput, may_split: bool) -> None:
        graph, layout_args = self._cache.graph, (self._schema, self._space, self._block_count)
        users, reports = self._run_stage(
            partial(tasks.build_users, *layout_args), messages=self._send_by_id(ratings, "user")
        )
        graph.append(users)
        summaries, user_counts, user_bytes = zip(*reports, strict=True)
        self.summary = sum(summaries, RatingSummary())
        if may_split and max(user_bytes) > TARGET_BLOCK_STATE_BYTES:  # The vertex count was not known before.
            graph.pop().release()
            self._block_count *= math.ceil(max(user_bytes) / TARGET_BLOCK_STATE_BYTES)
            return self._load_graph(ratings, may_split=False)
        ratings.close()
        # From the stored user blocks, and not from the input, so that both sides have the same edges.
        partitions = self._transport.send_messages(
            Stage(self._block_count, [users]), lambda block: layout.transpose_block(block.index, *block.values)
        )
        items, reports = self._run_stage(partial(tasks.build_items, *layout_args), messages=partitions)
        graph.append(items)
        item_counts, item_bytes = zip(*reports, strict=True)
        self.vertex_count = sum(user_counts + item_counts)
        description = f"At this rank, the largest of {self._block_count} blocks"
        hint = "Raise numBlocks, or lower the rank."
        require_memory(max(user_bytes + item_bytes), MAX_BLOCK_STATE_BYTES, description, hint)

    def _send_by_id(self, rows: RowInput, id_column: str) -> Any:
        send = partial(layout.split_by_block, id_column=id_column, block_count=self._block_count)
        return self._transport.send_rows(rows, send)

    def _run_stage(
        self, task: Callable[[BlockInput], tuple[Any, Any]], *generations: Generation, messages: Any = None
    ) -> tuple[Generation, list[Any]]:
        return self._transport.store_results(Stage(self._block_count, generations, messages), task)

    def _run_stage_on_rows(
        self, task: Callable[[BlockInput], tuple[Any, Any]], table: Any, *generations: Generation
    ) -> tuple[Generation, list[Any]]:
        """Send each row of `table`, which may be None, to the block of the id in its first column."""
        if table is None:
            return self._run_stage(task, *generations)
        with closing(self._transport.open_rows(as_frame(self._transport.spark, table))) as rows:
            return self._run_stage(task, *generations, messages=self._send_by_id(rows, rows.schema.names[0]))

    def _get_features(self, side: int) -> list[Generation]:
        return self._cache.graph[len(SIDES) + side :][:1]

    def initialize_state(self, config: InitializationConfig, initial: SideTables | None) -> list[InitialStats]:
        self._space, self._has_replicas, stats, cache = config.space, [False, False], [], self._cache
        cache.replace_states([], cache.best)
        for side in SIDES:
            task, table = partial(tasks.initialize_block, side, config), initial[side] if initial else None
            state, reports = self._run_stage_on_rows(task, table, cache.graph[side], *self._get_features(side))
            cache.set_state(side, state)
            stats.append(sum(reports, InitialStats()))
        return stats

    def store_features(self, space: FactorSpace, attributes: Sequence[AttributeTable | None]) -> list[np.ndarray]:
        cache, grams = self._cache, []
        for side, table in enumerate(attributes):
            rows, encoder = table or (None, None)
            task = partial(tasks.create_features, space, encoder)
            features, reports = self._run_stage_on_rows(task, rows, cache.graph[side], cache.current[side])
            cache.graph.append(features)
            grams.append(sum(reports[1:], reports[0]))
        return grams

    def run_superstep(self, step: Step) -> SuperstepStats:
        cache, side = self._cache, step.side
        cache.restore_replication()
        senders = Stage(self._block_count, [cache.current[1 - side]])
        send = partial(tasks.create_messages, step, self._has_replicas[side])
        with self._transport.describe_jobs(f"sparkfm: update the {SIDE_NAMES[side]} factors"):
            state, reports = self._run_stage(
                partial(tasks.update_block, step),
                cache.graph[side],
                cache.current[side],
                *self._get_features(side),
                messages=self._transport.send_messages(senders, send, is_cheap=True),
            )
        self._has_replicas[side] = step.sends_only_changes
        cache.set_state(side, state)
        return sum(reports, SuperstepStats())

    def save_best_state(self) -> None:
        self._cache.save_best_state()

    def _get_state_stage(self, side: int, best: bool) -> Stage:
        cache = self._cache
        return Stage(
            self._block_count,
            [(cache.best if best else cache.current)[side], *self._get_features(side)],
        )

    def _get_id_type(self, side: int) -> pa.DataType:
        return self._schema.field(SIDE_NAMES[side]).type

    def get_state_tables(self, best: bool) -> SideTables:
        return [
            self._transport.create_frame(
                self._get_state_stage(side, best),
                tasks.create_state_table,
                get_state_schema(self._get_id_type(side)),
                outlives_stage=False,
            )
            for side in SIDES
        ]

    def get_factor_tables(self) -> SideTables:
        transport, stages = self._transport, [self._get_state_stage(side, best=True) for side in SIDES]
        create_tables = [partial(tasks.create_factor_table, side, self._space) for side in SIDES]
        embedded_count = (self.vertex_count - self.summary.user_count) * len(self._get_features(ITEM))
        value_count = self.vertex_count * self._space.dimension + embedded_count * EMBEDDING_RANK
        if not can_broadcast_values(transport.spark, value_count):
            schemas = (get_factor_schema(self._get_id_type(side)) for side in SIDES)
            return [transport.create_frame(*side, True) for side in zip(stages, create_tables, schemas, strict=True)]

        def create_both_tables(block: BlockInput) -> list[pa.Table]:
            count = len(block.values) // len(SIDES)
            return [create_tables[side](block._replace(values=block.values[side * count :][:count])) for side in SIDES]

        both = Stage(self._block_count, [generation for stage in stages for generation in stage.generations])
        return list(map(pa.concat_tables, zip(*transport.collect_results(both, create_both_tables), strict=True)))

    def close(self) -> None:
        self._cache.close()
        self._transport.close()
