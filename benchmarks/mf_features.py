"""Prior means from features, without Spark."""

from statistics import median
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import mf_data as data
from benchmarks import synthetic
from benchmarks.harness import PUBLIC_DATA_DIRECTORY, measure_time, print_table
from sparkfm import FMRegressor, MatrixFactorization
from sparkfm.algorithms.mf import defaults


def _split_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_test = np.random.default_rng(0).random(len(rows)) < 0.1
    return rows[~is_test], rows[is_test]


def _compute_rmse(predictions: np.ndarray, rows: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((predictions - rows["rating"]) ** 2))) if len(rows) else np.nan


def _measure_fit(train: pd.DataFrame, test: pd.DataFrame, uses_features: bool = True, **params) -> dict:
    with patch.object(defaults, "MIN_FEATURE_ITERATIONS", defaults.MIN_FEATURE_ITERATIONS if uses_features else np.inf):
        runs = [measure_time(lambda: MatrixFactorization(**params).fit(train)) for _ in range(3)]
    predictions, is_cold = runs[0][0].toLocal().predict(test["user"], test["item"]), ~test["item"].isin(train["item"])
    return {
        "RMSE": _compute_rmse(predictions, test),
        "RMSE on items with no ratings": _compute_rmse(predictions[is_cold], test[is_cold]),
        "seconds": median(seconds for _, seconds in runs),
    }


def run_features() -> None:
    """Test RMSE and the time of a default fit, on a random 90/10 split that includes unknown ids."""
    films = pd.read_csv(PUBLIC_DATA_DIRECTORY / "ml-latest-small/movies.csv").rename(columns={"movieId": "item"})
    years = films["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    attributes = films[["item"]].assign(genres=films["genres"].str.split("|"), year=years)
    noise = np.random.default_rng(1).normal(size=len(films))
    data_sets = {name: data.load_public_ratings(name) for name in ("movielens", "jester")}
    data_sets["synthetic 10M"], rows = synthetic.generate_ratings(*data.SHAPES["10M"]).to_pandas(), []
    for name, ratings in data_sets.items():
        cases = {"constant prior mean": {"uses_features": False}, "defaults": {}}
        if name == "movielens":
            cases["genres and year"] = {"itemFeatures": attributes}
            cases["genres, year and noise"] = {"itemFeatures": attributes.assign(noise=noise)}
            cases["genres, year and title"] = {"itemFeatures": attributes.assign(title=films["title"])}
        rows += [{"data": name, "fit": case, **_measure_fit(*_split_rows(ratings), **cases[case])} for case in cases]
    train, test = (part.merge(attributes) for part in _split_rows(data_sets["movielens"]))
    estimator = FMRegressor(inputCols=["user", *attributes], categoricalCols=["user", "item"], labelCol="rating")
    model, seconds = measure_time(lambda: estimator.fit(train))
    predictions, is_cold = model.toLocal().predict(test), ~test["item"].isin(train["item"])
    errors = _compute_rmse(predictions, test), _compute_rmse(predictions[is_cold], test[is_cold])
    print_table([*rows, dict(zip(rows[0], ["movielens", "FMRegressor", *errors, seconds], strict=True))])
