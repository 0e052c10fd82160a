"""A one-pass filter that keeps most strings away from the regular expressions of canonicalization."""

import numpy as np

from sparkfm.kernels.jit import kernel

OTHER, NUMBER, WHOLE_FLOAT, TIME = range(4)
_MINUS, _DOT, _ZERO, _NINE, _COLON = b"-.09:"
_HEX_LETTERS = tuple(b"xX")
_DIGIT, _SYMBOL, _NOT_IN_NUMBER = 1, 2, 4
_BYTE_CLASSES = np.full(256, _NOT_IN_NUMBER, np.uint8)
_BYTE_CLASSES[list(b"0123456789")], _BYTE_CLASSES[list(b" +-.Ee")] = _DIGIT, _SYMBOL


@kernel
def classify_strings(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the shape that each string may have. "7" is OTHER, "007" NUMBER, and "7.0" WHOLE_FLOAT."""
    shapes = np.zeros(len(offsets) - 1, np.uint8)
    for row in range(len(shapes)):
        start, stop = offsets[row], offsets[row + 1]
        is_date = stop - start >= 7 and data[start + 4] == _MINUS and _ZERO <= data[start + 3] <= _NINE
        if is_date or (stop - start >= 4 and _COLON in (data[start + 1], data[start + 2])):
            shapes[row] = TIME
            continue
        if stop - start > 2 and data[start] == _ZERO and data[start + 1] in _HEX_LETTERS:
            shapes[row] = NUMBER
            continue
        classes = 0
        for index in range(np.uint64(start), np.uint64(stop)):
            classes |= _BYTE_CLASSES[data[index]]
        if classes == _DIGIT | _SYMBOL:
            shapes[row] = WHOLE_FLOAT if data[stop - 2] == _DOT and data[stop - 1] == _ZERO else NUMBER
        elif classes == _DIGIT and stop - start > 1 and data[start] == _ZERO:
            shapes[row] = NUMBER
    return shapes
