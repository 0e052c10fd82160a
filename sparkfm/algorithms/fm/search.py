"""Coordinate search for the priors, step size, passes, rank, solver and integer encoding that are unset.

The best prior differs by a factor of 100 between data sets. Each candidate trains a short chain on part of a sample
of the training rows, and is scored on the rest. Most candidates are cheap: SGD at rank 8 or less, on few rows. The
best priors hardly depend on the rank, so higher ranks and SGLD start from that result, on a larger sample, and are
refined only if they improve on it.

The result does not depend on the number of threads. Copies of a row are always on the same side of a split.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparkfm.algorithms.fm import defaults
from sparkfm.algorithms.fm.config import ResolvedHyperparameters, TrainingConfig
from sparkfm.algorithms.fm.duplicates import (
    Duplication,
    assign_split_keys,
    count_distinct_rows,
    detect_duplication,
    hash_events,
)
from sparkfm.algorithms.fm.solver import Hyperparameters, compute_mean_label, compute_mean_loss
from sparkfm.algorithms.fm.training import run_chain
from sparkfm.data.sparse_rows import LabeledRows, remap_features
from sparkfm.kernels.threads import map_in_threads

_MIN_SAMPLE_ROWS = 10
_Moves = Sequence[tuple[str, Sequence[float]]]
_MOVES: _Moves = (
    ("step", (1, -1)),
    ("lambda_v", (2, -2)),
    ("lambda_w", (2, -2)),
    ("lambda_v", (1, -1)),
    ("passes", (1,)),
)
_RANK_MOVES: _Moves = (("lambda_v", (0.5, -0.5)), ("step", (1, -1)), ("passes", (1,)))
_SGLD_MOVES: _Moves = (("temperature", (2, -2)), ("step", (1,)), ("passes", (1,)), ("lambda_v", (0.5, -0.5)))


class _Point(NamedTuple):
    """A candidate. The numbers after `drops_codes` are log2 offsets from the origin of the search."""

    rank: int
    is_sgld: bool
    drops_codes: bool
    lambda_v: float = 0
    lambda_w: float = 0
    step: float = 0
    temperature: float = 0
    passes: int = 0

    def move(self, **strides: Any) -> "_Point":
        return self._replace(**{name: getattr(self, name) + stride for name, stride in strides.items()})


def _compute_first_sample_entries(feature_count: int, entries_per_row: float) -> int:
    """Return a sample size in nonzeros that covers each feature often and separates the candidates."""
    return int(min(max(40 * feature_count, 50_000 * max(entries_per_row, 4)), 16_000_000))


def compute_sample_entries(feature_count: int, entries_per_row: float) -> int:
    """Return the nonzeros of the sample on which the factors are tuned, since interactions need many rows to show."""
    first_count = _compute_first_sample_entries(feature_count, entries_per_row)
    entry_count = min(defaults.MAX_SAMPLE_GROWTH * first_count, defaults.MAX_GROWN_SAMPLE_ENTRIES)
    return entry_count if entry_count > defaults.MIN_SAMPLE_GROWTH * first_count else first_count


def _find_unset_params(config: TrainingConfig) -> dict[str, bool]:
    return {
        "lambda_v": config.lambda_v is None and config.objective.rank > 0,
        "lambda_w": config.lambda_w is None,
        "step": config.step is None,
        "temperature": (config.is_sgld or config.chooses_solver) and config.temperature is None,
        "passes": config.passes is None,
    }


def _resolve_point(
    point: _Point, config: TrainingConfig, initial_step: float, initial_passes: int
) -> ResolvedHyperparameters:
    def resolve_value(value: float | None, start: float, log2_offset: float) -> float:
        return float(start * 2.0**log2_offset) if value is None else value

    hyperparameters = Hyperparameters(
        # The norm of a step of the factors grows with the root of the rank.
        resolve_value(config.step, initial_step * math.sqrt(min(1, defaults.RANK / max(point.rank, 1))), point.step),
        resolve_value(config.lambda0, defaults.LAMBDA_0, 0),
        resolve_value(config.lambda_w, defaults.LAMBDA_W, point.lambda_w),
        resolve_value(config.lambda_v, defaults.LAMBDA_V, point.lambda_v),
        resolve_value(config.temperature, defaults.TEMPERATURE, point.temperature) if point.is_sgld else 0.0,
    )
    passes = config.passes or initial_passes * 2**point.passes
    return ResolvedHyperparameters(hyperparameters, passes, point.rank, point.drops_codes)


def get_explicit_hyperparameters(config: TrainingConfig) -> ResolvedHyperparameters | None:
    """Return the hyperparameters if the user set all of them, and otherwise None."""
    point = _Point(config.objective.rank, config.is_sgld, bool(config.drops_codes))
    return (
        None if config.chooses_rank or any(_find_unset_params(config).values()) else _resolve_point(point, config, 0, 0)
    )


def take_sample(shuffled: LabeledRows, entry_count: int) -> LabeledRows:
    """Return the first rows, with about `entry_count` nonzeros."""
    row_count = int(np.searchsorted(shuffled.rows.offsets, entry_count))
    return shuffled.slice_rows(0, min(shuffled.size, max(row_count, 1000)))


def search_hyperparameters(
    shuffled: LabeledRows, row_count: int, feature_count: int, config: TrainingConfig, thread_count: int
) -> ResolvedHyperparameters:
    """Search on a sample of `shuffled`, for a fit on `row_count` rows."""
    entries_per_row = len(shuffled.rows.values) / shuffled.size
    if config.reg_param is not None:
        precision = config.reg_param * row_count * entries_per_row / max(feature_count, 1)
        lambda_w, lambda_v = (precision if value is None else value for value in (config.lambda_w, config.lambda_v))
        config = replace(config, lambda_w=lambda_w, lambda_v=lambda_v)
    if explicit := get_explicit_hyperparameters(config):
        return explicit
    sample, split_keys = _draw_sample(shuffled, compute_sample_entries(feature_count, entries_per_row), config)
    first_fraction = _compute_first_sample_entries(feature_count, entries_per_row) / max(len(sample.rows.values), 1)
    grows_sample = first_fraction * defaults.MIN_SAMPLE_GROWTH < 1
    if grows_sample:
        rows = np.flatnonzero(split_keys < first_fraction)
        search = _Search(sample.take_rows(rows), split_keys[rows] / first_fraction, config, thread_count)
    else:
        search = _Search(sample, split_keys, config, thread_count)
    point = search.search_small_rank()
    is_unset = _find_unset_params(config)
    if grows_sample and (config.chooses_rank or (is_unset["lambda_v"] and is_unset["passes"])):
        point = search.grow_sample(point, sample, split_keys)
    point = search.search_rank_and_solver(point, _list_ranks(config, feature_count), 2 * search.sample.size > row_count)
    resolved = search.resolve_point(point)
    # A pass over all rows has more steps than a pass over the sample.
    scaled_passes = max(
        min(resolved.passes, defaults.FEW_PASSES),
        math.ceil(resolved.passes * math.sqrt(search.sample.size / row_count)),
    )
    return resolved if config.passes else replace(resolved, passes=scaled_passes)


def _list_ranks(config: TrainingConfig, feature_count: int) -> list[int]:
    if not config.chooses_rank:
        return [config.objective.rank]

    def fits_memory(rank: int) -> bool:
        candidate = replace(config, objective=config.objective._replace(rank=rank))
        return rank == defaults.RANK or candidate.get_state_bytes(feature_count) <= config.max_state_bytes

    has_factor_params = (
        (config.lambda_v is not None) or config.objective.initial_std or config.lambda_w == defaults.FIXING_PRECISION
    )
    return [0] * (not has_factor_params) + list(filter(fits_memory, defaults.RANKS))


def _draw_sample(shuffled: LabeledRows, entry_count: int, config: TrainingConfig) -> tuple[LabeledRows, np.ndarray]:
    """Return a shuffled sample and its rows' split keys, which are uniform in [0, 1) and equal for copies."""
    sample = take_sample(shuffled, entry_count)
    duplication, (hashes, is_evidence) = Duplication(), hash_events(shuffled, config.layout)
    if np.diff(sample.rows.offsets).max() > 1:  # With a single category, a value absent from training is unpredictable.
        max_hash = np.uint64((2**64 - 1) * sample.size // shuffled.size)
        rows = np.flatnonzero(is_evidence & (hashes <= max_hash))  # complete groups
        order, starts, counts = count_distinct_rows(hashes[rows], shuffled.labels[rows])
        distinct = rows[order[starts]]
        duplication = detect_duplication(hashes[distinct], shuffled.labels[distinct], counts)
    if duplication == Duplication():
        return sample, np.arange(sample.size) / sample.size
    # Sampling by key retains all copies of a row, so the priors are tuned for the actual duplication.
    keys = assign_split_keys(hashes, shuffled.labels, duplication)
    ranks = np.random.default_rng(config.seed).permutation(shuffled.size)[keys]
    row_indices = np.flatnonzero(ranks < sample.size)
    return shuffled.take_rows(row_indices), ranks[row_indices] / sample.size


def _clip_weights(examples: LabeledRows) -> LabeledRows:
    """Limit the influence of heavy rows. The total weights of labels up to 0 and above 0 are preserved."""
    weights = examples.weights.copy()
    for class_mask in (examples.labels <= 0, examples.labels > 0):
        if class_mask.any():
            clipped = np.minimum(weights[class_mask], np.quantile(weights[class_mask], defaults.MAX_WEIGHT_QUANTILE))
            weights[class_mask] = clipped * (weights[class_mask].sum(dtype=float) / clipped.sum(dtype=float))
    return examples._replace(weights=weights)


class _Fold(NamedTuple):
    counts: np.ndarray
    mean_label: Any
    train: LabeledRows
    validation: LabeledRows


class _Search:
    def __init__(self, sample: LabeledRows, split_keys: np.ndarray, config: TrainingConfig, thread_count: int) -> None:
        self._config, self._thread_count, self._is_unset = config, thread_count, _find_unset_params(config)
        self._set_sample(sample, split_keys)
        self._step = defaults.STEP_SCALE / np.sqrt(
            max(1.0, np.square(sample.rows.values).sum(dtype=float) / sample.size)
        )
        pass_entries = (len(sample.rows.values) + sample.size) * self._fold_count
        self._passes = int(np.clip(defaults.TRIAL_ENTRIES // pass_entries, defaults.MIN_PASSES, defaults.MAX_PASSES))
        self._cost, self._max_cost, self._max_passes = 0.0, math.inf, 5 if self._passes < 8 else 2

    def _set_sample(self, sample: LabeledRows, split_keys: np.ndarray) -> None:
        self.sample, self._split_keys = sample, split_keys
        self._fold_size = max(1, min(sample.size // 5, max(sample.size // 10, 5 * defaults.MIN_VALIDATION_ROWS)))
        copies_per_row = sample.size / len(np.unique(split_keys))
        self._fold_count = min(5, math.ceil(defaults.MIN_VALIDATION_ROWS * copies_per_row / self._fold_size))
        self._folds: dict[bool, list[_Fold]] = {}  # by `drops_codes`
        self._losses: dict[_Point, float] = {}

    def resolve_point(self, point: _Point) -> ResolvedHyperparameters:
        return _resolve_point(point, self._config, self._step, self._passes)

    def search_small_rank(self) -> _Point:
        config = self._config
        origin = _Point(
            min(config.objective.rank, defaults.RANK), config.temperature is not None, bool(config.drops_codes)
        )
        if self.sample.size < _MIN_SAMPLE_ROWS:
            return origin
        priors = [name for name in ("lambda_v", "lambda_w") if self._is_unset[name]]
        # Start with a coarse grid: too strong a prior shrinks the factors to 0, where the loss is flat.
        grid = [origin.move(**dict.fromkeys(priors, offset)) for offset in (0, -3, 3, 6)]
        best = self._select_best(grid)
        if config.drops_codes is None and config.code_features is not None:
            best = self._select_best([best, *(point._replace(drops_codes=True) for point in (*grid[:2], best))])
        if self._is_unset["lambda_v"] and best.lambda_v > 0:
            # The range in which weak interactions are learned but not overfitted can be narrower than the grid.
            best = self._select_best([best, *(best._replace(lambda_v=offset) for offset in (-2, -1, 0))])
        for _ in range(defaults.MAX_SWEEPS):
            previous, best = best, self._apply_moves(best, _MOVES)
            if not self._is_better(best, previous, defaults.MIN_SWEEP_IMPROVEMENT):
                break
        return best

    def grow_sample(self, best: _Point, sample: LabeledRows, split_keys: np.ndarray) -> _Point:
        """Continue on a larger sample, which needs fewer passes, and may reveal interactions under a weaker prior."""
        self._set_sample(sample, split_keys)
        best = best._replace(passes=max(best.passes - 1, 0))
        if not self._is_unset["lambda_v"] or best.lambda_v < 0:
            return best
        return self._select_best([best, best._replace(lambda_v=-1)], defaults.MIN_MOVE_IMPROVEMENT)

    def search_rank_and_solver(self, small: _Point, ranks: list[int], is_complete_sample: bool) -> _Point:
        """`is_complete_sample` is whether the sample has most of the training rows."""
        config, larger_ranks = self._config, [rank for rank in ranks if rank > defaults.RANK]
        if self.sample.size < _MIN_SAMPLE_ROWS:
            return small._replace(rank=config.objective.rank, is_sgld=config.is_sgld)
        if not (config.chooses_rank or larger_ranks or self._is_unset["temperature"]):
            return small
        self._max_passes = defaults.MAX_LOG2_COSTLY_PASSES
        best = shortened = self._select_best([small._replace(passes=min(small.passes, self._max_passes))])
        self._max_cost = self._cost * defaults.MAX_SEARCH_COST_RATIO
        if config.chooses_rank:  # Rank 0 needs a complete sample, since more rows may reveal interactions.
            best = self._choose_rank(best, larger_ranks, 0 in ranks and is_complete_sample)
        elif larger_ranks:
            best = self._apply_moves(self._try_rank(best, config.objective.rank), _RANK_MOVES)
        if self._is_unset["temperature"]:
            best = self._choose_solver(best)
        if best == shortened or small == shortened:
            return small if best == shortened else best
        lengthened = best._replace(passes=small.passes)
        return self._select_best([best, self._try_rank(lengthened, best.rank)]) if is_complete_sample else lengthened

    def _try_rank(self, best: _Point, rank: int) -> _Point:
        """Return the best point at `rank` near `best`. A higher rank may need a slightly stronger prior."""
        point = best._replace(rank=rank)
        return self._select_best([point, point.move(lambda_v=0.5 * self._is_unset["lambda_v"])])

    def _choose_rank(self, small: _Point, larger_ranks: list[int], allows_zero: bool) -> _Point:
        best = small
        for rank in larger_ranks:
            previous, best = best, self._select_best([best, self._try_rank(best, rank)], defaults.MIN_RANK_IMPROVEMENT)
            if not self._is_better(best, previous, defaults.MIN_IMPROVEMENT_FOR_NEXT_RANK):
                break
        if best != small:
            return self._apply_moves(best, _RANK_MOVES)
        return self._select_best([small._replace(rank=0, lambda_v=0), small]) if allows_zero else small

    def _choose_solver(self, sgd: _Point) -> _Point:
        """SGLD starts cold, next to the best point of SGD, and is refined if it is better there."""
        best = self._select_best([sgd._replace(is_sgld=True, temperature=-2)])
        if self._config.is_sgld or self._is_better(best, sgd, 0.0):
            self._max_cost = self._cost * defaults.MAX_SGLD_COST_RATIO
            best = self._apply_moves(best, _SGLD_MOVES)
        return best if self._config.is_sgld else self._select_best([sgd, best], defaults.MIN_SGLD_IMPROVEMENT)

    def _create_folds(self, drops_codes: bool) -> list[_Fold]:
        sample = self.sample.drop_features(self._config.code_features) if drops_codes else self.sample
        # Renumbering the sample's features keeps the state small for any model size.
        is_present = np.bincount(sample.rows.features) > 0
        sample = remap_features(sample, np.cumsum(is_present, dtype=np.int32) - 1)
        folds, fold_size, scored = [], self._fold_size, _clip_weights(sample)
        for start in range(0, fold_size * self._fold_count, fold_size):
            keys = self._split_keys
            is_validation = (keys >= start / sample.size) & (keys < (start + fold_size) / sample.size)
            train, validation = (
                sample.take_rows(np.flatnonzero(~is_validation)),
                scored.take_rows(np.flatnonzero(is_validation)),
            )
            counts = train.rows.count_features(int(is_present.sum()))
            folds.append(_Fold(counts, compute_mean_label(train, self._config.objective), train, validation))
        return folds

    def _is_better(self, point: _Point, other: _Point, fraction: float) -> bool:
        return self._losses[point] < self._losses[other] * (1 - fraction)

    def _apply_moves(self, best: _Point, moves: _Moves) -> _Point:
        for name, strides in moves:
            if self._is_unset[name]:
                best = self._search_coordinate(best, name, strides)
        return best

    def _search_coordinate(self, best: _Point, name: str, strides: Sequence[float]) -> _Point:
        """Move the hyperparameter `name` by `strides` while the loss improves and the budget lasts."""
        max_offset = {"temperature": 4, "passes": self._max_passes}.get(name, defaults.MAX_LOG2_OFFSET)
        while self._cost < self._max_cost:
            moved = (best.move(**{name: stride}) for stride in strides)
            candidates = [point for point in moved if -defaults.MAX_LOG2_OFFSET <= getattr(point, name) <= max_offset]
            previous, best = best, self._select_best([best, *candidates], defaults.MIN_MOVE_IMPROVEMENT)
            if best == previous:
                break
        return best

    def _select_best(self, points: Iterable[_Point], min_improvement: float = 0.0) -> _Point:
        """Return the first of `points`, unless another is better by the fraction `min_improvement`."""
        points = list(dict.fromkeys(points))
        new_points = [point for point in points if point not in self._losses]
        for point in new_points:
            if point.drops_codes not in self._folds:
                self._folds[point.drops_codes] = self._create_folds(point.drops_codes)
            self._cost += self.sample.size * self._count_passes(point) * (1 + point.rank / defaults.RANK_OF_DOUBLE_COST)
        self._losses.update(
            zip(new_points, map_in_threads(self._evaluate_point, new_points, self._thread_count), strict=True)
        )
        best = min(points, key=self._losses.__getitem__)
        return best if self._is_better(best, points[0], min_improvement) else points[0]

    def _count_passes(self, point: _Point) -> int:
        return min(self.resolve_point(point).passes, self._passes * 2 ** (point.passes + 2))

    def _evaluate_point(self, point: _Point) -> float:
        resolved = replace(self.resolve_point(point), passes=self._count_passes(point), drops_codes=False)
        config = replace(self._config, is_sgld=point.is_sgld, calibrates=False, stops_on_training_loss=False)
        config, loss = config.apply_choices(resolved), 0.0
        for counts, mean_label, train, validation in self._folds[point.drops_codes]:
            (member,) = run_chain(config.create_state(counts, train.size, mean_label), train, config, resolved).members
            loss += compute_mean_loss(member.draws, validation, config.objective.logistic)
        return loss if np.isfinite(loss) else np.inf
