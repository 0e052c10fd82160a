import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.evaluation import regression
from sparkfm.evaluation.result import compute_calibration


def test_add_bias_predictions_matches_hand_calculation():
    train = pa.table({"user": ["a", "a", "b"], "item": [1, 2, 1], "rating": [5.0, 3.0, 4.0]})
    test = pa.table({"user": ["a", "new", "b", "new"], "item": [1, 1, 9, 9]})
    item_bias = (2 + 1) / 7
    user_biases = (2 - item_bias + 0) / 7, (1 - item_bias) / 6
    expected = [3 + item_bias + user_biases[0], 3 + item_bias, 3 + user_biases[1], 3]
    space = FactorSpace(rank=2, mean=3.0, min_rating=1.0, max_rating=5.0)
    np.testing.assert_allclose(regression.add_bias_predictions(train, test, space)["bias"], expected)


def test_sum_errors_gives_rmses_and_calibration():
    rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (500, 3)), columns=["rating", "predicted", "compared"])
    sums = regression.sum_errors(pa.Table.from_pandas(rows), "rating", mean=3.0, scale=4.0)
    predictions = {"rmse": rows["predicted"], "baselineRmse": 3.0, "comparedRmse": rows["compared"]}
    expected = {name: np.sqrt(np.mean((values - rows["rating"]) ** 2)) for name, values in predictions.items()}
    assert regression.compute_rmses(sums) == pytest.approx(expected)
    groups = compute_calibration(sums)
    assert groups["rows"].sum() == 500 and groups["predicted"].is_monotonic_increasing
    assert np.average(groups["actual"], weights=groups["rows"]) == pytest.approx(rows["rating"].mean())
