"""GraphRecommenderModel."""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfm.algorithms.graph.attributes import encode_groups
from sparkfm.algorithms.graph.histories import Histories
from sparkfm.algorithms.graph.requests import ListRequest, PairRequest
from sparkfm.algorithms.graph.scorer import ListFilter, validate_list_length
from sparkfm.algorithms.graph.serialization import USER_TABLE, deserialize_scorer, serialize_scorer
from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.data.arrow import find_indices
from sparkfm.data.resources import require_memory
from sparkfm.engines.graph.tables import GraphTables
from sparkfm.engines.mf.top_k import create_list_type
from sparkfm.errors import InputError
from sparkfm.estimators.graph.params import GraphParams
from sparkfm.estimators.mf.input_schema import create_event_specs
from sparkfm.estimators.mf.ratings import Ratings
from sparkfm.estimators.recommending_model import RecommendingModel
from sparkfm.serving.graph_recommender import LocalGraphRecommender
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Table, find_column, get_column, require_absent
from sparkfm.spark.resources import get_driver_memory

_BYTES_PER_EVENT = 48  # of a history entry, in Arrow and in NumPy, while it is collected


class GraphRecommenderModel(RecommendingModel, GraphParams):
    """Recommends from each user's history. Every DataFrame argument uses the model's column names."""

    factors: GraphTables

    @property
    def chosenParams(self) -> dict[str, Any]:
        """The values of `rank`, `numNeighbors`, `popularityPenalty` and `minRating`, whether set or selected."""
        scorer, penalty = self.factors.scorer, self.get_value("popularityPenalty")
        return {
            "rank": scorer.vectors.shape[1],
            "numNeighbors": int(np.diff(scorer.neighbors[0]).max()),
            "popularityPenalty": scorer.popularity_penalty if penalty is None else penalty,
            "minRating": scorer.min_rating,
        }

    def _add_pair_column(self, dataset: DataFrame, name: str, request: PairRequest) -> DataFrame:
        user, item = (self._get_id_column(side, dataset) for side in (USER, ITEM))
        return self.factors.add_pair_column(dataset, user, item, name, request, self.get_scratch_config())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        require_absent(dataset, [name := self.get_value("predictionCol")], "predictionCol")
        return self._attach_model(
            self._add_pair_column(dataset, name, PairRequest(self.get_value("popularityPenalty")))
        )

    def explain(self, pairs: DataFrame, numReasons: int = 3) -> DataFrame:
        """Add `reasons`: an array of (item, contribution), the liked items that add most to the pair's score.

        Args:
            pairs: Rows with a user and an item.
            numReasons: The maximum length of the array. The contributions of a whole history sum to the score.
        """
        if find_column(pairs, "reasons"):
            raise InputError("The input already has a column 'reasons'. Drop or rename it.")
        request = PairRequest(self.get_value("popularityPenalty"), validate_list_length(numReasons, "numReasons"))
        list_type = create_list_type(self._get_id_name(ITEM), self.factors.get_id_type(ITEM), "contribution")
        return self._add_pair_column(pairs, "reasons", request).withColumn("reasons", F.col("reasons").cast(list_type))

    def _find_items(self, frame: DataFrame | None) -> np.ndarray | None:
        if frame is None:
            return None
        indices = find_indices(
            as_table(self._select_ids(frame, id=ITEM).distinct())["id"], self.factors.scorer.item_ids
        )
        return indices[indices >= 0]

    def _find_groups(self, name: str, candidates: DataFrame | None) -> np.ndarray:
        scorer = self.factors.scorer
        if candidates is None or not find_column(candidates, name):
            return scorer.get_groups(name)
        columns = self._get_id_column(ITEM, candidates).alias("id"), get_column(name).cast("string").alias("group")
        rows = as_table(candidates.select(*columns).distinct())
        indices = find_indices(rows["id"], scorer.item_ids)
        if not (groups := encode_groups(rows.select(["group"]), indices, len(scorer.item_ids))):
            raise InputError(f"An item has several values of groupCol={name!r} in candidates. Keep one for each item.")
        return groups["group"]

    def _create_lists(
        self, tables: GraphTables, side: int, request: ListRequest, subset: DataFrame | None, pairs: dict[str, Any]
    ) -> DataFrame:
        lists = tables.run_request(request, subset, pairs, min(request.k, self.factors.sizes[ITEM]))
        list_type = create_list_type(self._get_id_name(ITEM), self.factors.get_id_type(ITEM))
        return lists.select(F.col("id").alias(self._get_id_name(side)), F.col("recommendations").cast(list_type))

    def recommendForAllUsers(
        self,
        numItems: int,
        exclude: DataFrame | None = None,
        candidates: DataFrame | None = None,
        *,
        excludeSeen: bool = True,
        groupCol: str | None = None,
        maxPerGroup: int | None = None,
        popularityPenalty: float | None = None,
    ) -> DataFrame:
        """Return each user's id and `recommendations`: an array of (item, rating), in descending order of score.

        Args:
            numItems: The maximum length of a list.
            exclude: (user, item) pairs to leave out.
            candidates: The only items that may appear or, with both id columns, the only pairs.
            excludeSeen: Leave out the items in the user's history. Set it to False for repeat purchases.
            groupCol: A column of `candidates` or of `itemFeatures`, such as a brand. A null is in no group.
            maxPerGroup: The maximum number of items of one group in a list.
            popularityPenalty: Replaces the model's. A higher value gives less popular items.
        """
        options: Any = {"excludeSeen": excludeSeen, "groupCol": groupCol, "maxPerGroup": maxPerGroup}
        return self.recommendForUserSubset(
            None, numItems, exclude, candidates, popularityPenalty=popularityPenalty, **options
        )

    def recommendForUserSubset(
        self,
        dataset: DataFrame | None,
        numItems: int,
        exclude: DataFrame | None = None,
        candidates: DataFrame | None = None,
        *,
        excludeSeen: bool = True,
        groupCol: str | None = None,
        maxPerGroup: int | None = None,
        popularityPenalty: float | None = None,
    ) -> DataFrame:
        """Return the rows of `recommendForAllUsers` for some users.

        Args:
            dataset: The users. An unknown one gets the items that are popular now.
            numItems: The maximum length of a list.
            exclude: (user, item) pairs to leave out.
            candidates: The only items that may appear or, with both id columns, the only pairs.
            excludeSeen: Leave out the items in the user's history.
            groupCol: A column of `candidates` or of `itemFeatures`.
            maxPerGroup: The maximum number of items of one group in a list.
            popularityPenalty: Replaces the model's.
        """
        has_pairs = candidates is not None and find_column(candidates, self._get_id_name(USER))
        frames = {"excluded": exclude, "candidates": candidates if has_pairs else None}
        pairs = {
            name: self._select_ids(frame, id=USER, item=ITEM) for name, frame in frames.items() if frame is not None
        }
        groups = None if groupCol is None else self._find_groups(groupCol, candidates)
        list_filter = ListFilter.from_options(
            excludeSeen, None if has_pairs else self._find_items(candidates), groups, maxPerGroup
        )
        penalty = self.get_value("popularityPenalty") if popularityPenalty is None else popularityPenalty
        request = ListRequest(validate_list_length(numItems), list_filter, penalty)
        return self._create_lists(self.factors, USER, request, self._select_ids(dataset, id=USER), pairs)

    def similarItems(
        self, numItems: int, items: DataFrame | None = None, candidates: DataFrame | None = None
    ) -> DataFrame:
        """Return each item's id and `recommendations`: the best other items for a user who likes only that one.

        Args:
            numItems: The maximum length of a list.
            items: The items that get a row, if they are new or some user likes them. By default, all.
            candidates: The only items that may appear.
        """
        scorer, indices = self.factors.scorer, self._find_items(items)
        indices = np.arange(len(scorer.item_ids), dtype=np.int32) if indices is None else indices
        indices = indices[scorer.degrees[indices] > 0]
        histories = Histories.from_single_items(indices).to_table(scorer.item_ids.take(indices))
        tables = GraphTables.from_histories(histories, len(indices), scorer.similarity_scorer, len(indices), "local")
        tables.spark = self.factors.spark if items is None else items.sparkSession
        request = ListRequest(validate_list_length(numItems), ListFilter(candidates=self._find_items(candidates)), None)
        return self._create_lists(tables, ITEM, request, None, {})

    def foldIn(self, events: DataFrame) -> "GraphRecommenderModel":
        """Return a new model whose users' histories also have `events`, without retraining.

        Args:
            events: Rows as for `fit`. An item that the model lacks is added, and scored from its users' other items.
        """
        id_types = self.factors.get_id_type(USER), self.factors.get_id_type(ITEM)
        rows = Ratings(events, create_event_specs(events, self, id_types, self.factors.scorer.min_rating is not None))
        tables = self.factors.add_events(rows.table, self.get_scratch_config(), rows.build_validation_error)
        return self._copyValues(self._from_factors(tables))

    def toLocal(self) -> LocalGraphRecommender:
        """Return the model in this process's memory, for serving without Spark."""
        if not self.factors.is_in_driver(USER):
            hint = "Save the model, and call sparkfm.serving.load on a host with that much memory."
            required = _BYTES_PER_EVENT * self.factors.event_count
            require_memory(required, get_driver_memory(self.factors.spark), "A local copy of the histories", hint)
        return LocalGraphRecommender(self._to_serialized_model())

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        tables, (scorer, scorer_tables) = self.factors, serialize_scorer(self.factors.scorer)
        attributes = {"scorer": scorer, "userCount": tables.sizes[USER], "eventCount": tables.event_count}
        attributes |= {"engine": tables.engine_name, "width": 4 * tables.event_count // tables.sizes[USER] + 1}
        return attributes, {USER_TABLE: tables.tables[USER], **scorer_tables}

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        scorer_tables = {name: as_table(table) for name, table in tables.items() if name != USER_TABLE}
        scorer = deserialize_scorer(attributes["scorer"], scorer_tables)
        self.factors = GraphTables.from_histories(
            tables[USER_TABLE], attributes["userCount"], scorer, attributes["eventCount"], attributes["engine"]
        )
        self.factors.spark = spark
