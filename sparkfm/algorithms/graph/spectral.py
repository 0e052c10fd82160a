"""Top right singular vectors of `Du^-1/2 X Di^-a`, by subspace iteration.

Projecting a history on them is the low-pass graph filter of Shen et al. (2021), "How Powerful is Graph
Convolution for Collaborative Filtering?". Two bases share each superstep. The first has a = 1/4, which suits
popular items. The second has a = 1/2, with the mean degree added to each degree so that small components
do not dominate it (Qin and Rohe 2013).
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.engine import GraphEngine
from sparkfm.algorithms.graph.events import UserBlock
from sparkfm.algorithms.graph.histories import to_offsets
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.graph.propagation import propagate_vectors
from sparkfm.kernels.mf.random_vectors import draw_vectors
from sparkfm.kernels.threads import map_in_threads

_PANEL_WIDTH = 64  # Columns that one thread propagates. They are contiguous, so that more rows stay in the cache.
_MIN_EIGENVALUE_RATIO = 1e-9  # A direction below it is rounding error.


class _Messages(NamedTuple):
    panels: list[np.ndarray]
    is_final: bool
    block_count: int


def split_rank(rank: int) -> list[int]:
    """Return the ranks of the two bases."""
    first = min(64, -(-rank // 3))
    return [first, rank - first]


def compute_width(rank: int) -> int:
    """Return the columns of a basis during subspace iteration."""
    return rank + min(rank, max(4, rank // 4), defaults.OVERSAMPLING)


def compute_item_scales(degrees: np.ndarray) -> np.ndarray:
    """Return `Di^-a`, with a column for each basis."""
    mean_degree = degrees.sum() / max(1, np.count_nonzero(degrees))
    return np.column_stack([(degrees + 1) ** -0.25, (degrees + max(1, mean_degree)) ** -0.5]).astype(np.float32)


def draw_bases(item_ids: pa.Array, ranks: list[int], seed: int) -> list[np.ndarray]:
    bases = [np.empty((len(item_ids), compute_width(rank)), np.float32) for rank in ranks]
    for index, basis in enumerate(bases):
        seeds = np.random.default_rng([seed % 2**64, index]).integers(2**63, size=basis.shape[1])
        draw_vectors(hash_ids(item_ids), seeds, 1.0, basis)
    return bases


def _send_sums(block: UserBlock, messages: _Messages, thread_count: int) -> Iterator[tuple[int, list[np.ndarray]]]:
    offsets, items, *_ = block.get_liked(messages.is_final)

    def propagate_panel(panel: np.ndarray) -> list[np.ndarray]:
        sums = np.zeros_like(panel)
        propagate_vectors(offsets, items, panel, sums)
        return np.array_split(sums, messages.block_count)

    for target, parts in enumerate(zip(*map_in_threads(propagate_panel, messages.panels, thread_count), strict=True)):
        yield target, list(parts)


def _add_sums(_: int, messages: list[list[np.ndarray]], *__: object) -> list[np.ndarray]:
    return [sum(parts[1:], parts[0]) for parts in zip(*messages, strict=True)]


def iterate_bases(engine: GraphEngine, bases: list[np.ndarray], scales: np.ndarray, is_final: bool) -> list[np.ndarray]:
    """Multiply the bases by the item-item matrix, and return them orthonormal, by descending singular value."""
    spans = [
        (index, slice(start, start + _PANEL_WIDTH))
        for index, basis in enumerate(bases)
        for start in range(0, basis.shape[1], _PANEL_WIDTH)
    ]
    messages = _Messages([bases[i][:, span] * scales[:, i, None] for i, span in spans], is_final, engine.block_count)
    parts = engine.run_superstep(_send_sums, _add_sums, messages, sum(basis.nbytes for basis in bases))
    del messages
    products = [np.empty_like(basis) for basis in bases]
    for (first, last), panels in zip(pairwise(to_offsets([len(part[0]) for part in parts])), parts, strict=True):
        for (index, span), panel in zip(spans, panels, strict=True):
            np.multiply(panel, scales[first:last, index, None], out=products[index][first:last, span])
    del parts
    return [_orthonormalize_columns(product) for product in products]


def _orthonormalize_columns(matrix: np.ndarray) -> np.ndarray:
    values, directions = np.linalg.eigh((matrix.T @ matrix).astype(np.float64))
    is_kept = values > _MIN_EIGENVALUE_RATIO * values.max(initial=0)
    rotation = directions * is_kept / np.sqrt(np.where(is_kept, values, 1))
    return matrix @ rotation[:, ::-1].astype(np.float32, order="C")
