"""Ratings as a bipartite graph: each side stores its vertices' edges in compressed sparse row form."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.data.arrow import to_numpy
from sparkfm.kernels.mf.arrays import Edges
from sparkfm.kernels.mf.csr import merge_repeated_edges, sort_by_group

USER, ITEM = SIDES = (0, 1)
SIDE_NAMES = ("user", "item")
_CHUNK_ROWS = 2**16  # NumPy copies indices before it uses them, and this many fit the CPU cache.

#: The distinct ids, the rows' keys in chunks, and each key's index among the ids.
_IdEncoding = tuple[pa.Array, list[np.ndarray], np.ndarray]


class Observations(NamedTuple):
    """The columns of a table of ratings, other than the two ids."""

    ratings: np.ndarray
    weights: np.ndarray | None
    is_validation: np.ndarray | None  # int32

    @classmethod
    def from_table(cls, table: pa.Table) -> "Observations":
        weights = to_numpy(table["weight"]) if "weight" in table.column_names else None
        flags = table["is_validation"].to_numpy().astype("i4") if "is_validation" in table.column_names else None
        return cls(to_numpy(table["rating"]), weights, flags)

    def count_training_rows(self) -> int:
        return len(self.ratings) - (0 if self.is_validation is None else int(self.is_validation.sum()))


def encode_ids(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct ids in ascending order, and each row's index among them."""
    if not len(ids):
        return pa.array([], ids.type), np.empty(0, np.int32)
    ids = pa.chunked_array([batch[0] for batch in pa.table([ids], ["id"]).to_batches(_CHUNK_ROWS)])
    distinct_ids, key_chunks, key_indices = _encode_small_integers(ids) or _encode_by_hash(ids)
    indices, start = np.empty(len(ids), np.int32), 0
    for keys in key_chunks:
        np.take(key_indices, keys, out=indices[start : start + len(keys)], mode="clip")
        start += len(keys)
    return distinct_ids, indices


def _encode_small_integers(ids: pa.ChunkedArray) -> _IdEncoding | None:
    """Use the ids as their own keys, which is several times as fast as a hash table."""
    if not pa.types.is_integer(ids.type):
        return None
    min_id, max_id = pc.min_max(ids).as_py().values()
    if min_id < 0 or max_id > len(ids):
        return None
    key_chunks, is_present = [chunk.to_numpy() for chunk in ids.chunks], np.zeros(max_id + 1, bool)
    for keys in key_chunks:
        is_present[keys] = True
    return (pa.array(np.flatnonzero(is_present), ids.type), key_chunks, np.cumsum(is_present, dtype=np.int32) - 1)


def _encode_by_hash(ids: pa.ChunkedArray) -> _IdEncoding:
    chunks = ids.dictionary_encode().chunks
    order = pc.sort_indices(chunks[-1].dictionary).to_numpy()
    key_indices = np.empty(len(order), np.int32)
    key_indices[order] = np.arange(len(order))
    return chunks[-1].dictionary.take(order), [chunk.indices.to_numpy() for chunk in chunks], key_indices


def slice_columns(columns: Any, rows: np.ndarray | slice) -> list[Any]:
    """Index each column that is not None."""
    return [None if column is None else column[rows] for column in columns]


def build_edges(
    sources: np.ndarray, vertex_count: int, neighbors: np.ndarray, observations: Observations, implicit: bool = False
) -> tuple[Edges, Edges | None]:
    """Return one side's training edges, and its validation edges if `observations` has that column.

    The rows of a pair become one edge, which is for validation if any of them is. With `implicit` their
    weighted values are summed. Otherwise the edge has their weighted mean value and weighted mean weight,
    which neither a copy of the rows nor a row of negligible weight changes.
    """
    offsets, *columns = sort_by_group(sources, vertex_count, neighbors, *observations)
    last_indices = np.full(neighbors.max(initial=0) + 1, -1, np.int64)
    sums = np.empty((np.diff(offsets).max(initial=0), 2 if observations.weights is None else 3))
    merge_repeated_edges(offsets, *columns, implicit, last_indices, sums)
    neighbors, values, weights, is_validation = slice_columns(columns, slice(offsets[-1]))
    edges = Edges(offsets, neighbors, values, None if implicit else weights)
    if is_validation is None:
        return edges, None
    masks = is_validation == 0, is_validation != 0
    train, validation = (Edges(np.append(0, np.cumsum(m))[offsets], *slice_columns(edges[1:], m)) for m in masks)
    return train, validation
