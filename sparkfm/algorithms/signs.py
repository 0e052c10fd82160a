"""Structural features of a pair of vertices in a signed graph, excluding the edge from the first to the second.

The degree and triad features extend those of Leskovec, Huttenlocher and Kleinberg, "Predicting Positive and Negative
Links in Online Social Networks", WWW 2010.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparkfm.data.sparse_rows import compute_offsets
from sparkfm.kernels.fm_encoding import KeyIndex
from sparkfm.kernels.signs import INCOMING, NEGATIVE, POSITIVE, TYPE_COUNT, count_triads

_SIGNED_TYPES = [POSITIVE, NEGATIVE, INCOMING + POSITIVE, INCOMING + NEGATIVE]

_BATCH_ROWS = 2**14


class SignedGraph:
    """An adjacency index over 64-bit vertex keys, built from (vertex, neighbor, edge type) entries.

    The entries have no self-loop, and at most one edge in each direction between two vertices. They must include all
    edges of the vertices that are queried.
    """

    def __init__(self, vertices: np.ndarray, neighbors: np.ndarray, types: np.ndarray) -> None:
        encoded = pa.array(np.concatenate([vertices, neighbors]), pa.int64()).dictionary_encode()
        endpoints, neighbor_indices = np.split(encoded.indices.to_numpy().astype(np.int64), 2)
        self._index = KeyIndex(encoded.dictionary)
        vertex_count = len(encoded.dictionary) + 1  # The last vertex has no edges, and represents all unknown vertices.
        degrees = np.bincount(endpoints * TYPE_COUNT + types, minlength=vertex_count * TYPE_COUNT)
        self._degrees = degrees.astype(np.int32).reshape(vertex_count, TYPE_COUNT)
        order = np.argsort(endpoints)
        self._offsets = compute_offsets(self._degrees.sum(axis=1))
        self._edges = neighbor_indices[order].astype(np.int32), types[order].astype(np.uint8)

    def compute_pair_features(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return a float16 row for each (source, target). There must be at least one pair."""
        is_self_loop, vertex_count = sources == targets, len(self._degrees)
        sources, targets = (
            self._index.find_keys(np.array(keys, np.int64)) % np.int64(vertex_count) for keys in (sources, targets)
        )
        source_totals, target_totals = (self._offsets[end + 1] - self._offsets[end] for end in (sources, targets))
        # Sorted by the endpoint of higher degree, so that its edges are traversed once for all its pairs.
        is_source_hub = source_totals >= target_totals
        order = np.argsort(np.where(is_source_hub, sources, targets))
        type_masks, parts = np.zeros(vertex_count, np.uint8), []
        for start in range(0, len(order), _BATCH_ROWS):
            rows = order[start : start + _BATCH_ROWS]
            endpoints = sources[rows].astype(np.int64), targets[rows].astype(np.int64)
            triads, direct_edges = count_triads(
                self._offsets, *self._edges, *endpoints, is_source_hub[rows], type_masks
            )
            parts.append(
                _build_features(
                    self._degrees[endpoints[0]], self._degrees[endpoints[1]], triads, direct_edges, is_self_loop[rows]
                )
            )
        features = np.empty((len(order), parts[0].shape[1]), np.float16)
        features[order] = np.concatenate(parts)
        return features

    @classmethod
    def from_edges(cls, sources: np.ndarray, targets: np.ndarray, sign_types: np.ndarray) -> SignedGraph:
        """Build the graph from one entry for each edge, of type POSITIVE, NEGATIVE or UNKNOWN."""
        return cls(np.r_[sources, targets], np.r_[targets, sources], np.r_[sign_types, sign_types + INCOMING])


def _build_features(
    source: np.ndarray, target: np.ndarray, triads: np.ndarray, direct_edges: np.ndarray, is_self_loop: np.ndarray
) -> np.ndarray:
    forward, reverse = direct_edges[:, :INCOMING], direct_edges[:, INCOMING:]
    source[:, :INCOMING] -= forward
    target[:, INCOMING:] -= forward
    degrees = np.hstack([source, target]).astype(np.float32)
    positive, negative = degrees[:, POSITIVE::3], degrees[:, NEGATIVE::3]
    signed = triads[:, _SIGNED_TYPES][:, :, _SIGNED_TYPES].reshape(len(triads), -1).astype(np.float32)
    signed_total = signed.sum(axis=1, keepdims=True)
    counts = [degrees, signed, signed_total, triads.sum(axis=(1, 2), dtype=np.float32)[:, None]]
    ratios = [(positive - negative) / (positive + negative + 1), signed / (signed_total + 1)]
    flags = [positive + negative == 0, reverse > 0, is_self_loop[:, None]]
    return np.hstack([*map(np.log1p, counts), *ratios, *flags]).astype(np.float16)
