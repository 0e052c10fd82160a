"""Apply a recommending model to an Arrow table or a DataFrame whose id columns are `user` and `item`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.graph import SIDE_NAMES, SIDES
from sparkfm.data.hashing import hash_ids
from sparkfm.engines.graph import local_lists
from sparkfm.engines.graph.tables import GraphTables
from sparkfm.engines.mf import local_top_k
from sparkfm.estimators.recommending_model import RecommendingModel
from sparkfm.evaluation.tables import get_values, is_string_column, look_up_column, select_columns, set_column
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Table

_BATCH_ROWS = 2**16


def rename_id_columns(model: RecommendingModel, **params: Any) -> Any:
    """Return a copy of `model` that reads the columns `user`, `item` and `rating`, and has `params`."""
    return model.copy().setParams(userCol="user", itemCol="item", ratingCol="rating", **params)


def has_string_ids(model: RecommendingModel, side: int) -> bool:
    return model.factors.get_id_type(side).typeName() == "string"


def convert_ids(model: RecommendingModel, rows: Table) -> Table:
    """Convert the ids to strings or to integers, whichever the model has.

    A string that is no integer becomes its hash, so that it remains a distinct id, unknown to the model.
    """
    for side, name in enumerate(SIDE_NAMES):
        if (is_string := is_string_column(rows, name)) == has_string_ids(model, side):
            continue
        if not isinstance(rows, pa.Table):
            integers = F.expr(f"try_cast({name} AS bigint)")
            strings = integers.cast("string")
            ids = F.when(strings == F.col(name), integers).otherwise(F.xxhash64(name)) if is_string else strings
        elif is_string:
            texts = rows[name].combine_chunks()
            digits = pc.if_else(pc.match_substring_regex(texts, r"^-?\d{1,19}$"), texts, None)
            integers = digits.cast(pa.decimal128(19)).cast(pa.int64(), safe=False)
            is_integer = pc.equal(integers.cast(pa.string()), texts).fill_null(False)
            ids = pc.if_else(is_integer, integers, hash_ids(texts).view(np.int64))
        else:
            ids = rows[name].cast(pa.string())
        rows = set_column(rows, name, ids)
    return rows


def select_vertices(model: RecommendingModel, side: int, rows: Table, **names: str) -> Table:
    """Return the model's users or items with the columns `names`, as a table if `rows` is one."""
    factors = model.factors
    vertices = (
        as_table(factors.tables[side]) if isinstance(rows, pa.Table) else factors.get_frame(side, rows.sparkSession)
    )
    return select_columns(vertices, {SIDE_NAMES[side]: "id", **names})


def add_known_flags(model: RecommendingModel, rows: Table, sides: tuple[int, ...] = tuple(SIDES)) -> Table:
    """Add the boolean columns `known_user` and `known_item`, for `sides`."""
    for side in sides:
        name = f"known_{SIDE_NAMES[side]}"
        rows = look_up_column(rows, SIDE_NAMES[side], set_column(select_vertices(model, side, rows), name, 1), name, 0)
        rows = set_column(rows, name, get_values(rows, name) > 0)
    return rows


def add_predictions(model: RecommendingModel, rows: Any, name: str, **params: Any) -> Table:
    """Add the column `name`. `params` replace the model's, and must not drop rows. The ids may be of either type."""
    renamed = rename_id_columns(model, predictionCol=name, **params)
    if isinstance(rows, pa.Table):
        converted: pa.Table = convert_ids(model, rows)
        recommender, batches = renamed.toLocal(), converted.to_batches(_BATCH_ROWS)
        scores = [recommender.predict(batch["user"], batch["item"]) for batch in batches]
        return set_column(rows, name, np.concatenate([np.empty(0), *scores]).astype(np.float32))
    originals: Any = {f"_original_{key}": F.col(key) for key in SIDE_NAMES}
    scored = renamed.transform(convert_ids(model, rows.withColumns(originals)))
    return scored.withColumns(dict(zip(SIDE_NAMES, map(F.col, originals), strict=True))).drop(*originals)


def recommend_rows(model: RecommendingModel, users: Table, k: int, exclude: Any, candidates: Any = None) -> Table:
    """Return a row for each recommendation: `user`, `item`, `score`, and `rank` from 1."""
    if isinstance(users, pa.Table):
        factors: Any = model.factors
        if isinstance(factors, GraphTables):
            penalty = model.get_value("popularityPenalty")
            return local_lists.recommend_in_memory(factors, users, k, exclude, candidates, penalty)
        keep_unknown = model.get_value("coldStartStrategy") == "bias"
        return local_top_k.recommend_in_memory(factors, users, k, exclude, candidates, keep_unknown)
    lists = rename_id_columns(model).recommendForUserSubset(users, k, exclude, candidates)
    entries = lists.select("user", F.posexplode("recommendations").alias("index", "entry"))
    return entries.selectExpr("user", "entry.item", "entry.rating AS score", "index + 1 AS rank")
