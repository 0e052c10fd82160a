"""The interface between the training loop and an engine."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from sparkfm.algorithms.mf.attributes import AttributeTable
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import Step
from sparkfm.algorithms.mf.summary import RatingSummary

#: An Arrow table or a Spark DataFrame for each side. Only engines read them.
SideTables = Sequence[Any]


class Engine(Protocol):
    """A loaded graph of ratings, with its vertices' current state and their best state so far."""

    summary: RatingSummary
    vertex_count: int

    def initialize_state(self, config: InitializationConfig, initial: SideTables | None) -> list[InitialStats]:
        """Set both sides' state: from `initial` for the ids that it has, and otherwise at random."""

    def store_features(self, space: FactorSpace, attributes: Sequence[AttributeTable | None]) -> list[np.ndarray]:
        """Store the current state as the embedding of `VertexFeatures`, and return each side's Gram matrix."""

    def run_superstep(self, step: Step) -> SuperstepStats:
        """Update the side `step.side`. An item superstep also reports the validation error."""

    def save_best_state(self) -> None:
        """Retain the current state as the best."""

    def get_state_tables(self, best: bool) -> SideTables:
        """Return tables from which `initialize_state` restores a state. Valid until the next superstep."""

    def get_factor_tables(self) -> SideTables:
        """Return the best state as a model's tables, which outlive the engine."""

    def close(self) -> None:
        """Release all cached data."""
