"""A value has one encoding, independent of the type or format that a reader produced."""

import datetime
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from sparkfm import FMRegressor, InputError
from sparkfm.algorithms.fm.encoding.encoder import Encoder, sum_summaries, summarize_fields, trim_summary
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.encoding.timestamps import parse_times

DAYS = [datetime.date(2024, 3, 1), datetime.date(2024, 3, 2)]
TIMES = pd.to_datetime(["2024-03-01 10:00", "2024-03-01 18:00"])


def fit_scorer(values, is_categorical=True):
    """Fit a model that predicts each value's index."""
    table = pa.table({"x": values, "label": np.arange(len(values))})
    estimator = FMRegressor(inputCols=["x"], categoricalCols=["x"] * is_categorical or None)
    estimator.setParams(factorSize=0, lambdaW=0.01, stepSize=1.0, maxIter=20)
    return estimator.fit(pa.concat_tables([table] * 20)).toLocal()


EQUIVALENT_COLUMNS = {
    "booleans": [
        [True, False],
        ["True", "False"],
        ["true", "FALSE"],
        ["tRue", "fAlse"],
        [1, 0],
        [1.0, 0.0],
        ["1", "0"],
    ],
    "integers": [[7, -8, None], ["7", "-8", ""], ["7.0", "-8.0", "NA"], [7.0, -8.0, np.nan]],
    "fractions": [[0.1, 2.5], ["0.1", "2.5"], np.float32([0.1, 2.5]), [Decimal("0.10"), Decimal("2.50")]],
    "long ids": [[2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)], [Decimal(2**60), Decimal(2**60 + 1)]],
    "dates": [DAYS, ["2024-03-01", "2024-03-02"], pd.to_datetime(DAYS), ["2024-03-01T00:00", "2024-03-02 00:00:00.0"]],
    "instants": [TIMES.tz_localize("UTC"), ["2024-03-01T10:00:00Z", "2024-03-01 20:00:00+02:00"]],
    "local times": [TIMES, ["2024-03-01 10:00", "2024-03-01 18:00"]],
    "times of day": [["10:30", "10:30:05"], [datetime.time(10, 30), datetime.time(10, 30, 5)]],
    "arrays": [[[True], [False]], [["True"], ["False"]], [[1], [0]]],
}


@pytest.mark.parametrize("name", EQUIVALENT_COLUMNS)
def test_category_field_is_invariant_to_type(name):
    for training_values in EQUIVALENT_COLUMNS[name]:
        scorer = fit_scorer(training_values)
        for values in EQUIVALENT_COLUMNS[name]:
            np.testing.assert_allclose(scorer.predict({"x": values}), range(len(values)), atol=0.1)


@pytest.mark.parametrize(
    ("training_values", "values"),
    [
        (["007", "010"], [7, 10]),
        ([7, 10], ["007", "+10"]),
        (["0x1A", "0X2b"], [26, 43]),
        (["9:30", "10:45:00.25"], pd.to_datetime(["2031-05-06 09:30:00.00", "2031-05-07 10:45:00.25"])),
        ([26, 43], ["0x1A", "0X2b"]),
        (TIMES.tz_localize("UTC"), ["2024-03-01 10:00", "2024-03-01 18:00"]),
        (["2024-03-01T10:00:00Z", "2024-03-01 20:00:00+02:00"], TIMES),
        (["1.50", "1e3"], [1.5, 1000.0]),
        (["007", "7", "1.1", "1.10", "1e1", "10"], ["007", "7", "1.1", "1.10", "1e1", "10"]),
        (TIMES.tz_localize("Asia/Tokyo"), TIMES.tz_localize("Asia/Tokyo").tz_convert("UTC")),
        (TIMES.tz_localize("Asia/Tokyo"), TIMES),
    ],
)
def test_category_field_matches_reformatted_values(training_values, values):
    predictions = fit_scorer(training_values).predict({"x": values})
    np.testing.assert_allclose(predictions, range(len(values)), atol=0.1)


def test_category_field_distinguishes_leading_zeros():
    predictions = fit_scorer(["007", "010"]).predict({"x": ["7", "unseen"]})
    assert predictions[0] == predictions[1]


