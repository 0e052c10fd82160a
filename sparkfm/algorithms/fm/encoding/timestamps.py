"""Dates, timestamps and ISO 8601 text as microseconds of local time since 1970."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.fm.encoding.spec import TIME_VALUE_TYPES, FieldSpec
from sparkfm.errors import InputError

#: What the CSV readers of pandas, Arrow and Spark parse as a date or a timestamp.
TIME_PATTERN = (
    r"^(?P<year>\d{4})-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>0[1-9]|[12]\d|3[01])"
    r"(?:[T ](?P<hour>[01]\d|2[0-3])(?::(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:\.(?P<fraction>\d+))?)?)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<zoneHour>\d\d):?(?P<zoneMinute>\d\d)?)?)?)?$"
)
#: The subset of times with a zone or an offset.
ZONED_TIME_PATTERN = r"^\d{4}-\d\d-\d\d[T ][\d:.]+ ?(?:Z|UTC|[+-][\d:]+)$"
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")
_PANDAS_LIMIT = 9 * 10**15  # microseconds; pandas 1.5 stores nanoseconds in 64 bits


def is_time_type(data_type: pa.DataType) -> bool:
    return pa.types.is_date(data_type) or pa.types.is_timestamp(data_type)


def to_epoch_microseconds(times: pa.Array) -> pa.Array:
    return times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False).cast(pa.int64())


def to_local_microseconds(spec: FieldSpec, times: pa.Array) -> pa.Array:
    """Convert a date or timestamp array. Values without a zone are already local times."""
    microseconds, zone = to_epoch_microseconds(times), getattr(times.type, "tz", None)
    if zone is None:
        return microseconds
    if not spec.has_time_zone:
        raise _create_zone_error(spec, f"is of type {times.type}")
    return pc.add(microseconds, _get_utc_offsets(spec, microseconds.fill_null(0).to_numpy()))


def parse_times(spec: FieldSpec, texts: pa.Array) -> tuple[pa.Array, bool]:
    """Return local microseconds, null where a text is no time, and whether any text has a UTC offset."""
    groups = pc.extract_regex(texts, TIME_PATTERN)
    parts = {member.name: values.fill_null("") for member, values in zip(groups.type, groups.flatten(), strict=True)}

    def parse_integers(name: str) -> np.ndarray:
        return pc.utf8_lpad(parts[name], 1, "0").cast(pa.int64()).to_numpy()

    def is_equal(name: str, value: str) -> np.ndarray:
        return pc.equal(parts[name], value).to_numpy(zero_copy_only=False)

    parts["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], 6, "0"), 0, 6)
    months = ((parse_integers("year") - 1970) * 12 + parse_integers("month") - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + np.maximum(parse_integers("day") - 1, 0)
    is_valid = ~is_equal("year", "") & (days.astype("datetime64[M]") == months)
    offsets = (60 * parse_integers("zoneHour") + parse_integers("zoneMinute")) * (1 - 2 * is_equal("sign", "-"))
    minutes = (24 * days.astype(np.int64) + parse_integers("hour")) * 60 + parse_integers("minute") - offsets
    microseconds = (60 * minutes + parse_integers("second")) * 10**6 + parse_integers("fraction")
    has_zone = is_valid & ~is_equal("zone", "")
    if has_zone.any():
        if not spec.has_time_zone and spec.value_type in TIME_VALUE_TYPES:
            raise _create_zone_error(spec, f"contains {texts[int(has_zone.argmax())].as_py()!r}")
        microseconds[has_zone] += _get_utc_offsets(spec, microseconds[has_zone])
    return pa.array(microseconds, mask=~is_valid), bool(has_zone.any())


def _get_utc_offsets(spec: FieldSpec, microseconds: np.ndarray) -> np.ndarray:
    """Return the offset of `spec.time_zone` at each instant, in microseconds."""
    if spec.time_zone in _UTC_NAMES:
        return np.zeros_like(microseconds)
    zone = spec.time_zone
    if offset := re.fullmatch(r"(?:GMT|UTC|UT)?([+-])(\d\d?):?(\d\d)?", zone):  # Java's spellings
        zone = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
    clipped = np.clip(microseconds, -_PANDAS_LIMIT, _PANDAS_LIMIT)
    try:
        local = pd.DatetimeIndex((clipped * 1000).view("datetime64[ns]"), tz="UTC").tz_convert(zone)
    except KeyError as error:
        raise InputError(
            f"The time zone {zone!r} of column {spec.column!r} is unknown. Use a region id such as "
            "America/Los_Angeles, in Spark as spark.sql.session.timeZone."
        ) from error
    return local.tz_localize(None).asi8 // 1000 - clipped


def _create_zone_error(spec: FieldSpec, description: str) -> InputError:
    """No zone is correct to assume: Spark reads such a column in the session's zone, which a scorer cannot know."""
    return InputError(
        f"Column {spec.column!r} had no time zone in training, but now {description}. Convert it to local times "
        "without a zone, for example with Series.dt.tz_localize(None) or a cast to timestamp_ntz."
    )
