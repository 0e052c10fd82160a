"""The features of a vertex, on which `variational` regresses its prior mean.

The columns are the spectral embedding, the logarithm of the degree, a constant 1, and the encoded attributes.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkfm.algorithms.mf.defaults import EMBEDDING_RANK
from sparkfm.kernels.mf.arrays import Edges
from sparkfm.kernels.mf.csr import sum_by_vertex
from sparkfm.kernels.mf.dense import compute_gram, multiply_matrix, multiply_transposed

LOG_DEGREE, CONSTANT, FIRST_ATTRIBUTE = range(EMBEDDING_RANK, EMBEDDING_RANK + 3)
_CHUNK_ROWS = 2**12
_MAX_SPARSE_DENSITY = 0.1  # Above it, a dense product is faster.


def sum_edge_weights(edges: Edges) -> np.ndarray:
    """Return the weighted degrees of normalized edges, whose offsets may be those of a range of vertices."""
    return edges.degrees if edges.weights is None else sum_by_vertex(edges.offsets, edges.weights)


class VertexFeatures(NamedTuple):
    """A vertex without training edges has only zeros."""

    dense: np.ndarray
    attributes: Any = None  # a CSR matrix

    @classmethod
    def from_embedding(cls, embedding: np.ndarray, edges: Edges, attributes: Any = None) -> "VertexFeatures":
        dense, is_trained = np.empty((len(embedding), FIRST_ATTRIBUTE), np.float32), edges.degrees > 0
        dense[:, :LOG_DEGREE], dense[:, CONSTANT] = embedding, is_trained
        dense[:, LOG_DEGREE] = np.log1p(sum_edge_weights(edges))
        return cls(dense, None if attributes is None else attributes.multiply(is_trained[:, None]).tocsr())

    def multiply_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        coefficients = coefficients.astype(np.float32)
        product = multiply_matrix(self.dense, coefficients[:FIRST_ATTRIBUTE])
        if self.attributes is not None:
            product += self.attributes @ coefficients[FIRST_ATTRIBUTE:]
        return product

    def sum_products(self, vectors: np.ndarray) -> np.ndarray:
        """Return `features' vectors`."""
        products = multiply_transposed(self.dense, vectors)
        if self.attributes is None:
            return products
        return np.vstack([products, self.attributes.T @ vectors.astype(np.float64)])

    def compute_gram(self) -> np.ndarray:
        """Return `features' features`, which also has their sums and the vertex count."""
        dense_columns = compute_gram(self.dense)
        if self.attributes is None:
            return dense_columns
        attributes = self.attributes.astype(np.float64)
        mixed = attributes.T @ self.dense
        if attributes.nnz <= _MAX_SPARSE_DENSITY * np.prod(attributes.shape):
            attribute_gram = (attributes.T @ attributes).toarray()
        else:
            chunks = (
                attributes[start : start + _CHUNK_ROWS].toarray() for start in range(0, len(self.dense), _CHUNK_ROWS)
            )
            attribute_gram = sum(chunk.T @ chunk for chunk in chunks)
        return np.block([[dense_columns, mixed.T], [mixed, attribute_gram]])
