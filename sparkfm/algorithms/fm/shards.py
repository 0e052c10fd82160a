"""The tasks of distributed training. Each takes an iterator of values, and returns a new value and a small report."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm import merging
from sparkfm.algorithms.fm.checkpoint import join_chunks
from sparkfm.algorithms.fm.config import Member, ResolvedHyperparameters, TrainingConfig
from sparkfm.algorithms.fm.defaults import IMPORTANCE_ROWS
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.algorithms.fm.search import search_hyperparameters, take_sample
from sparkfm.algorithms.fm.solver import (
    WEIGHT_SQUARES,
    Hyperparameters,
    Objective,
    compute_mean_loss,
    extract_draw,
    train_steps,
)
from sparkfm.data.sparse_rows import LabeledRows, concatenate_rows, partition_examples, remap_features


class FeatureUsage(NamedTuple):
    """The rows of a state that a shard uses, including the intercept's, and their frequencies in the shard."""

    rows: np.ndarray | slice
    count_features: np.ndarray


class WorkerShard(NamedTuple):
    """A worker's rows. If they use under half of the features, those are renumbered in the order of `usage`."""

    train: LabeledRows
    validation: LabeledRows
    usage: FeatureUsage


class ShardReport(NamedTuple):
    row_count: int
    entry_count: int
    state_row_count: int  # transferred by a pull
    is_sparse: bool


class ParameterSlice(NamedTuple):
    """Some rows of a state, or of a contribution to a merge."""

    rows: np.ndarray | slice
    values: np.ndarray


class VisitReport(NamedTuple):
    row_count: int
    loss: float
    validation_weight: float
    validation_loss: float
    seconds: float

    @property
    def mean_loss(self) -> float:
        return self.loss / max(self.row_count, 1)

    @property
    def mean_validation_loss(self) -> float:
        return self.validation_loss / self.validation_weight if self.validation_weight else np.nan


def partition_table(
    profiler: InputProfiler, encoding: DatasetEncoding, worker_count: int, seed: int, table: pa.Table
) -> Iterator[tuple[int, tuple[LabeledRows, ...]]]:
    """Yield each worker's index, with its part of the training and the validation rows of `table`."""
    parts = map(encoding.encode_examples, profiler.split_rows(table))
    return enumerate(zip(*(partition_examples(examples, worker_count, seed) for examples in parts), strict=True))


def build_shard(
    feature_count: int, seed: int, records: Iterator[tuple[int, tuple[LabeledRows, LabeledRows]]]
) -> tuple[WorkerShard, ShardReport]:
    train, validation = map(concatenate_rows, zip(*(parts for _, parts in records), strict=True))
    train, validation = train.shuffle_rows(seed), validation.shuffle_rows(seed)
    counts = np.append(train.rows.count_features(feature_count), train.size)
    is_used = counts > 0
    is_used[validation.rows.features] = is_used[-1] = True
    is_sparse = bool(is_used[:-1].sum() < feature_count / 2)
    usage = FeatureUsage(slice(None), counts.astype(np.int32))
    if is_sparse:
        new_indices = np.cumsum(is_used, dtype=np.int32) - 1
        train, validation = remap_features(train, new_indices), remap_features(validation, new_indices)
        usage = FeatureUsage(np.flatnonzero(is_used).astype(np.int32), usage.count_features[is_used])
    report = ShardReport(train.size, len(train.rows.values), len(usage.count_features), is_sparse)
    return WorkerShard(train, validation, usage), report


def _restore_features(examples: LabeledRows, usage: FeatureUsage, feature_count: int) -> LabeledRows:
    """Return a shard's `examples` with the model's feature indices."""
    return remap_features(examples, np.arange(feature_count + 1, dtype=np.int32)[usage.rows])


def get_feature_usage(values: Iterator[WorkerShard]) -> tuple[FeatureUsage, None]:
    return next(values).usage, None


