"""MatrixFactorizationModel."""

from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfm.algorithms.mf import mllib
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, SIDES, USER
from sparkfm.algorithms.mf.metadata import MLLIB_SOLVER
from sparkfm.algorithms.mf.serialization import deserialize_metadata, serialize_metadata
from sparkfm.algorithms.mf.tables import TABLE_NAMES
from sparkfm.data.resources import require_memory
from sparkfm.engines.mf.cold_start import add_cold_vertices
from sparkfm.engines.mf.factor_tables import (
    FactorTables,
    complete_factor_table,
    compute_table_moments,
    convert_mllib_table,
)
from sparkfm.engines.mf.fold_in import fold_in, fold_in_locally
from sparkfm.engines.mf.top_k import TopKQuery
from sparkfm.errors import InputError
from sparkfm.estimators.mf.attributes import select_attribute_rows
from sparkfm.estimators.mf.graph_frames import to_graph_frame
from sparkfm.estimators.mf.input_schema import create_column_specs
from sparkfm.estimators.mf.params import FactorizationParams
from sparkfm.estimators.mf.ratings import Ratings
from sparkfm.estimators.persistence import count_rows
from sparkfm.estimators.recommending_model import RecommendingModel
from sparkfm.serving.recommender import Recommender
from sparkfm.spark.arrow import as_table, collect_if_small
from sparkfm.spark.expressions import build_dot_product
from sparkfm.spark.frames import Table, find_column, require_absent
from sparkfm.spark.resources import get_driver_memory

_FEATURE_COLUMNS = ("_sparkfm_user", "_sparkfm_item")


