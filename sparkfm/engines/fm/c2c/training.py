"""Moves the models between the shards, in the order that the scheduler assigns."""

import math
import time
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from sparkfm.algorithms.fm import merging
from sparkfm.algorithms.fm import shards as tasks
from sparkfm.algorithms.fm.checkpoint import CHUNK_SCHEMA, ChainCheckpoint, ChainCheckpointStore, split_into_chunks
from sparkfm.algorithms.fm.config import DrawWindow, TrainingConfig, TrainingResult, create_history_row
from sparkfm.algorithms.fm.search import compute_sample_entries, get_explicit_hyperparameters
from sparkfm.data.progress import track_progress
from sparkfm.engines.cost_model import C2C_FAN_IN
from sparkfm.engines.fm.c2c.block_store import BlockStore, CachedValue
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.c2c.loading import Shards
from sparkfm.engines.fm.c2c.policy import ModelAssignment, Policy
from sparkfm.engines.fm.c2c.scheduler import Scheduler
from sparkfm.engines.fm.c2c.worker_pool import WorkerPool
from sparkfm.spark.arrow import create_frame_from_tables
from sparkfm.spark.frames import as_frame
from sparkfm.spark.resources import get_task_threads


@dataclass
class _Chain:
    """A model's current state, and the previous states that may become part of the result."""

    current: CachedValue
    draws: dict[int, CachedValue]
    step_count: int = 0

    def restore_replication(self) -> None:
        for block in {self.current, *self.draws.values()}:
            block.restore_replication()

    def append_state(self, state: CachedValue, window: DrawWindow) -> set[CachedValue]:
        """Make `state` the current state, and return the blocks that are no longer needed."""
        previous, draws = {self.current, *self.draws.values()}, self.draws | {self.step_count: state}
        self.draws = {index: block for index, block in draws.items() if window.should_retain(index)}
        self.current, self.step_count = state, self.step_count + 1
        return previous - set(self.draws.values())


