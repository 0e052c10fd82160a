"""The C2C paper's baseline MSFM: clients pull from and push to one server, here the driver, at every step.

It runs sparkfm's shards, visits and merge, so that only the communication pattern differs.
"""

import time
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import synthetic
from sparkfm.algorithms.fm import merging
from sparkfm.algorithms.fm import shards as tasks
from sparkfm.algorithms.fm.config import DrawWindow, TrainingConfig, TrainingResult, create_history_row
from sparkfm.algorithms.fm.search import get_explicit_hyperparameters
from sparkfm.engines.fm.c2c.loading import Shards
from sparkfm.spark.resources import prepare_worker
from sparkfm.spark.shuffle import strip_report


def _run_client(worker: int, shards, pulls: list, visits: list[tasks.Visit]) -> list[tuple]:
    prepare_worker()
    return [visits[worker](iter([*shards, pulls[worker].value]))]


def train_with_server(shards: Shards, config: TrainingConfig, exchanges: int, period: int = 1) -> TrainingResult:
    """Each exchange is one Spark job, in which every client makes `period` steps. All hyperparameters must be set."""
    context, features, objective = shards.rows[0].rdd.context, shards.feature_count, config.objective
    shard_rdd = context.union([shard.rdd for shard in shards.rows]).map(strip_report)
    usages = [strip_report(usage.rdd.collect()[0]) for usage in shards.usages]
    counts, _ = tasks.count_and_search(features, config, 0, lambda: 1, iter(usages))
    resolved = get_explicit_hyperparameters(config)
    state, _ = tasks.initialize_state(config, 0, iter([counts]))
    rows, entries = period * objective.batch_size, sum(shard.report.entry_count for shard in shards.rows)
    draw_window, states, history = DrawWindow(exchanges, 1, config.get_draw_limit(features), False, 0), [], []
    for round_index in range(exchanges):
        start_time = time.perf_counter()
        pulls = [context.broadcast(state[usage.rows]) for usage in usages]
        visits = [
            tasks.Visit(
                objective, resolved.hyperparameters, rows, round_index * rows, (config.seed, worker, round_index), True
            )
            for worker in range(len(pulls))
        ]
        results = shard_rdd.mapPartitionsWithIndex(partial(_run_client, pulls=pulls, visits=visits)).collect()
        pushes, reports = zip(*results, strict=True)
        loss = sum(report.loss for report in reports) / sum(report.row_count for report in reports)
        curvatures = merging.estimate_curvatures(objective, entries / shards.labels.row_count, loss)
        moved_bytes = sum(push.values.nbytes + len(push.values) * state[0].nbytes for push in pushes)
        state, _ = tasks.merge_replicas(resolved.hyperparameters, curvatures, iter([state, *pushes]))
        for pull in pulls:
            pull.destroy()
        if draw_window.should_retain(round_index):
            states.append(state)
        seconds = time.perf_counter() - start_time
        passes = (round_index + 1) * len(pulls) * rows / shards.labels.row_count
        wait_seconds = sum(seconds - report.seconds for report in reports)
        row = create_history_row(round_index, passes, seconds, loss, np.nan)
        history.append(row | {"bytesMoved": moved_bytes, "driverBytes": moved_bytes, "waitSeconds": wait_seconds})
    no_rows = synthetic.generate_clicks(1, features, 0).slice_rows(0, 0)  # The server has no rows to calibrate on.
    member, _ = tasks.extract_member(config, iter([(no_rows, no_rows, usages[0]), *states]))
    return TrainingResult([member], resolved, pd.DataFrame(history))
