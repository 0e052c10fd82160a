"""One canonical form for a value, independent of the type or format that a reader produced.

A category's key is the hash of its canonical text. Non-canonical numeric text, such as "007" or "1.10", has a
separate key, since it may be an id. Its *numeric key* is that of the number, and is used for the lookup if a reader
has parsed the column as numbers. Composed and decomposed spellings of a Unicode character are one text.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.fm.encoding.spec import TIME_VALUE_TYPES, FieldSpec
from sparkfm.algorithms.fm.encoding.timestamps import (
    is_time_type,
    parse_times,
    to_epoch_microseconds,
    to_local_microseconds,
)
from sparkfm.data.arrow import is_exact_int64
from sparkfm.data.hashing import get_string_buffers, hash_ids
from sparkfm.errors import InputError
from sparkfm.kernels import fm_encoding, text_shapes

#: The strings that pandas.read_csv reads as null. Spark and Arrow keep them as text.
NULL_TEXTS = (
    *("", "NA", "N/A", "n/a", "<NA>", "#N/A", "#N/A N/A", "#NA", "NULL", "null", "None"),
    *("NaN", "-NaN", "nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
#: In lower case, the strings that are null among numbers or times.
MISSING_NUMBER_TEXTS = sorted({*map(str.lower, NULL_TEXTS), "\\n", "nat"})
NUMBER_PATTERN = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"
#: By bit width, the magnitude from which neighboring integers are the same float.
EXACT_INTEGER_LIMITS = {32: 2.0**24, 64: 2.0**53}
#: Text of this form that is no valid month, such as the season "2012-13", is a category rather than an error.
YEAR_MONTH_PATTERN = r"^\d{4}-\d\d$"
_TIME_OF_DAY_PATTERN = r"^\d\d?:\d\d(?::\d\d(?:\.\d+)?)?$"
_HEX_PATTERN = r"^0[xX][\da-fA-F]{1,16}$"  # Arrow's CSV reader parses these as integers.
_FIRST_NON_ASCII_BYTE = 0x80
_NULL_TEXT, _TIME_PREFIX = "\0null", "\0time"
_SYNONYMS = {
    **dict.fromkeys(NULL_TEXTS, _NULL_TEXT),
    # pandas and Spark parse booleans in any letter case.
    **{
        "".join(letters): digit
        for word, digit in (("true", "1"), ("false", "0"))
        for letters in product(*zip(word, word.upper(), strict=True))
    },
}


class CategoryKeys(NamedTuple):
    """The keys of a column's values, and which types of value occur."""

    keys: np.ndarray
    has_times: bool = False
    has_time_zone: bool = False
    has_other_values: bool = False
    has_times_of_day: bool = False


