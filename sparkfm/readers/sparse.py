"""libsvm, libFM and libffm text: a label, and then `index:value` or `field:index:value` entries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.readers.layout import Layout, RawBatch, get_string_buffers

FEATURES_TYPE = pa.struct({"indices": pa.list_(pa.int64()), "values": pa.list_(pa.float64())})
_ENTRIES = {"libsvm": r"(\d+|qid):[^\s:,;]+", "libffm": r"\d+:\d+:[^\s:,;]+"}


def detect_sparse_format(lines: list[str]) -> str | None:
    rows = [text for line in lines[:50] if ":" in (text := line.partition("#")[0].strip())]
    for name, entry in _ENTRIES.items():
        matches = [row for row in rows if re.fullmatch(rf"[-+.\deE]+(\s+{entry})+", row)]
        # "7 12:30:05" may be an id and a time of day.
        if len(matches) > len(rows) / 2 and not all(re.fullmatch(r"\S+\s+\d\d:\d\d:\d\d", m) for m in matches):
            return name
    return None


@dataclass(frozen=True)
class SparseLayout(Layout):
    """The indices are as written. A libffm feature is identified by its index, and its field is dropped."""

    types: dict[str, pa.DataType] = field(default_factory=lambda: {"label": pa.float64(), "features": FEATURES_TYPE})

    def parse_block(self, block: bytes, names: Sequence[str]) -> RawBatch:
        # Imported here, because importing Numba is slow.
        from sparkfm.data.libsvm import find_line_starts
        from sparkfm.kernels.libsvm import MALFORMED, VALID, parse_lines

        data = np.frombuffer(block or b"\n", np.uint8)
        starts = find_line_starts(data)
        lines = pa.StringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(data))
        if self.format == "libffm":
            data, starts = get_string_buffers(pc.replace_substring_regex(lines, r"[ \t]\d+:(\d+:)", r" \1"))
        states, labels, offsets, indices, values = parse_lines(data, starts.astype(np.int64))
        is_valid = states == VALID  # Only these lines have entries.
        offsets = np.append(offsets[:-1][is_valid], offsets[-1]).astype(np.int32)
        lists = [pa.ListArray.from_arrays(offsets, array) for array in (indices, values)]
        columns = {
            "label": pa.array(labels[is_valid]),
            "features": pa.StructArray.from_arrays(lists, fields=list(FEATURES_TYPE)),
        }
        form = "field:index:value" if self.format == "libffm" else "index:value"
        problem = f"is not a label followed by {form} entries, each index once"
        return RawBatch(
            [columns[name] for name in names],
            lambda rows: pc.utf8_rtrim(pc.filter(lines, is_valid).take(rows), "\r\n"),
            {problem: pc.utf8_rtrim(pc.filter(lines, states == MALFORMED), "\r\n")},
        )
