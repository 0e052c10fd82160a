"""The numbers of workers, rounds and rows per visit, and the memory limits of the distributed engines."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import SparkSession

from sparkfm.algorithms.fm.config import ResolvedHyperparameters, TrainingConfig
from sparkfm.algorithms.fm.defaults import FEW_PASSES
from sparkfm.algorithms.fm.profiling import LabelStatistics
from sparkfm.algorithms.fm.shards import Visit
from sparkfm.algorithms.fm.solver import Hyperparameters
from sparkfm.data.resources import require_memory
from sparkfm.engines import cost_model as costs
from sparkfm.spark.internals import get_driver_heap, get_max_storage_memory
from sparkfm.spark.resources import get_max_result_size

_MAX_BLOCK_BYTES = 2**31 - 2**20  # Spark sends no larger value to Python.


@dataclass(frozen=True)
class C2CConfig:
    """The parameters of `c2c` and `dataframe`. `worker_count` and `period` are 0 if they are to be chosen."""

    worker_count: int
    is_merging: bool
    schedule: str
    period: int
    has_explicit_batch_size: bool

    @property
    def model_count(self) -> int:
        """The number of chains, each of which becomes a member of the result."""
        return 1 if self.is_merging else self.worker_count

    def resolve_worker_count(self, core_count: int, input_bytes: int) -> int:
        slots = min(
            max(2, core_count),
            costs.C2C_MAX_AUTO_REPLICAS if self.is_merging else costs.C2C_MAX_AUTO_MODELS,
        )
        worker_count = self.worker_count or max(slots, math.ceil(input_bytes / costs.C2C_SHARD_INPUT_BYTES))
        require_memory(
            input_bytes / worker_count, _MAX_BLOCK_BYTES, f"Each of {worker_count} shards", "Raise numWorkers."
        )
        return worker_count

    def resolve_batch_size(self, config: TrainingConfig, row_count: int) -> TrainingConfig:
        """Raise the default batch size if `period` is set, since single-row steps would make visits too short."""
        if self.has_explicit_batch_size or not self.period:
            return config
        batch_size = min(costs.C2C_MAX_AUTO_BATCH_SIZE, math.ceil(row_count / self.worker_count / self.period))
        return replace(config, objective=config.objective._replace(batch_size=batch_size))

    def adapt_passes(self, resolved: ResolvedHyperparameters, config: TrainingConfig) -> ResolvedHyperparameters:
        """Add passes for merged replicas, which converge more slowly than the single chain of the search.

        Up to FEW_PASSES, more passes would only overfit.
        """
        needs_extra_passes = (
            self.is_merging and self.worker_count > 1 and config.passes is None and resolved.passes > FEW_PASSES
        )
        return replace(resolved, passes=math.ceil(1.75 * resolved.passes)) if needs_extra_passes else resolved

    def compute_round_count(
        self, config: TrainingConfig, passes: int, labels: LabelStatistics, entry_count: int, feature_count: int
    ) -> int:
        """Return the rounds for `period`, or else the fewest that retain the quality, or more if visits are long."""
        if self.period:
            return math.ceil(
                passes * labels.row_count / (self.worker_count * self.period * config.objective.batch_size)
            )
        # More replicas diverge more, and data that needs many passes needs many merges.
        min_rounds = (
            min(max(6 * self.worker_count - 4, 4, passes), 12 * passes, 48) if self.is_merging else min(passes, 2)
        )
        # Each round transfers the entire state, so a large one, mostly of rare features, is merged less often.
        min_rounds = min(min_rounds, max(4, costs.C2C_MERGE_BUDGET_BYTES // config.get_state_bytes(feature_count)))
        visit_entries = max(costs.C2C_MIN_VISIT_ENTRIES, config.get_state_bytes(feature_count))
        max_amortized_rounds = min(4 * passes, int(passes * entry_count / self.worker_count / visit_entries))
        return max(min_rounds, max_amortized_rounds, min(passes, 20) if labels.validation_count else 1)

    def create_visit(
        self,
        config: TrainingConfig,
        hyperparameters: Hyperparameters,
        passes: int,
        round_count: int,
        shard_size: int,
        indices: tuple[int, int, int],
    ) -> Visit:
        """Return the visit to a shard of `shard_size` rows. `indices` are the worker, the model and the round."""
        seed, round_index = (config.seed, *indices), indices[-1]
        if self.period:
            row_count = self.period * config.objective.batch_size
            first_row = round_index * row_count
        else:
            first_row = round_index * passes * shard_size // round_count
            row_count = (round_index + 1) * passes * shard_size // round_count - first_row
        if row_count >= shard_size:
            first_row = int(np.random.default_rng(seed).integers(shard_size + 1))
        return Visit(config.objective, hyperparameters, row_count, first_row, seed, self.is_merging)

    def limit_model_size(self, spark: SparkSession, config: TrainingConfig, feature_count: int) -> TrainingConfig:
        """Raise InputError if the model is too large, and return `config` with a limit for the chosen rank."""
        limit = min(_MAX_BLOCK_BYTES, get_max_storage_memory(spark.sparkContext))
        driver_limit = min(get_max_result_size(spark) * self.model_count, get_driver_heap() / 2)
        config.require_model_memory(feature_count, 1.25, limit, "Transferring")  # A contribution exceeds a state.
        config.require_model_memory(
            feature_count,
            self.model_count * (config.get_draw_limit(feature_count, self.model_count) if config.is_sgld else 1),
            driver_limit,
            f"Collecting {self.model_count} member(s) of",
            " Or lower numWorkers, use combine='merge', or raise spark.driver.memory and maxResultSize.",
        )
        # A round caches a contribution of each worker, beside the retained draws.
        storage_limit = limit / (self.worker_count + config.max_draws)
        return replace(
            config, max_state_bytes=min(config.max_state_bytes, storage_limit, driver_limit / self.model_count)
        )