class MatrixFactorizationModel(RecommendingModel, FactorizationParams):
    """Predicts ratings, and recommends. Every DataFrame argument uses the model's column names."""

    factors: FactorTables

    @property
    def rank(self) -> int:
        """The number of latent factors."""
        return self.factors.metadata.space.rank

    def getRank(self) -> int:
        """Return `rank`."""
        return self.rank

    def _select_factors(self, side: int) -> DataFrame:
        frame, is_mllib = self.factors.get_frame(side), self.factors.metadata.solver_name == MLLIB_SOLVER
        return frame.select("id", F.slice("features", 1, self.rank).alias("features") if is_mllib else "features")

    @property
    def userFactors(self) -> DataFrame:
        """`id` and `features`. The dot product of a user's and an item's is the unclipped prediction."""
        return self._select_factors(USER)

    @property
    def itemFactors(self) -> DataFrame:
        """`id` and `features`."""
        return self._select_factors(ITEM)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each iteration."""
        return pd.DataFrame(self.factors.history)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        output, strategy = self.get_value("predictionCol"), self.get_value("coldStartStrategy")
        require_absent(dataset, [output], "predictionCol")
        rows, space, join_type = (dataset, self.factors.metadata.space, "inner" if strategy == "drop" else "left")
        for side, name in enumerate(_FEATURE_COLUMNS):
            rows = self.factors.join_features(side, rows, self._get_id_column(side, dataset), name, join_type)
        if strategy == "bias":
            rows = rows.withColumns(
                {name: self.factors.fill_cold_start(side, name) for side, name in enumerate(_FEATURE_COLUMNS)}
            )
        score = F.coalesce(build_dot_product(*_FEATURE_COLUMNS, space.dimension), F.lit(float("nan")))
        if not space.implicit:
            # NaN is Spark's greatest number, so `greatest` preserves it, and `least` does not.
            rows, score = (
                rows.withColumn(_FEATURE_COLUMNS[0], F.greatest(score, F.lit(space.min_rating))),
                F.col(_FEATURE_COLUMNS[0]),
            )
            score = F.when(F.isnan(score), score).otherwise(F.least(score, F.lit(space.max_rating)))
        return self._attach_model(rows.withColumn(output, score.cast("float")).drop(*_FEATURE_COLUMNS))

    def _recommend_top_k(
        self, side: int, k: int, subset: DataFrame | None, exclude: DataFrame | None, candidates: DataFrame | None
    ) -> DataFrame:
        pair = {"query": side, "item": 1 - side}
        has_pairs = candidates is not None and find_column(candidates, self._get_id_name(side))
        candidates = self._select_ids(candidates, **pair if has_pairs else {"id": 1 - side})
        subset, exclude = self._select_ids(subset, id=side), self._select_ids(exclude, **pair)
        query = TopKQuery(
            self.factors, side, k, subset, candidates, exclude, self.get_value("coldStartStrategy") == "bias"
        )
        return query.create_lists(self._get_id_name(side), self._get_id_name(1 - side))

    def recommendForAllUsers(
        self, numItems: int, exclude: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return each user's id and `recommendations`: an array of (item, rating), in descending order.

        Args:
            numItems: The maximum length of a list.
            exclude: (user, item) pairs to leave out, such as the training rows.
            candidates: The only items that may appear or, with both id columns, the only pairs.
        """
        return self._recommend_top_k(USER, numItems, None, exclude, candidates)

    def recommendForAllItems(
        self, numUsers: int, exclude: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return each item's id and `recommendations`: an array of (user, rating), in descending order.

        Args:
            numUsers: The maximum length of a list.
            exclude: (user, item) pairs to leave out.
            candidates: The only users that may appear or, with both id columns, the only pairs.
        """
        return self._recommend_top_k(ITEM, numUsers, None, exclude, candidates)

    def recommendForUserSubset(
        self, dataset: DataFrame, numItems: int, exclude: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return the rows of `recommendForAllUsers` for some users.

        Args:
            dataset: The users. An unknown one gets a row only if `coldStartStrategy` is `bias`.
            numItems: The maximum length of a list.
            exclude: (user, item) pairs to leave out.
            candidates: The only items that may appear or, with both id columns, the only pairs.
        """
        return self._recommend_top_k(USER, numItems, dataset, exclude, candidates)

    def recommendForItemSubset(
        self, dataset: DataFrame, numUsers: int, exclude: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return the rows of `recommendForAllItems` for some items.

        Args:
            dataset: The items. An unknown one gets a row only if `coldStartStrategy` is `bias`.
            numUsers: The maximum length of a list.
            exclude: (user, item) pairs to leave out.
            candidates: The only users that may appear or, with both id columns, the only pairs.
        """
        return self._recommend_top_k(ITEM, numUsers, dataset, exclude, candidates)

    def similarItems(
        self, numItems: int, items: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return each item's id and `recommendations`: the most similar items, with the similarity as `rating`.

        Args:
            numItems: The maximum length of a list.
            items: The items that get a row, if they are known. By default, all.
            candidates: The only items that may appear.
        """
        subset, allowed = self._select_ids(items, id=ITEM), self._select_ids(candidates, id=ITEM)
        query = TopKQuery(self.factors.embed_items(), ITEM, numItems, subset, allowed, keep_unknown=False, similar=True)
        return query.create_lists(self._get_id_name(ITEM), self._get_id_name(ITEM))

    def foldIn(
        self, ratings: DataFrame | None = None, side: str = "user", userFeatures: Any = None, itemFeatures: Any = None
    ) -> "MatrixFactorizationModel":
        """Return a new model that also has the new users and items of the arguments, without retraining.

        Args:
            ratings: Rows as for `fit`. A known id's rows add to its history, or replace it if they repeat it.
            side: `user` or `item`: the side whose known ids are updated.
            userFeatures: Attributes of new users, with the columns of training. Users with ratings keep their vectors.
            itemFeatures: The same for items.
        """
        if side not in SIDE_NAMES:
            raise InputError(f"side must be 'user' or 'item', not {side!r}.")
        if ratings is None and userFeatures is None and itemFeatures is None:
            raise InputError("foldIn needs ratings, userFeatures or itemFeatures.")
        factors = self.factors
        for index, source in enumerate((userFeatures, itemFeatures)):
            factors = factors if source is None else self._add_attribute_rows(factors, index, source)
        factors = factors if ratings is None else self._add_ratings(factors, SIDE_NAMES.index(side), ratings)
        return self._copyValues(self._from_factors(factors))

    def _add_attribute_rows(self, factors: FactorTables, side: int, source: Any) -> FactorTables:
        if (model := factors.metadata.attribute_models[side]) is None:
            raise InputError(f"This model was trained without {SIDE_NAMES[side]}Features. Set them, and train again.")
        rows = select_attribute_rows(source, side, self._get_id_name(side), factors.get_id_type(side), model.encoder)
        return add_cold_vertices(factors, side, rows, self.get_scratch_config())

    def _add_ratings(self, factors: FactorTables, side: int, ratings: DataFrame) -> FactorTables:
        factors.metadata.require_fold_in()
        id_types = self.factors.get_id_type(USER), self.factors.get_id_type(ITEM)
        rows = Ratings(ratings, create_column_specs(ratings, self, id_types, has_validation=False))
        table = collect_if_small(rows.table) if all(map(factors.is_in_driver, SIDES)) else None
        if table is None:
            statistics = "count(*)", "count_if(isnan(rating))", "min(rating)", "max(rating)"
            row_count, invalid_count, *rating_range = rows.table.selectExpr(*statistics).collect()[0]
        else:
            values = table["rating"].to_numpy()
            row_count, invalid_count = len(values), np.isnan(values).sum()
            rating_range = [values.min(initial=np.inf), values.max(initial=-np.inf)]
        if invalid_count:
            raise rows.build_validation_error()
        if row_count:
            self.factors.metadata.space.reject_outliers(*rating_range)
        if table is not None:
            return fold_in_locally(factors, table, side)
        return fold_in(factors, rows.table, row_count, side, self.get_scratch_config())

    def toGraphFrame(self, ratings: DataFrame) -> Any:
        """Return a GraphFrame whose vertices have `id`, `kind`, `user`, `item` and `features`.

        Args:
            ratings: The rows that become edges, from the user as `src` to the item as `dst`.
        """
        return to_graph_frame(self.factors, ratings, self._get_id_name(USER), self._get_id_name(ITEM))

    def toLocal(self) -> Recommender:
        """Return the model in this process's memory, for serving without Spark."""
        required = 16 * sum(self.factors.sizes) * self.factors.metadata.stored_width
        hint = "Save the model, and call sparkfm.serving.load on a host with that much memory."
        require_memory(required, get_driver_memory(self.factors.spark), "A local copy of the model", hint)
        return Recommender(self._to_serialized_model())

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        factors = self.factors
        learned, field_tables = serialize_metadata(factors.metadata)
        attributes: dict[str, Any] = {
            "learned": learned,
            "sizes": factors.sizes,
            "history": factors.history,
        }
        attributes |= {"engine": factors.engine_name, "width": factors.metadata.stored_width}
        return attributes, dict(zip(TABLE_NAMES, factors.tables, strict=True)) | field_tables

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        if rank := attributes.get("mllibRank"):
            tables = {name: convert_mllib_table(rank, side, tables[name]) for side, name in enumerate(TABLE_NAMES)}
            moments = [compute_table_moments(table, rank + 2) for table in tables.values()]
            attributes = mllib.create_saved_attributes(rank, list(map(count_rows, tables.values())), moments)
        sides = [complete_factor_table(tables[name]) for name in TABLE_NAMES]
        field_tables = {name: as_table(table) for name, table in tables.items() if name not in TABLE_NAMES}
        metadata = deserialize_metadata(attributes["learned"], field_tables)
        self.factors = FactorTables(
            sides, attributes["sizes"], metadata, attributes["history"], attributes["engine"], spark=spark
        )


ALSModel = MatrixFactorizationModel