def test_sum_summaries_preserves_numeric_keys():
    spec = FieldSpec("x", "category", min_count=2, version=2)
    summaries = [summarize_fields([spec], pa.table({"x": ["007", "010"]}))[0]] * 2
    encoder = Encoder.from_summaries([spec], [trim_summary(spec, sum_summaries(summaries))], 4)
    assert sorted(encoder.encode_rows(pa.table({"x": [7, 10]})).features) == [1, 2]


@pytest.mark.parametrize(
    ("training_values", "is_categorical", "values", "message"),
    [
        (TIMES, False, [1709287200], "contained dates or timestamps.*1709287200"),
        (TIMES, True, [1709287200], "contained dates or timestamps"),
        (["2024-03-01", "2024-03-02"], True, ["03/01/2024"], "contained dates or timestamps.*03/01/2024"),
        (["03/01/2024", "03/02/2024"], True, DAYS, "contained text"),
        ([1709287200, 1709290800], False, TIMES, "contained numbers"),
        ([1.5, 2.5], False, ["1,5"], "contained numbers.*1,5"),
        (TIMES, False, TIMES.tz_localize("Asia/Tokyo"), "no time zone in training"),
        (TIMES, False, TIMES.tz_localize("UTC"), "no time zone in training.*UTC"),
        (TIMES, False, ["2024-03-01T02:00:00-08:00"], "no time zone in training.*-08:00"),
        (["2024-03-01 10:00", "never"], True, ["2024-03-01T10:00Z"], "no time zone in training"),
        (["007", "7"], True, [7], "Read the column as strings"),
        ([2**60, 2**60 + 1], True, [2.0**60], "too large to be exact"),
        ([2**25, 2**25 + 1], True, np.float32([2**25]), "too large to be exact"),
        ([[1.0, 2.0], [2.0, 0.0]], False, [[1.0]], "size 1, but in training their size was 2"),
        ([[1.0, 2.0], [2.0, 0.0]], False, np.ones((1, 3)), "size 3"),
        ([[1.0, 2.0], [2.0, 0.0]], False, [{"size": 3, "indices": [0], "values": [1.0]}], "size 3"),
        ([[1.0, 2.0], [2.0, 0.0]], False, [1.0], "must contain vectors"),
        ([{"indices": [index], "values": [1.0]} for index in (0, 4)], False, [[1.0]], "at least 5"),
    ],
)
def test_scorer_rejects_incompatible_values(training_values, is_categorical, values, message):
    with pytest.raises(InputError, match=message):
        fit_scorer(training_values, is_categorical).predict({"x": values})


def test_scorer_rejects_a_sparse_matrix_of_another_width():
    with pytest.raises(InputError, match="size 3"):
        fit_scorer([[1.0, 2.0], [2.0, 0.0]], False).predict(scipy.sparse.csr_matrix(np.ones((1, 3))))


def test_fit_rejects_vectors_of_different_sizes():
    with pytest.raises(InputError, match="sizes 1 and 2"):
        fit_scorer([[1.0], [1.0, 2.0]], False)


@given(
    st.datetimes(datetime.datetime(1975, 1, 1), datetime.datetime(2035, 1, 1)),
    st.integers(-720, 720),
    st.sampled_from(["UTC", "America/Los_Angeles", "Asia/Kolkata"]),
)
def test_parse_times_agrees_with_datetime(local_time, offset_minutes, zone):
    instant = local_time.replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=offset_minutes)))
    texts = pa.array([str(local_time), instant.isoformat(), "2023-02-30", "1234-56", None])
    parsed = parse_times(FieldSpec("x", "number", time_zone=zone), texts)[0].cast(pa.timestamp("us"))
    expected = instant.astimezone(zoneinfo.ZoneInfo(zone)).replace(tzinfo=None)
    assert parsed.to_pylist() == [local_time, expected, None, None, None]


def test_category_field_treats_invalid_month_as_unknown_value():
    predictions = fit_scorer(["2009-10", "2010-11", "2011-12"]).predict({"x": ["2012-13", "unknown", "2011-12"]})
    assert predictions[0] == predictions[1] != predictions[2]
