"""Engine `local`: the whole graph in the driver's memory, on the driver's threads."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.attributes import AttributeTable
from sparkfm.algorithms.mf.engine import SideTables
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.features import VertexFeatures
from sparkfm.algorithms.mf.graph import SIDE_NAMES, SIDES, USER, Observations, encode_ids
from sparkfm.algorithms.mf.shard import InitializationConfig, Shard
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import Step, run_step
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.mf.arrays import Edges, VertexState
from sparkfm.kernels.threads import map_in_threads
from sparkfm.spark.arrow import as_table


class LocalEngine:
    def __init__(self, ratings: pa.Table, thread_count: int, implicit: bool = False) -> None:
        self._thread_count, observations = thread_count, Observations.from_table(ratings)
        encoded = map_in_threads(lambda name: encode_ids(ratings[name]), SIDE_NAMES, thread_count)

        def build_shard(side: int) -> Shard:
            neighbor_ids, neighbor_indices = encoded[1 - side]
            return Shard.from_rows(*encoded[side], hash_ids(neighbor_ids), neighbor_indices, observations, implicit)

        self._shards = map_in_threads(build_shard, SIDES, thread_count)
        self.summary = RatingSummary.from_edges(*self._shards[USER][1:3], observations.count_training_rows())
        self.vertex_count = sum(len(shard.ids) for shard in self._shards)
        self._edges: list[Edges] = []
        self._current: list[VertexState] = []
        self._best: list[VertexState] = []
        self._features: list[VertexFeatures | None] = [None, None]

    def initialize_state(self, config: InitializationConfig, initial: SideTables | None) -> list[InitialStats]:
        self._space, tables = (config.space, [as_table(table) for table in initial] if initial else [None, None])
        sides = map_in_threads(
            lambda side: self._shards[side].initialize_state(side, config, tables[side], self._features[side]),
            SIDES,
            self._thread_count,
        )
        self._current = [state for state, _ in sides]
        return [stats for _, stats in sides]

    def store_features(self, space: FactorSpace, attributes: Sequence[AttributeTable | None]) -> list[np.ndarray]:
        grams = []
        for side, table in enumerate(attributes):
            encoder, rows = (table.encoder, [as_table(table.rows)]) if table else (None, [])
            self._features[side] = features = self._shards[side].create_features(
                space, self._current[side], encoder, rows
            )
            grams.append(features.compute_gram())
        return grams

    def run_superstep(self, step: Step) -> SuperstepStats:
        self._edges = self._edges or map_in_threads(
            step.space.normalize_edges, (shard.train for shard in self._shards), self._thread_count
        )
        state, messages = self._current[step.side], step.create_messages(self._current[1 - step.side])
        stats = run_step(step, state, self._edges[step.side], messages, self._thread_count, self._features[step.side])
        return stats + self._shards[step.side].compute_validation_stats(step, state, messages)

    def save_best_state(self) -> None:
        self._best = [state.copy() for state in self._current]

    def get_state_tables(self, best: bool) -> SideTables:
        return [
            self._shards[side].summarize_vertices().to_state_table((self._best if best else self._current)[side])
            for side in SIDES
        ]

    def get_factor_tables(self) -> SideTables:
        return map_in_threads(
            lambda side: (
                self._shards[side]
                .summarize_vertices()
                .to_factor_table(side, self._space, self._best[side], self._features[side])
            ),
            SIDES,
            self._thread_count,
        )

    def close(self) -> None:
        self._shards, self._edges, self._current, self._best, self._features = [], [], [], [], []
