"""Validation splits that keep copies of a row together, but still separate independent events.

Equal rows are copies after a fan-out join or oversampling, and independent events in a table with few feature
combinations. The labels distinguish the two cases: those of copies never differ. If the join's
column is itself a feature, the copies are equal only in the other columns.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.data.sparse_rows import ColumnLayout, LabeledRows

#: A feature combination with a larger fraction of the rows is too frequent to consist of copies.
MAX_COPY_FRACTION = 0.01
_MAX_DENSE_COMBINATIONS, _MIN_DENSE_COUNT = 1000, 10
_MIN_DISAGREEMENT_RATIO = 0.15  # of the label disagreement within combinations to that of random rows
_MIN_EXPECTED_DISAGREEMENTS = 50
_MIN_SIZE_CLASS_FRACTION = 0.05  # of the rows, in groups of one size
_CONTINUOUS_DISAGREEMENT = 0.95
_UNLIMITED = 2**31 - 1
#: For each column, the rows sampled to test whether a join added it.
FAN_OUT_SAMPLE_ROWS = 20_000
#: With fewer columns, one column would remain, whose values are unpredictable if absent from training.
MIN_FAN_OUT_COLUMNS = 3
_MIN_FAN_OUT = 1.1  # distinct rows for each event
_MIN_UNPOOLED_FRACTION = 0.1  # of the rows; with fewer, pooled rows are also used as evidence
_BATCH_ROWS = 2**14


class Duplication(NamedTuple):
    """Which rows must be on the same side of a split."""

    #: All rows with equal features, up to MAX_COPY_FRACTION of the table.
    groups_by_features: bool = False
    #: Otherwise this many rows with equal features and label, for labels up to 0 and above 0.
    copy_counts: tuple[int, int] = (1, 1)


def count_distinct_rows(feature_hashes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the order by feature hash and label, and the start and length of each run of equal rows."""
    order = np.lexsort((labels, feature_hashes))
    hashes, labels = feature_hashes[order], labels[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (hashes[1:] != hashes[:-1]) | (labels[1:] != labels[:-1])
    starts = np.flatnonzero(is_first)
    return order, starts, np.diff(starts, append=len(order))


def detect_duplication(feature_hashes: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> Duplication:
    """Classify a table from its distinct (feature hash, label) pairs and their row counts."""
    groups = np.unique(feature_hashes, return_inverse=True)[1]
    group_count = groups.max(initial=0) + 1
    if group_count <= 1 / MAX_COPY_FRACTION:
        return Duplication()
    label_fractions = np.bincount(np.unique(labels, return_inverse=True)[1], counts) / counts.sum()
    random_disagreement = 1 - label_fractions @ label_fractions
    # Replicating a table or one of its classes multiplies every count by the same factor.
    negative, positive = (max(1, int(np.gcd.reduce(counts[side]))) for side in (labels <= 0, labels > 0))
    event_counts = counts / np.where(labels > 0, positive, negative)
    sizes = np.bincount(groups, event_counts)
    # Large groups mix copies with independent events, so the smallest groups are the clearest evidence.
    repeated = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes <= 1) :]
    tested = repeated[: int(max(len(repeated) / 10, _MIN_EXPECTED_DISAGREEMENTS / max(random_disagreement, 1e-9)))]
    agreeing_pairs = np.bincount(groups, event_counts * (event_counts - 1))
    excess = 1 - agreeing_pairs / np.maximum(sizes * (sizes - 1), 1) - _MIN_DISAGREEMENT_RATIO * random_disagreement
    # Oversampling part of a table makes one group size frequent, even if the smallest groups are independent events.
    size_classes = np.unique(sizes[repeated], return_inverse=True)[1]
    is_frequent = np.bincount(size_classes) * random_disagreement >= _MIN_EXPECTED_DISAGREEMENTS
    is_frequent &= np.bincount(size_classes, sizes[repeated]) >= _MIN_SIZE_CLASS_FRACTION * sizes.sum()
    are_copies = excess[tested].sum() < 0 or (np.bincount(size_classes, excess[repeated])[is_frequent] < 0).any()
    is_dense = group_count <= _MAX_DENSE_COMBINATIONS and sizes.mean() >= _MIN_DENSE_COUNT
    if random_disagreement > _CONTINUOUS_DISAGREEMENT:  # Independent events would not share a label.
        negative = positive = _UNLIMITED if counts.max() > 1 else 1
    return Duplication(bool(are_copies and not is_dense), (negative, positive))


def assign_split_keys(feature_hashes: np.ndarray, labels: np.ndarray, duplication: Duplication) -> np.ndarray:
    """Return for each row an index that it shares with its copies."""
    order, starts, counts = count_distinct_rows(feature_hashes, labels)
    positions = np.arange(len(order))
    copy_counts = np.array(duplication.copy_counts)[(labels[order] > 0).astype(int)]
    sorted_keys = positions - (positions - np.repeat(starts, counts)) % copy_counts
    if duplication.groups_by_features:
        _, group_starts, sizes = np.unique(feature_hashes[order], return_index=True, return_counts=True)
        is_grouped = np.repeat(sizes <= MAX_COPY_FRACTION * len(order), sizes)
        sorted_keys = np.where(is_grouped, np.repeat(group_starts, sizes), sorted_keys)
    keys = np.empty_like(sorted_keys)
    keys[order] = sorted_keys
    return keys


def find_joined_column(columns: np.ndarray, hashes: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> int | None:
    """Return the column in which the copies of a row differ, if there is one.

    Entry i states that `counts[i]` distinct rows have `labels[i]`, and `hashes[i]` without the column `columns[i]`.
    """
    candidates = []
    for column in np.unique(columns[counts > 1]):
        rows = columns == column
        fan_out = counts[rows].mean()
        if fan_out >= _MIN_FAN_OUT and detect_duplication(hashes[rows], labels[rows], counts[rows]) != Duplication():
            candidates.append((fan_out, int(column)))
    return max(candidates)[1] if candidates else None


def hash_events(examples: LabeledRows, layout: ColumnLayout) -> tuple[np.ndarray, np.ndarray]:
    """Return a feature hash that is equal for the copies of a row, and a mask of the rows that it identifies.

    Pooling gives different rare values one feature, so rows with a pooled value are no evidence of copies.
    """
    starts = range(0, examples.size, _BATCH_ROWS)
    hashes, is_pooled, samples = np.empty(examples.size, np.uint64), np.empty(examples.size, bool), []
    max_hash = np.uint64((2**64 - 1) * min(FAN_OUT_SAMPLE_ROWS, examples.size) // examples.size)
    for start in starts:
        batch = slice(start, start + _BATCH_ROWS)
        column_hashes, is_pooled[batch] = examples.slice_rows(start, batch.stop).rows.hash_columns(layout)
        hashes[batch] = column_hashes.sum(axis=1)
        if len(layout.starts) >= MIN_FAN_OUT_COLUMNS:
            partial_hashes = hashes[batch, None] - column_hashes
            rows, columns = np.nonzero(partial_hashes <= max_hash)  # complete groups
            samples.append((start + rows, columns, partial_hashes[rows, columns]))
    is_evidence = ~is_pooled | (is_pooled.mean() > 1 - _MIN_UNPOOLED_FRACTION)
    if samples:
        rows, columns, partial_hashes = map(np.concatenate, zip(*samples, strict=True))
        keys = {"column": columns, "hash": partial_hashes, "label": examples.labels[rows]}
        table = pa.table(keys | {"row": hashes[rows]}).filter(is_evidence[rows])
        groups = table.group_by(list(keys)).aggregate([("row", "count_distinct")])
        column = find_joined_column(*(groups[name].to_numpy() for name in (*keys, "row_count_distinct")))
        for start in starts if column is not None else ():
            batch_rows = examples.slice_rows(start, start + _BATCH_ROWS).rows
            hashes[start : start + _BATCH_ROWS] -= batch_rows.hash_columns(layout)[0][:, column]
    return hashes, is_evidence
