"""A matrix factorization model in one process's memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfm.algorithms.mf import mllib
from sparkfm.algorithms.mf.fold_in import solve_vertices
from sparkfm.algorithms.mf.graph import ITEM, SIDES, USER
from sparkfm.algorithms.mf.serialization import deserialize_metadata
from sparkfm.algorithms.mf.similarity import embed_items
from sparkfm.algorithms.mf.tables import TABLE_NAMES, compute_feature_moments, upgrade_factor_table
from sparkfm.algorithms.mf.top_k import TopKIndex
from sparkfm.data import model_store
from sparkfm.data.arrow import to_matrix
from sparkfm.errors import InputError
from sparkfm.serving.base_recommender import BaseRecommender, History, Id, Ranking, list_ids, to_ratings


def _convert_mllib_model(serialized: model_store.SerializedModel) -> model_store.SerializedModel:
    rank = serialized.attributes["mllibRank"]
    tables = {
        name: mllib.convert_factor_table(rank, side, serialized.tables[name]) for side, name in enumerate(TABLE_NAMES)
    }
    moments = [compute_feature_moments(table, rank + 2) for table in tables.values()]
    attributes = mllib.create_saved_attributes(rank, list(map(len, tables.values())), moments)
    return model_store.SerializedModel(serialized.metadata | {"attributes": attributes}, tables)


class Recommender(BaseRecommender):
    """Scores and recommends as the Spark model does. Safe to share between threads."""

    _model_class = "MatrixFactorizationModel"

    def __init__(self, serialized: model_store.SerializedModel) -> None:
        serialized = _convert_mllib_model(serialized) if "mllibRank" in serialized.attributes else serialized
        super().__init__(serialized)
        self._metadata = deserialize_metadata(serialized.attributes["learned"], serialized.tables)
        self._strategy, dimension = serialized.params["coldStartStrategy"], self._metadata.space.dimension
        tables = [serialized.tables[name].sort_by("id") for name in TABLE_NAMES]
        self._index_ids(*(table["id"] for table in tables))
        # An unknown id has index -1, and the last row has the cold-start features.
        self._features = [
            np.vstack([to_matrix(tables[side]["features"], dimension), self._metadata.cold_features[side]])
            for side in SIDES
        ]
        self._item_table = upgrade_factor_table(tables[ITEM]).select(["id", "features", "embedding"])
        self._item_index = TopKIndex(self._features[ITEM][:-1])

    def predict(self, users: Sequence[Id] | Id, items: Sequence[Id] | Id) -> np.ndarray:
        """Return a prediction for each pair. An unknown id gives NaN, unless `coldStartStrategy` is `bias`.

        Args:
            users: The pairs' user ids, or one id for all pairs.
            items: The pairs' item ids, or one id for all pairs.
        """
        rows, columns = self._find_pairs(users, items)
        scores = np.einsum("pk,pk->p", self._features[USER][rows], self._features[ITEM][columns])
        scores = self._metadata.space.clip_predictions(scores)
        return scores if self._strategy == "bias" else np.where((rows < 0) | (columns < 0), np.nan, scores)

    def recommend(
        self, user: Id, k: int = 10, *, exclude: Iterable[Id] = (), candidates: Iterable[Id] | None = None
    ) -> Ranking:
        """Return the user's best (item, score) pairs, in descending order of score.

        Args:
            user: A user id. An unknown one gets an empty list, unless `coldStartStrategy` is `bias`.
            k: The maximum length of the list.
            exclude: Items to leave out, such as the user's history.
            candidates: The only items that may appear. By default, all.
        """
        index = self._find_index(USER, user)
        if index < 0 and self._strategy != "bias":
            return []
        return self._rank_items(self._features[USER][index], k, exclude, candidates)

    def _convert_history(self, ratings: History) -> Mapping[Id, float]:
        if isinstance(ratings, Mapping):
            return ratings
        if isinstance(ratings, pd.Series | pd.DataFrame) or not self._metadata.space.implicit:
            raise InputError(
                f"Pass the visitor's ratings as a dict from item to rating, not a {type(ratings).__name__}."
            )
        return Counter(list_ids(ratings))

    def fold_in(self, ratings: History) -> np.ndarray:
        """Return the features of a user who is not in the model.

        Args:
            ratings: A dict from item to rating. With implicit feedback, also a list of items.
        """
        if not (ratings := self._convert_history(ratings)):
            return self._features[USER][-1].copy()
        self._metadata.require_fold_in()
        values = to_ratings(ratings)
        self._metadata.space.reject_outliers(values.min(), values.max())
        indices = self._find_indices(ITEM, ratings)
        positions = np.arange(len(values))
        neighbors = self._item_table.take(pa.array(indices, mask=indices < 0)).set_column(0, "id", pa.array(positions))
        rows = pa.table({"id": np.zeros(len(values), int), "other": positions, "rating": values})
        solved = solve_vertices(self._metadata, USER, rows, neighbors)
        return to_matrix(solved["features"], self._metadata.space.dimension)[0]

    def recommend_for_visitor(
        self, ratings: History, k: int = 10, *, exclude: Iterable[Id] = (), candidates: Iterable[Id] | None = None
    ) -> Ranking:
        """Return the best unrated (item, score) pairs for a user who is not in the model.

        Args:
            ratings: As for `fold_in`.
            k: The maximum length of the list.
            exclude: Further items to leave out.
            candidates: The only items that may appear. By default, all.
        """
        ratings = self._convert_history(ratings)
        return self._rank_items(self.fold_in(ratings), k, [*ratings, *list_ids(exclude)], candidates)

    @cached_property
    def _similarity_index(self) -> tuple[np.ndarray, TopKIndex]:
        (users, items), dimension = (
            (self._serialized.tables[name] for name in TABLE_NAMES),
            self._metadata.space.dimension,
        )
        user_moments = compute_feature_moments(users, dimension)
        vectors = to_matrix(embed_items(items.sort_by("id"), self._metadata, user_moments)["features"], dimension)
        return vectors, TopKIndex(vectors)

    def similar_items(self, item: Id, k: int = 10) -> Ranking:
        """Return the most similar other items, as (item, similarity) pairs.

        Args:
            item: An item id. An unknown one gets an empty list.
            k: The maximum length of the list.
        """
        index = self._find_index(ITEM, item)
        vectors, item_index = self._similarity_index
        if index < 0:
            return []
        return _search_index(item_index, self._item_ids, vectors[index], np.array([index], np.int32), k)

    def _rank_items(self, query: np.ndarray, k: int, exclude: Iterable[Id], candidates: Iterable[Id] | None) -> Ranking:
        excluded = self._find_indices(ITEM, exclude)
        if candidates is None:
            return _search_index(self._item_index, self._item_ids, query, excluded[excluded >= 0], k)
        allowed = np.setdiff1d(self._find_indices(ITEM, candidates), np.append(excluded, -1))
        return _search_index(TopKIndex(self._features[ITEM][allowed]), self._item_ids[allowed], query, excluded[:0], k)


def _search_index(item_index: TopKIndex, ids: np.ndarray, query: np.ndarray, excluded: np.ndarray, k: int) -> Ranking:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be an integer, at least 1, not {k!r}.")
    (best,), (scores,) = item_index.find_top_k(query[None], np.array([0, len(excluded)]), excluded, k)
    return list(zip(ids[best[best >= 0]].tolist(), scores[best >= 0].tolist(), strict=True))
