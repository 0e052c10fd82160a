"""Dates in any usual spelling give the same times. Python's own formatting is the oracle."""

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm import InputError
from sparkfm.readers import ColumnType, TimeArgument
from sparkfm.readers.timestamps import TimeConverter
from tests.readers.support import read_values

ZONE = ZoneInfo("America/New_York")
# Every month and every hour, with midnight, noon and dates that could be read either way.
TIMES = [datetime(2023, 12, 30, tzinfo=ZONE) + step * timedelta(days=9, hours=1) for step in range(48)]
# Spellings that can share a column, since no two have both the same separator and another order.
SPELLINGS = [
    [
        *("%Y/%m/%d %H:%M", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%dT%H:%M%z", "%Y%m%dT%H%M%S%z", "%Y%m%d%H%M"),
        *("%d/%m/%Y %H:%M America/New_York", "%m.%d.%Y, %H:%M:%S", "%d-%b-%Y %H:%M"),
        *("%A, %B %d, %Y at %I\u202f%p", "%a %b %d %H:%M:%S %z %Y"),
    ],
    ["%m/%d/%Y %I:%M %p %z", "%d.%m.%Y %H:%M", "%a, %d %b %Y %H:%M:%S %z"],
    ["%Y-%m-%d %H:%M:%S"],
    ["%Y-%m-%dT%H:%M:%S%z"],
]


def get_midnight(month, day):
    return datetime(2024, month, day, tzinfo=ZONE).timestamp()


def read_times(directory, dates, **options):
    return read_values(directory, dates, ColumnType.TIME, time_zone=ZONE.key, **options)


@pytest.mark.parametrize("spellings", SPELLINGS)
def test_every_spelling_gives_same_times(tmp_path, spellings):
    dates = [time.strftime(spelling) for spelling in spellings for time in TIMES]
    assert read_times(tmp_path, dates) == [time.timestamp() for time in TIMES] * len(spellings)


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["3.4.2024"], [get_midnight(4, 3)]),
        ([31032024, 1042024], [get_midnight(3, 31), get_midnight(4, 1)]),
        (["20240331"] * 400 + ["1 Apr 2024"], [get_midnight(3, 31)] * 400 + [get_midnight(4, 1)]),
        ([20240331, 20240332], [20240331, 20240332]),
    ],
    ids=["points", "digits", "late change", "a counter"],
)
def test_column_decides_between_dates_and_numbers(tmp_path, dates, expected):
    assert read_times(tmp_path, dates) == expected


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["03/04/2024", "7 Mar 2024", "31.03.2024"], "'03/04/2024' could have the day or the month first"),
        (["03/04/2024", "31/03/2024", "03/31/2024"], "go both ways"),
        (["31/03/24", "30/02/2024", "2024-07-31 18:00:00 BST", "2024-03-31 13:00 AM"], "4 rows.*whole year"),
    ],
)
def test_ambiguous_or_invalid_date_is_error(tmp_path, dates, message):
    with pytest.raises(InputError, match=message):
        read_times(tmp_path, dates, skip_bad_rows=True)


def test_time_argument_is_read_as_column_is():
    for text in ("20240304", "2024-03-04 07:00 GMT+2"):
        argument = TimeArgument.from_flag("--until", text, ZONE.key)
        assert argument.convert_to_column_units(1.7e12) == 1000 * get_midnight(3, 4)
    assert TimeArgument.from_flag("--until", "20240304").convert_to_column_units(5e7) == 20240304
    assert TimeArgument.from_flag("--until", "20240304T050000Z").seconds == get_midnight(3, 4)
    for text in ("Mon 03/04/2024", "18:00", ""):
        with pytest.raises(InputError, match="--until"):
            TimeArgument.from_flag("--until", text)


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2099, 1, 1)),
    st.integers(-14 * 4, 14 * 4),
    st.sampled_from(["%Y/%m/%d %H:%M:%S.%f%z", "%b %d, %Y %I:%M:%S.%f %p %z", "%d %B %Y %H:%M:%S.%f GMT%z"]),
)
def test_time_converter_inverts_strftime(time, quarter_hours, spelling):
    time = time.replace(tzinfo=timezone(timedelta(minutes=15 * quarter_hours)))
    result = TimeConverter().convert_values(pa.array([time.strftime(spelling)]))
    assert result.values.to_pylist() == pytest.approx([time.timestamp()], abs=1e-5, rel=0)


TOKENS = [
    *"0123456789 -/.:,TZ+",
    "2024",
    "9999",
    "0000",
    "31",
    "Mar",
    "pm",
    "Europe/London",
    "a/b",
    "2024-03-31 ",
]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join), max_size=50))
def test_time_converter_gives_finite_time_or_rejects(texts):
    result = TimeConverter(ZONE.key).convert_values(pa.array(texts, pa.string()))
    is_rejected = np.logical_or.reduce([np.zeros(len(texts), bool), *result.problems.values()])
    assert (np.isfinite(result.values.to_numpy(zero_copy_only=False)) | is_rejected).all()
