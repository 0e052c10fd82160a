"""Numbers, whose decimal mark each column decides for itself; features; and booleans."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.readers.conversion import (
    Conversion,
    Converter,
    Statistics,
    convert_distinct,
    is_missing,
    is_null,
    try_cast,
)
from sparkfm.readers.layout import get_string_buffers, match_regex, to_mask

_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = r"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"  # A decimal, or an integer with a thousands separator.
_DECIMAL = r"^[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d{{1,4}})?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?$"
_BLANKS = r" '\x{a0}\x{202f}\x{2019}"
_CURRENCIES = "$€£¥₹"
_NUMBERS_PER_TYPO = 20
#: Neither these missing values nor these results of a failed calculation make a column categorical.
_MISSING_NUMBER = r"^(\?|--?|\.)$"
_NONFINITE_NUMBER = r"(?i)^([-+]?inf(inity)?|-nan|#(DIV/0|NUM|REF|VALUE)!)$"
_NOT_A_NUMBER = "is not a finite number"
#: Spreadsheets' number formats: a currency or percent sign, and negatives as (5) or 5-.
_REWRITES = {
    "\u2212": "-",
    rf"^([-(]?)[{_CURRENCIES}]\pZ?(-?[\d.,])": r"\1\2",
    rf"(\d)\pZ?[{_CURRENCIES}%](\)?)$": r"\1\2",
    r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$": r"-\1\2",
}


@dataclass(frozen=True)
class NumberConverter(Converter):
    """Gives float64. A value such as 3,7 or 1,234.5 is unambiguous; the column's other values resolve 1,234."""

    allows_missing: bool = False
    decimal: str | None = None  # As the user or the format states it.
    separator: str | None = None
    #: The marks that, in a value such as 1.234, are a decimal mark, and a thousands separator.
    decimal_marks: str = "."
    group_marks: str = ""

    def apply_statistics(self, counts: Counter[str]) -> "NumberConverter":
        if self.decimal:
            return replace(self, decimal_marks=self.decimal, group_marks=_OTHER_MARK[self.decimal])
        marks = [mark for mark in ".," if counts[f"decimal{mark}"] or counts[f"grouped{mark}"]]
        decimal_marks = group_marks = ""
        if len(marks) == 1:
            # Beside 3.5, a single 1,234 is as likely a typing error as a thousand.
            decimal_marks, group_marks = marks[0], _OTHER_MARK[marks[0]] * bool(counts[f"grouped{marks[0]}"])
        elif not marks:
            # Where the decimal mark is a comma, spreadsheets separate the fields by semicolons.
            decimal_marks = "." * (self.separator != ";" or not counts["ambiguous."])
            decimal_marks *= not counts["ambiguous,"] or self.separator == ","
        if self.separator == "," and "," not in marks and counts["ambiguous,"] > 1 and counts["hundreds"]:
            group_marks = ","
        return replace(self, decimal_marks=decimal_marks, group_marks=group_marks)

    def find_ambiguity(self, statistics: Statistics) -> str | None:
        if len(amounts := [statistics.examples[sign] for sign in _CURRENCIES if statistics.counts[sign]]) > 1:
            return f"{amounts[0]!r} and {amounts[1]!r} are in different currencies. Convert them to one."
        if any(statistics.counts[form + mark] for form in ("decimal", "grouped") for mark in ".,"):
            return None  # The ambiguous values are exceptions, and are rejected as rows.
        for mark in ",.":
            if statistics.counts[f"ambiguous{mark}"] and mark not in self.decimal_marks + self.group_marks:
                return (
                    f"{statistics.examples.get(f'ambiguous{mark}')!r} may have a decimal mark or a thousands "
                    "separator, and no other value tells. Pass --decimal . or --decimal ,"
                )
        return None

    def convert_values(self, values: pa.Array) -> Conversion:
        if values.type == pa.string():
            return self._convert_unformatted(values) or convert_distinct(values, self._convert_texts)
        checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        if not any(check(values.type) for check in checks):
            return Conversion(pa.nulls(len(values), pa.float64()), {_NOT_A_NUMBER: np.ones(len(values), bool)})
        values = values.cast(pa.float64(), safe=False)
        numbers = values.to_numpy(zero_copy_only=False)
        is_invalid = np.isinf(numbers) if self.allows_missing else ~np.isfinite(numbers)
        return Conversion(pa.array(numbers, from_pandas=True), {_NOT_A_NUMBER: is_invalid})

    def _convert_unformatted(self, texts: pa.Array) -> Conversion | None:
        """Convert without regular expressions, if every value is a finite number with a decimal point."""
        if "." not in self.decimal_marks or (values := try_cast(texts, pa.float64())) is None:
            return None
        if (texts.null_count and not self.allows_missing) or pc.all(pc.is_finite(values)).as_py() is False:
            return None
        data, offsets = get_string_buffers(texts)
        point_count, lengths = np.count_nonzero(data[offsets[0] : offsets[-1]] == ord(".")), np.diff(offsets)
        is_ambiguous = (lengths > 4) & (lengths <= 8)
        if is_ambiguous.any():
            is_ambiguous &= data.take(offsets[1:] - 4, mode="clip") == ord(".")
            is_ambiguous[is_ambiguous] = match_regex(pc.filter(texts, is_ambiguous), _AMBIGUOUS.format(mark="."))
        numbers = np.abs(values.to_numpy(zero_copy_only=False))
        observations: dict[str, np.ndarray | int] = {
            "ambiguous.": is_ambiguous,
            "decimal.": int(point_count - np.count_nonzero(is_ambiguous)),
            "hundreds": int(np.count_nonzero((numbers >= 100) & (numbers < 1000))),
            "number": len(texts) - texts.null_count,
        }
        return Conversion(values, observations=observations)

    def _convert_texts(self, raw_texts: pa.Array) -> Conversion:
        texts = pc.utf8_trim_whitespace(raw_texts)
        for pattern, replacement in _REWRITES.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        is_spaced = match_regex(texts, _GROUPED.format(group=_BLANKS, mark=".,"))
        texts = pc.if_else(is_spaced, pc.replace_substring_regex(texts, f"[{_BLANKS}]", ""), texts)
        numbers, is_number = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
        is_ambiguous = {mark: match_regex(texts, _AMBIGUOUS.format(mark=mark)) for mark in ".,"}
        observations: dict[str, np.ndarray | int] = {f"ambiguous{m}": mask for m, mask in is_ambiguous.items()}
        for mark, group in _OTHER_MARK.items():
            is_decimal = match_regex(texts, _DECIMAL.format(mark=mark))
            is_grouped = match_regex(texts, _GROUPED.format(group=group, mark=mark))
            is_number |= is_decimal | is_grouped
            has_mark = to_mask(pc.match_substring(texts, mark))
            observations[f"decimal{mark}"] = is_decimal & has_mark & ~is_ambiguous[mark]
            observations[f"grouped{mark}"] = is_grouped & ~is_ambiguous[group]
            is_valid = is_decimal & (~is_ambiguous[mark] | (mark in self.decimal_marks))
            is_valid |= is_grouped & (~is_ambiguous[group] | (group in self.group_marks))
            normalized = pc.replace_substring(pc.replace_substring(pc.filter(texts, is_valid), group, ""), mark, ".")
            numbers[is_valid] = pc.utf8_ltrim(normalized, "+").cast(pa.float64()).to_numpy()
        is_absent = is_missing(texts) | match_regex(texts, _MISSING_NUMBER)
        is_unresolved = is_number & np.isnan(numbers)
        observations["hundreds"] = match_regex(texts, r"^[-+]?[1-9]\d\d(\.\d*)?$")
        observations |= {"number": is_number, "word": ~(is_number | is_absent | match_regex(texts, _NONFINITE_NUMBER))}
        observations |= {sign: is_number & to_mask(pc.match_substring(raw_texts, sign)) for sign in _CURRENCIES}
        numbers[to_mask(pc.match_substring(raw_texts, "%"))] /= 100
        numbers = np.where(np.isinf(numbers), np.nan, self._add_booleans(texts, numbers))
        problems = {
            "may have a decimal mark or a thousands separator (see --decimal)": is_unresolved,
            _NOT_A_NUMBER: np.isnan(numbers) & ~(is_absent & self.allows_missing),
        }
        return Conversion(pa.array(numbers, from_pandas=True), problems, observations)

    def _add_booleans(self, texts: pa.Array, numbers: np.ndarray) -> np.ndarray:
        indices = pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"])).fill_null(-1).to_numpy()
        return np.where(indices >= 0, indices, numbers)


