"""Training: fit the graph without the validation entries, fit the terms' weights on those, and refit on all."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.graph import defaults, spectral
from sparkfm.algorithms.graph.attributes import Features, encode_attributes, encode_groups
from sparkfm.algorithms.graph.calibration import TermWeights, combine_channels, compute_band_offsets, fit_term_weights
from sparkfm.algorithms.graph.components import label_components, merge_components
from sparkfm.algorithms.graph.engine import GraphEngine, aggregate_blocks
from sparkfm.algorithms.graph.events import EventSummary, HistoryConfig, UserBlock, build_user_block
from sparkfm.algorithms.graph.histories import Histories, concatenate_histories, concatenate_ids, to_offsets
from sparkfm.algorithms.graph.neighbors import compute_neighbor_limits, find_neighbors
from sparkfm.algorithms.graph.new_items import score_by_attributes
from sparkfm.algorithms.graph.scorer import GraphScorer
from sparkfm.algorithms.mf.graph import encode_ids
from sparkfm.data.arrow import find_indices
from sparkfm.data.resources import require_memory
from sparkfm.errors import InputError
from sparkfm.kernels.graph.scoring import Sparse

log = logging.getLogger("sparkfm")


class GraphConfig(NamedTuple):
    """None stands for a value that is chosen from the data."""

    has_times: bool
    seed: int
    rank: int | None
    neighbor_count: int | None
    min_rating: float | None
    item_features: Features | None
    memory_bytes: float


@dataclass
class GraphProgress:
    """The contents of a checkpoint."""

    iteration: int
    ranks: list[int]
    bases: list[np.ndarray]
    weights: TermWeights | None = None


def _select_least_keys(rows: np.ndarray) -> np.ndarray:
    size = defaults.TIME_SAMPLE_SIZE
    return rows if len(rows) <= size else rows[np.argpartition(rows[:, 0], size)[:size]]


class _Sample(NamedTuple):
    """What the driver needs of the histories. Its size does not depend on theirs."""

    times: np.ndarray  # a row of (key, time) for each of the entries with the least keys
    user_keys: np.ndarray
    training: Histories
    validation: Histories
    entry_count: int
    has_counts: bool

    @classmethod
    def from_block(cls, block: UserBlock, has_times: bool) -> "_Sample":
        liked, validation = block.get_liked(True), block.validation
        users = np.flatnonzero(np.diff(validation.offsets))
        times = np.column_stack([block.draw_entry_keys(liked), liked.times]) if has_times else np.empty((0, 2))
        is_inner = np.ones(len(liked.items) + 1, bool)
        is_inner[liked.offsets] = False
        has_counts = (np.diff(liked.strengths) != 0)[is_inner[1:-1]].any()
        histories = block.training.take_users(users), validation.take_users(users)
        return cls(
            _select_least_keys(times), block.user_keys[users], *histories, len(block.histories.items), has_counts
        )

    @classmethod
    def merge_samples(cls, parts: list["_Sample"]) -> "_Sample":
        times, keys, training, validation, entry_counts, has_counts = zip(*parts, strict=True)
        order = np.argsort(user_keys := np.concatenate(keys))
        training, validation = (concatenate_histories(list(side)).take_users(order) for side in (training, validation))
        return cls(
            _select_least_keys(np.concatenate(times)),
            user_keys,
            training,
            validation,
            sum(entry_counts),
            any(has_counts),
        )


def _count_items(block: UserBlock, shared: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the items' degrees and decayed counts, without and with the validation entries, and their components."""
    (item_count, times), counts = shared, []
    for is_final in (False, True):
        liked = block.get_liked(is_final)
        ages = 1 - np.searchsorted(times, liked.times, "right") / len(times) if len(times) else None
        decays = [] if ages is None else [0.5 ** (ages / half_life) for half_life in defaults.TREND_HALF_LIVES]
        counts.append([np.bincount(liked.items, weights, item_count) for weights in (None, *decays)])
    return np.array(counts, np.float64), label_components(liked.offsets, liked.items, item_count)


