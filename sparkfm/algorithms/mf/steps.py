"""The supersteps of the solvers. A step is sent to every task, and runs a kernel on a range of vertices."""

from dataclasses import dataclass, replace

import numpy as np

from sparkfm.algorithms.mf.embedding import EmbeddingStep
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import VertexFeatures
from sparkfm.algorithms.mf.graph import USER
from sparkfm.algorithms.mf.state import RidgeProblem, SuperstepStats
from sparkfm.kernels.mf.arrays import (
    LOSS_CONTRIBUTION,
    LOSS_DECREASE,
    PENALTY_LOSS,
    Edges,
    NeighborMessages,
    VertexState,
)
from sparkfm.kernels.mf.dense import compute_gram, multiply_matrix
from sparkfm.kernels.mf.descent import descend_vertices
from sparkfm.kernels.mf.ridge import RidgeOptions, solve_ridge_problems
from sparkfm.kernels.simd import get_lanes
from sparkfm.kernels.threads import map_in_threads, split_row_ranges


def compute_vector_stats(
    state: VertexState, degrees: np.ndarray, gram: bool = False, edge_gram: bool = False, variances: bool = False
) -> SuperstepStats:
    """Sum the vectors of the vertices with edges. The flags enable the more expensive statistics."""
    is_trained = degrees > 0
    vectors, degrees = state.vectors[is_trained].astype(np.float64), degrees[is_trained]
    stats = SuperstepStats(
        vertex_count=len(vectors),
        edge_count=int(degrees.sum()),
        vector_sum=vectors.sum(0),
        vector_squares=np.einsum("vk,vk->k", vectors, vectors),
        gram=compute_gram(vectors) if gram else 0,
        edge_gram=compute_gram(vectors * np.sqrt(degrees)[:, None]) if edge_gram else 0,
    )
    if not variances:
        return stats
    values = state.solver_vectors[is_trained]
    return replace(
        stats,
        variance_sum=values.sum(0, dtype=np.float64),
        edge_variance_sum=np.einsum("v,vk->k", degrees, values),
        log_variance_sum=np.log(np.maximum(values, np.float32(1e-30))).sum(0, dtype=np.float64),
    )


@dataclass(frozen=True)
class RidgeStep:
    """Each vertex solves `problem`, or takes `max_steps` conjugate-gradient steps towards the solution."""

    space: FactorSpace
    side: int
    problem: RidgeProblem
    max_steps: int | None = None
    relaxation_factor: float = 1.0  # Any value below 2 lowers the loss.
    noise_variance: float = 0.0  # Above 0, the vertices have variances.
    variance_weight: float = 1.0  # of the neighbors' variances
    vertex_rotation: np.ndarray | None = None  # of this side's vectors, before the step
    message_rotation: np.ndarray | None = None  # of the other side's, if that side has not been rotated yet
    is_incremental: bool = False  # The vector is the optimum of earlier edges, whose curvature is stored.
    reports_gram: bool = False
    reports_edge_gram: bool = False
    vertex_tol: float = 0.0
    prior_coefficients: np.ndarray | None = None  # of the features, for a term of each vertex's prior mean
    sends_only_changes = False  # Inactive vertices skip the solve, but still send their vectors.
    reports_validation = True

    def create_messages(self, sender: VertexState) -> NeighborMessages:
        vectors, variances, rotation = sender.vectors, sender.solver_vectors, self.message_rotation
        if rotation is not None:
            vectors, variances = multiply_matrix(vectors, rotation), multiply_matrix(variances, rotation**2)
        return NeighborMessages(vectors, variances if self.noise_variance and self.variance_weight else None)

    def update_vertices(
        self, state: VertexState, edges: Edges, messages: NeighborMessages, prior_means: np.ndarray
    ) -> SuperstepStats:
        space, (*coefficients, gram), width = self.space, self.problem, self.space.padded_dimension
        if self.vertex_rotation is not None:
            state.vectors[:] = multiply_matrix(state.vectors, self.vertex_rotation)
        lower_bound = space.get_lower_bound(self.side) if space.nonnegative else np.zeros(width)
        results = solve_ridge_problems(
            edges,
            edges.weights,
            state,
            messages.vectors,
            messages.vectors[:0] if messages.variances is None else messages.variances,
            None if gram is None else gram.astype(np.float32),
            np.empty((width, width), np.float32) if space.nonnegative else None,
            np.array([space.make_vector(self.side, 1, 1), *coefficients, lower_bound], np.float32),
            prior_means,
            np.empty((2, width), np.float32),
            RidgeOptions(
                self.noise_variance,
                self.variance_weight,
                self.max_steps or 2 * width,
                self.relaxation_factor,
                self.vertex_tol,
                self.is_incremental,
            ),
            get_lanes(width),
        )
        flags = self.reports_gram or space.implicit, self.reports_edge_gram, self.noise_variance > 0
        return SuperstepStats(*results) + compute_vector_stats(state, edges.degrees, *flags)


@dataclass(frozen=True)
class DescentStep:
    """Each active vertex takes one gradient step on `problem`, and updates its loss exactly."""

    space: FactorSpace
    side: int
    problem: RidgeProblem
    step_size: float
    vertex_tol: float
    activate_all: bool
    recompute_loss: bool  # Each vertex stores its penalty term first, and each user its squared error too.
    reports_edge_gram: bool = False
    reports_validation = True
    prior_coefficients = None

    @property
    def sends_only_changes(self) -> bool:
        return self.vertex_tol > 0

    def create_messages(self, sender: VertexState) -> NeighborMessages:
        loss_decreases = sender.scalars[:, LOSS_DECREASE].copy() if self.sends_only_changes else None
        return NeighborMessages(sender.vectors, None, loss_decreases)

    def update_vertices(
        self, state: VertexState, edges: Edges, messages: NeighborMessages, prior_means: np.ndarray
    ) -> SuperstepStats:
        constants = np.array([self.space.make_vector(self.side, 1, 1), *self.problem[:2]], np.float32)
        options = self.step_size, self.vertex_tol, self.activate_all, self.recompute_loss, self.side == USER
        active_vertices, active_edges = descend_vertices(
            *edges, state, messages.vectors, messages.loss_decreases, constants, *options, get_lanes(constants.shape[1])
        )
        loss, penalty_loss = (state.scalars[:, k].sum(dtype=float) for k in (LOSS_CONTRIBUTION, PENALTY_LOSS))
        stats = SuperstepStats(0.0, 0.0, penalty_loss, active_vertices, active_edges, loss)
        return stats + compute_vector_stats(state, edges.degrees, edge_gram=self.reports_edge_gram)


Step = RidgeStep | DescentStep | EmbeddingStep


def run_step(
    step: Step,
    state: VertexState,
    edges: Edges,
    messages: NeighborMessages,
    thread_count: int,
    features: VertexFeatures | None = None,
) -> SuperstepStats:
    """Run one superstep on normalized edges, and update `state` in place."""
    prior_means = state.vectors[:0]
    if features and step.prior_coefficients is not None:
        prior_means = features.multiply_coefficients(step.prior_coefficients)

    def update_range(rows: slice) -> SuperstepStats:
        edge_range = edges._replace(offsets=edges.offsets[rows.start : rows.stop + 1])
        return step.update_vertices(
            VertexState(*(array[rows] for array in state)), edge_range, messages, prior_means[rows]
        )

    stats = sum(map_in_threads(update_range, split_row_ranges(edges.offsets), thread_count), SuperstepStats())
    return replace(stats, feature_products=features.sum_products(state.vectors)) if features else stats
