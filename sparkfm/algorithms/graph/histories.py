"""Users' histories: one entry for each item that a user has seen."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.data.arrow import to_numpy
from sparkfm.kernels.graph.histories import sort_within_rows, weigh_entries
from sparkfm.kernels.graph.scoring import Sparse
from sparkfm.kernels.mf.csr import sort_by_group

_COLUMN_TYPES = {"items": pa.int32(), "strengths": pa.float32(), "times": pa.float64()}


def get_history_schema(id_type: pa.DataType) -> pa.Schema:
    return pa.schema({"id": id_type} | {name: pa.list_(value_type) for name, value_type in _COLUMN_TYPES.items()})


def concatenate_ids(known: pa.Array | pa.ChunkedArray, added: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return both, in the type of `known` unless it is too narrow."""
    try:
        parts = known, added.cast(known.type)
    except pa.ArrowInvalid:
        parts = known.cast(pa.int64()), added.cast(pa.int64())
    return pa.concat_tables([pa.table({"id": part}) for part in parts])["id"].combine_chunks()


def to_offsets(lengths: np.ndarray | list[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def get_list_offsets(lists: pa.ChunkedArray) -> np.ndarray:
    """Return the offsets into `list_flatten(lists)`. A null list is empty."""
    return to_offsets(pc.list_value_length(lists).fill_null(0).to_numpy())


def to_strengths(ratings: np.ndarray, min_rating: float | None) -> np.ndarray:
    """Return what each row adds to its entry, which is liked if the sum is above 0."""
    return ratings if min_rating is None else np.where(ratings >= min_rating, ratings - min_rating + 1, 0)


def argsort_rows(offsets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    order = np.empty(len(keys), np.int64)
    sort_within_rows(offsets, keys.astype(np.float64), order)
    return order


class Histories(NamedTuple):
    """In compressed sparse row form, with each user's entries ordered by time and then by item."""

    offsets: np.ndarray
    items: np.ndarray  # int32 indices
    strengths: np.ndarray  # float32
    times: np.ndarray  # float64; 0 without timeCol

    @classmethod
    def from_events(
        cls, user_count: int, users: np.ndarray, items: np.ndarray, strengths: np.ndarray, times: np.ndarray
    ) -> "Histories":
        """Return one entry for each event, ordered by item. `merge_repeats` completes the histories."""
        offsets, order = sort_by_group(users, user_count, np.arange(len(users), dtype=np.int32))
        order = order[argsort_rows(offsets, items[order])]
        return cls(offsets, items[order], strengths[order].astype(np.float32), times[order])

    @classmethod
    def from_no_events(cls, user_count: int) -> "Histories":
        return cls(np.zeros(user_count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0))

    @classmethod
    def from_single_items(cls, items: np.ndarray) -> "Histories":
        return cls(np.arange(len(items) + 1), items, np.ones(len(items), np.float32), np.zeros(len(items)))

    @classmethod
    def from_table(cls, table: pa.Table) -> "Histories":
        return cls(get_list_offsets(table["items"]), *(to_numpy(pc.list_flatten(table[n])) for n in _COLUMN_TYPES))

    def to_table(self, ids: pa.Array) -> pa.Table:
        lists = (pa.ListArray.from_arrays(self.offsets.astype(np.int32), column) for column in self[1:])
        return pa.table([ids, *lists], schema=get_history_schema(ids.type))

    @property
    def user_count(self) -> int:
        return len(self.offsets) - 1

    def merge_repeats(self, reduce_times: np.ufunc = np.maximum) -> "Histories":
        """Sum the strengths of a user's adjacent entries of one item, and order the result by time."""
        if not len(self.items):
            return self
        is_first = np.diff(self.items, prepend=-1) != 0
        is_first[self.offsets[:-1][np.diff(self.offsets) > 0]] = True
        starts, offsets = np.flatnonzero(is_first), to_offsets(is_first)[self.offsets]
        strengths = np.add.reduceat(self.strengths, starts, dtype=np.float64).clip(-1e30, 1e30).astype(np.float32)
        if self.strengths.min() < 0:  # In float32, 1.1 + 2.2 - 3.3 is above 0, which would count as liked.
            magnitudes = np.add.reduceat(np.abs(self.strengths), starts, dtype=np.float64)
            strengths[np.abs(strengths) <= np.finfo(np.float32).eps * magnitudes] = 0
        times = reduce_times.reduceat(self.times, starts)
        order = argsort_rows(offsets, times) if times.any() else slice(None)
        return Histories(offsets, self.items[starts][order], strengths[order], times[order])

    def filter_entries(self, mask: np.ndarray) -> "Histories":
        offsets = self.offsets - np.searchsorted(np.flatnonzero(~mask), self.offsets)
        return Histories(offsets, *(column[mask] for column in self[1:]))

    def count_liked(self) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(self.strengths > 0), self.offsets))

    def select_liked(self) -> "Histories":
        return self if (is_liked := self.strengths > 0).all() else self.filter_entries(is_liked)

    def take_users(self, users: np.ndarray) -> "Histories":
        """Return the histories at these indices. Index -1 gives an empty one."""
        lengths = np.where(users < 0, 0, self.offsets[users + 1] - self.offsets[users])
        offsets = to_offsets(lengths)
        entries = np.repeat(self.offsets[users] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Histories(offsets, *(column[entries] for column in self[1:]))

    def compute_weights(self, half_lives: list[float]) -> Sparse:
        """Return the entries with a weight for each profile: see `weigh_entries`."""
        weights = np.zeros((len(self.items), len(half_lives)), np.float32)
        weigh_entries(self.offsets, self.strengths, self.times, np.array(half_lives), weights)
        return self.offsets, self.items, weights


def concatenate_histories(parts: list[Histories]) -> Histories:
    offsets = to_offsets(np.concatenate([np.diff(part.offsets) for part in parts]))
    return Histories(offsets, *(np.concatenate(columns) for columns in list(zip(*parts, strict=True))[1:]))
