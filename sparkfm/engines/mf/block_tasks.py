"""The per-block tasks of the `blocks` and `dataframe` engines. These functions run in Spark's Python workers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.attributes import AttributeEncoder
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import VertexFeatures
from sparkfm.algorithms.mf.graph import Observations, slice_columns
from sparkfm.algorithms.mf.shard import InitializationConfig, VertexSummary
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import Step, run_step
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.engines.mf.block_layout import EdgeBlock, build_item_block, build_user_block, compute_routes
from sparkfm.kernels.mf.arrays import NeighborMessages, VertexState
from sparkfm.kernels.simd import allocate_aligned_zeros
from sparkfm.spark.resources import get_task_threads
from sparkfm.spark.transport import BlockInput


class BlockState(NamedTuple):
    vertices: VertexState
    routes: np.ndarray
    summary: VertexSummary  # Creating a table then reads no edges.
    replicas: np.ndarray | None = None  # With pruning, the neighbors' vectors as they were last sent.


class BlockMessage(NamedTuple):
    source_block: int
    rows: np.ndarray | None  # indices among the route's vertices; None for all
    payload: NeighborMessages


def _measure_block(block: EdgeBlock, space: FactorSpace) -> tuple[int, int]:
    """Return the vertex count, and the bytes of the vertices' and the replicas' state."""
    return len(block.ids), 8 * space.padded_dimension * (len(block.ids) + int(block.replica_offsets[-1]))


def build_users(schema: pa.Schema, space: FactorSpace, block_count: int, inputs: BlockInput) -> tuple[EdgeBlock, Any]:
    rows = pa.concat_tables([schema.empty_table(), *inputs.messages])
    block = build_user_block(rows, block_count, space.implicit)
    summary = RatingSummary.from_edges(*block.to_shard()[1:3], Observations.from_table(rows).count_training_rows())
    return block, (summary, *_measure_block(block, space))


def build_items(schema: pa.Schema, space: FactorSpace, block_count: int, inputs: BlockInput) -> tuple[EdgeBlock, Any]:
    block = build_item_block(inputs.messages, schema.empty_table(), block_count)
    return block, _measure_block(block, space)


def create_features(
    space: FactorSpace, encoder: AttributeEncoder | None, inputs: BlockInput
) -> tuple[VertexFeatures, np.ndarray]:
    block, state = inputs.values
    features = block.to_shard().create_features(space, state.vertices, encoder, inputs.messages)
    return features, features.compute_gram()


def initialize_block(side: int, config: InitializationConfig, inputs: BlockInput) -> tuple[BlockState, InitialStats]:
    (block, *features), initial = inputs.values, inputs.messages
    shard = block.to_shard()
    vertices, stats = shard.initialize_state(side, config, pa.concat_tables(initial) if initial else None, *features)
    return BlockState(vertices, compute_routes(shard, block.replica_offsets), shard.summarize_vertices()), stats


def create_messages(step: Step, only_changes: bool, inputs: BlockInput) -> Iterator[tuple[int, BlockMessage]]:
    """Yield each vector once for each block that needs it."""
    source_block, (state,), _ = inputs
    outgoing = step.create_messages(state.vertices)
    for target, route in enumerate(state.routes):
        vertices, rows = np.flatnonzero(np.unpackbits(route)), None
        if only_changes and outgoing.loss_decreases is not None:
            rows = np.flatnonzero(outgoing.loss_decreases[vertices]).astype(np.int32)
            vertices = vertices[rows]
        if len(vertices):
            yield (target, BlockMessage(source_block, rows, NeighborMessages(*slice_columns(outgoing, vertices))))


def update_block(step: Step, inputs: BlockInput) -> tuple[BlockState, SuperstepStats]:
    block, state, *features = inputs.values
    empty, size = (
        step.create_messages(VertexState(*slice_columns(state.vertices, slice(0)))),
        block.replica_offsets[-1],
    )
    buffers: Any = (None if array is None else allocate_aligned_zeros((size, *array.shape[1:])) for array in empty)
    messages = NeighborMessages(*buffers)
    if step.sends_only_changes and state.replicas is not None:
        messages.vectors[:] = state.replicas
    for message in inputs.messages:
        first, last = block.replica_offsets[message.source_block : message.source_block + 2]
        for buffer, values in zip(messages, message.payload, strict=True):
            if buffer is not None:
                buffer[slice(first, last) if message.rows is None else first + message.rows] = values
    shard = block.to_shard()
    stats = run_step(
        step, state.vertices, step.space.normalize_edges(shard.train), messages, get_task_threads(), *features
    )
    stats += shard.compute_validation_stats(step, state.vertices, messages)
    return state._replace(replicas=messages.vectors if step.sends_only_changes else None), stats


def create_state_table(inputs: BlockInput) -> pa.Table:
    state, *_ = inputs.values
    return state.summary.to_state_table(state.vertices)


def create_factor_table(side: int, space: FactorSpace, inputs: BlockInput) -> pa.Table:
    state, *features = inputs.values
    return state.summary.to_factor_table(side, space, state.vertices, *features)
