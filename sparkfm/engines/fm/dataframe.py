"""The `dataframe` engine: the merge rounds of `c2c`, each as one query of public DataFrame calls."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkfm.algorithms.fm import shards as tasks
from sparkfm.algorithms.fm.checkpoint import (
    CHUNK_SCHEMA,
    ChainCheckpoint,
    ChainCheckpointStore,
    join_chunks,
    split_into_chunks,
)
from sparkfm.algorithms.fm.config import (
    DrawWindow,
    Member,
    ResolvedHyperparameters,
    TrainingConfig,
    TrainingResult,
    create_history_row,
)
from sparkfm.algorithms.fm.partitioned_state import MergeRound, StateRange, join_ranges, send_state
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.algorithms.fm.search import compute_sample_entries, get_explicit_hyperparameters, take_sample
from sparkfm.data.progress import track_progress
from sparkfm.engines.cost_model import FM_DATAFRAME_SHARD_FRACTION, FM_DATAFRAME_STATE_BYTES
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.profiling import profile_input
from sparkfm.spark.frame_transport import FrameTransport
from sparkfm.spark.frames import as_frame
from sparkfm.spark.parallelism import get_executor_cores
from sparkfm.spark.resources import get_driver_memory, get_task_threads
from sparkfm.spark.scratch import ScratchConfig, open_scratch_store
from sparkfm.spark.shared_value import share_value
from sparkfm.spark.transport import BlockInput, Generation, Stage, Transport


def fit_dataframe(
    rows: DataFrame,
    scratch: ScratchConfig,
    profiler: InputProfiler,
    config: TrainingConfig,
    c2c_config: C2CConfig,
    checkpoint_store: ChainCheckpointStore | None,
) -> tuple[DatasetEncoding, TrainingResult]:
    spark = rows.sparkSession
    with ExitStack() as cleanup:
        transport = cleanup.enter_context(closing(FrameTransport(spark, scratch)))
        # Profiling and encoding must read the same rows, even if `rows` is nondeterministic.
        snapshot = cleanup.enter_context(closing(open_scratch_store(spark, scratch))).write_snapshot(rows)
        cleanup.callback(snapshot.release)
        source, core_count = transport.open_rows(snapshot.to_frame(spark)), get_executor_cores(spark)
        worker_count = c2c_config.worker_count or c2c_config.resolve_worker_count(
            core_count, int(source.byte_count / FM_DATAFRAME_SHARD_FRACTION)
        )
        encoding = profile_input(transport, source, profiler, min(worker_count, core_count))
        feature_count, seed = encoding.encoder.width, config.seed
        c2c_config = replace(c2c_config, worker_count=(worker_count := min(worker_count, encoding.labels.row_count)))
        config = c2c_config.resolve_batch_size(encoding.complete_config(config), encoding.labels.row_count)
        config.require_model_memory(feature_count, 3, get_driver_memory(spark), "Collecting")
        config = replace(config, max_state_bytes=FM_DATAFRAME_STATE_BYTES)
        checkpoint = checkpoint_store.resume_chain(encoding, worker_count) if checkpoint_store else None
        partition = share_value(spark, partial(tasks.partition_table, profiler, encoding, worker_count, seed))
        cleanup.callback(partition.destroy)
        shards, reports = transport.store_results(
            Stage(worker_count, messages=transport.send_rows(source, lambda table: partition.value(table))),
            lambda block: tasks.build_shard(feature_count, seed + block.index, enumerate(block.messages)),
        )
        cleanup.callback(shards.release)
        snapshot.release()
        trainer = cleanup.enter_context(closing(_Trainer(transport, shards, reports, encoding, config, c2c_config)))
        return encoding, trainer.run_rounds(checkpoint_store, checkpoint)


class _Trainer:
    """A state is a generation of `StateRange`s. The first one is whole in block 0, with None in the other blocks."""

    def __init__(
        self,
        transport: Transport,
        shards: Generation,
        reports: list[tasks.ShardReport],
        encoding: DatasetEncoding,
        config: TrainingConfig,
        c2c_config: C2CConfig,
    ) -> None:
        self._transport, self._shards, self._reports = transport, shards, reports
        self._labels, self._feature_count = encoding.labels, encoding.encoder.width
        self._config, self._c2c, self._block_count = config, c2c_config, len(reports)
        self._entry_count = sum(report.entry_count for report in reports)
        self._entries_per_row = self._entry_count / self._labels.row_count
        self._states: dict[int, Generation] = {}  # by the round that computed them

    def close(self) -> None:
        while self._states:
            self._states.popitem()[1].release()

    def run_rounds(self, store: ChainCheckpointStore | None, checkpoint: ChainCheckpoint | None) -> TrainingResult:
        resolved = self._restore_states(checkpoint) if checkpoint else self._create_state()
        config, history = self._config.apply_choices(resolved), checkpoint.history if checkpoint else []
        has_validation = self._labels.validation_count > 0
        passes = resolved.get_pass_limit(config, has_validation)
        round_count = self._c2c.compute_round_count(
            config, passes, self._labels, self._entry_count, self._feature_count
        )
        create_visit = partial(self._c2c.create_visit, config, resolved.hyperparameters, passes, round_count)
        draw_count, stops_early = (
            config.get_draw_limit(self._feature_count),
            has_validation or config.stops_on_training_loss,
        )
        window = DrawWindow(round_count, 1, draw_count, stops_early, config.tol)
        window.replay_history(history)
        with track_progress("round", round_count, len(history)) as record_round:
            for index in range(len(history), round_count):
                start_time = time.perf_counter()
                visits = [
                    create_visit(report.row_count, (worker, 0, index)) for worker, report in enumerate(self._reports)
                ]
                total = self._run_round(index, MergeRound(visits, self._entries_per_row))
                completed = total.row_count / self._labels.row_count + (history[-1]["passes"] if history else 0)
                seconds = time.perf_counter() - start_time
                history.append(
                    create_history_row(index, completed, seconds, total.mean_loss, total.mean_validation_loss)
                )
                record_round(f"loss {total.mean_loss:.5f}  {seconds:.2f} s")
                if not window.record_round(history[-1]):
                    break
                for previous in [key for key in self._states if key < index and not window.should_retain(key)]:
                    self._states.pop(previous).release()
                if store and len(history) < round_count and store.is_due(len(history)):
                    store.save_chain(
                        ChainCheckpoint(resolved, history, self._create_chunks(), None, list(self._states))
                    )
        member = self._extract_member(replace(config, warm_start=None), window.get_window(window.best_round))
        return TrainingResult([member], resolved, pd.DataFrame(history))

    def _create_stage(self, *generations: Generation, messages: Any = None) -> Stage:
        return Stage(self._block_count, generations, messages)

    def _create_state(self) -> ResolvedHyperparameters:
        feature_count, c2c_config = self._feature_count, self._c2c
        explicit = get_explicit_hyperparameters(self._config)
        sample_entries = compute_sample_entries(feature_count, self._entries_per_row)
        cumulative_entries = list(accumulate(report.entry_count for report in self._reports))
        sampled_count = 0 if explicit else bisect_left(cumulative_entries, sample_entries) + 1
        shared_config = share_value(self._transport.spark, self._config)

        def send_sample(block: BlockInput) -> Iterator[tuple[int, Any]]:
            (shard,) = block.values
            yield 0, (block.index, shard.usage)
            if block.index < sampled_count:
                no_rows = shard.train.slice_rows(0, 0)
                yield (
                    0,
                    (block.index, tasks.WorkerShard(take_sample(shard.train, sample_entries), no_rows, shard.usage)),
                )

        def create_state(block: BlockInput) -> tuple[StateRange | None, Any]:
            if block.index:
                return None, None
            config, values = shared_config.value, (value for _, value in sorted(block.messages, key=itemgetter(0)))
            counts, searched = tasks.count_and_search(feature_count, config, sample_entries, get_task_threads, values)
            resolved = c2c_config.adapt_passes(cast(ResolvedHyperparameters, explicit or searched), config)
            return StateRange(0, tasks.initialize_state(config.apply_choices(resolved), 0, iter([counts]))[0]), resolved

        try:
            messages = self._transport.send_messages(self._create_stage(self._shards), send_sample)
            self._states[-1], reports = self._transport.store_results(
                self._create_stage(messages=messages), create_state
            )
        finally:
            shared_config.destroy()
        return reports[0]

    def _run_round(self, index: int, merge_round: MergeRound) -> tasks.VisitReport:
        transport = self._transport
        for generation in (self._shards, *self._states.values()):
            generation.restore_replication()
        ranges = transport.send_messages(
            self._create_stage(self._states[index - 1]), partial(send_state, self._block_count)
        )
        parts = transport.send_messages(self._create_stage(self._shards, messages=ranges), merge_round.train_replica)
        with transport.describe_jobs(f"sparkfm merge round {index + 1}"):
            self._states[index], reports = transport.store_results(
                self._create_stage(messages=parts), merge_round.merge_range
            )
        return reports[0]

    def _extract_member(self, config: TrainingConfig, indices: range) -> Member:
        def send_ranges(block: BlockInput) -> Iterator[tuple[int, Any]]:
            return ((0, (draw, part)) for draw, part in enumerate(block.values) if part is not None)

        def extract_member(block: BlockInput) -> Member | None:
            states = (join_ranges(part for key, part in block.messages if key == draw) for draw in range(len(indices)))
            return None if block.index else tasks.extract_member(config, chain(block.values, states))[0]

        messages = self._transport.send_messages(
            self._create_stage(*map(self._states.__getitem__, indices)), send_ranges
        )
        byte_count = config.get_state_bytes(self._feature_count) * (len(indices) if config.is_sgld else 1)
        return self._transport.collect_results(
            self._create_stage(self._shards, messages=messages), extract_member, byte_count
        )[0]

    def _create_chunks(self) -> DataFrame:
        indices = list(self._states)

        def split_ranges(block: BlockInput) -> pa.Table:
            parts = ((index, part) for index, part in zip(indices, block.values, strict=True) if part is not None)
            tables = (table for index, part in parts for table in split_into_chunks(index, part.values, part.first_row))
            return pa.concat_tables([CHUNK_SCHEMA.empty_table(), *tables])

        return self._transport.create_frame(
            self._create_stage(*self._states.values()), split_ranges, CHUNK_SCHEMA, False
        )

    def _restore_states(self, checkpoint: ChainCheckpoint) -> ResolvedHyperparameters:
        transport, shape = self._transport, (self._feature_count + 1, *self._config.objective.output_shape)
        chunks = as_frame(transport.spark, checkpoint.chunks)

        def restore_state(block: BlockInput) -> tuple[StateRange | None, None]:
            pairs = (pair for table in block.messages for pair in zip(*table.to_pydict().values(), strict=True))
            return None if block.index else StateRange(0, join_chunks(pairs, shape)), None

        for index in checkpoint.array_indices:
            source = transport.open_rows(chunks.where(chunks["array"] == index).select("start", "values"))
            messages = transport.send_rows(source, lambda table: [(0, table)])
            self._states[index], _ = transport.store_results(self._create_stage(messages=messages), restore_state)
        return checkpoint.resolved
