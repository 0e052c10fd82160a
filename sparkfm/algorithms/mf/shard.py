"""Vertices of one side with all their edges: the whole side on `local`, and one block of it on `blocks`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.attributes import AttributeEncoder
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import LOG_DEGREE, VertexFeatures
from sparkfm.algorithms.mf.graph import ITEM, Observations, build_edges
from sparkfm.algorithms.mf.solvers.penalties import compute_degree_histogram
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import Step, compute_vector_stats
from sparkfm.algorithms.mf.tables import upgrade_factor_table
from sparkfm.data.arrow import find_indices, to_list_array, to_matrix
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.mf.arrays import IS_ACTIVE, SCALAR_COUNT, Edges, NeighborMessages, VertexState
from sparkfm.kernels.mf.csr import find_min_by_vertex, predict_edges, sum_by_vertex
from sparkfm.kernels.simd import allocate_aligned_zeros


@dataclass(frozen=True)
class InitializationConfig:
    space: FactorSpace
    seed: int
    restart: int = 0
    perturbs_factors: bool = False  # Add the random vectors to an initial model's, which may have shrunk to 0.


class Shard(NamedTuple):
    ids: pa.Array  # ascending
    train: Edges
    validation: Edges | None
    min_neighbor_hashes: np.ndarray  # int64; identifies one training edge of each vertex

    @classmethod
    def from_rows(
        cls,
        ids: pa.Array,
        indices: np.ndarray,
        neighbor_hashes: np.ndarray,
        neighbor_indices: np.ndarray,
        observations: Observations,
        implicit: bool,
    ) -> "Shard":
        """Each row has an index into `ids`, and one into `neighbor_hashes`, which are from `hash_ids`."""
        train, validation = build_edges(indices, len(ids), neighbor_indices, observations, implicit)
        return cls(ids, train, validation, find_min_by_vertex(*train[:2], neighbor_hashes.view(np.int64)))

    def create_features(
        self, space: FactorSpace, embedding: VertexState, encoder: AttributeEncoder | None, tables: list[pa.Table]
    ) -> VertexFeatures:
        attributes = encoder.encode_ids(self.ids, tables) if encoder else None
        edges = self.train if self.train.weights is None else space.normalize_edges(self.train)
        return VertexFeatures.from_embedding(embedding.vectors, edges, attributes)

    def initialize_state(
        self, side: int, config: InitializationConfig, initial: pa.Table | None, features: VertexFeatures | None = None
    ) -> tuple[VertexState, InitialStats]:
        """Initialize at random, or from `initial`: a model's factor table, or a checkpoint's state table."""
        space, degrees = config.space, self.train.degrees
        vectors = space.create_random_vectors(side, hash_ids(self.ids), config.seed, config.restart)
        state = VertexState(
            vectors, allocate_aligned_zeros(vectors.shape), np.zeros((len(vectors), SCALAR_COUNT), "f4")
        )
        state.scalars[:, IS_ACTIVE], changed_edges = 1, degrees.astype(np.float64)
        if initial is not None:
            indices = find_indices(self.ids, initial["id"].combine_chunks())
            is_known, rows, width = indices >= 0, initial.take(indices[indices >= 0]), space.padded_dimension
            if "state" in rows.column_names:
                saved = np.split(to_matrix(rows["state"], 2 * width + SCALAR_COUNT), [width, 2 * width], 1)
                for array, values in zip(state, saved, strict=True):
                    array[is_known] = values
            else:
                noise = vectors[is_known] * space.make_vector(side, config.perturbs_factors, 0)
                # MLlib's model has bias coordinates, also if this fit is on implicit feedback.
                initial_features = to_matrix(rows["features"], len(rows["features"][0]) if len(rows) else width)
                vectors[is_known] = space.from_features(side, initial_features[:, : space.dimension]) + noise
                if space.nonnegative:
                    np.maximum(vectors, space.get_lower_bound(side), out=vectors, casting="unsafe")
                is_changed, changed_edges[is_known] = self._compare_edges(space, is_known, rows)
                state.scalars[is_known, IS_ACTIVE] = is_changed | config.perturbs_factors
        vectors[degrees == 0] = space.make_vector(side, 0, 0, 1)  # These occur only in validation rows.
        stats = compute_vector_stats(state, degrees, gram=space.implicit)
        stats = replace(stats, feature_products=features.sum_products(vectors)) if features else stats
        return state, InitialStats(stats, compute_degree_histogram(degrees), changed_edges.sum())

    def _compare_edges(
        self, space: FactorSpace, is_known: np.ndarray, factors: pa.Table
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each known vertex's edges differ from the model's, and about how many do."""
        degrees, sums = (self.train.degrees[is_known], sum_by_vertex(self.train.offsets, self.train.values)[is_known])
        added, initial_sums = degrees - factors["degree"].to_numpy(), factors["ratingSum"].to_numpy()
        # Replacing k ratings moves their sum by about sqrt(2 k) standard deviations.
        shift = (sums - initial_sums - added * space.mean) / space.scale * (not space.implicit)
        is_changed = (added != 0) | ~np.isclose(sums, initial_sums, 1e-9, 0)
        return is_changed, np.maximum(np.abs(added), np.minimum(shift**2 / 2, degrees))

    def compute_validation_stats(self, step: Step, state: VertexState, messages: NeighborMessages) -> SuperstepStats:
        """Return the weighted squared error of the validation edges, which the item superstep reports."""
        if self.validation is None or step.side != ITEM or not step.reports_validation:
            return SuperstepStats()
        (offsets, neighbors, ratings, weights), space = self.validation, step.space
        scores = predict_edges(offsets, neighbors, state.vectors, messages.vectors).astype(np.float64)
        errors = space.clip_predictions(scores * space.scale + space.mean) - ratings
        weights = np.ones(len(errors)) if weights is None else weights.astype(np.float64)
        return SuperstepStats(validation_error=(weights * errors**2).sum(), validation_weight=weights.sum())

    def summarize_vertices(self) -> "VertexSummary":
        sums = sum_by_vertex(self.train.offsets, self.train.values)
        return VertexSummary(self.ids, self.train.degrees, sums, self.min_neighbor_hashes)


class VertexSummary(NamedTuple):
    """What the tables of a model and of a checkpoint need of a shard."""

    ids: pa.Array
    degrees: np.ndarray
    rating_sums: np.ndarray
    min_neighbor_hashes: np.ndarray

    def to_factor_table(
        self, side: int, space: FactorSpace, state: VertexState, features: VertexFeatures | None = None
    ) -> pa.Table:
        is_trained = self.degrees > 0
        columns = {
            "id": self.ids.filter(pa.array(is_trained)),
            "features": to_list_array(space.to_features(side, state.vectors[is_trained])),
            "degree": self.degrees[is_trained],
            "ratingSum": self.rating_sums[is_trained],
            "minNeighborHash": self.min_neighbor_hashes[is_trained],
        }
        if features and side == ITEM:
            columns["embedding"] = to_list_array(features.dense[is_trained, :LOG_DEGREE])
        return upgrade_factor_table(pa.table(columns))

    def to_state_table(self, state: VertexState) -> pa.Table:
        return pa.table({"id": self.ids, "state": to_list_array(np.hstack(state))})
