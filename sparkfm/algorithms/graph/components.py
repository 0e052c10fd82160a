"""The connected components of the items, which users who like them link."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sparkfm.algorithms.graph.histories import to_offsets


def label_components(offsets: np.ndarray, items: np.ndarray, item_count: int) -> np.ndarray:
    """Return a label for each item, such that the `items` of one row have the same."""
    vertex_count = item_count + len(offsets) - 1
    edges = np.ones(len(items)), items, np.append(np.zeros(item_count, np.int64), offsets)
    return connected_components(sparse.csr_matrix(edges, (vertex_count, vertex_count)), directed=False)[1][:item_count]


def merge_components(parts: list[np.ndarray]) -> np.ndarray:
    """Return the components of the union of the graphs whose labels are `parts`. The largest is number 0."""
    items = np.concatenate([np.argsort(labels, kind="stable").astype(np.int32) for labels in parts])
    offsets = to_offsets(np.concatenate([np.bincount(labels) for labels in parts]))
    labels = label_components(offsets, items, len(parts[0]))
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable")).astype(np.int32)[labels]
