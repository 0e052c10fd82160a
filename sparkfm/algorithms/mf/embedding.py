"""The spectral embedding of the graph of ratings, by subspace iteration in supersteps.

Which items a user rated says much about the ratings, even without their values (Koren 2008, "Factorization meets
the neighborhood"). As in `algorithms.graph.spectral`, a constant is added to each degree, so that small components
do not dominate the embedding (Qin and Rohe 2013).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import sum_edge_weights
from sparkfm.algorithms.mf.state import SuperstepStats
from sparkfm.kernels.mf.arrays import Edges, NeighborMessages, VertexState
from sparkfm.kernels.mf.dense import compute_gram, multiply_matrix

_MIN_EIGENVALUE_RATIO = 1e-6  # A direction below it is mostly rounding error, and is not scaled up.


def propagate_embedding(edges: Edges, neighbor_vectors: np.ndarray, degree_offset: float) -> np.ndarray:
    """Return each vertex's weighted sum of `neighbor_vectors`, divided by its degree plus `degree_offset`."""
    span = slice(edges.offsets[0], edges.offsets[-1])
    weights = np.ones(span.stop - span.start, np.float32) if edges.weights is None else edges.weights[span]
    shape = len(edges.offsets) - 1, len(neighbor_vectors)
    adjacency = sparse.csr_matrix((weights, edges.neighbors[span], edges.offsets - span.start), shape)
    return adjacency @ neighbor_vectors / (sum_edge_weights(edges) + degree_offset).astype(np.float32)[:, None]


def compute_whitening(gram: np.ndarray) -> np.ndarray:
    """Return the symmetric inverse root. Unlike eigenvectors, it is insensitive to rounding, so engines agree."""
    values, directions = np.linalg.eigh(gram)
    return directions / np.sqrt(np.maximum(values, 0) + _MIN_EIGENVALUE_RATIO * values.max() + 1e-30) @ directions.T


@dataclass(frozen=True)
class EmbeddingStep:
    """The vertices' state is their embedding. `space` is that of the model, and only normalizes the edges."""

    space: FactorSpace
    side: int
    degree_offset: float
    whitening: np.ndarray | None  # of the other side's embedding
    sends_only_changes = False
    reports_validation = False
    prior_coefficients = None

    def create_messages(self, sender: VertexState) -> NeighborMessages:
        vectors = sender.vectors
        return NeighborMessages(vectors if self.whitening is None else multiply_matrix(vectors, self.whitening))

    def update_vertices(
        self, state: VertexState, edges: Edges, messages: NeighborMessages, prior_means: np.ndarray
    ) -> SuperstepStats:
        state.vectors[:] = propagate_embedding(edges, messages.vectors, self.degree_offset)
        scales = np.sqrt(sum_edge_weights(edges) + self.degree_offset)
        return SuperstepStats(gram=compute_gram(state.vectors * scales[:, None]))
