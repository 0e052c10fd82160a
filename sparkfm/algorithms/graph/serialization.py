"""The saved form of a scorer and of a checkpoint. The keys here are part of the format."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparkfm.algorithms.graph.calibration import TermWeights
from sparkfm.algorithms.graph.histories import get_list_offsets
from sparkfm.algorithms.graph.scorer import GraphScorer, UserQueries
from sparkfm.algorithms.graph.training import GraphProgress
from sparkfm.data.arrow import to_list_array, to_matrix, to_numpy

MODEL_CLASS, USER_TABLE = "GraphRecommenderModel", "histories"


def _to_lists(offsets: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values.ravel())


def _flatten_lists(table: pa.Table, name: str) -> np.ndarray:
    return to_numpy(pc.list_flatten(table[name]))


def _sort_rows(table: pa.Table) -> pa.Table:
    return table if (np.diff(table["index"].to_numpy()) > 0).all() else table.sort_by("index")


def _serialize_attributes(matrix: sparse.csr_matrix) -> dict[str, pa.Array]:
    columns = {"attributes": matrix.indices.astype(np.int32), "attributeValues": matrix.data}
    return {name: _to_lists(matrix.indptr, values) for name, values in columns.items()}


def _deserialize_attributes(table: pa.Table, column_count: int) -> sparse.csr_matrix:
    arrays = (_flatten_lists(table, name) for name in ("attributeValues", "attributes"))
    return sparse.csr_matrix((*arrays, get_list_offsets(table["attributes"])), (len(table), column_count))


def serialize_scorer(scorer: GraphScorer) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    (offsets, neighbors, values), matrix = scorer.neighbors, scorer.attributes
    attributes = {
        "minRating": scorer.min_rating,
        "halfLives": [None if math.isinf(half_life) else half_life for half_life in scorer.half_lives],
        "lengthRange": list(scorer.length_range),
        "basisOffsets": scorer.basis_offsets.tolist(),
        "gains": scorer.gains.tolist(),
        "popularityPenalty": scorer.popularity_penalty,
        "attributeCount": 0 if matrix is None else matrix.shape[1],
        "contentGains": list(map(float, scorer.content_gains)),
        "groupColumns": list(scorer.groups),
        "foldedItemCount": scorer.folded_item_count,
    }
    columns = {
        "index": np.arange(len(scorer.item_ids)),
        "id": scorer.item_ids,
        "degree": scorer.degrees,
        "isNew": scorer.is_new,
        "trend": scorer.trends,
        "popularity": scorer.popularity,
        "vector": to_list_array(scorer.vectors),
        "sourceScales": to_list_array(scorer.source_scales),
        "neighbors": _to_lists(offsets, neighbors),
        "neighborValues": _to_lists(offsets * values.shape[1], values),
        **{f"group{index}": groups for index, groups in enumerate(scorer.groups.values())},
    }
    if scorer.components is not None:
        columns["component"] = scorer.components
    tables = {"items": pa.table(columns if matrix is None else columns | _serialize_attributes(matrix))}
    if queries := scorer.user_queries:
        tables["userAttributes"] = pa.table({"id": queries.ids} | _serialize_attributes(queries.attributes))
        indices = np.arange(len(queries.vectors))
        tables["userAttributeVectors"] = pa.table({"index": indices, "vector": to_list_array(queries.vectors)})
    return attributes, tables


def deserialize_scorer(attributes: dict[str, Any], tables: dict[str, pa.Table]) -> GraphScorer:
    items, gains, user_queries = _sort_rows(tables["items"]), np.array(attributes["gains"], np.float32), None
    matrix = _deserialize_attributes(items, count) if (count := attributes["attributeCount"]) else None
    if (users := tables.get("userAttributes")) is not None:
        vectors = to_matrix(_sort_rows(tables["userAttributeVectors"])["vector"], gains.shape[1])
        user_queries = UserQueries(users["id"].combine_chunks(), _deserialize_attributes(users, len(vectors)), vectors)
    neighbor_values = _flatten_lists(items, "neighborValues").reshape(-1, len(gains))
    return GraphScorer(
        item_ids=items["id"].combine_chunks(),
        min_rating=attributes["minRating"],
        half_lives=[math.inf if half_life is None else half_life for half_life in attributes["halfLives"]],
        length_range=tuple(attributes["lengthRange"]),
        degrees=to_numpy(items["degree"]),
        is_new=to_numpy(items["isNew"]),
        trends=to_numpy(items["trend"]),
        popularity=to_numpy(items["popularity"]),
        vectors=to_matrix(items["vector"], gains.shape[1]),
        source_scales=to_matrix(items["sourceScales"], len(attributes["basisOffsets"]) - 1),
        basis_offsets=np.array(attributes["basisOffsets"]),
        gains=gains,
        neighbors=(get_list_offsets(items["neighbors"]), _flatten_lists(items, "neighbors"), neighbor_values),
        popularity_penalty=attributes["popularityPenalty"],
        components=to_numpy(items["component"]) if "component" in items.column_names else None,
        attributes=matrix,
        content_gains=tuple(attributes["contentGains"]),
        groups={name: to_numpy(items[f"group{index}"]) for index, name in enumerate(attributes["groupColumns"])},
        user_queries=user_queries,
        folded_item_count=attributes["foldedItemCount"],
    )


def serialize_progress(progress: GraphProgress) -> tuple[dict[str, Any], pa.Table]:
    weights = progress.weights and {
        "bands": progress.weights.bands.tolist(),
        "neighbors": progress.weights.neighbors.tolist(),
        "typicalDegree": progress.weights.typical_degree,
        "content": float(progress.weights.content),
        "boostExponents": progress.weights.boost_exponents.tolist(),
    }
    widths = [basis.shape[1] for basis in progress.bases]
    table = pa.table({"index": np.arange(len(progress.bases[0])), "bases": to_list_array(np.hstack(progress.bases))})
    return {"iteration": progress.iteration, "ranks": progress.ranks, "widths": widths, "weights": weights}, table


def deserialize_progress(attributes: dict[str, Any], table: pa.Table) -> GraphProgress:
    widths, saved = attributes["widths"], attributes["weights"]
    bases = np.split(to_matrix(_sort_rows(table)["bases"], sum(widths)), np.cumsum(widths)[:-1], 1)
    weights = saved and TermWeights(
        np.array(saved["bands"]),
        np.array(saved["neighbors"]),
        saved["typicalDegree"],
        saved["content"],
        np.array(saved["boostExponents"]),
    )
    return GraphProgress(attributes["iteration"], attributes["ranks"], list(map(np.ascontiguousarray, bases)), weights)
