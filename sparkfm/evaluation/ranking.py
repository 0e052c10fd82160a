"""Metrics of a model's top-k lists, and of lists of the most popular items."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.evaluation import Evaluator
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, USER
from sparkfm.data.arrow import find_indices, to_list_array
from sparkfm.data.splitting import find_repeats
from sparkfm.engines.mf.local_top_k import rank_items
from sparkfm.errors import InputError
from sparkfm.estimators.holdout import drop_repeats
from sparkfm.estimators.mf.ratings import get_id_column
from sparkfm.estimators.params import ValidatedParam
from sparkfm.estimators.persistence import Persistent
from sparkfm.estimators.recommending_model import RecommendingModel
from sparkfm.evaluation import tables
from sparkfm.evaluation.pair_scoring import add_known_flags, recommend_rows, rename_id_columns
from sparkfm.evaluation.result import add_prefix
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import Table, find_column, get_column, get_column_type

METRICS = ("ndcg", "precision", "recall", "map", "coverage")
_NO_RELEVANT_ROWS = "No test row is relevant and new to its user, so there is nothing to rank. Check the split."
_USE_EXCLUDE = "Use evaluateModel(model, test, exclude=train)."


def select_relevant_pairs(test: Table, exclude: Table) -> Table:
    """Return the distinct (user, item) pairs of `test` that a list may hold: those not in `exclude`."""
    return tables.group_by_key(drop_repeats(test, exclude, SIDE_NAMES), list(SIDE_NAMES))


def _count_entries_in_memory(
    model: RecommendingModel, relevant: pa.Table, exclude: pa.Table, k: int, by_popularity: bool
) -> tuple[pd.DataFrame, int]:
    """Return the counts that `_average_metrics` takes, and the number of distinct recommended items."""
    if not len(relevant):
        raise InputError(_NO_RELEVANT_ROWS)
    users: pa.Table = add_known_flags(model, tables.group_by_key(relevant, ["user"]), (USER,))
    user_ids, exclude = users["user"].combine_chunks(), exclude.select(SIDE_NAMES)
    if by_popularity:
        encoded_users, encoded_items = (values.combine_chunks().dictionary_encode() for values in exclude.columns)
        item_count = len(encoded_items.dictionary)
        user_count = len(encoded_users.dictionary)
        codes = encoded_items.indices.to_numpy().astype(np.min_scalar_type(item_count * user_count)) * user_count
        codes += encoded_users.indices.to_numpy().astype(codes.dtype)
        codes.sort()
        distinct = codes[np.append(True, codes[1:] != codes[:-1])[: len(codes)]]
        starts = np.searchsorted(distinct, np.arange(item_count, dtype=codes.dtype) * user_count)
        user_counts = np.diff(starts, append=len(distinct)).astype(np.float32)
        items = pa.table({"id": encoded_items.dictionary, "features": to_list_array(user_counts[:, None])})
        lists = rank_items(user_ids, np.ones((len(users), 1), np.float32), items, exclude, k)
    else:
        lists = recommend_rows(model, users, k, exclude)
    hits = lists.filter(pa.array(find_repeats(lists, relevant, SIDE_NAMES)))
    hit_users = find_indices(hits["user"], user_ids)  # Ascending, as the lists are in the order of `users`.
    user_rows = pd.DataFrame({"known": users["known_user"].to_numpy(), "relevant": users["count"].to_numpy()})
    hit_numbers = np.arange(len(hits)) - np.searchsorted(hit_users, hit_users) + 1
    hit_rows = user_rows.iloc[hit_users].assign(rank=hits["rank"].to_numpy(), hit_number=hit_numbers, hits=1, users=0)
    counts = pd.concat([hit_rows, user_rows.assign(rank=1, hit_number=0, hits=0, users=1)])
    return counts, len(pc.unique(lists["item"]))


def _list_popular_items(users: DataFrame, exclude: DataFrame, k: int) -> DataFrame:
    exclude = exclude.select(*SIDE_NAMES).distinct()
    histories = users.join(exclude, "user", "left").groupBy("user").agg(F.collect_set("item").alias("seen"))
    max_length = histories.select(F.max(F.size("seen"))).collect()[0][0] or 0
    top = exclude.groupBy("item").count().orderBy(F.desc("count"), "item").limit(k + max_length)
    popular = top.select(F.sort_array(F.collect_list(F.struct(-F.col("count"), "item")))["item"].alias("popular"))
    unseen = F.slice(F.array_except(F.slice("popular", 1, F.size("seen") + k), "seen"), 1, k)
    return histories.crossJoin(popular.hint("broadcast")).select("user", unseen.alias("items"))


def _count_entries_in_spark(
    model: RecommendingModel, relevant: DataFrame, exclude: DataFrame, k: int, by_popularity: bool
) -> tuple[pd.DataFrame, int]:
    """Return the results of `_count_entries_in_memory` from one query, which computes the lists once."""
    users = relevant.groupBy("user").agg(F.collect_set("item").alias("relevant_items"))
    if by_popularity:
        lists = _list_popular_items(users.select("user"), exclude, k)
    else:
        lists = rename_id_columns(model).recommendForUserSubset(users.select("user"), k, exclude=exclude)
        lists = lists.selectExpr("user", "recommendations.item AS items")
    flagged: Any = add_known_flags(model, users, (USER,))
    hit_ranks = "filter(transform(items, (item, i) -> if(array_contains(relevant_items, item), i + 1, 0)), r -> r > 0)"
    entries = flagged.join(lists, "user", "left").selectExpr(
        "known_user AS known", "size(relevant_items) AS relevant", "items", f"{hit_ranks} AS hit_ranks"
    )
    entries = entries.selectExpr("known", "relevant", "hit_ranks", "posexplode_outer(items) AS (index, item)")
    entries = entries.withColumn("hit_number", F.expr("coalesce(array_position(hit_ranks, index + 1), 0)"))
    keys = ["known", "relevant", "rank", "hit_number"]
    by_item = entries.withColumn("rank", F.expr("if(hit_number > 0, index + 1, 1)")).groupBy(*keys, "item")
    counts = by_item.agg(
        F.expr("count_if(hit_number > 0) AS hits"), F.expr("count_if(coalesce(index, 0) = 0) AS users")
    )
    is_first = (F.row_number().over(Window.partitionBy("item").orderBy(*keys)) == 1) & F.col("item").isNotNull()
    sums = (F.sum(name).alias(name) for name in ("hits", "users", "items"))
    result = to_arrow(counts.withColumn("items", is_first.cast("int")).groupBy(*keys).agg(*sums)).to_pandas()
    if result.empty:
        raise InputError(_NO_RELEVANT_ROWS)
    return result, int(result["items"].sum())


def _average_metrics(counts: pd.DataFrame, k: int) -> dict[str, float]:
    """Return the means over the users.

    A row of `counts` stands for `users` users with `relevant` relevant items each, and for `hits` recommendations
    at `rank` that are the `hit_number`-th relevant one of their list.
    """
    max_hits = np.minimum(counts["relevant"].to_numpy(), k)
    ideal_gains = np.cumsum(1 / np.log2(np.arange(max_hits.max()) + 2))[max_hits - 1]
    terms = {
        "ndcg": 1 / np.log2(counts["rank"] + 1) / ideal_gains,
        "precision": 1 / k,
        "recall": 1 / counts["relevant"],
        "map": counts["hit_number"] / counts["rank"] / max_hits,
    }
    return {name: float((counts["hits"] * term).sum() / counts["users"].sum()) for name, term in terms.items()}


def compute_ranking_metrics(
    model: RecommendingModel, relevant: Any, exclude: Any, k: int, by_popularity: bool = False
) -> dict[str, Any]:
    """Return the metrics for all users of the distinct pairs `relevant`, and for the known and the unknown ones."""
    count_entries: Any = _count_entries_in_memory if isinstance(relevant, pa.Table) else _count_entries_in_spark
    counts, item_count = count_entries(model, relevant, exclude, k, by_popularity)
    metrics: dict[str, Any] = _average_metrics(counts, k) | {"coverage": item_count / model.factors.sizes[ITEM]}
    for group, group_counts in (("known", counts[counts["known"]]), ("unknown", counts[~counts["known"]])):
        metrics[f"{group}TestUsers"] = int(group_counts["users"].sum())
        if len(group_counts):
            metrics |= add_prefix(group, _average_metrics(group_counts, k))
    return metrics


def _select_pairs(model: RecommendingModel, frame: DataFrame) -> DataFrame:
    ids = [
        get_id_column(frame, model.get_value(f"{name}Col"), f"{name}Col", model.factors.get_id_type(side)).alias(name)
        for side, name in enumerate(SIDE_NAMES)
    ]
    return frame.select(ids).dropna()


def _select_training_pairs(model: RecommendingModel) -> DataFrame:
    if (rows := model.factors.training_rows) is None:
        raise InputError(f"This model does not know its training rows. {_USE_EXCLUDE}")
    pairs = (rows.where(~F.col("is_validation")) if "is_validation" in rows.columns else rows).select(*SIDE_NAMES)
    if (row_count := pairs.count()) != (expected_count := model.factors.row_count):
        raise InputError(
            f"The model was fitted on {expected_count:,} rows, but its input now has {row_count:,}, so the default "
            f"of exclude is no longer the training rows. {_USE_EXCLUDE}"
        )
    return pairs


class RankingEvaluator(Evaluator, Persistent):
    """Ranks all items for each test user, apart from those that the user had in training."""

    metricName = ValidatedParam(str, "ndcg", "what evaluate returns", choices=METRICS)
    k = ValidatedParam(int, 10, "length of the lists", min_value=1)
    minRating = ValidatedParam(
        float, None, "a test row is relevant from this rating on (default: any; implicit, above 0)"
    )

    def _evaluate(self, dataset: DataFrame) -> float:
        model = vars(dataset).get("_sparkfm_model")
        if model is None:
            raise InputError(
                "evaluate needs the DataFrame that the transform of a GraphRecommenderModel or of a "
                f"MatrixFactorizationModel returned. {_USE_EXCLUDE}"
            )
        return self.evaluateModel(model, dataset)[self.get_value("metricName")]

    def evaluateModel(
        self, model: RecommendingModel, test: DataFrame, exclude: DataFrame | None = None, byGroup: bool = False
    ) -> dict[str, float]:
        """Return `ndcg`, `precision`, `recall`, `map` and `coverage` for the lists of a model.

        Args:
            model: A `GraphRecommenderModel`, whose lists also leave out its histories, or a `MatrixFactorizationModel`.
            test: The rows that the lists should hold, with the model's column names.
            exclude: (user, item) pairs to leave out. By default, the rows of the model's fit in this session.
            byGroup: Add `knownTestUsers`, `unknownTestUsers` and each group's metrics, such as `knownNdcg`.
        """
        return self._evaluate_lists(model, test, exclude, byGroup, by_popularity=False)

    def evaluatePopular(
        self, model: RecommendingModel, test: DataFrame, exclude: DataFrame | None = None, byGroup: bool = False
    ) -> dict[str, float]:
        """Return the metrics of `evaluateModel` for lists of the items that most users have.

        Args:
            model: The model whose column names and ids apply.
            test: The rows that the lists should hold.
            exclude: (user, item) pairs to leave out, in which the users are counted. By default, the training rows.
            byGroup: Add the metrics of known and of unknown users.
        """
        return self._evaluate_lists(model, test, exclude, byGroup, by_popularity=True)

    def _evaluate_lists(
        self,
        model: RecommendingModel,
        test: DataFrame,
        exclude: DataFrame | None,
        by_group: bool,
        by_popularity: bool,
    ) -> dict[str, float]:
        if not isinstance(model, RecommendingModel):
            raise InputError(
                f"model must be a GraphRecommenderModel or a MatrixFactorizationModel, not a {type(model).__name__}."
            )
        seen = _select_training_pairs(model) if exclude is None else _select_pairs(model, exclude)
        rating_name, min_rating = model.get_value("ratingCol"), self.get_value("minRating")
        if min_rating is not None:
            get_column_type(test, rating_name, "ratingCol")
            test = test.where(get_column(rating_name) >= min_rating)
        elif model.factors.is_implicit and find_column(test, rating_name):
            test = test.where(get_column(rating_name).cast("double") > 0)
        relevant = select_relevant_pairs(_select_pairs(model, test), seen)
        metrics = compute_ranking_metrics(model, relevant, seen, self.get_value("k"), by_popularity)
        return metrics if by_group else {name: metrics[name] for name in METRICS}
