"""Training of one chain on rows in memory."""

import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfm.algorithms.fm.checkpoint import ChainCheckpoint, ChainCheckpointStore, join_chunks, split_into_chunks
from sparkfm.algorithms.fm.config import (
    DrawWindow,
    Member,
    ResolvedHyperparameters,
    TrainingConfig,
    TrainingResult,
    create_history_row,
)
from sparkfm.algorithms.fm.defaults import IMPORTANCE_ROWS
from sparkfm.algorithms.fm.solver import (
    WEIGHT_SQUARES,
    compute_mean_label,
    compute_mean_loss,
    extract_draw,
    train_steps,
)
from sparkfm.data.sparse_rows import LabeledRows

_STATE_INDEX = -1  # The state's index among the arrays of a checkpoint. The others are draws.


def create_initial_state(train: LabeledRows, feature_count: int, config: TrainingConfig) -> np.ndarray:
    counts = train.rows.count_features(feature_count)
    return config.create_state(counts, train.size, compute_mean_label(train, config.objective))


def run_chain(
    state: np.ndarray,
    train: LabeledRows,
    config: TrainingConfig,
    resolved: ResolvedHyperparameters,
    validation: LabeledRows | None = None,
    checkpoint_store: ChainCheckpointStore | None = None,
    checkpoint: ChainCheckpoint | None = None,
    record_pass: Callable[[str], None] = lambda _: None,
) -> TrainingResult:
    """Train `state` in place on shuffled rows, resuming from `checkpoint` if there is one."""
    passes = resolved.get_pass_limit(config, validation is not None)
    draw_count = config.get_draw_limit(len(state) - 1)
    if not config.is_sgld:  # Few draws suffice for SGD if copying the state would dominate the time.
        draw_count = min(draw_count, max(2, resolved.passes * len(train.rows.values) // state.size))
    draws_per_pass = -(-2 * draw_count // resolved.passes)
    stops_early = validation is not None or config.stops_on_training_loss
    draw_window = DrawWindow(passes, draws_per_pass, draw_count, stops_early, config.tol)
    rng = np.random.default_rng(config.seed)
    total_weight = float(train.weights.sum(dtype=np.float64))
    retained: dict[int, np.ndarray] = {}
    history = []

    def build_draws(pass_index: int) -> list[np.ndarray]:
        draws = config.combine_draws([retained[draw_index] for draw_index in draw_window.get_window(pass_index)])
        if np.any(shift := config.compute_intercept_shift(draws, train)):
            draws = [draw.copy() for draw in draws]  # The retained draws may be part of a later window too.
            for draw in draws:
                draw[-1, ..., -1] += shift
        return draws

    if checkpoint:
        retained, history = _read_arrays(checkpoint.chunks, state.shape[:-1]), checkpoint.history
        state[:] = retained.pop(_STATE_INDEX)
        rng.bit_generator.state = checkpoint.rng_state
        draw_window.replay_history(history)
    for pass_index in range(len(history), passes):
        start_time, loss, validation_loss = time.perf_counter(), 0.0, np.nan
        # Start each pass at a random offset, so that the final updates use different rows.
        first_row = int(rng.integers(train.size))
        bounds = np.linspace(0, train.size, draws_per_pass + 1).astype(int).tolist()
        for draw_index, (start, stop) in enumerate(pairwise(bounds), pass_index * draws_per_pass):
            loss += train_steps(
                state, train, config.objective, resolved.hyperparameters, stop - start, rng, first_row + start
            )
            if draw_window.should_retain(draw_index):
                retained[draw_index] = extract_draw(state)
        if validation is not None:
            validation_loss = compute_mean_loss(build_draws(pass_index), validation, config.objective.logistic)
        seconds = time.perf_counter() - start_time
        history.append(create_history_row(pass_index, pass_index + 1, seconds, loss / total_weight, validation_loss))
        record_pass(f"loss {history[-1]['loss']:.5f}  {seconds:.2f} s")
        if not draw_window.record_round(history[-1]):
            break
        retained = {
            draw_index: parameters
            for draw_index, parameters in retained.items()
            if draw_window.should_retain(draw_index)
        }
        if checkpoint_store and pass_index + 1 < passes and checkpoint_store.is_due(pass_index + 1):
            chunks = [chunk for item in {_STATE_INDEX: state, **retained}.items() for chunk in split_into_chunks(*item)]
            checkpoint_store.save_chain(
                ChainCheckpoint(resolved, history, pa.concat_tables(chunks), rng.bit_generator.state)
            )
    sample = train.take_rows(np.arange(min(train.size, IMPORTANCE_ROWS)))
    member = Member(build_draws(draw_window.best_round), state[..., WEIGHT_SQUARES:], sample)
    return TrainingResult([member], resolved, pd.DataFrame(history))


def _read_arrays(chunks: pa.Table, shape: tuple[int, ...]) -> dict[int, np.ndarray]:
    groups = chunks.to_pandas().groupby("array")
    return {index: join_chunks(zip(rows["start"], rows["values"], strict=True), shape) for index, rows in groups}