@dataclass(frozen=True)
class FeatureConverter(Converter):
    """Text becomes int64 or float64 if nearly all its values are numbers, and otherwise stays text."""

    numbers: NumberConverter
    is_text: bool = False
    is_integer: bool = False

    def apply_statistics(self, counts: Counter[str]) -> "FeatureConverter":
        # A few typing errors must not turn numbers into categories. A long or zero-padded integer is an id.
        if counts["word"] > counts["number"] / _NUMBERS_PER_TYPO or counts["long_integer"] or counts["zero_padded"]:
            return replace(self, is_text=True, is_integer=False)
        numbers = self.numbers.apply_statistics(counts)
        has_fraction = counts["fraction"] or any(counts[f"fraction{mark}"] for mark in numbers.decimal_marks)
        return FeatureConverter(numbers, False, bool(counts["number"]) and not has_fraction)

    def find_ambiguity(self, statistics: Statistics) -> str | None:
        return None if self.is_text else self.numbers.find_ambiguity(statistics)

    def convert_values(self, values: pa.Array) -> Conversion:
        if values.type != pa.string():
            return Conversion(values)
        result = self.numbers.convert_values(values)
        numbers, observations = result.values.fill_null(0.0).to_numpy(), result.observations
        is_large = np.abs(numbers) >= 2**53
        is_fraction = (np.floor(numbers) != numbers) | is_large
        for mark in ".,":  # These are fractions or not, depending on the decision.
            if np.any(is_ambiguous := observations.get(f"ambiguous{mark}", False)):
                observations[f"fraction{mark}"] = is_ambiguous & ~match_regex(values, "000$")
                is_fraction &= ~is_ambiguous
        observations["fraction"] = is_fraction
        if is_large.any():
            observations["long_integer"] = is_large & match_regex(values, r"^-?\d+$")
        data, offsets = get_string_buffers(values)
        is_padded = (data.take(offsets[:-1], mode="clip") == ord("0")) & (np.diff(offsets) > 1) & ~is_fraction
        is_padded[is_padded] = match_regex(pc.filter(values, is_padded), r"^0\d+$")
        observations["zero_padded"] = is_padded
        if self.is_text:
            return Conversion(values, observations=observations)
        hint = ", as nearly all its values are (if they are names, use --categorical-cols)"
        problems = {name + hint * (name == _NOT_A_NUMBER): mask for name, mask in result.problems.items()}
        converted = result.values.cast(pa.int64(), safe=False) if self.is_integer else result.values
        return Conversion(converted, problems, observations)


