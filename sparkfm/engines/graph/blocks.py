"""Engines `blocks` and `dataframe`: histories stay in the cluster, in blocks of whole users.

The state of the items is broadcast in each superstep. The messages to the items are shuffled and summed on the
executors, so the driver receives each item's result once, and nothing that grows with the events.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from sparkfm.algorithms.graph.histories import get_history_schema
from sparkfm.engines.mf.block_layout import split_by_block
from sparkfm.spark.frames import Table
from sparkfm.spark.resources import can_broadcast_values, get_task_threads
from sparkfm.spark.shared_value import SharedValue, share_value
from sparkfm.spark.transport import BlockInput, Messages, RowInput, Stage, Transport

_JOB_DESCRIPTION = "sparkfm: train the graph recommender"


class BlocksGraphEngine:
    def __init__(self, transport: Transport, events: RowInput, block_count: int) -> None:
        self._transport, self._user_type, self.block_count = transport, events.schema.field("user").type, block_count
        keyed = transport.send_rows(events, partial(split_by_block, id_column="user", block_count=block_count))
        empty = events.schema.empty_table()
        with transport.describe_jobs(_JOB_DESCRIPTION):
            self._blocks, _ = transport.store_results(
                Stage(block_count, messages=keyed), lambda block: (pa.concat_tables([empty, *block.messages]), None)
            )

    def _get_stage(self) -> Stage:
        self._blocks.restore_replication()
        return Stage(self.block_count, [self._blocks])

    @contextmanager
    def _share_value(self, value: Any, outlives_jobs: bool) -> Iterator[SharedValue]:
        shared = share_value(self._transport.spark, value)
        try:
            with self._transport.describe_jobs(_JOB_DESCRIPTION):
                yield shared
        finally:
            shared.unpersist() if outlives_jobs else shared.destroy()

    def map_blocks(self, function: Callable[[Any, Any], Any], shared: Any) -> None:
        with self._share_value(shared, outlives_jobs=True) as handle:  # A stored RDD's closure refers to it.
            previous = self._blocks
            self._blocks, _ = self._transport.store_results(
                self._get_stage(), lambda block: (function(block.values[0], handle.value), None)
            )
            previous.release()

    def run_superstep(
        self,
        send: Callable[[Any, Any, int], Iterable[tuple[int, Any]]],
        receive: Callable[[int, list[Any], Any, int], Any],
        shared: Any,
        result_bytes: int = 0,
    ) -> list[Any]:
        def send_messages(block: BlockInput) -> Messages:
            messages = send(block.values[0], handle.value, get_task_threads())
            return ((target, (block.index, message)) for target, message in messages)

        def receive_messages(block: BlockInput) -> list[Any]:
            # In the order of their sources, so that the rounding of sums is reproducible.
            messages = [message for _, message in sorted(block.messages, key=lambda pair: pair[0])]
            return [receive(block.index, messages, handle.value, get_task_threads())] if messages else []

        with self._share_value(shared, outlives_jobs=False) as handle:
            stage = Stage(self.block_count, messages=self._transport.send_messages(self._get_stage(), send_messages))
            results = self._transport.collect_results(stage, receive_messages, result_bytes)
        return [result for optional in results for result in optional]

    def collect_histories(self, entry_count: int) -> Table:
        def get_histories(block: BlockInput) -> pa.Table:
            return block.values[0]

        transport, stage = self._transport, self._get_stage()
        if can_broadcast_values(transport.spark, 4 * entry_count):
            return pa.concat_tables(transport.collect_results(stage, get_histories))
        return transport.create_frame(stage, get_histories, get_history_schema(self._user_type), outlives_stage=True)

    def close(self) -> None:
        self._blocks.release()
        self._transport.close()
