"""A graph recommender in one process's memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sparkfm.algorithms.graph.histories import Histories, to_strengths
from sparkfm.algorithms.graph.scorer import ListFilter, validate_list_length
from sparkfm.algorithms.graph.serialization import MODEL_CLASS, USER_TABLE, deserialize_scorer
from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.data import model_store
from sparkfm.errors import InputError
from sparkfm.serving.base_recommender import BaseRecommender, History, Id, Ranking, list_ids, to_ratings


class LocalGraphRecommender(BaseRecommender):
    """Scores and recommends as a `GraphRecommenderModel` does. Safe to share between threads."""

    _model_class = MODEL_CLASS

    def __init__(self, serialized: model_store.SerializedModel) -> None:
        super().__init__(serialized)
        self._scorer = deserialize_scorer(serialized.attributes["scorer"], serialized.tables)
        self._histories = Histories.from_table(serialized.tables[USER_TABLE])
        self._index_ids(serialized.tables[USER_TABLE]["id"], self._scorer.item_ids)
        self._query_rows = self._scorer.find_query_rows(serialized.tables[USER_TABLE]["id"])
        self._penalty = serialized.params["popularityPenalty"]

    def _get_users(self, indices: np.ndarray) -> tuple[Histories, np.ndarray | None]:
        """Return the histories, and the rows of `user_queries`."""
        query_rows = None if self._query_rows is None else np.where(indices < 0, -1, self._query_rows[indices])
        return self._histories.take_users(indices), query_rows

    def _get_user(self, user: Id) -> tuple[Histories, np.ndarray | None]:
        return self._get_users(np.array([self._find_index(USER, user)]))

    def _find_items(self, ids: Iterable[Id]) -> np.ndarray:
        return (indices := self._find_indices(ITEM, ids))[indices >= 0]

    def predict(self, users: Sequence[Id] | Id, items: Sequence[Id] | Id) -> np.ndarray:
        """Return the ranking score of each pair. An unknown item scores 0.

        Args:
            users: The pairs' user ids, or one id for all pairs.
            items: The pairs' item ids, or one id for all pairs.
        """
        rows, columns = self._find_pairs(users, items)
        distinct, rows = np.unique(rows, return_inverse=True)
        histories, query_rows = self._get_users(distinct)
        return self._scorer.score_pairs(histories, rows, columns, self._penalty, query_rows)

    def recommend(
        self,
        user: Id,
        k: int = 10,
        *,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        exclude_seen: bool = True,
        group_col: str | None = None,
        max_per_group: int | None = None,
        popularity_penalty: float | None = None,
    ) -> Ranking:
        """Return the user's best (item, score) pairs, in descending order of score.

        Args:
            user: A user id. An unknown one gets the items that are popular now.
            k: The maximum length of the list.
            exclude: Items to leave out.
            candidates: The only items that may appear. By default, all.
            exclude_seen: Leave out the items in the user's history.
            group_col: A column of `itemFeatures`, such as a brand.
            max_per_group: The maximum number of items of one group.
            popularity_penalty: Replaces the model's. A higher value gives less popular items.
        """
        options = exclude, candidates, exclude_seen, group_col, max_per_group, popularity_penalty
        history, query_rows = self._get_user(user)
        return self._rank_items(history, query_rows, k, *options)

    def recommend_for_visitor(self, ratings: History, k: int = 10, **options: Any) -> Ranking:
        """Return the best (item, score) pairs for a user who is not in the model.

        Args:
            ratings: The items that the visitor liked, or a dict from item to stars or count; oldest first.
            k: The maximum length of the list.
            options: The keyword arguments of `recommend`.
        """
        if isinstance(ratings, pd.Series | pd.DataFrame):
            raise InputError(f"Give a list of items or a dict from item to rating, not a {type(ratings).__name__}.")
        items = self._find_indices(ITEM, ratings)
        strengths = np.ones(len(items))
        if isinstance(ratings, Mapping):
            strengths = to_strengths(to_ratings(ratings), self._scorer.min_rating)
        rows = Histories.from_events(1, np.zeros(len(items), np.int32), items, strengths, np.arange(float(len(items))))
        return self._rank_items(rows.filter_entries(rows.items >= 0).merge_repeats(), None, k, **options)

    def similar_items(self, item: Id, k: int = 10) -> Ranking:
        """Return the best other (item, score) pairs for a user who likes only `item`.

        Args:
            item: An item id. An unknown one, or one that its users did not like, gets an empty list.
            k: The maximum length of the list.
        """
        if (index := self._find_index(ITEM, item)) < 0 or not self._scorer.degrees[index]:
            return []
        history = Histories.from_single_items(np.array([index], np.int32))
        return self._to_ranking(*self._scorer.similarity_scorer.rank_items(history, k, ListFilter(), None))

    def explain(self, user: Id, item: Id, k: int = 3) -> Ranking:
        """Return the liked items that add most to the score of a pair, as (item, contribution) pairs.

        Args:
            user: A user id.
            item: An item id.
            k: The maximum length of the list. The contributions of a whole history sum to the score.
        """
        items = np.array([self._find_index(ITEM, item)], np.int32)
        _, reasons, values = self._scorer.explain_pairs(
            self._get_user(user)[0], items, validate_list_length(k, "k"), self._penalty
        )
        return list(zip(self._item_ids[reasons].tolist(), values.tolist(), strict=True))

    def _rank_items(
        self,
        history: Histories,
        query_rows: np.ndarray | None,
        k: int,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        exclude_seen: bool = True,
        group_col: str | None = None,
        max_per_group: int | None = None,
        popularity_penalty: float | None = None,
    ) -> Ranking:
        allowed = None if candidates is None else self._find_items(candidates)
        groups = None if group_col is None else self._scorer.get_groups(group_col)
        list_filter = ListFilter.from_options(exclude_seen, allowed, groups, max_per_group)
        if len(exclude := list_ids(exclude)):
            excluded = self._find_items(exclude)
            list_filter = list_filter._replace(excluded=(np.array([0, len(excluded)]), excluded))
        penalty = self._penalty if popularity_penalty is None else popularity_penalty
        k = validate_list_length(k, "k")
        return self._to_ranking(*self._scorer.rank_items(history, k, list_filter, penalty, query_rows=query_rows))

    def _to_ranking(self, best: np.ndarray, scores: np.ndarray) -> Ranking:
        return list(zip(self._item_ids[best[best >= 0]].tolist(), scores[best >= 0].tolist(), strict=True))
