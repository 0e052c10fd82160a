"""How `blocks` partitions the graph. These functions run in Spark's Python workers.

The hash of a vertex's id selects its block, which stores all of its edges. With two blocks, users a and b
and items x and y in block 0, and user c and item z in block 1:

    ratings   a-x  a-z  b-x  c-y  c-z

    user block 0   a: [0, 1]  b: [0]     replicas [x | z]     routes  to item block 0: a b    to 1: a
    user block 1   c: [0, 1]             replicas [y | z]     routes  to item block 0: c      to 1: c
    item block 0   x: [0, 1]  y: [2]     replicas [a b | c]   routes  to user block 0: x      to 1: y
    item block 1   z: [0, 1]             replicas [a | c]     routes  to user block 0: z      to 1: z

Edges index the block's replicas: the neighbors that it needs, ordered by block and then by id. Routes select
the same vertices in the same order in the sending block, so a message has vectors and no ids.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.graph import Observations, encode_ids, slice_columns
from sparkfm.algorithms.mf.shard import Shard
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.mf.arrays import Edges
from sparkfm.kernels.mf.csr import sort_by_group


class PackedEdges(NamedTuple):
    """Edges in the fewest bytes, since every superstep copies them from the JVM to Python."""

    edges: Edges  # With a dictionary, the values are indices into it.
    value_dictionary: np.ndarray | None

    @classmethod
    def from_edges(cls, edges: Edges) -> "PackedEdges":
        if edges.neighbors.max(initial=0) < 2**16:
            edges = edges._replace(neighbors=edges.neighbors.astype(np.uint16))
        if len(np.unique(edges.values[:4096])) <= 256:
            encoded = pa.array(edges.values).dictionary_encode()
            if len(encoded.dictionary) <= 256:
                return cls(
                    edges._replace(values=encoded.indices.to_numpy().astype(np.uint8)), np.array(encoded.dictionary)
                )
        return cls(edges, None)

    def to_edges(self) -> Edges:
        offsets, neighbors, values, weights = self.edges
        values = values if self.value_dictionary is None else self.value_dictionary[values]
        return Edges(offsets, neighbors.astype(np.int32, copy=False), values, weights)


class EdgeBlock(NamedTuple):
    ids: pa.Array
    train: PackedEdges
    validation: PackedEdges | None
    min_neighbor_hashes: np.ndarray
    replica_offsets: np.ndarray  # The replicas from offset b up to offset b + 1 come from block b.
    replica_ids: pa.Array | None  # Only for users, to build the item blocks from.

    @classmethod
    def from_shard(cls, shard: Shard, replica_offsets: np.ndarray, replica_ids: pa.Array | None = None) -> "EdgeBlock":
        train, validation = (
            PackedEdges.from_edges(shard.train),
            shard.validation and PackedEdges.from_edges(shard.validation),
        )
        return cls(shard.ids, train, validation, shard.min_neighbor_hashes, replica_offsets, replica_ids)

    def to_shard(self) -> Shard:
        return Shard(
            self.ids, self.train.to_edges(), self.validation and self.validation.to_edges(), self.min_neighbor_hashes
        )


class EdgePartition(NamedTuple):
    """The edges between one user block and one item block, ordered by item."""

    source_block: int
    item_ids: pa.Array
    degrees: np.ndarray
    user_indices: np.ndarray  # among the users on the route between the two blocks
    user_hashes: np.ndarray  # of those users
    observations: Observations


def _sort_by_block(ids: pa.Array, block_count: int) -> list[np.ndarray]:
    """Return the blocks' offsets, and the ids' indices in block order."""
    block_ids = (hash_ids(ids) % np.uint64(block_count)).astype(np.int32)
    return sort_by_group(block_ids, block_count, np.arange(len(ids), dtype=np.int32))


def _concatenate_columns(parts: Iterable[Iterable[Any]]) -> list[Any]:
    return [None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)]


def split_by_block(table: pa.Table, id_column: str, block_count: int) -> Iterator[tuple[int, pa.Table]]:
    table = table.combine_chunks()
    offsets, order = _sort_by_block(table[id_column].combine_chunks(), block_count)
    for block in np.flatnonzero(np.diff(offsets)):
        yield int(block), table.take(order[offsets[block] : offsets[block + 1]])


def build_user_block(ratings: pa.Table, block_count: int, implicit: bool = False) -> EdgeBlock:
    (ids, indices), (item_ids, item_indices) = encode_ids(ratings["user"]), encode_ids(ratings["item"])
    offsets, order = _sort_by_block(item_ids, block_count)
    replica_ids, neighbors = item_ids.take(order), np.argsort(order).astype(np.int32)[item_indices]
    shard = Shard.from_rows(ids, indices, hash_ids(replica_ids), neighbors, Observations.from_table(ratings), implicit)
    return EdgeBlock.from_shard(shard, offsets, replica_ids)


def compute_routes(shard: Shard, replica_offsets: np.ndarray) -> np.ndarray:
    """Return a row of bits for each block of the other side, set for the vertices that it needs."""
    block_count = len(replica_offsets) - 1
    block_ids = np.repeat(np.arange(block_count, dtype=np.min_scalar_type(block_count)), np.diff(replica_offsets))
    is_routed = np.zeros((block_count, len(shard.ids)), bool)
    for edges in filter(None, (shard.train, shard.validation)):
        is_routed[block_ids[edges.neighbors], edges.get_source_indices()] = True
    return np.packbits(is_routed, axis=1)


def transpose_block(source_block: int, block: EdgeBlock) -> Iterator[tuple[int, EdgePartition]]:
    """Yield a user block's edges by item, keyed by the items' blocks."""
    assert block.replica_ids is not None
    shard, user_hashes = block.to_shard(), hash_ids(block.ids)
    items, *columns = _concatenate_columns(
        (
            edges.neighbors,
            edges.get_source_indices(),
            *edges[2:],
            shard.validation and np.full(len(edges.values), flag, "i4"),
        )
        for flag, edges in enumerate(filter(None, (shard.train, shard.validation)))
    )
    offsets, users, *observations = sort_by_group(items, len(block.replica_ids), *columns)
    for target in np.flatnonzero(np.diff(block.replica_offsets)):
        first, last = block.replica_offsets[target : target + 2]
        rows, is_routed = slice(offsets[first], offsets[last]), np.zeros(len(shard.ids), bool)
        is_routed[users[rows]] = True
        user_indices = (np.cumsum(is_routed) - 1).astype(np.min_scalar_type(len(is_routed)))[users[rows]]
        item_ids = block.replica_ids.take(np.arange(first, last))  # A slice would pickle its whole buffer.
        degrees, values = np.diff(offsets[first : last + 1]), Observations(*slice_columns(observations, rows))
        yield (
            int(target),
            EdgePartition(source_block, item_ids, degrees, user_indices, user_hashes[is_routed], values),
        )


def build_item_block(partitions: list[EdgePartition], empty: pa.Table, block_count: int) -> EdgeBlock:
    if not partitions:
        return build_user_block(empty.set_column(0, "user", empty["item"]), block_count)
    partitions.sort(key=lambda partition: partition.source_block)
    sizes = np.zeros(block_count + 1, np.int64)
    sizes[[p.source_block + 1 for p in partitions]] = [len(p.user_hashes) for p in partitions]
    offsets, (ids, indices) = np.cumsum(sizes), encode_ids(pa.chunked_array([p.item_ids for p in partitions]))
    degrees, hashes, users, *observations = _concatenate_columns(
        (p.degrees, p.user_hashes, p.user_indices.astype(np.int32) + int(offsets[p.source_block]), *p.observations)
        for p in partitions
    )
    shard = Shard.from_rows(
        ids, np.repeat(indices, degrees), hashes, users, Observations(*observations), implicit=False
    )
    return EdgeBlock.from_shard(shard, offsets)
