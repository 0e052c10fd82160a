"""The Pregel loop: a user superstep, an item superstep, and the stopping test."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sparkfm.algorithms.early_stopping import has_stalled
from sparkfm.algorithms.mf.defaults import EARLY_STOPPING_ROUNDS
from sparkfm.algorithms.mf.engine import Engine, SideTables
from sparkfm.algorithms.mf.graph import SIDES
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.algorithms.mf.solvers.base import Solver
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.data.progress import track_progress
from sparkfm.errors import InputError
from sparkfm.kernels.mf.descent import SAFE_STEP_SIZE


@dataclass
class TrainingProgress:
    """With the engine's state tables, this is a checkpoint."""

    restart: int = 0
    iteration: int = 0
    state: SolverState = field(default_factory=SolverState)
    history: list[dict[str, Any]] = field(default_factory=list)
    best_row: dict[str, Any] | None = None  # of the history
    best_state: SolverState = field(default_factory=SolverState)
    stale_loss_row: int | None = None  # the index of a row of the history whose loss was over other edges


@dataclass
class TrainingLoop:
    engine: Engine
    solver: Solver
    initialization: InitializationConfig
    max_iter: int
    tol: float
    restarts: int = 1
    initial_tables: SideTables | None = None  # an earlier model's factors
    initial_state: SolverState | None = None  # and the state of its solver
    after_iteration: Callable[[TrainingProgress], None] = lambda _: None

    def run_iterations(self, progress: TrainingProgress) -> TrainingProgress:
        """Train from `progress` on, and leave the best state in the engine."""
        with track_progress("iteration", self.max_iter * self.restarts, len(progress.history)) as record_iteration:
            while progress.restart < self.restarts:
                if progress.iteration == 0:
                    progress.state = self._initialize_state(progress.restart)
                while True:
                    row = self._run_iteration(progress)
                    record_iteration(_format_status(row))
                    is_finished = self._is_finished(progress)
                    metric = "validationRmse" if "validationRmse" in row else "loss"
                    is_best = progress.best_row is None or row[metric] < progress.best_row[metric]
                    if is_best and (is_finished or metric != "loss"):
                        progress.best_row, progress.best_state = row, progress.state
                        self.engine.save_best_state()
                    if is_finished:
                        break
                    self.after_iteration(progress)
                progress.restart, progress.iteration = progress.restart + 1, 0
        return progress

    def restore_state(self, progress: TrainingProgress, tables: SideTables, best_tables: SideTables | None) -> None:
        """Load a checkpoint's tables into the engine, and complete `progress`."""
        initialization = replace(self.initialization, restart=progress.restart)
        if best_tables:
            self.engine.initialize_state(initialization, best_tables)
            self.engine.save_best_state()
        histograms = [side.degree_histogram for side in self.engine.initialize_state(initialization, tables)]
        # The kernels store the loss of `gd` in the vertices' state, and `graphframes` does not.
        progress.state = replace(progress.state, degree_histograms=histograms, recompute_loss=True)

    def _initialize_state(self, restart: int) -> SolverState:
        sides = self.engine.initialize_state(replace(self.initialization, restart=restart), self.initial_tables)
        state = SolverState(tuple(side.vectors for side in sides), [side.degree_histogram for side in sides])
        return self.solver.continue_state(state, self.initial_state) if self.initial_state else state

    def _run_iteration(self, progress: TrainingProgress) -> dict[str, Any]:
        start_time, state, stats = time.perf_counter(), progress.state, list(progress.state.stats)
        progress.iteration += 1
        for side in SIDES:
            stats[side] = self.engine.run_superstep(self.solver.create_step(side, progress.iteration, state))
            state = replace(state, stats=tuple(stats))
        users, items = stats
        row = {
            "iteration": progress.iteration,
            "loss": float(self.solver.compute_loss(state)),
            "seconds": time.perf_counter() - start_time,
            "activeUsers": int(users.active_vertices),
            "activeItems": int(items.active_vertices),
            "activeEdges": int(users.active_edges + items.active_edges + 1) // 2,
            "restart": progress.restart,
        }
        self._reject_divergence(row["loss"], progress)
        if self.engine.summary.validation_count:
            row["validationRmse"] = math.sqrt(items.validation_error / items.validation_weight)
        progress.state = self.solver.update_state(progress.iteration, state)
        progress.history.append(row)
        return row

    def _reject_divergence(self, loss: float, progress: TrainingProgress) -> None:
        # Standardized ratings have a loss of about 1 at the random start.
        previous_loss = progress.history[-1]["loss"] if progress.iteration > 1 else 2.0
        if (step_size := self.solver.config.step_size) > SAFE_STEP_SIZE and not loss <= 1.001 * previous_loss:
            raise InputError(
                f"Training diverged in iteration {progress.iteration} with stepSize={step_size}. "
                f"Leave stepSize unset, or set it to at most {SAFE_STEP_SIZE}."
            )
        if not math.isfinite(loss):
            raise InputError(
                f"Training overflowed in iteration {progress.iteration}. Rescale extreme ratings or weights, "
                "or lower alpha."
            )

    def _is_finished(self, progress: TrainingProgress) -> bool:
        rows = progress.history[-progress.iteration :]
        if progress.iteration >= self.max_iter:
            return True
        if (
            not self.solver.can_stop(progress.iteration, progress.state)
            or progress.stale_loss_row == len(progress.history) - 2
        ):
            return False
        if has_stalled([row["validationRmse"] for row in rows if "validationRmse" in row], EARLY_STOPPING_ROUNDS):
            return True
        return self.tol > 0 and rows[-2]["loss"] - rows[-1]["loss"] <= self.tol * rows[-2]["loss"]


def _format_status(row: dict[str, Any]) -> str:
    validation = f"  validation RMSE {row['validationRmse']:.5g}" if "validationRmse" in row else ""
    return f"loss {row['loss']:.5f}{validation}  {row['seconds']:.2f} s"
