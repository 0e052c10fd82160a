"""The tasks of a merge round on a state that is partitioned by feature range, for the `dataframe` engine.

Each block is a worker, and also merges one range. A task takes a block's index, stored values and messages.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkfm.algorithms.fm import merging
from sparkfm.algorithms.fm.shards import ParameterSlice, Visit, VisitReport, merge_replicas


class StateRange(NamedTuple):
    first_row: int
    values: np.ndarray


class _Contribution(NamedTuple):
    worker: int
    report: VisitReport
    part: ParameterSlice  # Its rows count from the start of the receiver's range.


def join_ranges(ranges: Iterable[StateRange]) -> np.ndarray:
    return np.concatenate([part.values for part in sorted(ranges, key=lambda part: part.first_row)])


def send_state(block_count: int, block: Any) -> Iterator[tuple[int, StateRange]]:
    """Send the block's range, if it has one, to the first `block_count` blocks."""
    return ((target, part) for part in block.values if part is not None for target in range(block_count))


@dataclass(frozen=True)
class MergeRound:
    visits: Sequence[Visit]  # one for each worker
    entries_per_row: float

    def train_replica(self, block: Any) -> Iterator[tuple[int, Any]]:
        """Train the state in the messages on the block's shard, and send each range's contribution to its block."""
        (shard,), state = block.values, join_ranges(block.messages)
        trained, report = self.visits[block.index](iter([shard, state[shard.usage.rows]]))
        rows, values = trained
        bounds = [len(state) * index // len(self.visits) for index in range(len(self.visits) + 1)]
        for target, (start, stop) in enumerate(pairwise(bounds)):
            if isinstance(rows, slice):
                part = ParameterSlice(rows, values[start:stop])
            else:
                selected = slice(*np.searchsorted(rows, [start, stop]))
                part = ParameterSlice(rows[selected] - start, values[selected])
            yield target, _Contribution(block.index, report, part)
            if target == block.index:
                yield target, StateRange(start, state[start:stop])

    def merge_range(self, block: Any) -> tuple[StateRange, VisitReport]:
        """Return the block's next range, and the sum of all workers' reports."""
        (before,) = (message for message in block.messages if isinstance(message, StateRange))
        received = sorted(message for message in block.messages if isinstance(message, _Contribution))
        total, visit = VisitReport(*np.sum([message.report for message in received], axis=0)), self.visits[0]
        curvatures = merging.estimate_curvatures(visit.objective, self.entries_per_row, total.mean_loss)
        values = iter([before.values, *(message.part for message in received)])
        return StateRange(before.first_row, merge_replicas(visit.hyperparameters, curvatures, values)[0]), total
