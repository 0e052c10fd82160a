"""Spark's `xxhash64`, bit for bit, so that Spark columns and kernels generate the same random numbers."""

import numpy as np

from sparkfm.kernels.jit import inline, kernel

_P1 = np.uint64(0x9E3779B185EBCA87)
_P2 = np.uint64(0xC2B2AE3D27D4EB4F)
_P3 = np.uint64(0x165667B19E3779F9)
_P4 = np.uint64(0x85EBCA77C2B2AE63)
_P5 = np.uint64(0x27D4EB2F165667C5)
_SPARK_SEED = np.uint64(42)


@inline
def _rotate_left(value: np.uint64, bits: int) -> np.uint64:
    return (value << np.uint64(bits)) | (value >> np.uint64(64 - bits))


@inline
def _accumulate_lane(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(state + word * _P2, 31) * _P1


@inline
def _absorb_word(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(state ^ _accumulate_lane(np.uint64(0), word), 27) * _P1 + _P4


@inline
def _finalize_hash(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))


@inline
def hash_integer(value: int, seed: np.uint64) -> np.uint64:
    """Hash a 64-bit argument of `xxhash64`. `seed` is the hash of the preceding arguments."""
    return _finalize_hash(_absorb_word(seed + _P5 + np.uint64(8), np.uint64(value)))


@kernel
def _read_word(data: np.ndarray, start: int, size: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(data[start + byte]) << np.uint64(8 * byte)
    return word


@kernel
def hash_integers(values: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(values)):
        hashes[row] = hash_integer(values[row], _SPARK_SEED)


@kernel
def _hash_tail(data: np.ndarray, position: int, stop: int, state: np.uint64) -> np.uint64:
    while stop - position >= 8:
        state = _absorb_word(state, _read_word(data, position, np.int64(8)))
        position += 8
    if stop - position >= 4:
        state = _rotate_left(state ^ (_read_word(data, position, np.int64(4)) * _P1), 23) * _P2 + _P3
        position += 4
    for index in range(position, stop):
        state = _rotate_left(state ^ (np.uint64(data[index]) * _P5), 11) * _P1
    return _finalize_hash(state)


@kernel
def update_hashes_with_digits(values: np.ndarray, digits: np.ndarray, hashes: np.ndarray) -> None:
    """Add the decimal text of each int64 to its row's hash. `digits` is scratch space of 20 bytes."""
    for row in range(len(values)):
        value, start = values[row], len(digits)
        magnitude = np.uint64(0) - np.uint64(value) if value < 0 else np.uint64(value)
        while magnitude or start == len(digits):
            start -= 1
            digits[start] = np.uint64(48) + magnitude % np.uint64(10)
            magnitude //= np.uint64(10)
        if value < 0:
            start -= 1
            digits[start] = 45  # "-"
        hashes[row] = _hash_tail(digits, start, len(digits), hashes[row] + _P5 + np.uint64(len(digits) - start))


@kernel
def hash_bytes(data: np.ndarray, position: int, stop: int, seed: np.uint64) -> np.uint64:
    state, length = seed + _P5, np.uint64(stop - position)
    if stop - position >= 32:
        lane0, lane1, lane2, lane3 = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while stop - position >= 32:
            lane0, lane1 = (
                _accumulate_lane(lane0, _read_word(data, position, 8)),
                _accumulate_lane(lane1, _read_word(data, position + 8, 8)),
            )
            lane2, lane3 = (
                _accumulate_lane(lane2, _read_word(data, position + 16, 8)),
                _accumulate_lane(lane3, _read_word(data, position + 24, 8)),
            )
            position += 32
        state = _rotate_left(lane0, 1) + _rotate_left(lane1, 7) + _rotate_left(lane2, 12) + _rotate_left(lane3, 18)
        for lane in (lane0, lane1, lane2, lane3):
            state = (state ^ _accumulate_lane(np.uint64(0), lane)) * _P1 + _P4
    return _hash_tail(data, position, stop, state + length)


@kernel
def hash_strings(data: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        hashes[row] = hash_bytes(data, offsets[row], offsets[row + 1], _SPARK_SEED)
