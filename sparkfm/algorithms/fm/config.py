"""Configuration, result types and draw selection for FM training on either engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sparkfm.algorithms.early_stopping import has_stalled
from sparkfm.algorithms.fm.calibration import compute_intercept_shift
from sparkfm.algorithms.fm.defaults import (
    EARLY_STOPPING_ROUNDS,
    FROZEN_SQUARES,
    LAMBDA_0,
    MAX_CALIBRATED_LAMBDA_0,
    MAX_MODEL_BYTES,
)
from sparkfm.algorithms.fm.solver import (
    INVERSE_FREQUENCY,
    WEIGHT_SQUARES,
    Hyperparameters,
    Objective,
    average_draws,
    create_state,
)
from sparkfm.algorithms.fm.warm_start import WarmStart
from sparkfm.data.resources import require_memory
from sparkfm.data.sparse_rows import ColumnLayout, LabeledRows


@dataclass(frozen=True)
class ResolvedHyperparameters:
    hyperparameters: Hyperparameters
    passes: int
    rank: int | None = None  # None is that of the configuration.
    drops_codes: bool = False

    def get_pass_limit(self, config: "TrainingConfig", has_validation: bool) -> int:
        """Return `3 * passes` if early stopping is enabled and `maxIter` is unset, and otherwise `passes`."""
        return 3 * self.passes if has_validation and config.passes is None else self.passes


@dataclass(frozen=True)
class TrainingConfig:
    """The user's parameters. None is a value to be chosen from the data."""

    objective: Objective
    seed: int = 0
    is_sgld: bool = False  # SGLD retains its draws, and SGD their mean.
    max_draws: int = 8
    passes: int | None = None
    step: float | None = None
    lambda0: float | None = None
    lambda_w: float | None = None
    lambda_v: float | None = None
    temperature: float | None = None
    tol: float = 1e-4
    stops_on_training_loss: bool = False  # by `tol`, if there are no validation rows
    reg_param: float | None = None  # An unset lambda_w or lambda_v is this times the mean rows of a feature.
    chooses_rank: bool = False  # `objective.rank` is then the origin of the search.
    chooses_solver: bool = False
    max_state_bytes: float = MAX_MODEL_BYTES  # limits the chosen rank
    drops_codes: bool | None = None  # whether integers are only numbers, and not categories too
    calibrates: bool = False
    warm_start: WarmStart | None = None
    # Set by `DatasetEncoding.complete_config`:
    layout: ColumnLayout = field(default_factory=ColumnLayout)
    mean_label: Any = None
    code_features: np.ndarray | None = None  # a mask of the features of integers as categories, if there are any

    @property
    def solver(self) -> str:
        return "sgld" if self.is_sgld else "sgd"

    def get_state_bytes(self, feature_count: int) -> int:
        return 4 * (feature_count + 1) * math.prod(self.objective.state_row_shape)

    def apply_choices(self, resolved: ResolvedHyperparameters) -> "TrainingConfig":
        """Return the configuration with the rank, the solver and the integer encoding that the search chose."""
        objective = self.objective if resolved.rank is None else self.objective._replace(rank=resolved.rank)
        is_sgld = self.is_sgld or resolved.hyperparameters.temperature > 0
        drops_codes = resolved.drops_codes and self.code_features is not None
        return replace(self, objective=objective, is_sgld=is_sgld, drops_codes=drops_codes)

    def create_state(self, counts: np.ndarray, row_count: int, mean_label: Any, model: int = 0) -> np.ndarray:
        """Return the initial state of the chain `model`. Feature i occurs in `counts[i]` of `row_count` rows."""
        counts = (
            np.where(self.code_features, 0, counts) if self.drops_codes and self.code_features is not None else counts
        )
        state = create_state(counts, row_count, mean_label, self.objective, self.seed + model)
        if self.drops_codes:  # They stay at 0, whether or not the engine removes them from its rows.
            state[:-1][self.code_features, ..., WEIGHT_SQUARES:INVERSE_FREQUENCY] = FROZEN_SQUARES
        if self.warm_start:
            self.warm_start.initialize_state(state, np.append(counts, row_count))
        return state

    def get_draw_limit(self, feature_count: int, model_count: int = 1) -> int:
        return max(1, min(self.max_draws, MAX_MODEL_BYTES // (model_count * self.get_state_bytes(feature_count))))

    def combine_draws(self, draws: list[np.ndarray]) -> list[np.ndarray]:
        return draws if self.is_sgld else [average_draws(draws)]

    def compute_intercept_shift(self, draws: Sequence[np.ndarray], shuffled: LabeledRows) -> Any:
        """Return the calibration of `draws` on the training rows `shuffled`, or 0 if none applies."""
        lambda0 = LAMBDA_0 if self.lambda0 is None else self.lambda0
        applies = self.calibrates and self.objective.logistic and lambda0 <= MAX_CALIBRATED_LAMBDA_0 and shuffled.size
        return compute_intercept_shift(draws, shuffled, self.mean_label) if applies else 0.0

    def require_model_memory(
        self, feature_count: int, state_count: float, limit: float, action: str, hint: str = ""
    ) -> None:
        """Raise InputError if `state_count` states exceed `limit` bytes."""
        require_memory(
            state_count * self.get_state_bytes(feature_count),
            limit,
            f"{action} a model of {feature_count:,} features with factorSize={self.objective.rank}",
            f"Lower factorSize, or pool more categories with minCount.{hint}",
        )


class Member(NamedTuple):
    """The result of one chain."""

    draws: list[np.ndarray]
    accumulators: np.ndarray  # the last three columns of its last state
    sample: LabeledRows  # a few training rows, for importances and for the intercept of an update

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.draws, self.accumulators, *self.sample.rows))


