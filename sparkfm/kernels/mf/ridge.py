"""The vertex program of `als` and `variational`. A vertex with neighbors `z` minimizes, over its vector `x`,

    sum(weight (x . z - rating)^2) + x' (gram + diag(sum(weight variance(z)))) x + sum(penalty (x - prior)^2)

The variances are those of mean-field variational Bayes (Lim and Teh 2007, "Variational Bayesian approach to
movie rating prediction"). `gram` represents the unobserved pairs of implicit feedback (Hu, Koren and Volinsky
2008, "Collaborative filtering for implicit feedback datasets").

Warm-started conjugate gradients with a diagonal preconditioner cost one pass over the edges per step, and
never form the Hessian. Only nonnegative factors need it, for coordinate descent. Edge indices are unsigned,
so that Numba does not check them for being negative.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkfm.kernels.jit import inline, kernel
from sparkfm.kernels.mf.arrays import IS_ACTIVE, Edges, VertexState
from sparkfm.kernels.mf.dense import multiply_vector
from sparkfm.kernels.simd import load, maximum, prefetch, store, sum_lanes

_PREFETCH_DISTANCE = np.uint64(12)  # edges
_MAX_CACHED_VALUES = 2**16  # Neighbors with no more values than this stay in the CPU cache after one pass.
_TOLERANCE = 1e-8  # remaining loss decrease per edge
_MAX_SWEEPS = 30
_TRAINABLE_MASK, _PENALTY, _PENALTY_PER_EDGE, _PRIOR, _LOWER_BOUND = range(5)  # the rows of `constants`


class RidgeOptions(NamedTuple):
    """The scalar fields of `RidgeStep`."""

    noise_variance: float
    variance_weight: float
    max_steps: int
    relaxation_factor: float
    vertex_tol: float
    is_incremental: bool


@inline
def _sum_edges(edges: Any, weights: Any, span: Any, x: Any, table: Any, variances: Any, gram: Any, lanes: Any) -> Any:
    """Return the negative half gradient, the Hessian's diagonal, the variances, the degree and the error."""
    neighbors, values = edges
    residual = diagonal = variance = x * 0
    degree, error, last = 0.0, 0.0, np.uint64(len(neighbors) - 1)
    for edge in range(span[0], span[1]):
        next_neighbor = neighbors[min(edge + _PREFETCH_DISTANCE, last)]
        prefetch(table, next_neighbor, lanes)
        z = load(table, neighbors[edge], lanes)
        weight = np.float32(1) if weights is None else weights[edge]
        prediction = sum_lanes(x * z)
        edge_error = values[edge] - weight * prediction
        residual += z * edge_error
        diagonal += z * z * weight
        if len(variances):
            prefetch(variances, next_neighbor, lanes)
            variance += load(variances, neighbors[edge], lanes) * weight
        if gram is None:
            error += edge_error * edge_error / weight
            degree += float(weight)
        else:
            error += values[edge] - prediction * (values[edge] + edge_error)
            degree += values[edge] > 0
    return residual, diagonal, variance, degree, error


@inline
def _multiply_edge_hessian(
    neighbors: Any, weights: Any, span: Any, direction: Any, product: Any, table: Any, lanes: Any
) -> Any:
    is_cached, last = ((span[1] - span[0]) * table.shape[1] <= _MAX_CACHED_VALUES, np.uint64(len(neighbors) - 1))
    for edge in range(span[0], span[1]):
        if not is_cached:
            prefetch(table, neighbors[min(edge + _PREFETCH_DISTANCE, last)], lanes)
        z = load(table, neighbors[edge], lanes)
        product += z * (sum_lanes(z * direction) * (np.float32(1) if weights is None else weights[edge]))
    return product


@inline
def _fill_hessian(
    neighbors: Any, weights: Any, span: Any, table: Any, gram: Any, damping: Any, hessian: Any, lanes: Any
) -> None:
    for k in range(len(hessian)):
        store(hessian, k, damping * 0)
        if gram is not None:
            store(hessian, k, load(gram, k, lanes))
    for edge in range(span[0], span[1]):
        z = load(table, neighbors[edge], lanes) * (np.float32(1) if weights is None else weights[edge])
        for k in range(len(hessian)):
            store(hessian, k, load(hessian, k, lanes) + z * table[neighbors[edge], k])


@kernel
def _descend_coordinates(
    hessian: np.ndarray,
    x: Any,
    residual: Any,
    damping: Any,
    constants: np.ndarray,
    tolerance: float,
    scratch: np.ndarray,
    lanes: Any,
) -> Any:
    """Return `x` at or above its lower bound, and its residual."""
    store(scratch, 0, damping)
    for k in range(len(hessian)):
        hessian[k, k] += scratch[0, k]
    store(scratch, 0, x)
    store(scratch, 1, residual)
    for _ in range(_MAX_SWEEPS):
        loss_decrease = 0.0
        for k in range(len(hessian)):
            target = max(scratch[0, k] + scratch[1, k] / hessian[k, k], constants[_LOWER_BOUND, k])
            if constants[_TRAINABLE_MASK, k] and target != scratch[0, k]:
                step = target - scratch[0, k]
                scratch[0, k] = target
                store(scratch, 1, load(scratch, 1, lanes) - load(hessian, k, lanes) * step)
                loss_decrease += step * step * hessian[k, k]
        if loss_decrease <= tolerance:
            break
    return load(scratch, 0, lanes), load(scratch, 1, lanes)


