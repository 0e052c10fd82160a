"""The vertex program of `gd`: one gradient step with momentum, of a size that cannot raise the loss.

docs/graphframes.md derives the step. The `graphframes` engine repeats it in Spark columns. Both sum in
float64 and store float32, so that they deactivate the same vertices.
"""

from typing import Any

import numpy as np

from sparkfm.kernels.jit import kernel
from sparkfm.kernels.mf.arrays import (
    IS_ACTIVE,
    LOSS_CONTRIBUTION,
    LOSS_DECREASE,
    NEIGHBOR_CHANGE,
    PENALTY_LOSS,
    VertexState,
)
from sparkfm.kernels.simd import load, maximum, prefetch, store, sum_lanes, widen_vector

SAFE_STEP_SIZE = 1.9  # Any step below 2 lowers the loss.
MIN_CURVATURE = 1e-12
_PREFETCH_DISTANCE = 8  # edges


@kernel
def descend_vertices(
    offsets: np.ndarray,
    neighbors: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None,
    state: VertexState,
    table: np.ndarray,
    loss_decreases: np.ndarray | None,
    constants: np.ndarray,
    step_size: float,
    vertex_tol: float,
    activate_all: bool,
    recompute_loss: bool,
    include_data_loss: bool,
    lanes: Any,
) -> tuple[int, int]:
    """Update `state` in place, and return the numbers of active vertices and edges. See `DescentStep`."""
    trainable_mask, last, scalars = widen_vector(load(constants, 0, lanes)), len(neighbors) - 1, state.scalars
    active_vertices, active_edges = 0, 0
    for vertex in range(len(offsets) - 1):
        start, stop = offsets[vertex], offsets[vertex + 1]
        is_active = activate_all or scalars[vertex, IS_ACTIVE] > 0
        if start == stop:
            continue
        if not is_active and loss_decreases is not None:
            neighbor_change = 0.0
            for edge in range(start, stop):
                neighbor_change += loss_decreases[neighbors[edge]]
            scalars[vertex, LOSS_DECREASE] = 0
            scalars[vertex, NEIGHBOR_CHANGE] += neighbor_change / (stop - start)
            scalars[vertex, IS_ACTIVE] = scalars[vertex, NEIGHBOR_CHANGE] > vertex_tol
        if not (is_active or recompute_loss):
            continue

        x, momentum = (
            widen_vector(load(state.vectors, vertex, lanes)),
            widen_vector(load(state.solver_vectors, vertex, lanes)),
        )
        gradient = bound = hessian_product = trainable_mask * 0
        error, degree = 0.0, 0.0
        for edge in range(start, stop):
            prefetch(table, neighbors[min(edge + _PREFETCH_DISTANCE, last)], lanes)
            z = widen_vector(load(table, neighbors[edge], lanes))
            weight = 1.0 if weights is None else np.float64(weights[edge])
            edge_error = weight * sum_lanes(x * z) - values[edge]
            magnitude = maximum(z, z * -1)
            gradient += z * edge_error
            hessian_product += z * (weight * sum_lanes(momentum * z))
            bound += magnitude * (weight * sum_lanes(magnitude * trainable_mask))
            error += edge_error * edge_error / weight
            degree += weight
        penalty = widen_vector(load(constants, 1, lanes)) + widen_vector(load(constants, 2, lanes)) * degree
        if recompute_loss:
            scalars[vertex, PENALTY_LOSS] = sum_lanes(penalty * x * x)
            scalars[vertex, LOSS_CONTRIBUTION] = error * include_data_loss + sum_lanes(penalty * x * x)
        if not is_active:
            continue

        gradient = (gradient + penalty * x) * trainable_mask
        hessian_product = (hessian_product + penalty * momentum) * trainable_mask
        ratio = sum_lanes(gradient * momentum) / max(sum_lanes(momentum * hessian_product), MIN_CURVATURE)
        beta = min(max(-min(step_size, SAFE_STEP_SIZE) * ratio, 0.0), 1.0)
        step = momentum * beta - (gradient + hessian_product * beta) * step_size / (bound + penalty + MIN_CURVATURE)
        store(state.vectors, vertex, x + step)
        store(state.solver_vectors, vertex, step)

        change = 2 * sum_lanes(gradient * step) + sum_lanes(penalty * step * step)
        for edge in range(start, stop):
            prefetch(table, neighbors[min(edge + _PREFETCH_DISTANCE, stop - 1)], lanes)
            projection = sum_lanes(load(table, neighbors[edge], lanes) * load(state.solver_vectors, vertex, lanes))
            change += projection * projection * (1.0 if weights is None else weights[edge])
        scalars[vertex, LOSS_CONTRIBUTION] += change
        scalars[vertex, PENALTY_LOSS] = sum_lanes(penalty * (x + step) * (x + step))
        scalars[vertex, LOSS_DECREASE] = abs(sum_lanes(gradient * step)) / (stop - start)
        scalars[vertex, IS_ACTIVE] = scalars[vertex, LOSS_DECREASE] >= vertex_tol
        scalars[vertex, NEIGHBOR_CHANGE] = 0
        active_vertices += 1
        active_edges += stop - start
    return active_vertices, active_edges
