"""The array layouts that the kernels read and write."""

from typing import NamedTuple

import numpy as np

# The columns of `VertexState.scalars`. Checkpoints store them in this order.
IS_ACTIVE = 0  # 1 if the vertex is updated in its next superstep
LOSS_DECREASE = 1  # `gd`: predicted for its last step, per edge; 0 if it was inactive
NEIGHBOR_CHANGE = 2  # `gd`: its neighbors' mean LOSS_DECREASE, summed since it became inactive
LOSS_CONTRIBUTION = 3  # `gd`: its part of the loss, updated without reading inactive edges
PENALTY_LOSS = 4  # `gd`: its penalty term
SCALAR_COUNT = 5


def get_row_indices(offsets: np.ndarray) -> np.ndarray:
    """Return the row of each entry of a matrix in compressed sparse row form."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


class Edges(NamedTuple):
    """One side's edges in compressed sparse row form."""

    offsets: np.ndarray  # int64: vertex v has the edges offsets[v]:offsets[v + 1]
    neighbors: np.ndarray  # int32
    values: np.ndarray  # float32
    weights: np.ndarray | None

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.offsets)

    def get_source_indices(self) -> np.ndarray:
        return get_row_indices(self.offsets)


class VertexState(NamedTuple):
    vectors: np.ndarray
    solver_vectors: np.ndarray  # the variances of `variational`, or the momentum of `gd`
    scalars: np.ndarray

    def copy(self) -> "VertexState":
        return VertexState(*(array.copy() for array in self))


class NeighborMessages(NamedTuple):
    """What the other side sends in a superstep, with a row for each neighbor."""

    vectors: np.ndarray
    variances: np.ndarray | None = None
    loss_decreases: np.ndarray | None = None
