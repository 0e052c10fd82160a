"""The quality of FMClassifier's defaults, beside LightGBM: python -m benchmarks.fm_quality [--validation] [part ...]

The parts are defaults, grid, multiclass, updates and calibration. `--validation` scores a part of the training rows in
place of the test rows, for choosing constants. Seconds are of CPU time.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.fm_tasks import LOADERS, Task, load_cover_types, split_task
from benchmarks.harness import THREAD_COUNT, print_table
from sparkfm import FMClassifier

MULTICLASS_ROWS, UPDATE_COUNT, RARE_RATE = 100_000, 10, 0.001


def measure_cpu(function: Callable[[], Any]) -> tuple[Any, float]:
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def fit_model(task: Task, **params) -> tuple[Any, float]:
    return measure_cpu(partial(FMClassifier(inputCols=task.columns, **params).fit, task.train))


def compute_loss(model, task: Task) -> float:
    return log_loss(task.test["label"], model.toLocal().probability(task.test))


def describe_choice(model) -> str:
    return f"{model.getFactorSize()}, {model.getSolver()}"


def predict_with_lightgbm(task: Task) -> tuple[np.ndarray, float]:
    """Return the test probabilities and the seconds of up to 500 rounds, stopped on a tenth of the training rows."""
    import lightgbm

    features = pd.concat(task)[task.columns]
    features = features.astype(dict.fromkeys(features.select_dtypes(object), "category"))
    (train, test), labels = (features[: len(task.train)], features[len(task.train) :]), task.train["label"]
    stop = len(train) * 9 // 10
    model = lightgbm.LGBMClassifier(
        n_estimators=500, num_leaves=63, learning_rate=0.1, reg_lambda=1, n_jobs=THREAD_COUNT, verbose=-1
    )
    options = {"eval_set": [(train[stop:], labels[stop:])], "callbacks": [lightgbm.early_stopping(20, verbose=False)]}
    seconds = measure_cpu(partial(model.fit, train[:stop], labels[:stop], **options))[1]
    return model.predict_proba(test), seconds


def measure_defaults(name: str, task: Task) -> Iterator[dict]:
    (model, seconds), (probabilities, peer_seconds) = fit_model(task), predict_with_lightgbm(task)
    ours = {"log loss": compute_loss(model, task), "seconds": seconds, "chosen": describe_choice(model)}
    yield {"data": name, **ours, "LightGBM": log_loss(task.test["label"], probabilities), "its seconds": peer_seconds}


def measure_grid(name: str, task: Task) -> Iterator[dict]:
    losses = {
        f"{rank}, {solver}": compute_loss(fit_model(task, factorSize=rank, solver=solver)[0], task)
        for rank, solver in product((0, 8, 32, 64), ("sgd", "sgld"))
    }
    loss = compute_loss(fit_model(task)[0], task)
    yield {"data": name, **losses, "default": loss, "% above the best": 100 * (loss / min(losses.values()) - 1)}


def measure_updates(name: str, task: Task) -> Iterator[dict]:
    retrained, retrain_seconds = fit_model(task)
    for initial_fraction in (1 / 2, 1 / (UPDATE_COUNT + 1)):
        bounds = np.linspace(initial_fraction * len(task.train), len(task.train), UPDATE_COUNT + 1).astype(int)
        initial = model = fit_model(task._replace(train=task.train[: bounds[0]]))[0]
        start_time = time.process_time()
        for day in range(UPDATE_COUNT):
            model = FMClassifier(initialModel=model).fit(task.train[bounds[day] : bounds[day + 1]])
        seconds = (time.process_time() - start_time) / UPDATE_COUNT
        losses = {"initial": initial, "updated": model, "retrained": retrained}
        losses = {key: compute_loss(fitted, task) for key, fitted in losses.items()}
        excess = 100 * (losses["updated"] / losses["retrained"] - 1)
        yield {
            "data": name,
            "initial rows": int(bounds[0]),
            **losses,
            "% above": excess,
            "time ratio": seconds / retrain_seconds,
        }


def measure_calibration(name: str, task: Task) -> Iterator[dict]:
    def thin_positives(table: pd.DataFrame) -> pd.DataFrame:
        is_positive = table["label"] == 1
        return table[~is_positive | (is_positive.cumsum() <= RARE_RATE * (~is_positive).sum())]

    for rows in (task, Task(*map(thin_positives, task))):
        scorer, rate = fit_model(rows)[0].toLocal(), rows.train["label"].mean()
        errors = {
            f"% error on {key}": 100 * (scorer.probability(table).mean() / rate - 1)
            for key, table in rows._asdict().items()
        }
        yield {"data": name, "rate": rate, **errors, "% sampling error": 100 / np.sqrt(rows.train["label"].sum())}


def measure_multiclass(task: Task) -> Iterator[dict]:
    (model, seconds), labels = fit_model(task), task.test["label"]
    results = {f"sparkfm ({describe_choice(model)})": (model.toLocal().probability(task.test), seconds)}
    for name, (probabilities, seconds) in (results | {"LightGBM": predict_with_lightgbm(task)}).items():
        accuracy = np.mean(np.array(model.classes)[probabilities.argmax(axis=1)] == labels)
        yield {
            "seven classes": name,
            "accuracy": accuracy,
            "log loss": log_loss(labels, probabilities),
            "seconds": seconds,
        }


PARTS = {
    "defaults": measure_defaults,
    "grid": measure_grid,
    "updates": measure_updates,
    "calibration": measure_calibration,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=[*PARTS, "multiclass"])
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--data", nargs="+", default=list(LOADERS), choices=LOADERS)
    options = parser.parse_args()
    tasks = {name: split_task(LOADERS[name](), None, options.validation) for name in options.data}
    for part in options.parts:
        if part == "multiclass":
            print_table(list(measure_multiclass(split_task(load_cover_types(), MULTICLASS_ROWS, options.validation))))
        else:
            print_table([row for name, task in tasks.items() for row in PARTS[part](name, task)])
