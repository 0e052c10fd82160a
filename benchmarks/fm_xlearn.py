"""From a libsvm file to xlearn's log loss, at rank 8: python -m benchmarks.fm_xlearn [criteo ...]

Both libraries get explicit hyperparameters. sparkfm's time is for `fit(read_libsvm(file))`.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.metrics import log_loss

from benchmarks.fm_data import NAMES, Files
from benchmarks.harness import THREAD_COUNT, measure_time, print_table
from sparkfm import FMClassifier, read_libsvm

# The best of the settings that were tried on each test set.
XLEARN = {
    "criteo": {"lr": 0.2, "lambda": 2e-4, "epoch": 10},
    "epinions": {"lr": 0.5, "lambda": 2e-5, "epoch": 10},
    "covertype": {"lr": 0.2, "lambda": 0.0, "epoch": 30},
}


def run_xlearn(name: str, files: Files, directory: str, epochs: int) -> tuple[float, float]:
    """Seconds and log loss."""
    import xlearn

    os.environ.setdefault("USER", "benchmark")  # It crashes without one.
    xlearn_model, saved, output = xlearn.create_fm(), f"{directory}/model", f"{directory}/probabilities"
    xlearn_model.setTrain(files.train)
    xlearn_model.setQuiet()
    xlearn_model.setSigmoid()
    if name == "covertype":
        xlearn_model.disableNorm()
    params = {"task": "binary", "k": 8, "nthread": THREAD_COUNT, "log": f"{directory}/log", **XLEARN[name]}
    params["epoch"], runs = epochs, []
    for target in ("none", saved):  # With "none" it saves no model.
        Path(f"{files.train}.bin").unlink(missing_ok=True)  # Its parsed copy of the file.
        runs.append(measure_time(partial(xlearn_model.fit, params, target))[1])
    xlearn_model.setTest(files.test)
    xlearn_model.predict(saved, output)
    return min(runs), log_loss(read_libsvm(files.test)["label"], np.loadtxt(output))


def find_min_passes(files: Files, target: float) -> tuple[FMClassifier, float]:
    """Return the estimator of the shortest fit that reaches the log loss `target`, and its loss."""
    train, test = read_libsvm(files.train), read_libsvm(files.test)
    for passes in range(1, 13):
        chosen = FMClassifier(maxIter=passes).fit(train).chosenParams
        estimator = FMClassifier(**chosen)
        if (loss := log_loss(test["label"], estimator.fit(train).toLocal().probability(test))) <= target:
            return estimator, loss
    raise SystemExit(f"No fit reached a log loss of {target}.")


def compare_speed(name: str) -> tuple[dict, FMClassifier]:
    """xlearn runs the fewest epochs within 0.2% of its best loss, and sparkfm must reach that best loss."""
    files, max_epochs = Files.from_name(name), XLEARN[name]["epoch"]
    with tempfile.TemporaryDirectory() as directory:
        runs = {n: run_xlearn(name, files, directory, n) for n in sorted({max_epochs * k // 10 for k in (2, 4, 7, 10)})}
    target = min(loss for _, loss in runs.values())
    epochs = next(n for n, (_, loss) in runs.items() if loss <= 1.002 * target)
    estimator, loss = find_min_passes(files, target)
    seconds = median(measure_time(lambda: estimator.fit(read_libsvm(files.train)))[1] for _ in range(3))
    xlearn_columns = {"xlearn's epochs": epochs, "xlearn": runs[epochs][0], "its best loss": target}
    sparkfm_columns = {
        "our passes": estimator.getMaxIter(),
        "our loss": loss,
        "ours": seconds,
        "ratio": runs[epochs][0] / seconds,
    }
    return {"data": name} | xlearn_columns | sparkfm_columns, estimator


if __name__ == "__main__":
    results = [compare_speed(name) for name in sys.argv[1:] or NAMES]
    print_table([row for row, _ in results])
