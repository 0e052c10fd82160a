"""Times in a column or a flag: numbers, or dates in any usual spelling."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.errors import InputError
from sparkfm.readers.conversion import Conversion, Converter, Statistics, convert_distinct, is_null, try_cast
from sparkfm.readers.layout import match_regex, to_mask

_PROBLEM = "is not a number, or a time like 2024-03-31 18:00+02:00, with the whole year and any zone as an offset"
_YEAR, _MONTH, _DAY = r"((?:19|20)\d\d)", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_DIGITS_YEAR_FIRST = rf"^{_YEAR}{_MONTH}{_DAY}(?:T?(\d\d)(\d\d)(\d\d)?([Z+-].*)?|\.0)?$"
_DIGITS_YEAR_LAST = rf"^([0-3]?\d){_DAY}{_YEAR}$"
_DIGITS = f"{_DIGITS_YEAR_FIRST}|{_DIGITS_YEAR_LAST}"  # A number that may be a date.
_REWRITES = {
    r"[\pZ\t]+": " ",
    _DIGITS_YEAR_FIRST: r"\1-\2-\3 \4:\5:\6\7",
    r" ::$|(:\d\d):($|[Z+-])": r"\1\2",  # What that leaves of a missing time, or of missing seconds.
    _DIGITS_YEAR_LAST: r"\1/\2/\3",
    r"^(\d{4}-\d\d)$": r"\1-01",
    r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ": "",
    r"^(.*) (\d\d?:\d\d:\d\d.*) (\d{4})$": r"\1 \3 \2",  # As `date` prints it.
}
_PATTERN = (
    r"(?i)^(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[ ./-])[ ./-]*"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[ .,/-]+(?P<last>\d{4}|\d\d?)"
    r"(?:(?:,? at |[ ,T]+)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d+)?))?)?"
    r" ?(?:(?P<half>[ap])\.?m\b\.?)? ?"
    # Other abbreviations stand for several zones: BST is British and Bangladeshi.
    r"(?P<zone>Z|UTC|GMT|[EMP]ST|[CE]ET|JST|(?:UTC|GMT)?[+-][\d:]+|[a-z]+/[\w/+-]+)?)?$"
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = [name[:length] for length in (3, 4, 9) for name in _MONTHS.split()]
_ZONE_ALIASES = {"EST": "-05:00", "MST": "-07:00", "PST": "America/Los_Angeles", "JST": "+09:00"}
_MARKS = " ./-"
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def _to_utc(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Convert finite wall-clock seconds in `zone`. An unknown zone gives NaN."""
    zone = _ZONE_ALIASES.get(zone.upper(), zone)
    if offset := re.fullmatch(r"(?i)Z|(?:UTC|GMT)?(?:([+-])([01]?\d)(?::?([0-5]\d))?)?", zone):
        sign, hours, minutes = offset.groups("0")
        return seconds - (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes))
    whole = np.floor(seconds)
    with suppress(pa.ArrowInvalid):
        local = pa.array(whole.astype(np.int64), pa.timestamp("s"))
        instants = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
        return instants.cast(pa.int64()).to_numpy() + (seconds - whole)
    return np.full(len(seconds), np.nan)


