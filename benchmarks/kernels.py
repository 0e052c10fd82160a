"""Training kernel throughput relative to one core's peak: python -m benchmarks.kernels

Operations and bytes are counted from the kernels' source, for the coordinates that are not padding. Bytes
are those of the vectors that a kernel reads or writes, at any cache level.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import synthetic
from benchmarks.harness import measure_time, print_table
from benchmarks.mf_data import SHAPES
from sparkfm import MatrixFactorization
from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.solver import Hyperparameters, Objective, train_steps
from sparkfm.algorithms.fm.training import create_initial_state
from sparkfm.algorithms.mf.training import create_training_loop
from sparkfm.algorithms.mf.training_loop import TrainingProgress
from sparkfm.engines.mf.local import LocalEngine
from sparkfm.estimators.mf.solver_config import create_fit_config

# For each edge and coordinate in a superstep: operations, and reads of the neighbor.
MF_COSTS = {"variational": (7 + 2 * 4, 2 + 2), "gd": (14 + 2, 2)}
FM_RANK = 8
FM_COSTS = (13 * FM_RANK + 20, 4 * (2 * (FM_RANK + 4) + 2))  # For each entry: operations, and bytes.


def measure_min_time(function) -> float:
    return min(measure_time(function)[1] for _ in range(4))


def measure_peak_rates() -> tuple[float, float]:
    """Return float32 operations per second of a matrix product, and bytes per second read from main memory."""
    matrix, vector = np.ones((2000, 2000), np.float32), np.ones(2**28, np.float32)
    with threadpool_limits(1):
        return 2 * 2000**3 / measure_min_time(lambda: matrix @ matrix), vector.nbytes / measure_min_time(
            lambda: vector @ vector
        )


def measure_mf_rates(engine: LocalEngine, name: str) -> tuple[float, float]:
    config = create_fit_config(MatrixFactorization(solver=name, vertexTol=0, maxIter=6, tol=0))
    history = create_training_loop(engine, config)[0].run_iterations(TrainingProgress()).history
    coordinates = 2 * engine.summary.edge_count * config.space.dimension / min(row["seconds"] for row in history[3:])
    operations, reads = MF_COSTS[name]
    return operations * coordinates, 4 * reads * coordinates


def measure_fm_rates(features: int) -> tuple[float, float]:
    rows, objective = synthetic.generate_clicks(500_000, features, 0), Objective(True, FM_RANK)
    state, hyperparameters = (
        create_initial_state(rows, features, TrainingConfig(objective)),
        Hyperparameters(0.05, 1, 10, 100, 0),
    )
    entries = len(rows.rows.values) / measure_min_time(
        partial(train_steps, state, rows, objective, hyperparameters, rows.size, 0)
    )
    return FM_COSTS[0] * entries, FM_COSTS[1] * entries


if __name__ == "__main__":
    peak, ratings = measure_peak_rates(), LocalEngine(synthetic.generate_ratings(*SHAPES["10M"]), thread_count=1)
    rates = {"peak": peak} | {f"{name}, rank 32": measure_mf_rates(ratings, name) for name in MF_COSTS}
    rates |= {f"FM, {features:,} features": measure_fm_rates(features) for features in (10**5, 10**7)}
    print_table(
        [
            {
                "kernel": name,
                "GFLOP/s": operations / 1e9,
                "fraction of peak GFLOP/s": operations / peak[0],
                "GB/s": byte_rate / 1e9,
                "fraction of peak GB/s": byte_rate / peak[1],
            }
            for name, (operations, byte_rate) in rates.items()
        ]
    )