def _merge_counts(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    counts, labels = zip(*parts, strict=True)
    return sum(counts[1:], counts[0]), merge_components(list(labels))


def _compute_log_boosts(counts: np.ndarray) -> np.ndarray:
    """Return the logarithms of the degree, and of each decayed count over what the degree predicts."""
    expected = counts[0] * (counts[1:].sum(1, keepdims=True) / max(1, counts[0].sum()))
    return np.log(np.vstack([counts[0] + 1, (counts[1:] + 1) / (expected + 1)])).T.astype(np.float32)


class GraphTraining:
    def __init__(self, engine: GraphEngine, summary: EventSummary, config: GraphConfig) -> None:
        """Convert the engine's events to histories."""
        self._engine, self._config, self._summary = engine, config, summary
        self.item_ids, self._attributes = summary.item_ids, None
        self._groups: dict[str, np.ndarray] = {}
        if (features := config.item_features) is not None:
            self._add_attributes(features)
        self._min_rating = summary.infer_min_rating() if config.min_rating is None else config.min_rating
        log.info("liked: %s", "counts above 0" if self._min_rating is None else f"ratings from {self._min_rating:g}")
        user_fraction = defaults.VALIDATION_USERS / summary.user_count
        engine.map_blocks(build_user_block, HistoryConfig(self.item_ids, self._min_rating, config.seed, user_fraction))
        self._sample = aggregate_blocks(engine, _Sample.from_block, _Sample.merge_samples, config.has_times)
        self._needs_refit = len(self._sample.validation.items) >= defaults.MIN_REFIT_FRACTION * self._sample.entry_count
        self._neighbors: Sparse | None = None
        self._counts, self._components = aggregate_blocks(
            engine, _count_items, _merge_counts, (len(self.item_ids), np.sort(self._sample.times[:, 1]))
        )
        if not self._counts[1, 0].any():
            rule = "above 0" if self._min_rating is None else f"at least minRating={self._min_rating:g}"
            raise InputError(f"No user likes an item: no value of ratingCol is {rule}. Check it, or set minRating.")

    def _add_attributes(self, features: Features) -> None:
        known = self.item_ids
        self.item_ids, indices = encode_ids(pa.chunked_array([concatenate_ids(known, features.table.column(0))]))
        known_indices, indices = np.split(indices, [len(known)])
        features.validate_overlap(bool(np.isin(indices, known_indices).any()), known)
        self._attributes = encode_attributes(features, indices, len(self.item_ids))
        self._groups = encode_groups(features.table.remove_column(0), indices, len(self.item_ids))

    def create_progress(self) -> GraphProgress:
        config, item_count = self._config, len(self.item_ids)
        max_bytes = min(defaults.MAX_VECTOR_BYTES, config.memory_bytes / defaults.VECTOR_COPIES)
        max_width = int(max_bytes / 4 / item_count)
        max_rank_in_memory = max(max_width - 2 * defaults.OVERSAMPLING, max_width * 4 // 5)
        smaller_side = min(self._summary.user_count, len(self._summary.item_ids))
        rank = config.rank or max(2, min(defaults.MAX_RANK, max(8, max_rank_in_memory), smaller_side // 3))
        rank = min(rank, max(2, smaller_side // 2))  # Near full rank, the filter only reproduces the history.
        required = 4 * item_count * rank * defaults.VECTOR_COPIES
        require_memory(required, config.memory_bytes, f"rank={rank}", "Lower rank, or give the driver more memory.")
        ranks = spectral.split_rank(rank)
        return GraphProgress(0, ranks, spectral.draw_bases(self.item_ids, ranks, config.seed))

    def run_iterations(self, progress: GraphProgress, after_iteration: Callable[[GraphProgress], None]) -> GraphScorer:
        iteration_count = defaults.SELECTION_ITERATIONS + (defaults.REFIT_ITERATIONS if self._needs_refit else 1)
        while progress.iteration < iteration_count:
            is_final = progress.weights is not None
            scales = spectral.compute_item_scales(self._counts[int(is_final), 0])
            progress.bases = spectral.iterate_bases(self._engine, progress.bases, scales, is_final)
            progress.iteration += 1
            if progress.iteration == defaults.SELECTION_ITERATIONS:
                scorer, log_boosts = self._build_scorer(progress, False), _compute_log_boosts(self._counts[0])
                progress.weights = fit_term_weights(scorer, log_boosts, self._sample.training, self._sample.validation)
                del scorer
            log.info("iteration %d of %d", progress.iteration, iteration_count)
            after_iteration(progress)
        assert progress.weights
        scorer, progress.bases, self._neighbors = self._build_scorer(progress, True), [], None
        return self._apply_weights(scorer, progress.weights)

    def collect_histories(self) -> Any:
        self._engine.map_blocks(lambda block, _: block.histories.to_table(block.ids), None)
        return self._engine.collect_histories(self._sample.entry_count)

    def _find_neighbors(self, is_final: bool) -> Sparse:
        config, is_final = self._config, is_final and self._needs_refit
        degrees = self._counts[int(is_final), 0]
        limits = compute_neighbor_limits(degrees, config.neighbor_count, config.memory_bytes)
        neighbors = self._neighbors or find_neighbors(self._engine, degrees, limits, config.has_times, is_final)
        self._neighbors = None if self._needs_refit else neighbors
        return neighbors

    def _build_scorer(self, progress: GraphProgress, is_final: bool) -> GraphScorer:
        """Return a scorer whose terms are not weighted yet."""
        config, counts = self._config, self._counts[int(is_final)]
        scales, log_boosts = spectral.compute_item_scales(counts[0]), _compute_log_boosts(counts)
        neighbors, basis_offsets = self._find_neighbors(is_final), to_offsets(progress.ranks)
        vectors = np.empty((len(scales), basis_offsets[-1]), np.float32)
        for index, part in enumerate(np.split(vectors, basis_offsets[1:-1], 1)):
            np.divide(progress.bases[index][:, : part.shape[1]], scales[:, index, None], out=part)
        half_lives = [math.inf, math.inf, *[0.0] * self._sample.has_counts]
        half_lives += defaults.HISTORY_HALF_LIVES * config.has_times
        lengths = np.maximum(self._sample.training.count_liked(), 1)
        shortest, longest = np.quantile(lengths if len(lengths) else 1, defaults.LENGTH_QUANTILES).tolist()
        recent = counts[1:] if len(counts) > 1 else counts
        popularity = (recent / np.maximum(recent.max(1, keepdims=True), 1e-30)).mean(0)
        return GraphScorer(
            self.item_ids,
            self._min_rating,
            half_lives,
            (shortest, max(longest, 2 * shortest)),
            counts[0].astype(np.float32),
            find_indices(pa.chunked_array([self.item_ids]), self._summary.item_ids) < 0,
            np.exp(log_boosts[:, 1:].sum(1) / 4),
            popularity.astype(np.float32),
            vectors,
            scales**2,
            basis_offsets,
            np.ones((len(half_lives), sum(progress.ranks)), np.float32),
            neighbors,
            attributes=self._attributes,
            content_gains=(1.0, 1.0),
        )

    def _apply_weights(self, scorer: GraphScorer, weights: TermWeights) -> GraphScorer:
        log_trends = _compute_log_boosts(self._counts[1])[:, 1:] @ weights.boost_exponents[1:]
        scorer = replace(
            scorer,
            trends=np.exp(log_trends).astype(np.float32),
            gains=np.repeat(weights.bands, np.diff(compute_band_offsets(scorer.basis_offsets)), 1).astype(np.float32),
            neighbors=combine_channels(scorer.neighbors, scorer.degrees, weights),
            # Attributes link items too.
            components=self._components if self._attributes is None and self._components.any() else None,
            popularity_penalty=float(np.clip(-weights.boost_exponents[0], -2, 2)),
            content_gains=(weights.content, weights.content),
            groups=self._groups,
        )
        return score_by_attributes(scorer, self._sample.training) if scorer.is_new.any() else scorer
