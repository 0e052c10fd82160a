"""Compressed sparse rows, the input format of a factorization machine."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkfm.kernels.counting import count_groups
from sparkfm.kernels.sparse_rows import append_entries, compute_fingerprints, filter_entries, gather_rows, hash_columns


class ColumnLayout(NamedTuple):
    """The features of each input column. The default is a single column."""

    starts: tuple[int, ...] = (0,)
    has_pool: tuple[bool, ...] = (False,)  # whether the first feature represents several rare values


class SparseRows(NamedTuple):
    """Compressed sparse rows: row r has the entries from offsets[r] up to offsets[r + 1]."""

    offsets: np.ndarray  # int64
    features: np.ndarray  # int32
    values: np.ndarray  # float32

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def take_rows(self, row_indices: np.ndarray) -> SparseRows:
        offsets = compute_offsets(np.diff(self.offsets)[row_indices])
        return SparseRows(offsets, *gather_rows(*self, row_indices, offsets))

    def hash_columns(self, layout: ColumnLayout) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash for each row and column, and whether each row has a pooled value."""
        return hash_columns(self.offsets, self.features, self.values.view(np.uint32), *map(np.array, layout))

    def count_features(self, feature_count: int) -> np.ndarray:
        """Return the number of entries of each feature."""
        counts = np.zeros(feature_count, np.int64)
        count_groups(self.features, counts)
        return counts

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the values of one-hot rows, which halves the bytes that each visit copies from the JVM."""
        if len(self.values) and self.values.min() == 1 == self.values.max():
            return _create_one_hot_rows, (self.offsets, self.features)
        return SparseRows, tuple(self)


def _create_one_hot_rows(offsets: np.ndarray, features: np.ndarray) -> SparseRows:
    return SparseRows(offsets, features, np.ones(len(features), np.float32))


class LabeledRows(NamedTuple):
    """Rows with their labels and weights."""

    rows: SparseRows
    labels: np.ndarray  # float32
    weights: np.ndarray  # float32

    @property
    def size(self) -> int:
        return len(self.labels)

    def take_rows(self, row_indices: np.ndarray) -> LabeledRows:
        return LabeledRows(self.rows.take_rows(row_indices), self.labels[row_indices], self.weights[row_indices])

    def slice_rows(self, start: int, stop: int) -> LabeledRows:
        """Return a range of rows without copying their entries."""
        offsets = self.rows.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        rows = SparseRows(offsets - offsets[0], self.rows.features[entries], self.rows.values[entries])
        return LabeledRows(rows, self.labels[start:stop], self.weights[start:stop])

    def drop_features(self, is_dropped: Any) -> LabeledRows:
        """Return the rows without the entries of the features in the mask `is_dropped`."""
        return self._replace(rows=SparseRows(*filter_entries(*self.rows, is_dropped)))

    def hash_examples(self) -> np.ndarray:
        """Return a hash of each row's features, label and weight."""
        labels = self.labels.view(np.uint32).astype(np.uint64) << np.uint64(32)
        offsets, features, values = self.rows
        return compute_fingerprints(offsets, features, values.view(np.uint32)) ^ labels ^ self.weights.view(np.uint32)

    def shuffle_rows(self, seed: int) -> LabeledRows:
        """Return the rows in a random order that is independent of their input order."""
        order = np.argsort(self.hash_examples())
        np.random.default_rng(seed).shuffle(order)
        return self.take_rows(order)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_rows(parts: Sequence[LabeledRows]) -> LabeledRows:
    if len(parts) == 1:
        return parts[0]
    rows = SparseRows(
        compute_offsets(np.concatenate([np.diff(part.rows.offsets) for part in parts])),
        np.concatenate([part.rows.features for part in parts]),
        np.concatenate([part.rows.values for part in parts]),
    )
    labels = np.concatenate([part.labels for part in parts])
    return LabeledRows(rows, labels, np.concatenate([part.weights for part in parts]))


def remap_features(examples: LabeledRows, new_indices: np.ndarray) -> LabeledRows:
    """Return the examples with each feature f replaced by `new_indices[f]`."""
    return examples._replace(rows=examples.rows._replace(features=new_indices[examples.rows.features]))


def partition_examples(examples: LabeledRows, shard_count: int, seed: int) -> list[LabeledRows]:
    """Partition the rows by a seeded hash of their content. Equal rows are assigned round-robin."""
    hashes = examples.hash_examples()
    order = np.argsort(hashes)
    hashes = hashes[order]
    copy_indices = np.arange(examples.size) - np.searchsorted(hashes, hashes)
    mixed = (hashes + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)
    shard_indices = (mixed.astype(np.int64) + copy_indices) % shard_count
    bounds = compute_offsets(np.bincount(shard_indices, minlength=shard_count))
    sorted_examples = examples.take_rows(order[np.argsort(shard_indices.astype(np.uint16), kind="stable")])
    return [sorted_examples.slice_rows(start, stop) for start, stop in pairwise(bounds)]


def stack_columns(parts: Sequence[SparseRows], widths: Sequence[int]) -> SparseRows:
    """Concatenate matrices with the same rows horizontally. `widths` are their feature counts."""
    if len(parts) == 1:
        return parts[0]
    offsets = sum((part.offsets for part in parts[1:]), parts[0].offsets)
    joined = SparseRows(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32))
    cursors = offsets[:-1].copy()
    for part, first_feature in zip(parts, compute_offsets(np.asarray(widths))[:-1], strict=True):
        append_entries(*part, first_feature, cursors, joined.features, joined.values)
    return joined