@dataclass(frozen=True)
class TrainingResult:
    members: list[Member]  # one for each independent model
    resolved: ResolvedHyperparameters
    history: pd.DataFrame
    visits: pd.DataFrame | None = None


class DrawWindow:
    """Selects the draws of a chain that form the model, and applies early stopping.

    The model consists of the last draws up to the best round, which without early stopping is the last round.
    The first half of the chain is discarded as burn-in.
    """

    def __init__(self, round_count: int, draws_per_round: int, draw_count: int, stops_early: bool, tol: float) -> None:
        self._draws_per_round, self._draw_count = draws_per_round, draw_count
        self._stops_early, self._tol = stops_early, tol
        self._losses: list[float] = []
        self.best_round = 0 if stops_early else round_count - 1

    def replay_history(self, history: list[dict[str, float]]) -> None:
        """Restore the state from the `history` of a checkpoint."""
        for row in history:
            self.record_round(row)

    def record_round(self, row: dict[str, float]) -> bool:
        """Return whether to continue after the history's `row`, by its validation loss if it has one."""
        return self.should_continue(row["loss" if math.isnan(row["validationLoss"]) else "validationLoss"])

    def get_window(self, round_index: int) -> range:
        end = (round_index + 1) * self._draws_per_round
        return range(max(end // 2, end - self._draw_count), end)

    def should_retain(self, draw_index: int) -> bool:
        """Return whether the draw may still become part of the model."""
        if draw_index in self.get_window(self.best_round):
            return True
        return self._stops_early and draw_index >= self.get_window(len(self._losses)).start

    def should_continue(self, loss: float) -> bool:
        if not self._stops_early:
            return True
        losses = [*self._losses, loss]
        # `best_round` is set first, so that a concurrent `should_retain` never discards the best draws.
        self.best_round = int(np.argmin(losses))
        self._losses = losses
        return not has_stalled(losses, EARLY_STOPPING_ROUNDS, self._tol)


def create_history_row(
    iteration: int, passes: float, seconds: float, loss: float, validation: float
) -> dict[str, float]:
    """Return a row of `history` with zero network traffic."""
    return {
        "iteration": iteration + 1,
        "passes": float(passes),
        "seconds": seconds,
        "loss": loss,
        "validationLoss": validation,
        "bytesMoved": 0,
        "driverBytes": 0,
        "waitSeconds": 0.0,
    }
