"""Each item's nearest items by co-occurrence, as in RP3beta (Paudel et al. 2016), and by order in time.

A ridge regression of each item on its nearest ones discounts redundant neighbors, as in fsSLIM (Ning and Karypis 2011).
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.engine import GraphEngine
from sparkfm.algorithms.graph.events import UserBlock
from sparkfm.algorithms.graph.histories import argsort_rows, to_offsets
from sparkfm.data.resources import get_thread_count
from sparkfm.kernels.graph.propagation import (
    CHANNELS,
    FORWARD,
    INVERSE_LENGTH,
    INVERSE_ROOT_LENGTH,
    regress_on_neighbors,
    sum_cooccurrences,
)
from sparkfm.kernels.graph.scoring import Sparse
from sparkfm.kernels.mf.csr import sort_by_group
from sparkfm.kernels.threads import map_in_threads, split_row_ranges


class _NeighborTask(NamedTuple):
    degrees: np.ndarray
    limits: np.ndarray  # the maximum number of neighbors of each item
    item_ranges: np.ndarray  # Target t has the items from offset t up to offset t + 1.
    has_times: bool
    is_final: bool
    session_length: int


def _send_sessions(block: UserBlock, task: _NeighborTask, _: int) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    """Split long histories into sessions, and send each session to the targets of its items."""
    liked = block.get_liked(task.is_final)
    items, lengths = liked.items, np.diff(liked.offsets)
    if not task.has_times and lengths.max(initial=0) > task.session_length:
        items = items[argsort_rows(liked.offsets, block.draw_entry_keys(liked))]
    counts = -(-lengths // task.session_length)
    users = np.repeat(np.arange(len(counts)), counts)
    starts = (
        liked.offsets[users] + (np.arange(len(users)) - to_offsets(counts)[users]) * lengths[users] // counts[users]
    )
    lengths = np.diff(starts, append=len(items))
    for target, (first, last) in enumerate(pairwise(task.item_ranges)):
        is_sent = np.logical_or.reduceat((items >= first) & (items < last), starts)
        yield target, (lengths[is_sent], items[np.repeat(is_sent, lengths)])


def _receive_sessions(
    target: int, messages: list[tuple[np.ndarray, ...]], task: _NeighborTask, thread_count: int
) -> tuple[np.ndarray, ...]:
    lengths, items = (np.concatenate(column) for column in zip(*messages, strict=True))
    sessions, (first, last) = (to_offsets(lengths), items), task.item_ranges[target : target + 2]
    entries = np.flatnonzero((items >= first) & (items < last))
    session_indices = np.repeat(np.arange(len(lengths), dtype=np.int32), np.diff(np.searchsorted(entries, sessions[0])))
    groups = (items[entries] - first).astype(np.int32)
    offsets, *occurrences = sort_by_group(groups, last - first, session_indices, entries.astype(np.int32))
    slots, item_scales = to_offsets(task.limits[first:last]), (task.degrees + 1).astype(np.float32) ** -0.5
    neighbors = np.full(slots[-1], -1, np.int32)
    values = np.empty((slots[-1], len(CHANNELS) if task.has_times else FORWARD), np.float32)

    def find_range(rows: slice) -> None:
        bounds, window = slice(rows.start, rows.stop + 1), defaults.SEQUENCE_WINDOW * task.has_times
        sources = (offsets[bounds], *occurrences)
        sum_cooccurrences(sessions, sources, window, item_scales, slots[bounds], neighbors, values)

    map_in_threads(find_range, split_row_ranges(offsets, len(entries) // (8 * thread_count) + 1), thread_count)
    is_used, diagonal = neighbors >= 0, np.bincount(groups, lengths[session_indices] ** -0.5, last - first)
    return np.diff(to_offsets(is_used)[slots]), neighbors[is_used], values.compress(is_used, 0), diagonal


def compute_neighbor_limits(degrees: np.ndarray, count: int | None, memory_bytes: float) -> np.ndarray:
    """Return each item's maximum number of neighbors. With `count` None, they fit a memory budget."""
    if count is not None:
        return min(count, len(degrees)) * (degrees > 0).astype(np.int64)
    roots = np.sqrt(degrees, dtype=np.float64)
    entry_count = min(defaults.MAX_NEIGHBOR_ENTRIES, memory_bytes / defaults.BYTES_PER_NEIGHBOR)
    return np.minimum(np.ceil(entry_count * roots / max(1, roots.sum())), defaults.NEIGHBOR_COUNT).astype(np.int64)


def find_neighbors(
    engine: GraphEngine, degrees: np.ndarray, limits: np.ndarray, has_times: bool, is_final: bool
) -> Sparse:
    """Return each item's neighbors, with a column of values for each term."""
    cumulative = to_offsets(degrees + 1)
    item_ranges = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], engine.block_count + 1))
    length = min(defaults.MAX_SESSION_LENGTH, max(defaults.MIN_SESSION_LENGTH, defaults.MAX_PAIRS // cumulative[-1]))
    task = _NeighborTask(degrees.astype(np.float32), limits, item_ranges, has_times, is_final, int(length))
    parts = engine.run_superstep(_send_sessions, _receive_sessions, task, 20 * int(limits.sum()))
    lengths, neighbors, sums, diagonal = (np.concatenate(column) for column in zip(*parts, strict=True))
    del parts
    offsets, smoothed = to_offsets(lengths), task.degrees + 1
    graph = offsets, neighbors, np.ascontiguousarray(sums[:, INVERSE_ROOT_LENGTH])
    diagonal = (diagonal + defaults.RIDGE_PENALTY * diagonal.sum() / max(1, np.count_nonzero(diagonal))).astype("f4")
    values, powers = np.zeros((len(sums), sums.shape[1] + 3), np.float32), [smoothed**-p for p in (0.3, 0.5, 0.7, 1)]

    def compute_values(rows: slice) -> None:
        sizes = defaults.RIDGE_NEIGHBORS, defaults.RIDGE_SWEEPS
        regress_on_neighbors(graph, diagonal, (int(rows.start), int(rows.stop)), *sizes, values[:, -1])
        entries = slice(offsets[rows.start], offsets[rows.stop])
        targets, part, output = neighbors[entries], sums[entries], values[entries]
        sources = [np.repeat(power[rows], lengths[rows]) for power in powers[1:]]
        output[:, INVERSE_LENGTH] = part[:, INVERSE_LENGTH] * sources[0] * powers[1][targets]
        scales = sources[1] * powers[0][targets]
        for channel in range(INVERSE_ROOT_LENGTH, sums.shape[1]):
            output[:, channel] = part[:, channel] * scales
        output[:, -3] = output[:, INVERSE_ROOT_LENGTH] ** 2  # Its weight sets how much the nearest neighbors dominate.
        output[:, -2] = part[:, INVERSE_LENGTH] * sources[2]  # The probability that a random walk reaches the neighbor.

    map_in_threads(compute_values, split_row_ranges(offsets), get_thread_count())
    return offsets, neighbors, values