@dataclass(frozen=True)
class BooleanConverter(Converter):
    def convert_values(self, values: pa.Array) -> Conversion:
        texts = pc.ascii_lower(values.cast(pa.string()))
        is_true = match_regex(texts, r"^(t|true|y|yes|1|1\.0)$")
        is_invalid = is_null(values) | ~(is_true | match_regex(texts, r"^(f|false|n|no|0|0\.0)$"))
        return Conversion(pa.array(is_true), {"is not true or false": is_invalid})


@dataclass(frozen=True)
class SparseConverter(Converter):
    """Shifts the indices of libsvm rows to start at 0. They start at 1, unless some row has an index 0."""

    required_base: int | None = None
    base: int = 1

    def apply_statistics(self, counts: Counter[str]) -> "SparseConverter":
        return replace(self, base=int(not counts["zero"]) if self.required_base is None else self.required_base)

    def convert_values(self, values: pa.Array) -> Conversion:
        lists = values.field("indices")
        offsets, indices = lists.offsets.to_numpy(), lists.values.to_numpy()
        has_zero = np.zeros(len(values), bool)
        has_zero[np.searchsorted(offsets, np.flatnonzero(indices == 0), "right") - 1] = True
        shifted = pa.ListArray.from_arrays(lists.offsets, indices - self.base)
        features = pa.StructArray.from_arrays([shifted, values.field("values")], fields=list(values.type))
        problems = {"has index 0, but the indices start at 1 (see --index-base)": has_zero} if self.base else {}
        return Conversion(features, problems, {"zero": has_zero})
