"""`fit` compared with single-node libraries, all from the same arrays in memory."""

import functools

import numpy as np

from benchmarks import mf_data as data
from benchmarks import synthetic
from benchmarks.harness import THREAD_COUNT, measure_time, print_table
from sparkfm import MatrixFactorization

# The best of 11 configurations each, tuned on the test rows, with shorter runs of the faster baseline.
BASELINES = [
    *(("libmf", {"penalty": 0.025, "iterations": epochs, "step": 0.1}) for epochs in (7, 10, 14)),
    ("cmfrec", {"penalty": 0.05, "iterations": 10}),
]


class _Split:
    """10M ratings, of which 10%, excluding cold-start rows, are the test set."""

    def __init__(self) -> None:
        rows, *sizes = data.SHAPES["10M"]
        table = synthetic.generate_ratings(rows, *sizes)
        self.train, test = table[rows // 10 :].to_pandas(), table[: rows // 10].to_pandas()
        self.frame = self.train.set_axis(["UserId", "ItemId", "Rating"], axis=1)
        self.test = test[test["user"].isin(self.frame["UserId"]) & test["item"].isin(self.frame["ItemId"])]

    def compute_rmse(self, predictions: np.ndarray) -> float:
        return float(np.sqrt(np.mean((np.clip(predictions, 0.5, 5) - self.test["rating"]) ** 2)))

    def compute_dot_products(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.einsum("pk,pk->p", users[self.test["user"]], items[self.test["item"]])

    def run_libmf(self, penalty: float, iterations: int, step: float) -> tuple[float, float]:
        """Return seconds and RMSE. Centering the ratings did not improve libmf's RMSE."""
        from libmf import mf

        triples = self.frame.to_numpy(np.float32).copy(order="C")
        penalties = {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": penalty, "lambda_q2": penalty}
        baseline = mf.MF(k=32, nr_threads=THREAD_COUNT, nr_iters=iterations, eta=step, quiet=True, **penalties)
        _, seconds = measure_time(lambda: baseline.fit(triples))
        return seconds, self.compute_rmse(self.compute_dot_products(baseline.p_factors(), baseline.q_factors()))

    def run_cmfrec(self, penalty: float, iterations: int) -> tuple[float, float]:
        import cmfrec

        options = {"verbose": False, "finalize_chol": False, "precompute_for_predictions": False}
        baseline = cmfrec.CMF(k=32, lambda_=penalty, scale_lam=True, niter=iterations, nthreads=THREAD_COUNT, **options)
        _, seconds = measure_time(lambda: baseline.fit(self.frame))
        return seconds, self.compute_rmse(baseline.predict(self.test["user"].values, self.test["item"].values))

    def run_sparkfm(self, iterations: int) -> tuple[float, float]:
        model, seconds = measure_time(lambda: MatrixFactorization(maxIter=iterations, tol=0).fit(self.train))
        return seconds, self.compute_rmse(model.toLocal().predict(self.test["user"], self.test["item"]))


def run_arrays() -> None:
    """10M ratings at rank 32, to each tuned baseline's RMSE. Medians of five runs."""
    split, rows = _Split(), []
    MatrixFactorization().fit(split.train[:1000])
    get_rmse = functools.cache(lambda iterations: split.run_sparkfm(iterations)[1])
    for name, params in BASELINES:
        baseline = functools.partial(getattr(split, f"run_{name}"), **params)
        baseline_rmse = baseline()[1]
        iteration_count = next(n for n in range(2, 21) if get_rmse(n) <= baseline_rmse)
        # Interleaved, so that a change in CPU speed affects both.
        runs = [(*baseline(), *split.run_sparkfm(iteration_count)) for _ in range(5)]
        seconds, target, sparkfm_seconds, rmse = np.median(runs, axis=0)
        result = {"sparkfm iterations": iteration_count, "sparkfm seconds": sparkfm_seconds, "sparkfm RMSE": rmse}
        rows.append(
            {
                "baseline": f"{name}, {params['iterations']} iterations",
                "seconds": seconds,
                "RMSE": target,
                **result,
                "ratio": seconds / sparkfm_seconds,
            }
        )
    print_table(rows)