def is_text_type(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def is_number_type(data_type: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(check(data_type) for check in checks)


def hash_verbatim(column: pa.Array) -> np.ndarray:
    """Return the keys of encoding version 1."""
    if is_time_type(column.type):
        column = to_epoch_microseconds(column)
    if pa.types.is_floating(column.type):
        column = _format_floats(column)
    texts = column.cast(pa.large_string())
    if pa.types.is_decimal(column.type):  # 7.00 is 7, and 7.50 is 7.5.
        texts = pc.replace_substring_regex(texts, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    return _hash_texts(texts)


def hash_categories(spec: FieldSpec, column: pa.Array) -> CategoryKeys:
    """Return the keys of encoding version 2."""
    if column.null_count == len(column):  # The reader's type for such a column is arbitrary.
        return CategoryKeys(_hash_texts(pa.nulls(len(column), pa.string())))
    if spec.value_type == "time_of_day" and pa.types.is_timestamp(column.type):  # Spark's reader adds today's date.
        column = to_local_microseconds(spec, column).cast(pa.timestamp("us")).cast(pa.time64("us"))
    if is_time_type(column.type):
        if spec.value_type not in TIME_VALUE_TYPES:
            raise _create_type_error(spec, column)
        return CategoryKeys(_hash_times(to_local_microseconds(spec, column)), has_times=True)
    if not is_number_type(column.type):
        return _hash_strings(spec, column if is_text_type(column.type) else column.cast(pa.large_string()))
    if spec.value_type == "time":
        raise _create_type_error(spec, column)
    return CategoryKeys(_hash_texts(_format_numbers(spec, column)), has_other_values=True)


def compute_numeric_keys(column: pa.Array, keys: np.ndarray) -> np.ndarray:
    """Return the values' `keys`, with the number's key wherever a string spells a number."""
    if not is_text_type(column.type):
        return keys
    texts, numeric_keys = column.fill_null(_NULL_TEXT), keys.copy()
    shapes = text_shapes.classify_strings(*get_string_buffers(texts))
    if len(rows := np.flatnonzero((shapes == text_shapes.NUMBER) | (shapes == text_shapes.WHOLE_FLOAT))):
        distinct, codes = _find_distinct_texts(texts, rows)
        numeric_keys[rows] = _hash_texts(_normalize_number_texts(distinct))[codes]
    return numeric_keys


def convert_to_numbers(spec: FieldSpec, column: pa.Array) -> pa.Array:
    """Return a number field's column as a type that casts to float64."""
    if spec.version == 1:
        return to_epoch_microseconds(column) if is_time_type(column.type) else column
    if column.null_count == len(column):  # The reader's type for such a column is arbitrary.
        return pa.nulls(len(column), pa.float64())
    if is_text_type(column.type):
        return _parse_numbers(spec, column)
    if not (is_time_type if spec.value_type == "time" else is_number_type)(column.type):
        raise _create_type_error(spec, column)
    return to_local_microseconds(spec, column) if is_time_type(column.type) else column


def _create_type_error(spec: FieldSpec, column: pa.Array) -> InputError:
    expected = {"number": "numbers", "time": "dates or timestamps"}.get(spec.value_type, "text")
    return InputError(
        f"Column {spec.column!r} contained {expected} in training, but now contains the {column.type} value "
        f"{column.drop_null()[0].as_py()!r}. Convert it to {expected}, as in training."
    )


def _hash_texts(texts: pa.Array) -> np.ndarray:
    texts = texts if is_text_type(texts.type) else texts.cast(pa.large_string())
    return hash_ids(texts.fill_null(_NULL_TEXT) if texts.null_count else texts).view(np.int64)


def _hash_times(microseconds: pa.Array) -> np.ndarray:
    return _hash_texts(pc.binary_join_element_wise(_TIME_PREFIX, microseconds.cast(pa.string()), ""))


def _format_floats(column: pa.Array) -> pa.Array:
    """Format floats, and integral ones as integers: pandas reads 7 as 7.0 in a column with nulls."""
    column = pc.if_else(pc.is_nan(column), None, column.cast(pa.float64()))
    integers = pc.if_else(is_exact_int64(column), column, None).cast(pa.int64())
    fractions = pc.if_else(integers.is_null(), column, None)
    return pc.coalesce(integers.cast(pa.string()), fractions.cast(pa.string()))


def _format_numbers(spec: FieldSpec, column: pa.Array) -> pa.Array:
    if pa.types.is_decimal(column.type):
        return _normalize_number_texts(column.cast(pa.string()))
    if not pa.types.is_floating(column.type):
        return column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
    inexact = column.filter(pc.greater_equal(pc.abs(column), EXACT_INTEGER_LIMITS[column.type.bit_width]))
    if len(inexact):
        raise InputError(
            f"Column {spec.column!r} contains ids or categories as {column.type} values such as "
            f"{inexact[0].as_py():g}, which are too large to be exact. "
            "Read the column as strings or 64-bit integers."
        )
    # The shortest decimal form of the float32 0.1 is 0.1, whereas widening gives 0.10000000149.
    return _format_floats(column.cast(pa.string()).cast(pa.float64()) if column.type == "float" else column)


def _filter_matching(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _parse_floats(texts: pa.Array) -> pa.Array:
    """Return null where a text is no number."""
    return pc.utf8_ltrim(_filter_matching(texts, NUMBER_PATTERN), "+").cast(pa.float64())


def _normalize_number_texts(texts: pa.Array) -> pa.Array:
    """Format numeric texts like the corresponding typed values. Other texts are unchanged."""
    texts = pc.coalesce(_filter_matching(texts, _HEX_PATTERN).cast(pa.int64()).cast(pa.string()), texts)
    trimmed, integer_pattern = pc.utf8_trim_whitespace(texts), r"^(?:\+|(-))?0*([1-9]\d*)(?:\.0*)?$"
    integers = pc.replace_substring_regex(_filter_matching(trimmed, integer_pattern), integer_pattern, r"\1\2")
    floats = _parse_floats(trimmed)
    exact = pc.if_else(pc.less(pc.abs(floats), EXACT_INTEGER_LIMITS[64]), floats, None)
    return pc.coalesce(integers, _format_floats(exact), texts)


def _parse_numbers(spec: FieldSpec, texts: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(texts.cast(pa.string()))
    lowered = pc.utf8_lower(trimmed)
    if spec.value_type == "time":
        numbers = parse_times(spec, trimmed)[0]
    else:
        booleans = pc.index_in(lowered, pa.array(["false", "true"])).cast(pa.float64())
        numbers = pc.coalesce(_parse_floats(trimmed), booleans)
    is_present = pc.and_(texts.is_valid(), pc.invert(pc.is_in(lowered, pa.array(MISSING_NUMBER_TEXTS))))
    if len(invalid := texts.filter(pc.and_(is_present, numbers.is_null()))):
        raise _create_type_error(spec, invalid)
    return numbers


def _find_distinct_texts(texts: pa.Array, rows: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct texts in `rows`, and each row's index among them."""
    encoded = texts.take(rows).cast(pa.string()).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


@cache
def _build_synonym_index() -> tuple[fm_encoding.KeyIndex, np.ndarray]:
    """Return an index of the synonyms' keys, and their canonical keys. The first is that of null."""
    keys, canonical_keys = (_hash_texts(pa.array(list(texts))) for texts in (_SYNONYMS, _SYNONYMS.values()))
    return fm_encoding.KeyIndex(keys), canonical_keys


def _hash_strings(spec: FieldSpec, texts: pa.Array) -> CategoryKeys:
    texts, (synonyms, canonical_keys) = (
        texts.fill_null(_NULL_TEXT) if texts.null_count else texts,
        _build_synonym_index(),
    )
    data, offsets = get_string_buffers(texts)
    if data[offsets[0] : offsets[-1]].max(initial=0) >= _FIRST_NON_ASCII_BYTE:
        encoded = texts.dictionary_encode()
        texts = pc.utf8_normalize(encoded.dictionary.cast(pa.large_string()), "NFD").take(
            encoded.indices
        )  # Arrow's NFC does not compose.
        data, offsets = get_string_buffers(texts)
    keys, shapes = _hash_texts(texts), text_shapes.classify_strings(data, offsets)
    indices = synonyms.find_keys(keys)
    keys[indices >= 0] = canonical_keys[indices[indices >= 0]]
    is_time, has_time_zone, has_times_of_day = np.zeros(len(keys), bool), False, False
    if len(rows := np.flatnonzero(shapes == text_shapes.WHOLE_FLOAT)):  # pandas writes 7.0 in a column with nulls.
        distinct, codes = _find_distinct_texts(texts, rows)
        keys[rows] = _hash_texts(pc.replace_substring_regex(distinct, r"^(-?\d+)\.0$", r"\1"))[codes]
    if len(rows := np.flatnonzero(shapes == text_shapes.TIME)):
        distinct, codes = _find_distinct_texts(texts, rows)
        times, has_time_zone = parse_times(spec, distinct)
        is_time[rows] = times.is_valid().to_numpy(zero_copy_only=False)[codes]
        times_of_day = _normalize_times_of_day(distinct)
        has_times_of_day = times_of_day.null_count < len(distinct)
        text_keys = _hash_texts(pc.coalesce(times_of_day, distinct))
        keys[rows] = np.where(is_time[rows], _hash_times(times)[codes], text_keys[codes])
    is_other = ~is_time & (keys != canonical_keys[0])
    # Text without digits is an unknown category. With digits, it is probably a time in another format.
    if spec.value_type == "time":
        invalid = _filter_matching(texts.filter(pa.array(is_other)), r"\d").drop_null()
        invalid = invalid.filter(pc.invert(pc.match_substring_regex(invalid, YEAR_MONTH_PATTERN)))
        if len(invalid):
            raise _create_type_error(spec, invalid)
    keys = compute_numeric_keys(texts, keys) if spec.value_type == "number" else keys
    return CategoryKeys(keys, bool(is_time.any()), has_time_zone, bool(is_other.any()), has_times_of_day)


def _normalize_times_of_day(texts: pa.Array) -> pa.Array:
    """Return two-digit hours and no trailing zero seconds or fractions, or null for other texts."""
    texts = _filter_matching(texts, _TIME_OF_DAY_PATTERN)
    for pattern, replacement in ((r"^(\d:.*)", r"0\1"), (r"\.0+$|(\.\d*[1-9])0+$", r"\1"), (r"^(.{5}):00$", r"\1")):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts
