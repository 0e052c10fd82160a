"""Matrix Market and Netflix Prize files, as variations of delimited text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.errors import InputError
from sparkfm.readers.delimited import DelimitedLayout
from sparkfm.readers.dialect import Dialect
from sparkfm.readers.layout import Layout, RawBatch, split_lines, to_mask

#: The fields below an item's line, for each count: in the probe set, the qualifying set, the training set.
_NETFLIX_FIELDS = {1: ["user"], 2: ["user", "date"], 3: ["user", "rating", "date"]}


def detect_special_format(lines: list[str]) -> str | None:
    first = next(line.strip() for line in lines if line.strip())
    if first.lower().startswith("%%matrixmarket"):
        return "mtx"
    return "netflix" if re.fullmatch(r"\d+:", first) else None


def open_matrix_market(lines: list[str], file_name: str) -> Layout:
    """The columns are the row index, the column index and, unless the matrix is a pattern, the value."""
    banner = next(line for line in lines if line.strip()).lower().split()
    position = next((i for i, line in enumerate(lines) if line.strip() and not line.startswith("%")), 0)
    size = re.fullmatch(r"\s*\d+\s+\d+\s+(\d+)\s*", lines[position])
    if not size or not re.fullmatch(r"coordinate (real|double|integer|pattern) general", " ".join(banner[2:])):
        raise InputError(
            f"{file_name} must be a Matrix Market file of the form 'coordinate real general', with integer "
            f"or pattern for real if need be, and a size line; it is {' '.join(banner[2:])!r}."
        )
    return DelimitedLayout(
        "mtx",
        ["_c0", "_c1", "_c2"][: 2 if "pattern" in banner else 3],
        has_names=False,
        preamble=[""] * (position + 1),  # An entry that equals the size line is no repetition of it.
        expected_row_count=int(size[1]),
        dialect=Dialect(" ", quote=""),
    )


@dataclass(frozen=True)
class NetflixLayout(Layout):
    """A line `item:`, and below it a line `user,rating,date` for each of the item's ratings."""

    @classmethod
    def from_lines(cls, lines: list[str]) -> "NetflixLayout":
        counts = [line.count(",") + 1 for line in lines if line.strip() and ":" not in line]
        count = max(sorted(_NETFLIX_FIELDS, reverse=True), key=counts.count)
        return cls("netflix", ["item", *_NETFLIX_FIELDS[count]])

    @property
    def is_splittable(self) -> bool:
        return False

    def find_record_end(self, data: bytes) -> int:
        """Return the start of the last item line, so that an item's rows stay in its block."""
        colon = max(data.rfind(b":\n"), data.rfind(b":\r"), 0)
        return max(data.rfind(b"\n", 0, colon), data.rfind(b"\r", 0, colon)) + 1

    def parse_block(self, block: bytes, names: Sequence[str]) -> RawBatch:
        lines = pc.ascii_trim_whitespace(split_lines(block))
        lines = pc.filter(lines, pc.greater(pc.binary_length(lines), 0))
        is_item = to_mask(pc.ends_with(lines, ":"))
        items = pa.concat_arrays([pa.nulls(1, pa.string()), pc.utf8_rtrim(pc.filter(lines, is_item), ":")])
        fields, width = pc.split_pattern(lines, ","), len(self.names) - 1
        is_row = ~is_item & (pc.list_value_length(fields).to_numpy() == width)
        values = pc.ascii_trim_whitespace(pc.filter(fields, is_row).flatten())
        cells = {name: values.take(np.arange(i, len(values), width)) for i, name in enumerate(self.names[1:])}
        cells["item"] = items.take(np.cumsum(is_item)[is_row])
        columns = [pc.if_else(pc.equal(cells[name], ""), None, cells[name]) for name in names]
        rejected = {f"is neither 'item:' nor '{','.join(self.names[1:])}'": pc.filter(lines, ~is_item & ~is_row)}
        return RawBatch(columns, lambda indices: pc.filter(lines, is_row).take(indices), rejected)
