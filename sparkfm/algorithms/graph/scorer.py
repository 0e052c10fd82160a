"""The trained item graph, which scores items for any history.

With `h[j, p]` the weight of history item j in profile p (uniform in a short or a long history, by count, or
by recency):

    score(i) = boost(i) * sum over j and p of h[j, p] * (spectral[p](j, i) + neighbor[p](j, i) + content(j, i))
               + prior_weight * popularity(i)

It is linear in the history's weights, so a new history needs no training and each item's contribution is exact.
An item that no path links to the history has a negative score instead, below those of the linked items.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.histories import Histories, argsort_rows, to_offsets
from sparkfm.data.arrow import find_indices, resolve_column_name
from sparkfm.errors import InputError
from sparkfm.kernels.graph import scoring
from sparkfm.kernels.graph.scoring import Sparse
from sparkfm.kernels.mf.arrays import get_row_indices
from sparkfm.kernels.threads import map_in_threads

_TILE_VALUES, _MAX_TILE_ROWS = 2**25, 512  # of the scores that are in memory at once
_MAX_QUERY_ROWS = 2**14  # users whose query vectors are in memory at once when pairs are scored
ItemLists = tuple[np.ndarray, np.ndarray]  # offsets, and each user's item indices


class ListFilter(NamedTuple):
    exclude_seen: bool = True
    excluded: ItemLists | None = None
    user_candidates: ItemLists | None = None
    candidates: np.ndarray | None = None  # item indices, for all users
    groups: np.ndarray | None = None  # each item's group index, or -1
    max_per_group: int = 0

    @classmethod
    def from_options(
        cls, exclude_seen: bool, candidates: np.ndarray | None, groups: np.ndarray | None, max_per_group: int | None
    ) -> "ListFilter":
        if (groups is None) != (max_per_group is None):
            raise InputError("Give the group column and the maximum number of items of a group together, or neither.")
        limit = (
            0
            if max_per_group is None
            else validate_list_length(max_per_group, "The maximum number of items of a group")
        )
        return cls(exclude_seen, None, None, candidates, groups, min(limit, 2**31))


class UserQueries(NamedTuple):
    """For users who like no item, `attributes @ vectors` replaces the query of the history."""

    ids: pa.Array
    attributes: sparse.csr_matrix  # The last column is 1.
    vectors: np.ndarray


class ItemBoosts(NamedTuple):
    boosts: np.ndarray
    prior: np.ndarray
    floors: np.ndarray  # the sum of the terms, for a history that the item is not connected to


def _to_kernel_matrix(matrix: sparse.csr_matrix) -> Sparse:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.reshape(-1, 1).astype("f4")


def _slice_rows(matrix: Sparse, rows: slice) -> Sparse:
    return matrix[0][rows.start : rows.stop + 1], matrix[1], matrix[2]


def _index_tile(lists: ItemLists | Sparse, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    offsets = lists[0][rows.start : rows.stop + 1]
    return get_row_indices(offsets), lists[1][offsets[0] : offsets[-1]]


def validate_list_length(k: int, name: str = "The length of the lists") -> int:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"{name} must be an integer, at least 1, not {k!r}.")
    return int(k)


@dataclass
class GraphScorer:
    """Each array has a row for each item: the trained items in ascending order of id, then the folded-in ones."""

    item_ids: pa.Array
    min_rating: float | None
    half_lives: list[float]  # of the profiles
    length_range: tuple[float, float]  # of histories, over which the weight moves from profile 0 to profile 1
    degrees: np.ndarray  # float32: users who like the item; a typical value for a new one
    is_new: np.ndarray  # The item has attributes and no events.
    trends: np.ndarray  # float32: the boost, apart from the popularity penalty
    popularity: np.ndarray  # float32: of recent events, at most 1
    vectors: np.ndarray
    source_scales: np.ndarray  # for each basis: the factor of an item's vector when it is in a history
    basis_offsets: np.ndarray
    gains: np.ndarray  # for each profile and coordinate
    neighbors: Sparse  # with a value for each profile
    popularity_penalty: float = 0.0
    components: np.ndarray | None = None  # as for `demote_unconnected`; None if all items are connected
    attributes: sparse.csr_matrix | None = None
    content_gains: tuple[float, float] = (0.0, 0.0)  # between two items with events, and otherwise
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    user_queries: UserQueries | None = None
    folded_item_count: int = 0

    @property
    def trained_item_count(self) -> int:
        return len(self.item_ids) - self.folded_item_count

    def find_query_rows(self, user_ids: pa.ChunkedArray) -> np.ndarray | None:
        """Return each user's index in `user_queries`, or -1."""
        return find_indices(user_ids, self.user_queries.ids) if self.user_queries else None

    def get_groups(self, name: str) -> np.ndarray:
        if (resolved_name := resolve_column_name(list(self.groups), name)) is None:
            raise InputError(
                f"The items have no group column {name!r}: one string or integer for each item, in itemFeatures or "
                f"in a DataFrame of candidates. The model has: {', '.join(self.groups) or 'none'}."
            )
        return self.groups[resolved_name]

    def compute_boosts(self, penalty: float | None) -> ItemBoosts:
        """Return the items' values for a popularity penalty, or for the model's if it is None."""
        if penalty is None:
            return self._default_boosts
        if not (isinstance(penalty, Real) and abs(penalty) <= defaults.MAX_POPULARITY_PENALTY):
            limit = defaults.MAX_POPULARITY_PENALTY
            raise InputError(f"The popularity penalty must be a number from -{limit} to {limit}, not {penalty!r}.")
        # Folded-in items have no popularity, so they do not change the other items' scores.
        mean_degree = self.degrees[self.popularity > 0].sum() / max(1, np.count_nonzero(self.popularity))
        ratios = (self.degrees + 1) / np.float32(mean_degree + 1)
        prior = self.popularity * ratios ** np.float32(self.popularity_penalty - penalty)
        boosts, prior = self.trends * ratios ** np.float32(-penalty), prior / max(prior.max(), np.float32(1e-30))
        return ItemBoosts(boosts, prior, np.float32(defaults.UNCONNECTED_SCORE) * (2 - prior) / boosts)

    @cached_property
    def similarity_scorer(self) -> "GraphScorer":
        """Ranks for histories of one item, without trends. Very popular and rare items get lower scores."""
        support, penalty = self.degrees / (self.degrees + defaults.SIMILARITY_SHRINKAGE), self.popularity_penalty
        return replace(
            self,
            user_queries=None,
            trends=support + np.float32(1e-6),
            popularity_penalty=penalty + defaults.SIMILARITY_PENALTY,
        )

    @cached_property
    def _default_boosts(self) -> ItemBoosts:
        return self.compute_boosts(self.popularity_penalty)

    @cached_property
    def _content(self) -> tuple[Sparse, Sparse] | None:
        """Return the targets of the content term, and their transpose, in blocks for new and other items."""
        if self.attributes is None:
            return None
        blocks = [sparse.diags(mask.astype(np.float32)) @ self.attributes for mask in (self.is_new, ~self.is_new)]
        targets = sparse.hstack(blocks, "csr", np.float32)
        return _to_kernel_matrix(targets), _to_kernel_matrix(targets.T.tocsr())

    def _sum_attributes(self, weights: Sparse) -> Sparse:
        """Return the sources of the content term. Only items with events favor the recent part of a history."""
        (offsets, items, values), (known_gain, new_gain) = weights, self.content_gains
        items, values = items[offsets[0] : offsets[-1]], values[offsets[0] : offsets[-1]]
        blocks = new_gain * values[:, :2].sum(1), np.where(self.is_new[items], new_gain, known_gain) * values.mean(1)
        shape = len(offsets) - 1, len(self.item_ids)
        histories = (sparse.csr_matrix((block.astype("f4"), items, offsets - offsets[0]), shape) for block in blocks)
        return _to_kernel_matrix(sparse.hstack([matrix @ self.attributes for matrix in histories], "csr"))

    def compute_weights(self, histories: Histories) -> Sparse:
        """Return the entries with a weight for each profile."""
        offsets, items, weights = histories.compute_weights(self.half_lives)
        fractions = np.interp(np.log(np.maximum(histories.count_liked(), 1)), np.log(self.length_range), (0, 1))
        weights[:, 1] *= np.repeat(fractions.astype(np.float32), np.diff(offsets))
        weights[:, 0] -= weights[:, 1]
        return offsets, items, weights

    def compute_queries(self, weights: Sparse, gains: np.ndarray) -> np.ndarray:
        queries = np.zeros((len(weights[0]) - 1, self.vectors.shape[1]), np.float32)
        scoring.sum_queries(weights, self.vectors, self.source_scales, self.basis_offsets, gains, queries)
        return queries

    def compute_band_terms(self, queries: np.ndarray, pairs: ItemLists, band_offsets: np.ndarray) -> np.ndarray:
        products = np.empty((len(pairs[1]), len(band_offsets) - 1), np.float32)
        scoring.multiply_bands(*pairs, queries, self.vectors, band_offsets, products)
        return products

    def compute_neighbor_terms(self, weights: Sparse, pairs: ItemLists) -> np.ndarray:
        """Return a value for each distinct pair, profile and column of `neighbors`."""
        products = np.zeros((len(pairs[1]), weights[2].shape[1], self.neighbors[2].shape[1]), np.float32)
        scoring.gather_sparse_product(weights, self.neighbors, *pairs, np.full(len(self.item_ids), -1), products)
        return products

    def compute_content_term(self, weights: Sparse, pairs: ItemLists) -> np.ndarray:
        products = np.zeros(len(pairs[1]), np.float32)
        if self._content:
            targets, postings = self._content
            buffer = np.zeros(len(postings[0]), np.float32)
            scoring.multiply_sparse_rows(self._sum_attributes(weights), targets, *pairs, buffer, products)
        return products

    def _compute_user_queries(self, weights: Sparse, query_rows: np.ndarray) -> np.ndarray:
        queries = self.compute_queries(weights, self.gains)
        if self.user_queries and len(users := np.flatnonzero(query_rows >= 0)):
            queries[users] = self.user_queries.attributes[query_rows[users]] @ self.user_queries.vectors
        return queries

    def _sum_terms(self, weights: Sparse, queries: np.ndarray, pairs: ItemLists) -> np.ndarray:
        all_coordinates = self.basis_offsets[[0, -1]]
        terms = self.compute_band_terms(queries, pairs, all_coordinates)[:, 0]
        terms += np.einsum("npp->n", self.compute_neighbor_terms(weights, pairs))
        return terms + self.compute_content_term(weights, pairs)

    def _classify_users(self, histories: Histories, query_rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights of the prior, and `query_rows` with -1 for the users who like an item."""
        has_likes = histories.count_liked() > 0
        query_rows = np.where(has_likes, -1, -1 if query_rows is None else query_rows)
        return np.where(has_likes | (query_rows >= 0), defaults.PRIOR_WEIGHT, 1).astype(np.float32), query_rows

    def _find_unconnected(self, histories: Histories, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each pair's item shares no component with the liked items of its history."""
        if self.components is None:
            return np.zeros(len(items), bool)
        liked, item_count = histories.select_liked(), len(self.item_ids)
        rows, components = get_row_indices(liked.offsets), self.components[liked.items]
        rows, components, targets = rows[components >= 0], components[components >= 0], self.components[items]
        is_linked = np.isin(
            users.astype(np.int64) * item_count + targets, rows.astype(np.int64) * item_count + components
        )
        return (targets >= 0) & np.isin(users, rows) & ~is_linked

    def score_pairs(
        self,
        histories: Histories,
        users: np.ndarray,
        items: np.ndarray,
        penalty: float | None,
        query_rows: np.ndarray | None,
    ) -> np.ndarray:
        """Return the score of each pair of indices into `histories` and the items. Item -1 scores 0."""
        is_known, scores, item_count = items >= 0, np.zeros(len(items), np.float32), len(self.item_ids)
        codes, inverse = np.unique(users[is_known].astype(np.int64) * item_count + items[is_known], return_inverse=True)
        users, items = codes // item_count, (codes % item_count).astype(np.int32)
        pair_offsets, terms = np.searchsorted(users, np.arange(histories.user_count + 1)), np.empty(len(items), "f4")
        boosts, prior, floors = (values[items] for values in self.compute_boosts(penalty))
        weights, (prior_weights, query_rows) = (
            self.compute_weights(histories),
            self._classify_users(histories, query_rows),
        )
        for first in range(0, histories.user_count, _MAX_QUERY_ROWS):
            rows = slice(first, first + _MAX_QUERY_ROWS)
            offsets, row_weights = pair_offsets[first : rows.stop + 1], _slice_rows(weights, rows)
            pairs, queries = slice(offsets[0], offsets[-1]), self._compute_user_queries(row_weights, query_rows[rows])
            terms[pairs] = self._sum_terms(row_weights, queries, (offsets - offsets[0], items[pairs]))
        terms = np.where(self._find_unconnected(histories, users, items), floors, terms)
        scores[is_known] = (terms * boosts + prior_weights[users] * prior)[inverse]
        return scores

    def explain_pairs(
        self, histories: Histories, items: np.ndarray, k: int, penalty: float | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return offsets, items and contributions: the `k` largest of each history to the score of its item."""
        liked = histories.filter_entries((histories.strengths > 0) & (items >= 0)[get_row_indices(histories.offsets)])
        offsets, sources, weights = self.compute_weights(liked)
        rows, singletons = get_row_indices(offsets), np.arange(len(sources) + 1)
        entries = singletons, sources, weights
        terms = self._sum_terms(entries, self.compute_queries(entries, self.gains), (singletons, items[rows]))
        boosts, _, floors = (values[items[rows]] for values in self.compute_boosts(penalty))
        shares = floors / np.diff(offsets)[rows].astype(np.float32)
        contributions = np.where(self._find_unconnected(liked, rows, items[rows]), shares, terms) * boosts
        k = min(k, len(sources))
        best = argsort_rows(offsets, -contributions)[singletons[:-1] - offsets[rows] < k]
        return to_offsets(np.minimum(np.diff(offsets), k)), sources[best], contributions[best]

    def rank_items(
        self,
        histories: Histories,
        k: int,
        list_filter: ListFilter,
        penalty: float | None,
        thread_count: int = 1,
        query_rows: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each history's best item indices, padded with -1, and their scores, in descending order."""
        weights, item_count = self.compute_weights(histories), len(self.item_ids)
        shape = histories.user_count, min(validate_list_length(k), item_count)
        best_items, best_scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        boosts, prior, floors = self.compute_boosts(penalty)
        prior_weights, query_rows = self._classify_users(histories, query_rows)
        if list_filter.candidates is not None:
            allowed, prior = prior[list_filter.candidates], np.full(item_count, -np.inf, np.float32)
            prior[list_filter.candidates] = allowed
        groups = self._no_groups if list_filter.groups is None else list_filter.groups
        group_count = 1 if list_filter.groups is None else groups.max() + 2
        tile_rows = max(1, min(_TILE_VALUES // item_count, _MAX_TILE_ROWS, shape[0]))
        buffer = np.empty((tile_rows, item_count), np.float32)

        def select_rows(task: tuple[slice, np.ndarray]) -> None:
            rows, scores = task
            self._add_sparse_terms(_slice_rows(weights, rows), floors, scores)
            if list_filter.user_candidates is not None:
                allowed_scores = scores[index := _index_tile(list_filter.user_candidates, rows)]
                scores[:] = -np.inf
                scores[index] = allowed_scores
            for excluded in (weights if list_filter.exclude_seen else None, list_filter.excluded):
                if excluded is not None:
                    scores[_index_tile(excluded, rows)] = -np.inf
            limits = groups, np.zeros(group_count, np.int64), list_filter.max_per_group
            scoring.select_top_k(
                scores, boosts, prior_weights[rows], prior, *limits, best_items[rows], best_scores[rows]
            )

        for first in range(0, shape[0], tile_rows):
            users = slice(first, first + tile_rows)
            queries = self._compute_user_queries(_slice_rows(weights, users), query_rows[users])
            tile, step = (
                np.matmul(queries, self.vectors.T, out=buffer[: len(queries)]),
                -(-len(queries) // thread_count),
            )
            tasks = [
                (slice(first + i, first + min(i + step, len(tile))), tile[i : i + step])
                for i in range(0, len(tile), step)
            ]
            map_in_threads(select_rows, tasks, thread_count)
        return best_items, best_scores

    @cached_property
    def _no_groups(self) -> np.ndarray:
        return np.full(len(self.item_ids), -1, np.int32)

    @cached_property
    def _minor_items(self) -> np.ndarray:
        assert self.components is not None
        return np.flatnonzero(self.components > 0)

    def _add_sparse_terms(self, weights: Sparse, floors: np.ndarray, scores: np.ndarray) -> None:
        scoring.add_sparse_product(weights, self.neighbors, scores)
        if self._content:
            scoring.add_sparse_product(self._sum_attributes(weights), self._content[1], scores)
        if self.components is not None:
            is_connected = np.zeros(len(self._minor_items) + 1, bool)
            scoring.demote_unconnected(weights, self.components, self._minor_items, is_connected, floors, scores)