def count_and_search(
    feature_count: int,
    config: TrainingConfig,
    entry_count: int,
    get_thread_count: Callable[[], int],
    values: Iterator[WorkerShard | FeatureUsage],
) -> tuple[np.ndarray, ResolvedHyperparameters | None]:
    """Sum the feature frequencies of all usages, and search the hyperparameters on the rows of any shards."""
    counts, sample = np.zeros(feature_count + 1, np.int64), []
    for value in values:
        if isinstance(value, FeatureUsage):
            counts[value.rows] += value.count_features
        else:
            sample.append(_restore_features(take_sample(value.train, entry_count), value.usage, feature_count))
    if not sample:
        return counts, None
    # Reshuffling makes the result independent of the number of shards.
    rows = concatenate_rows(sample).shuffle_rows(config.seed)
    return counts, search_hyperparameters(rows, int(counts[-1]), feature_count, config, get_thread_count())


def initialize_state(config: TrainingConfig, model: int, values: Iterator[Any]) -> tuple[np.ndarray, None]:
    """`config` is the result of `apply_choices`."""
    *_, counts = values
    return config.create_state(counts[:-1], counts[-1], config.mean_label, model), None


def restore_state(shape: tuple[int, ...], chunks: Iterator[tuple[int, bytes]]) -> tuple[np.ndarray, None]:
    return join_chunks(chunks, shape), None


def pull_parameters(values: Iterator[Any]) -> tuple[np.ndarray, None]:
    state, usage = values
    return state[usage.rows], None


def push_parameters(values: Iterator[Any]) -> tuple[np.ndarray, None]:
    state, part = values
    state[part.rows] = part.values
    return state, None


@dataclass(frozen=True)
class Visit:
    """Trains a pulled model on a shard, and returns a replica's contribution or the trained model."""

    objective: Objective
    hyperparameters: Hyperparameters
    row_count: int
    first_row: int
    seed: tuple[int, ...]
    is_merging: bool

    def __call__(self, values: Iterator[Any]) -> tuple[ParameterSlice | np.ndarray, VisitReport]:
        (train, validation, usage), before = values
        start_time, state, logistic = time.perf_counter(), before.copy(), self.objective.logistic
        row_count = self.row_count if train.size else 0
        loss = train_steps(state, train, self.objective, self.hyperparameters, row_count, self.seed, self.first_row)
        weight = float(validation.weights.sum())
        validation_loss = weight * compute_mean_loss([state], validation, logistic) if weight else 0.0
        if self.is_merging:
            size = max(train.size, 1)
            curvatures = merging.estimate_curvatures(
                self.objective, len(train.rows.values) / size, loss / max(row_count, 1)
            )
            occurrences = usage.count_features * np.float32(row_count / size)
            state = merging.compute_contribution(before, state, occurrences, self.hyperparameters, curvatures)
        is_full_state = isinstance(usage.rows, slice) and not self.is_merging
        report = VisitReport(row_count, loss, weight, validation_loss, time.perf_counter() - start_time)
        return state if is_full_state else ParameterSlice(usage.rows, state), report


def sum_contributions(feature_count: int, parts: Iterator[ParameterSlice]) -> tuple[ParameterSlice, None]:
    first = next(parts)
    summed = np.zeros((feature_count + 1, *first.values.shape[1:]), np.float32)
    for part in chain([first], parts):
        summed[part.rows] += part.values
    return ParameterSlice(slice(None), summed), None


def merge_replicas(
    hyperparameters: Hyperparameters, curvatures: merging.Curvatures, values: Iterator[Any]
) -> tuple[np.ndarray, None]:
    """Merge `values`: the state, followed by the contributions."""
    state = next(values)
    summed, _ = sum_contributions(len(state) - 1, values)
    return merging.merge_contributions(state, summed.values, hyperparameters, curvatures), None


def extract_member(config: TrainingConfig, values: Iterator[Any]) -> tuple[Member, int]:
    """Return a member of the model and its size in bytes. `values` are any shard, followed by the retained states."""
    (train, _, usage), draws = next(values), []
    for state in values:
        draws.append(extract_draw(state))
    draws = config.combine_draws(draws)
    shift = config.compute_intercept_shift([draw[usage.rows] for draw in draws], train)
    for draw in draws:
        draw[-1, ..., -1] += shift
    sample = _restore_features(train.slice_rows(0, min(train.size, IMPORTANCE_ROWS)), usage, len(state) - 1)
    member = Member(draws, state[..., WEIGHT_SQUARES:].copy(), sample)
    return member, member.nbytes
