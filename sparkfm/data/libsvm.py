"""libsvm and libFM text as Arrow rows: a label, and then `index:value` pairs in any order."""

import os

import numpy as np
import pyarrow as pa

from sparkfm.data.resources import get_available_memory, get_thread_count, require_memory
from sparkfm.errors import InputError
from sparkfm.kernels.libsvm import BLANK, MALFORMED, parse_lines
from sparkfm.kernels.threads import map_in_threads, split_row_ranges

_CHUNK_BYTES = 2**20
_MEMORY_PER_TEXT_BYTE = 6  # The text, and up to 16 bytes for a pair of 4, and a label and an offset for each line.


def describe_row_format(index_base: int) -> str:
    return f"a label followed by index:value pairs, each index once and from {index_base}"


def parse_rows(text: np.ndarray, starts: np.ndarray, index_base: int) -> tuple[np.ndarray, pa.RecordBatch]:
    """Return the status and the row of each line. Indices are converted to start at 0, as in MLlib's reader."""
    statuses, labels, offsets, indices, values = parse_lines(text, starts)
    indices -= index_base
    statuses[np.searchsorted(offsets, np.flatnonzero(indices < 0), "right") - 1] = MALFORMED
    lists = [pa.ListArray.from_arrays(offsets.astype(np.int32), entries) for entries in (indices, values)]
    features = pa.StructArray.from_arrays(lists, ["indices", "values"])
    return statuses, pa.RecordBatch.from_arrays([pa.array(labels), features], ["label", "features"])


def drop_blank_rows(rows: pa.RecordBatch, statuses: np.ndarray) -> pa.RecordBatch:
    return rows.filter(pa.array(statuses != BLANK)) if (statuses == BLANK).any() else rows


def read_libsvm(path: str | os.PathLike[str], indexBase: int = 1) -> pa.Table:
    """Read a libsvm or libFM file into an Arrow table with the columns `label` and `features`, without Spark.

    Args:
        path: One local file, which may be compressed.
        indexBase: The first feature index in the file: 0 or 1.
    """
    if indexBase not in (0, 1):
        raise InputError(f"indexBase must be 0 or 1, not {indexBase!r}.")
    try:
        text = _read_bytes(os.fspath(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}. Pass the path of one complete file.") from error
    starts = find_line_starts(text)

    def parse_chunk(lines: slice) -> pa.RecordBatch:
        statuses, rows = parse_rows(text, starts[lines.start : lines.stop + 1], indexBase)
        for line in lines.start + np.flatnonzero(statuses == MALFORMED)[:1]:
            line_text = text[starts[line] : starts[line + 1]][:300].tobytes().decode(errors="replace").strip()
            raise InputError(
                f"In {path}, line {line + 1:,} is not {describe_row_format(indexBase)}: {line_text!r}. "
                "Repair it, or set indexBase."
            )
        return drop_blank_rows(rows, statuses)

    return pa.Table.from_batches(
        map_in_threads(parse_chunk, split_row_ranges(starts, _CHUNK_BYTES), get_thread_count())
    )


def _read_bytes(path: str) -> np.ndarray:
    """Read `path` in chunks, since the decompressed size is unknown in advance."""
    text, available = bytearray(), get_available_memory()
    with pa.input_stream(path) as stream:
        file_size = os.path.getsize(path)
        while chunk := stream.read(_CHUNK_BYTES):
            text += chunk
            required = _MEMORY_PER_TEXT_BYTE * max(len(text), file_size)
            require_memory(required, available, f"Reading {path}", "Train on it with jobs/train_fm.py.")
    return np.frombuffer(text, np.uint8)


def find_line_starts(text: np.ndarray) -> np.ndarray:
    """Return the offset of each line, and `len(text)`. As in Spark, a line ends with LF, CRLF or CR."""
    candidates = np.flatnonzero(text[:-1] <= ord("\r"))
    current, following = text[candidates], text[candidates + 1]
    ends = candidates[(current == ord("\n")) | (current == ord("\r")) & (following != ord("\n"))]
    return np.concatenate([[0], ends + 1, [len(text)]])
