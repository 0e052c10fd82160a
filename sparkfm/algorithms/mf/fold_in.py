"""Vectors for new or changed ids, solved against the fixed vectors of the other side."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.mf.defaults import EMBEDDING_RANK, MIN_HISTORY_FRACTION
from sparkfm.algorithms.mf.embedding import propagate_embedding
from sparkfm.algorithms.mf.features import VertexFeatures
from sparkfm.algorithms.mf.graph import Observations, encode_ids
from sparkfm.algorithms.mf.metadata import ModelMetadata
from sparkfm.algorithms.mf.shard import InitializationConfig, Shard
from sparkfm.algorithms.mf.steps import RidgeStep, run_step
from sparkfm.algorithms.mf.tables import get_factor_schema, take_rows_by_id, to_matrix_or_zeros
from sparkfm.data.arrow import to_list_array, to_matrix, to_numpy
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.mf.arrays import Edges, NeighborMessages
from sparkfm.kernels.mf.csr import sum_by_vertex


def _find_any_by_vertex(edges: Edges, mask: np.ndarray) -> np.ndarray:
    return sum_by_vertex(edges.offsets, mask.astype(np.float32)) > 0


def _find_whole_histories(
    edges: Edges, neighbor_hashes: np.ndarray, previous: pa.Table, row_counts: np.ndarray, implicit: bool
) -> np.ndarray:
    """Return which vertices' edges repeat their training edges. `previous` has a row for each vertex.

    A model does not store its ratings, only their number and one of them. Format 1 has the number alone.
    """
    degrees, sums, hashes = (to_numpy(previous[n].fill_null(0)) for n in ("degree", "ratingSum", "minNeighborHash"))
    is_complete = _find_any_by_vertex(edges, neighbor_hashes[edges.neighbors] == hashes[edges.get_source_indices()])
    is_complete &= edges.degrees >= MIN_HISTORY_FRACTION * degrees
    if implicit:  # One more event for a vertex's only item is not its complete history.
        is_complete &= sum_by_vertex(edges.offsets, edges.values) >= MIN_HISTORY_FRACTION * sums
    return np.where(to_numpy(previous["minNeighborHash"].is_null()), row_counts >= degrees, is_complete)


def solve_vertices(
    metadata: ModelMetadata,
    side: int,
    rows: pa.Table,
    neighbors: pa.Table,
    known: pa.Table | None = None,
    neighbor_moments: np.ndarray | None = None,
    thread_count: int = 1,
) -> pa.Table:
    """Return the factor table of the ids in `rows`.

    `rows` has `id`, `other`, `rating` and optionally `weight`. `neighbors` has `id`, `features` and `embedding` of
    the other side; an absent or null row is unknown. `known` has the model's rows for the ids, and `neighbor_moments`
    the other side's mean `features * features'`.

    A known id whose rows are not its complete history is updated from its current vector. A quadratic term
    replaces its earlier ratings, with the curvature of as many average neighbors.
    """
    space, problem, schema = (metadata.space, metadata.fold_in_problems[side], get_factor_schema(rows["id"].type))
    (ids, indices), (neighbor_ids, neighbor_indices) = encode_ids(rows["id"]), encode_ids(rows["other"])
    neighbors = take_rows_by_id(neighbors.select(["id", "features", "embedding"]), neighbor_ids)
    neighbor_features, hashes = neighbors["features"], hash_ids(neighbor_ids).view(np.int64)
    is_known_neighbor = to_numpy(neighbor_features.is_valid())
    features = np.tile(metadata.cold_features[1 - side], (len(neighbor_ids), 1))
    features[is_known_neighbor] = to_matrix(neighbor_features.drop_null(), space.dimension)
    messages = NeighborMessages(space.from_features(1 - side, features))

    shard = Shard.from_rows(ids, indices, hashes, neighbor_indices, Observations.from_table(rows), space.implicit)
    edges, (state, _) = (
        space.normalize_edges(shard.train),
        shard.initialize_state(side, InitializationConfig(space, 0), None),
    )
    state.vectors[:] = space.make_vector(side, 0, 0, 1)
    step, vertex_features = RidgeStep(space, side, problem), None
    if len(metadata.fold_in_coefficients):
        neighbor_embedding = to_matrix_or_zeros(neighbors["embedding"], EMBEDDING_RANK)
        embedding = propagate_embedding(edges, neighbor_embedding, metadata.degree_offset)
        step = replace(step, prior_coefficients=metadata.fold_in_coefficients[side])
        vertex_features = VertexFeatures.from_embedding(embedding, edges)
    run_step(step, state, edges, messages, thread_count, vertex_features)
    if space.implicit:  # Without a known preference, the optimum is near 0 and ranks the items at random.
        is_cold = ~_find_any_by_vertex(edges, (edges.values > 0) & is_known_neighbor[edges.neighbors])
        state.vectors[is_cold] = space.from_features(side, metadata.cold_features[side][None])
    solved = shard.summarize_vertices().to_factor_table(side, space, state).cast(schema)
    if known is None or neighbor_moments is None or not len(known):
        return solved

    previous = take_rows_by_id(known, ids)
    is_partial = ~_find_whole_histories(shard.train, hashes, previous, np.bincount(indices), space.implicit)
    solved = solved.set_column(schema.get_field_index("embedding"), "embedding", previous["embedding"])
    if not is_partial.any():
        return solved.cast(schema)
    previous, added = previous.filter(pa.array(is_partial)), solved.filter(pa.array(is_partial))
    degrees, curvature = previous["degree"].to_numpy(), space.compute_mean_squares(1 - side, neighbor_moments)
    if space.implicit:  # The earlier confidences are unknown, so use the mean of the new ones.
        assert edges.weights is not None
        curvature = curvature * (sum_by_vertex(edges.offsets, edges.weights) / edges.degrees)[is_partial, None]
    state.vectors[is_partial] = space.from_features(side, to_matrix(previous["features"], space.dimension))
    state.solver_vectors[is_partial] = degrees[:, None] * (curvature + problem.penalty_per_edge)
    run_step(RidgeStep(space, side, problem, is_incremental=True), state, edges, messages, thread_count)
    updated = {
        "id": added["id"],
        "features": to_list_array(space.to_features(side, state.vectors[is_partial])),
        "degree": degrees + added["degree"].to_numpy(),
        "ratingSum": previous["ratingSum"].to_numpy() + added["ratingSum"].to_numpy(),
        "minNeighborHash": pc.if_else(degrees > 0, previous["minNeighborHash"], added["minNeighborHash"]),
        "embedding": previous["embedding"],
    }
    return pa.concat_tables([solved.filter(pa.array(~is_partial)).cast(schema), pa.table(updated).cast(schema)])