class C2CTrainer:
    """Runs the rounds. No lock is needed, since one worker at a time accesses each shard and each model."""

    def __init__(
        self,
        spark: SparkSession,
        blocks: BlockStore,
        shards: Shards,
        config: TrainingConfig,
        c2c_config: C2CConfig,
        checkpoint_store: ChainCheckpointStore | None = None,
        checkpoint: ChainCheckpoint | None = None,
    ) -> None:
        self._spark, self._blocks, self._checkpoint_store = spark, blocks, checkpoint_store
        self._config, self._c2c = config, c2c_config
        self._shards, self._usages, self._feature_count, self._labels = shards
        self._cumulative_entries = np.cumsum([shard.report.entry_count for shard in self._shards]).tolist()
        entry_count, has_validation = self._cumulative_entries[-1], self._labels.validation_count > 0
        self._entries_per_row = entry_count / self._labels.row_count
        self._chains = [self._restore_chain(checkpoint)] if checkpoint else self._create_chains()
        config = self._config  # with the chosen rank and solver
        self._passes = self._resolved.get_pass_limit(config, has_validation)
        self._round_count = c2c_config.compute_round_count(
            config, self._passes, self._labels, entry_count, self._feature_count
        )
        draw_count = config.get_draw_limit(self._feature_count, len(self._chains))
        stops_early = has_validation or config.stops_on_training_loss
        self._window = DrawWindow(self._round_count, len(self._chains), draw_count, stops_early, config.tol)
        self._contributions: dict[int, CachedValue] = {}
        self._reports: dict[int, dict[tuple[int, int], tasks.VisitReport]] = defaultdict(dict)  # by round
        self._visits, self._history = (list(checkpoint.visits), checkpoint.history) if checkpoint else ([], [])
        self._window.replay_history(self._history)
        self._first_round = len(self._history)  # The scheduler's round 0.
        self._start_time = time.perf_counter() - sum(row["seconds"] for row in self._history)

    def run_rounds(self) -> TrainingResult:
        c2c, round_count = self._c2c, self._round_count - self._first_round
        policy = Policy(c2c.worker_count, round_count, c2c.schedule, c2c.is_merging, self._config.seed)
        scheduler = Scheduler(c2c.worker_count, policy, self._end_round)
        with track_progress("round", self._round_count, self._first_round) as self._record_round:
            self._create_pool(c2c.worker_count).run_scheduler(scheduler, self._run_visit)
        blocks = self._create_pool(c2c.model_count).map_workers(self._extract_member)
        members = [block.collect_value(self._spark, block.report) for block in blocks]
        visits = pd.DataFrame(self._visits).sort_values("start", ignore_index=True)
        return TrainingResult(members, self._resolved, pd.DataFrame(self._history), visits)

    def _create_pool(self, size: int) -> WorkerPool:
        return WorkerPool(self._spark.sparkContext, size)

    def _get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def _create_chains(self) -> list[_Chain]:
        config, blocks = self._config, self._blocks
        sample_entries = compute_sample_entries(self._feature_count, self._entries_per_row)
        explicit = get_explicit_hyperparameters(config)
        sample = [] if explicit else self._shards[: bisect_left(self._cumulative_entries, sample_entries) + 1]
        search = partial(tasks.count_and_search, self._feature_count, config, sample_entries, get_task_threads)
        counts = blocks.reduce_blocks([*sample, *self._usages], search)
        self._resolved = self._c2c.adapt_passes(explicit or counts.report, config)
        self._config = config = config.apply_choices(self._resolved)

        def create_chain(model: int) -> _Chain:
            task = partial(tasks.initialize_state, config, model)
            return _Chain(blocks.run_colocated(self._usages[model], counts, task), {})

        chains = self._create_pool(self._c2c.model_count).map_workers(create_chain)
        blocks.release_blocks([counts])
        return chains

    def _restore_chain(self, checkpoint: ChainCheckpoint) -> _Chain:
        self._resolved, chunks, states = checkpoint.resolved, as_frame(self._spark, checkpoint.chunks), {}
        self._config = self._config.apply_choices(self._resolved)
        shape = (self._feature_count + 1, *self._config.objective.output_shape)
        for index in checkpoint.array_indices:
            rdd = chunks.where(chunks["array"] == index).select("start", "values").repartition(1).rdd
            states[index] = self._blocks.run_on_partition(rdd, 0, partial(tasks.restore_state, shape))
        return _Chain(states[max(states)], states, len(checkpoint.history))

    def _create_checkpoint(self) -> ChainCheckpoint:
        """Return a checkpoint whose chunks are a query on the blocks, so that the executors write them."""
        (chain,) = self._chains
        states = chain.draws | {chain.step_count - 1: chain.current}
        tables = [state.select_value().flatMap(partial(split_into_chunks, index)) for index, state in states.items()]
        chunks = create_frame_from_tables(self._spark, self._spark.sparkContext.union(tables), CHUNK_SCHEMA)
        return ChainCheckpoint(self._resolved, self._history, chunks, array_indices=list(states), visits=self._visits)

    def _run_visit(self, assignment: ModelAssignment, wait_seconds: float) -> None:
        worker, round_index = assignment.worker, self._first_round + assignment.round
        start, blocks, is_merging = self._get_elapsed_seconds(), self._blocks, self._c2c.is_merging
        # Replicas are interchangeable, so the result must not depend on which one was assigned.
        model = 0 if is_merging else assignment.model
        shard, chain, created = self._shards[worker], self._chains[model], []
        shard.restore_replication()
        if not is_merging:
            chain.restore_replication()
        if is_sparse := shard.report.is_sparse:
            self._usages[worker].restore_replication()
            created.append(blocks.run_colocated(chain.current, self._usages[worker], tasks.pull_parameters))
        with blocks.describe_jobs(f"sparkfm visit: round {round_index + 1}, worker {worker}"):
            task = self._c2c.create_visit(
                self._config,
                self._resolved.hyperparameters,
                self._passes,
                self._round_count,
                shard.report.row_count,
                (worker, model, round_index),
            )
            created.append(trained := blocks.run_colocated(shard, created[0] if created else chain.current, task))
        if is_merging:
            self._contributions[worker] = trained
        else:
            if is_sparse:
                created.append(blocks.run_colocated(chain.current, trained, tasks.push_parameters))
            blocks.release_blocks(chain.append_state(created[-1], self._window))
        blocks.release_blocks(created[:-1])
        # For each row of the state: the values pulled and pushed, and in a sparse visit its index in both directions.
        *output_shape, width = self._config.objective.state_row_shape
        value_count = math.prod(output_shape) * (2 * width + merging.EXTRA_COLUMNS * is_merging) + 2 * is_sparse
        self._reports[round_index][worker, model] = trained.report
        self._visits.append(
            {
                "iteration": round_index + 1,
                "worker": worker,
                "model": assignment.model,
                "start": start,
                "end": self._get_elapsed_seconds(),
                "waitSeconds": wait_seconds,
                "trainSeconds": trained.report.seconds,
                "rows": trained.report.row_count,
                "bytesMoved": 4 * shard.report.state_row_count * value_count,
                "driverBytes": sum(block.driver_bytes for block in created),
            }
        )

    def _merge_replicas(self, mean_loss: float) -> int:
        """Compute the next round's state, and return the bytes that this sent through the driver."""
        (chain,) = self._chains
        chain.restore_replication()
        created: list[CachedValue] = []
        contributions = parts = [self._contributions.pop(worker) for worker in range(len(self._shards))]
        while len(parts) > C2C_FAN_IN:
            parts = self._sum_in_groups(parts)
            created += parts
        curvatures = merging.estimate_curvatures(self._config.objective, self._entries_per_row, mean_loss)
        task = partial(tasks.merge_replicas, self._resolved.hyperparameters, curvatures)
        state = self._blocks.reduce_blocks([chain.current, *parts], task)
        self._blocks.release_blocks([*contributions, *created, *chain.append_state(state, self._window)])
        return sum(block.driver_bytes for block in [*created, state])

    def _sum_in_groups(self, parts: list[CachedValue]) -> list[CachedValue]:
        group_count = math.ceil(len(parts) / C2C_FAN_IN)
        task = partial(tasks.sum_contributions, self._feature_count)
        return self._create_pool(group_count).map_workers(
            lambda group: self._blocks.reduce_blocks(parts[group::group_count], task)
        )

    def _end_round(self, scheduler_round: int) -> bool:
        round_index, history = self._first_round + scheduler_round, self._history
        reports = [report for _, report in sorted(self._reports.pop(round_index).items())]
        total = tasks.VisitReport(*np.sum(reports, axis=0))
        mean_loss = total.mean_loss
        merge_bytes = self._merge_replicas(mean_loss) if self._c2c.is_merging else 0
        row = create_history_row(
            round_index,
            total.row_count / self._labels.row_count / len(self._chains) + (history[-1]["passes"] if history else 0),
            self._get_elapsed_seconds() - sum(row["seconds"] for row in history),
            mean_loss,
            total.mean_validation_loss,
        )
        for name in ("bytesMoved", "driverBytes", "waitSeconds"):
            row[name] = sum(visit[name] for visit in self._visits if visit["iteration"] == round_index + 1)
        row["driverBytes"] += merge_bytes
        history.append(row)
        self._record_round(f"loss {mean_loss:.5f}  {row['seconds']:.2f} s")
        should_continue, store = self._window.record_round(row), self._checkpoint_store
        if store and should_continue and len(history) < self._round_count and store.is_due(len(history)):
            store.save_chain(self._create_checkpoint())
        return should_continue

    def _extract_member(self, model: int) -> CachedValue:
        shard, config = self._shards[model], replace(self._config, warm_start=None)
        draws = [self._chains[model].draws[index] for index in self._window.get_window(self._window.best_round)]
        return self._blocks.reduce_blocks([shard, *draws], partial(tasks.extract_member, config))