@inline
def _run_conjugate_gradients(
    graph: Any, weights: Any, gram: Any, system: Any, options: Any, scratch: Any, lanes: Any
) -> Any:
    """Return `x` and its residual, with the total update scaled by `relaxation_factor`."""
    (neighbors, span, table), (initial_x, initial_residual, damping, preconditioner) = graph, system
    x, residual = initial_x, initial_residual
    direction = residual * preconditioner
    norm = sum_lanes(residual * direction)
    for _ in range(options.max_steps):
        if norm <= _TOLERANCE * (span[1] - span[0]):
            break
        product = _multiply_edge_hessian(neighbors, weights, span, direction, direction * damping, table, lanes)
        if gram is not None:
            product += multiply_vector(gram, direction, scratch, lanes)
        step_length = norm / sum_lanes(direction * product)
        x += direction * step_length
        residual -= product * step_length
        previous_norm, norm = norm, sum_lanes(residual * residual * preconditioner)
        direction = residual * preconditioner + direction * (norm / previous_norm)
    factor = options.relaxation_factor
    return initial_x + (x - initial_x) * factor, initial_residual + (residual - initial_residual) * factor


@kernel
def solve_ridge_problems(
    edges: Edges,
    weights: np.ndarray | None,
    state: VertexState,
    table: np.ndarray,
    variances: np.ndarray,
    gram: np.ndarray | None,
    hessian: np.ndarray | None,
    constants: np.ndarray,
    prior_means: np.ndarray,
    scratch: np.ndarray,
    options: RidgeOptions,
    lanes: Any,
) -> tuple[float, float, float, int, int]:
    """Update `state` in place. Return the first five fields of `SuperstepStats`.

    `table` has the neighbors' vectors. `hessian` is scratch space, given only for nonnegative factors.
    `prior_means` is empty, or has a row for each vertex, which is added to the common prior. `scratch` has 2 rows.
    """
    (offsets, neighbors, values, _), (vectors, solver_vectors, scalars) = edges, state
    trainable_mask = load(constants, _TRAINABLE_MASK, lanes)
    error, excluded_error, penalty_loss, active_vertices, active_edges = 0.0, 0.0, 0.0, 0, 0
    for vertex in range(len(offsets) - 1):
        edge_count, span = (
            offsets[vertex + 1] - offsets[vertex],
            (np.uint64(offsets[vertex]), np.uint64(offsets[vertex + 1])),
        )
        if edge_count == 0:
            continue
        x, prior = load(vectors, vertex, lanes), load(constants, _PRIOR, lanes)
        residual, diagonal, full_variance, degree, loss = _sum_edges(
            (neighbors, values), weights, span, x, table, variances, gram, lanes
        )
        if gram is not None:
            gram_product = multiply_vector(gram, x, scratch, lanes)
            residual -= gram_product * (0.0 if options.is_incremental else 1.0)
            loss += sum_lanes(x * gram_product)
            for k in range(len(gram)):
                scratch[0, k] = gram[k, k]
            diagonal += load(scratch, 0, lanes)
        variance, edge_penalty = (
            full_variance * options.variance_weight,
            load(constants, _PENALTY_PER_EDGE, lanes) * degree,
        )
        penalty = load(constants, _PENALTY, lanes) + edge_penalty
        if len(prior_means):  # The part of the penalty for each edge stands for variances, and pulls towards 0.
            prior += load(prior_means, vertex, lanes) * (load(constants, _PENALTY, lanes) / (penalty + 1e-12))
        if options.is_incremental:
            penalty += load(solver_vectors, vertex, lanes)
            prior = x + (prior - x) * edge_penalty / (penalty + 1e-12)
        damping = maximum(penalty + variance, (diagonal + 1e-6) * 1e-6)  # A penalty of 0 must not be singular.
        preconditioner = trainable_mask / (diagonal + damping)
        residual -= penalty * (x - prior) + variance * x
        loss += sum_lanes(variance * x * x + penalty * (x - prior) * (x - prior))

        if (
            scalars[vertex, IS_ACTIVE]
            and sum_lanes(residual * residual * preconditioner) >= options.vertex_tol * edge_count
        ):
            active_vertices, active_edges = active_vertices + 1, active_edges + edge_count
            if hessian is None:
                system = x, residual, damping, preconditioner
                new_x, new_residual = _run_conjugate_gradients(
                    (neighbors, span, table), weights, gram, system, options, scratch, lanes
                )
            else:
                _fill_hessian(neighbors, weights, span, table, gram, damping, hessian, lanes)
                new_x, new_residual = _descend_coordinates(
                    hessian, x, residual, damping, constants, _TOLERANCE * edge_count, scratch, lanes
                )
            loss -= sum_lanes((new_x - x) * (residual + new_residual))  # Exact: the loss is quadratic in x.
            x = new_x
            store(vectors, vertex, x)
        scalars[vertex, IS_ACTIVE] = 1  # Only a warm start deactivates a vertex, for one superstep.
        vertex_penalty = sum_lanes(penalty * (x - prior) * (x - prior))
        error, penalty_loss = error + loss - vertex_penalty, penalty_loss + vertex_penalty
        if options.noise_variance > 0:
            store(solver_vectors, vertex, preconditioner * options.noise_variance)
            included = (
                sum_lanes(preconditioner * (diagonal + variance)) * options.noise_variance * options.variance_weight
            )
            variance_terms = preconditioner * (diagonal + full_variance) * options.noise_variance
            error += included
            excluded_error += sum_lanes(variance_terms + (full_variance - variance) * x * x) - included
    return error, error + excluded_error, penalty_loss, active_vertices, active_edges
