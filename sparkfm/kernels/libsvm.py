"""Lines of libsvm text as sparse rows: `label [qid:n] index:value ... [# comment]`."""

from typing import Any

import numpy as np

from sparkfm.kernels.fm_encoding import sort_entries
from sparkfm.kernels.jit import kernel

VALID, BLANK, MALFORMED = range(3)
_COLON, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _E = b":#+-.0e"
_Q, _I, _D = b"qid"
_INT64_ZERO: Any = np.int64(0)  # A literal 0 would compile an additional specialization.
_LOWERCASE_BIT = 32
_MAX_DIGITS = 18  # Any number with this many digits fits in int64.
_MANTISSA_LIMIT = 10 ** (_MAX_DIGITS - 1)
_MAX_EXPONENT = 308
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(_MAX_EXPONENT + 1)])


@kernel
def _read_byte(text: np.ndarray, position: int, stop: int) -> int:
    """Return the byte at `position`, or `#` at the end of the line."""
    return np.int64(text[np.uint64(position)]) if position < stop else _HASH  # type: ignore[return-value]


@kernel
def _is_blank(byte: int) -> bool:
    return (byte == 32) | (byte >= 9) & (byte <= 13)


@kernel
def _parse_digits(text: np.ndarray, position: int, stop: int, mantissa: int) -> tuple[int, int, int]:
    """Append digits to `mantissa`. Return it, the end position, and the number of digits dropped to avoid overflow."""
    dropped = 0
    while position < stop:
        digit = _read_byte(text, position, stop) - _ZERO
        if digit < 0 or digit > 9:
            break
        if mantissa < _MANTISSA_LIMIT:
            mantissa = 10 * mantissa + digit
        else:
            dropped += 1
        position += 1
    return mantissa, position, dropped


@kernel
def _parse_sign(text: np.ndarray, position: int, stop: int) -> tuple[int, int]:
    byte = _read_byte(text, position, stop)
    return -1 if byte == _MINUS else 1, position + ((byte == _MINUS) | (byte == _PLUS))


@kernel
def _parse_number(text: np.ndarray, position: int, stop: int) -> tuple[float, int]:
    """Return the number, or NaN, and its end position. The last bit may be inexact; values below 1e-290 may be 0."""
    sign, first = _parse_sign(text, position, stop)
    mantissa, position, power = _parse_digits(text, first, stop, _INT64_ZERO)
    is_valid = position > first
    if _read_byte(text, position, stop) == _POINT:
        first = position + 1
        mantissa, position, dropped = _parse_digits(text, first, stop, mantissa)
        power -= position - first - dropped
        is_valid |= position > first
    if _read_byte(text, position, stop) | _LOWERCASE_BIT == _E:
        exponent_sign, first = _parse_sign(text, position + 1, stop)
        exponent, position, _ = _parse_digits(text, first, stop, _INT64_ZERO)
        power += exponent_sign * exponent
        is_valid &= position > first
    value = float(sign * mantissa) if is_valid else np.nan
    if power < -_MAX_EXPONENT:
        return value * 0, position
    if power > _MAX_EXPONENT:
        return value * np.inf if mantissa else value, position
    return value / _POWERS_OF_TEN[-power] if power < 0 else value * _POWERS_OF_TEN[power], position


@kernel
def _parse_line(
    text: np.ndarray, position: int, stop: int, indices: np.ndarray, values: np.ndarray, first: int
) -> tuple[int, float, int]:
    """Write the entries from index `first`, and return the line's status, its label and the end of its entries."""
    if stop - position >= 3 and text[position] == 0xEF and text[position + 1] == 0xBB and text[position + 2] == 0xBF:
        position += 3
    label, entry_end, has_label, is_sorted = 0.0, first, False, True
    while True:
        while _is_blank(_read_byte(text, position, stop)):
            position += 1
        if _read_byte(text, position, stop) == _HASH:
            break
        is_query = (
            has_label
            and stop - position > 3
            and text[position] == _Q
            and text[position + 1] == _I
            and text[position + 2] == _D
        )
        index = 0
        if has_label:
            start = position + 3 * is_query
            index, position, _ = _parse_digits(text, start, stop, _INT64_ZERO)
            if (
                (position == start) != is_query
                or position - start >= _MAX_DIGITS
                or _read_byte(text, position, stop) != _COLON
            ):
                return MALFORMED, 0.0, first
            position += 1
        value, position = _parse_number(text, position, stop)
        next_byte = _read_byte(text, position, stop)
        if not (np.isfinite(value) and (_is_blank(next_byte) or next_byte == _HASH)):
            return MALFORMED, 0.0, first
        if not has_label:
            label, has_label = value, True
        elif not is_query:
            is_sorted &= entry_end == first or index > indices[entry_end - 1]
            indices[entry_end], values[entry_end] = index, value
            entry_end += 1
    if not is_sorted:
        sort_entries(indices, values, first, entry_end)
        for entry in range(first + 1, entry_end):
            if indices[entry] == indices[entry - 1]:
                return MALFORMED, 0.0, first
    return VALID if has_label else BLANK, label, entry_end


@kernel
def _parse_lines(text: np.ndarray, starts: np.ndarray, capacity: int) -> tuple[np.ndarray, ...]:
    line_count = len(starts) - 1
    statuses, labels, offsets = np.empty(line_count, np.int8), np.empty(line_count), np.zeros(line_count + 1, np.int64)
    indices, values = np.empty(capacity, np.int64), np.empty(capacity)
    for line in range(line_count):
        statuses[line], labels[line], offsets[line + 1] = _parse_line(
            text, starts[line], starts[line + 1], indices, values, offsets[line]
        )
    return statuses, labels, offsets, indices[: offsets[-1]], values[: offsets[-1]]


def parse_lines(text: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each line's status and label, and the offsets, ascending indices and values of its entries.

    Line k is `text[starts[k]:starts[k + 1]]`. Only a VALID line has entries.
    """
    return _parse_lines(text, starts, np.count_nonzero(text[starts[0] : starts[-1]] == _COLON))
