"""Queries for users who like no item, by a ridge regression from other users' attributes to their queries."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.attributes import Features, encode_attributes, regress_vectors
from sparkfm.algorithms.graph.engine import GraphEngine, aggregate_blocks
from sparkfm.algorithms.graph.events import UserBlock
from sparkfm.algorithms.graph.histories import Histories, concatenate_histories
from sparkfm.algorithms.graph.scorer import GraphScorer, UserQueries
from sparkfm.algorithms.mf.graph import encode_ids
from sparkfm.data.arrow import find_indices

_SELECTION_COLUMNS = 64
_MIN_STANDARD_ERRORS = 2


class _Matches(NamedTuple):
    """Indices of described users."""

    present: np.ndarray
    liking: np.ndarray
    sampled: np.ndarray
    keys: np.ndarray  # of the sampled users
    histories: Histories  # of the sampled users
    example_ids: pa.Array

    @classmethod
    def from_block(cls, block: UserBlock, shared: tuple[pa.Array, int]) -> "_Matches":
        (described_ids, sample_size), liked = shared, block.get_liked(True)
        indices, lengths = find_indices(block.ids, described_ids), np.diff(liked.offsets)
        users = np.flatnonzero((indices >= 0) & (lengths > 0))
        sampled = users[np.argsort(block.user_keys[users])[:sample_size]]
        sample = liked.take_users(sampled)
        # Of a long history, the entries with the least keys.
        limits = np.repeat(defaults.MAX_SESSION_LENGTH / lengths[sampled], lengths[sampled])
        sample = sample.filter_entries(block.draw_entry_keys(sample, sampled) < limits)
        keys = block.user_keys[sampled]
        return cls(indices[indices >= 0], indices[users], indices[sampled], keys, sample, block.ids[:1])

    @classmethod
    def merge_matches(cls, parts: list["_Matches"]) -> "_Matches":
        *arrays, histories, example_ids = zip(*parts, strict=True)
        present, liking, sampled, keys = map(np.concatenate, arrays)
        order = np.argsort(keys)[: defaults.ATTRIBUTE_SAMPLE_USERS]
        sample = concatenate_histories(list(histories)).take_users(order)
        return cls(present, liking, sampled[order], keys[order], sample, pa.concat_arrays(example_ids)[:1])


def _select_penalty(attributes: sparse.csr_matrix, deviations: np.ndarray) -> float | None:
    """Return None unless the attributes predict held-out users' queries better than the mean does."""
    split = len(deviations) // 5
    columns = deviations[:, np.argsort(-np.einsum("uk,uk->k", deviations, deviations))[:_SELECTION_COLUMNS]]

    def compute_gains(penalty: float) -> np.ndarray:
        solution = regress_vectors(attributes[split:], columns[split:], penalty)
        return (np.square(columns[:split]) - np.square(attributes[:split] @ solution - columns[:split])).sum(1)

    gains = {penalty: compute_gains(penalty) for penalty in defaults.USER_ATTRIBUTE_PENALTIES}
    best = max(gains, key=lambda penalty: gains[penalty].sum())
    return best if split and gains[best].mean() > _MIN_STANDARD_ERRORS * gains[best].std() / split**0.5 else None


def fit_user_queries(
    engine: GraphEngine, scorer: GraphScorer, features: Features
) -> tuple[UserQueries | None, pa.Array]:
    """Return the queries of the described users who like no item, and the ids of those who have no event."""
    ids, rows = encode_ids(features.table.column(0))
    attributes = encode_attributes(features, rows, len(ids))
    shared = ids, defaults.ATTRIBUTE_SAMPLE_USERS
    matches = aggregate_blocks(engine, _Matches.from_block, _Matches.merge_matches, shared)
    features.validate_overlap(len(matches.present) > 0, matches.example_ids)
    absent_ids = ids.take(np.delete(np.arange(len(ids)), matches.present))
    targets = np.setdiff1d(np.flatnonzero(attributes.getnnz(1)), matches.liking)
    if not (len(targets) and len(matches.sampled)):
        return None, absent_ids
    counts = attributes[matches.sampled].getnnz(0)
    columns = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), defaults.MAX_USER_ATTRIBUTES)]
    known = attributes[matches.sampled][:, columns]
    queries = scorer.compute_queries(scorer.compute_weights(matches.histories), scorer.gains)
    queries /= np.sqrt(np.maximum(matches.histories.count_liked(), 1), dtype=np.float32)[:, None]
    queries -= (mean := queries.mean(0))
    if (penalty := _select_penalty(known, queries)) is None:
        return None, absent_ids
    vectors = np.vstack([regress_vectors(known, queries, penalty), mean])
    matrix = sparse.hstack([attributes[targets][:, columns], np.ones((len(targets), 1))], "csr", np.float32)
    return UserQueries(ids.take(targets), matrix, vectors), absent_ids