def _count_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the days since 1970, or NaN for a date that does not exist."""
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    start, end = (value.astype("datetime64[D]").astype(np.int64) for value in (months, months + 1))
    return np.where(
        (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start), start + day - 1, np.nan
    )


def _parse_field(texts: pa.Array) -> np.ndarray:
    """Return NaN for what is not a number."""
    return pc.if_else(match_regex(texts, r"^\d"), texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _parse_month(texts: pa.Array) -> np.ndarray:
    indices = pc.index_in(pc.ascii_lower(texts), pa.array(_MONTH_NAMES)).fill_null(-1).to_numpy()
    return np.where(indices >= 0, indices % 12 + 1, _parse_field(texts))


def _parse_clock(fields: dict[str, pa.Array]) -> np.ndarray:
    """Return the seconds since midnight, or NaN for a time that does not exist."""
    hour, minute, second = (_parse_field(fields[name]) for name in ("hour", "minute", "second"))
    has_half, is_afternoon = match_regex(fields["half"], "."), match_regex(fields["half"], "[pP]")
    is_invalid = (hour > np.where(has_half, 12, 23)) | (minute >= 60) | (second >= 60)
    hour = np.where(has_half, hour % 12 + 12 * is_afternoon, hour)
    seconds = 3600 * np.nan_to_num(hour) + 60 * np.nan_to_num(minute) + np.nan_to_num(second)
    return np.where(is_invalid, np.nan, seconds)


@dataclass(frozen=True)
class TimeConverter(Converter):
    """Gives float64: seconds since 1970 for dates, and numbers as they are."""

    time_zone: str = "UTC"
    has_numbers: bool = False  # Then 20240331 is a number too.
    month_first_marks: str = ""  # The dates with these separators have the month before the day.

    def apply_statistics(self, counts: Counter[str]) -> "TimeConverter":
        marks = [mark for mark in _MARKS if counts[f"month_first{mark}"]]
        return replace(self, has_numbers=bool(counts["number"]), month_first_marks="".join(marks))

    def find_ambiguity(self, statistics: Statistics) -> str | None:
        counts = statistics.counts
        for mark in _MARKS if not self.has_numbers else "":
            is_month_first = bool(counts[f"month_first{mark}"])
            is_day_first = bool(counts[f"day_first{mark}"]) or (mark == "." and not is_month_first)
            if counts[f"ambiguous{mark}"] and is_day_first == is_month_first:
                return (
                    f"{statistics.examples[f'ambiguous{mark}']!r} could have the day or the month first, and "
                    f"{'other dates go both ways' if is_day_first else 'no other date tells'}. "
                    "Put the year first, as in 2024-03-31."
                )
        return None

    def convert_values(self, values: pa.Array) -> Conversion:
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("s"), safe=False)
        if pa.types.is_timestamp(values.type):
            return self._convert_timestamps(values)
        if pa.types.is_nested(values.type):
            return Conversion(pa.nulls(len(values), pa.float64()), {_PROBLEM: np.ones(len(values), bool)})
        is_text = values.type == pa.string()
        numbers = try_cast(values, pa.float64()) if is_text else values.cast(pa.float64(), safe=False)
        if numbers is not None and self.has_numbers:
            is_invalid = ~np.isfinite(numbers.to_numpy(zero_copy_only=False))
            return Conversion(numbers, {_PROBLEM: is_invalid}, {"number": 1})  # The decision is final.
        if is_text and numbers is None:
            for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):  # ISO 8601
                if (timestamps := try_cast(values, timestamp_type)) is not None:
                    return self._convert_timestamps(timestamps)
        return convert_distinct(values.cast(pa.string()), self._convert_texts)

    def _convert_timestamps(self, values: pa.Array) -> Conversion:
        seconds = values.cast(pa.int64()).fill_null(0).to_numpy() / _UNITS_PER_SECOND[values.type.unit]
        seconds = seconds if values.type.tz else _to_utc(seconds, self.time_zone)
        return Conversion(pa.array(seconds), {_PROBLEM: is_null(values) | np.isnan(seconds)})

    def _convert_texts(self, texts: pa.Array) -> Conversion:
        texts = pc.utf8_trim_whitespace(texts)
        is_grouped = match_regex(texts, r"^\d{1,3}([,.\pZ]\d{3}){2,}$")
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, r"\D", ""), texts)
        is_number = match_regex(texts, r"^[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?$")
        is_non_date_number = is_number & ~match_regex(texts, _DIGITS)
        has_numbers = self.has_numbers or is_non_date_number.any()
        numbers = pc.replace_substring(pc.if_else(is_number, texts, None), ",", ".")
        numbers = pc.utf8_ltrim(numbers, "+").cast(pa.float64())
        texts = pc.if_else(is_number & has_numbers, "", texts)
        for pattern, replacement in _REWRITES.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        match = pc.extract_regex(texts, _PATTERN)
        fields = {f.name: array.fill_null("") for f, array in zip(match.type, match.flatten(), strict=True)}
        first, middle, last = (_parse_field(fields[name]) for name in ("first", "middle", "last"))
        first_month, middle_month = _parse_month(fields["first"]), _parse_month(fields["middle"])
        first_year = np.where(match_regex(fields["first"], r"\d{4}"), first, np.nan)
        last_year = np.where(match_regex(fields["last"], r"\d{4}"), last, np.nan)
        day_first, month_first = (
            _count_days(last_year, middle_month, first),
            _count_days(last_year, first_month, middle),
        )
        is_numeric, marks = ~np.isnan(first + middle), fields["mark"]
        observations: dict[str, np.ndarray | int] = {"number": is_non_date_number}
        for mark in _MARKS:
            has_mark = is_numeric & to_mask(pc.equal(marks, mark))
            observations[f"day_first{mark}"] = has_mark & np.isnan(month_first) & ~np.isnan(day_first)
            observations[f"month_first{mark}"] = has_mark & np.isnan(day_first) & ~np.isnan(month_first)
            observations[f"ambiguous{mark}"] = has_mark & (np.abs(day_first - month_first) > 0)
        prefers_month = to_mask(pc.is_in(marks, pa.array(list(self.month_first_marks), pa.string())))
        days = np.where(np.isnan(day_first) | (prefers_month & ~np.isnan(month_first)), month_first, day_first)
        days = np.where(np.isnan(first_year), days, _count_days(first_year, middle_month, last))
        seconds, zones = 86400 * days + _parse_clock(fields), fields["zone"].dictionary_encode()
        for index, zone in enumerate(zones.dictionary.to_pylist()):
            selected = (zones.indices.to_numpy() == index) & ~np.isnan(seconds)
            seconds[selected] = _to_utc(seconds[selected], zone or self.time_zone)
        seconds = np.where(is_number & has_numbers, numbers.to_numpy(zero_copy_only=False), seconds)
        return Conversion(pa.array(seconds), {_PROBLEM: ~np.isfinite(seconds)}, observations)


@dataclass(frozen=True)
class TimeArgument:
    """A flag's value as a date, in seconds, and as a number in the column's own units. 20240331 is both."""

    flag: str
    text: str
    seconds: float | None
    number: float | None

    @classmethod
    def from_flag(cls, flag: str, text: str, time_zone: str = "UTC") -> "TimeArgument":
        """Read `text`, the value of `flag`, as a column's dates are read in `time_zone`."""
        number = float(text) if re.fullmatch(r"\d+(\.\d*)?", text) else None
        if number is not None and not re.match(_DIGITS, text):
            return cls(flag, text, None, number)
        converter = TimeConverter(time_zone)
        result = converter.convert_values(pa.array([text]))
        statistics = Statistics(Counter(result.observations.keys()), dict.fromkeys(result.observations, text))
        ambiguity = converter.find_ambiguity(statistics)
        is_invalid = ambiguity or any(mask.any() for mask in result.problems.values())
        if is_invalid and number is None:
            raise InputError(f"{flag} {ambiguity or f'{text!r} {_PROBLEM}.'}")
        return cls(flag, text, None if is_invalid else result.values[0].as_py(), number)

    def convert_to_column_units(self, latest: float) -> float:
        """Return the time for a column of seconds to nanoseconds since 1970, whose maximum is `latest`."""
        if self.seconds is not None:
            for units_per_second in _UNITS_PER_SECOND.values():
                if 1e8 <= latest / units_per_second < 1e10:
                    return self.seconds * units_per_second
        if self.number is None:
            raise InputError(
                f"{self.flag} {self.text!r} is a date, but the time column does not hold epoch timestamps "
                f"(max={latest:g}). Pass a number."
            )
        return self.number
