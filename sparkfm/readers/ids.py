"""User, item and vertex ids. Distinct ids stay distinct, and an id that has lost digits is rejected."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.readers.conversion import Conversion, Converter, convert_distinct, is_missing, is_null, try_cast
from sparkfm.readers.layout import get_string_buffers, match_regex, to_mask

_ERROR_VALUE = r"^(#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)|-?(?i:inf|infinity)|```\w*)$"
_ROUNDED = "is an id whose last digits were lost in a floating-point number (export the ids as text)"


def _parse_canonical_integers(texts: pa.Array) -> pa.Array | None:
    """Return None unless every text is a 64-bit integer as `str` writes it."""
    if texts.null_count or (integers := try_cast(texts, pa.int64())) is None:
        return None
    data, offsets = get_string_buffers(texts)
    suspects = np.flatnonzero(data.take(offsets[:-1], mode="clip") <= ord("0"))  # Such as 007, -0 and 0x1F.
    is_same = pc.equal(integers.take(suspects).cast(pa.string()), texts.take(suspects))
    return integers if to_mask(is_same).all() else None


@dataclass(frozen=True)
class IdConverter(Converter):
    """Ids in text are integers if all are written as such, and otherwise strings, so `007` stays `007`."""

    required_type: pa.DataType | None = None  # int64 or string, to match a model's ids.
    is_typed: bool = False  # The format states that the ids are strings.
    has_words: bool = False  # Then "NULL" is a name. Among numbers it is a missing id, and 7.0 is 7.
    is_integer: bool = True

    def apply_statistics(self, counts: Counter[str]) -> "IdConverter":
        has_words = bool(counts["word"] or (counts["near_number"] and not counts["number"]))
        if self.required_type == pa.int64():
            return self
        is_integer = not (has_words or counts["irregular_number"] or self.required_type)
        return replace(self, has_words=has_words, is_integer=is_integer)

    def convert_values(self, values: pa.Array) -> Conversion:
        if values.type == pa.string() and self.is_typed and self.required_type != pa.int64():
            return Conversion(values, {"is not an id": is_null(values)})
        if values.type != pa.string():
            return self._convert_numbers(values)
        if (integers := _parse_canonical_integers(values)) is not None:
            return Conversion(integers if self.is_integer else values, observations={"number": len(values)})
        return convert_distinct(values, self._convert_texts)

    def _convert_numbers(self, values: pa.Array) -> Conversion:
        problems = {"is not an id": is_null(values)}
        if pa.types.is_floating(values.type):
            numbers = values.to_numpy(zero_copy_only=False)
            problems["is not an id"] = ~(np.isfinite(numbers) & (np.floor(numbers) == numbers))
            problems[_ROUNDED] = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
            values = pa.array(np.where(problems["is not an id"] | problems[_ROUNDED], 0, numbers).astype(np.int64))
        elif values.type == pa.uint64() or pa.types.is_decimal(values.type):  # These may exceed int64.
            texts = pc.replace_substring_regex(values.cast(pa.string()), r"\.0+$", "")
            return replace(self, is_typed=False).convert_values(texts)
        elif pa.types.is_unsigned_integer(values.type):
            values = values.cast(pa.int64())
        is_cast = self.required_type is not None and pa.types.is_integer(values.type)
        return Conversion(values.cast(self.required_type) if is_cast else values, problems)

    def _convert_texts(self, texts: pa.Array) -> Conversion:
        # pandas writes an integer column that once had a null as 7.0.
        digits = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
        if (is_short := match_regex(texts, r"^\de\+0\d$")).any():  # R writes 100000 as 1e+05.
            expanded = pc.if_else(is_short, texts, None).cast(pa.float64()).cast(pa.int64()).cast(pa.string())
            digits = pc.coalesce(expanded, digits)
        is_number = match_regex(digits, r"^[-+]?\d+([.,]\d+)?$")
        is_rounded = match_regex(texts, r"(?i)^-?\d([.,]\d+)?e\+\d+$") & ~is_short
        is_absent = is_missing(texts) | match_regex(texts, _ERROR_VALUE)
        # Among numbers, #7 may be a row that is commented out, and digits of another script a typing error.
        is_near_number = match_regex(texts, r"^#?\p{Nd}+$") & ~is_number
        fits = match_regex(digits, r"^[-+]?\d{1,19}$")
        decimals = pc.if_else(fits, digits, "0").cast(pa.decimal128(19))
        limits = (pa.scalar(limit, pa.decimal128(19)) for limit in (-(2**63), 2**63 - 1))
        fits &= to_mask(pc.and_(pc.greater_equal(decimals, next(limits)), pc.less_equal(decimals, next(limits))))
        integers = decimals.cast(pa.int64(), safe=False)
        is_rounded |= match_regex(texts, r"^-?\d{16,}\.0$") & ~(fits & (np.abs(integers.to_numpy()) < 2**53))
        is_canonical = fits & to_mask(pc.equal(integers.cast(pa.string()), digits))
        observations: dict[str, np.ndarray | int] = {
            "word": ~(is_number | is_rounded | is_absent | is_near_number),
            "number": is_number,
            "irregular_number": is_number & ~is_canonical & ~is_rounded,
            "near_number": is_near_number,
        }
        is_invalid = match_regex(texts, r"^$|[\r\n]") if self.has_words else is_absent | is_near_number
        problems = {_ROUNDED: is_rounded, "is not an id": is_invalid}
        if self.required_type == pa.int64():
            problems["is not an integer, as the model's ids are"] = ~fits
        values = integers if self.is_integer else texts if self.has_words else digits
        return Conversion(values, problems, observations)
