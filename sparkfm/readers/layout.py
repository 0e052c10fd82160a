"""The interface of a file format: from blocks of bytes to columns that are not yet typed."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.readers.files import find_line_end, split_blocks


@dataclass
class RawBatch:
    columns: list[pa.Array]
    #: The text of the rows at the given indices. Without it, their values are joined.
    get_texts: Callable[[np.ndarray], pa.Array] | None = None
    #: For each problem, the texts of the records that are not in `columns`.
    rejected: dict[str, pa.Array] = field(default_factory=dict)
    skipped_line_count: int = 0  # Comments, and repeated titles and headers.

    def take_texts(self, indices: np.ndarray) -> pa.Array:
        return self.get_texts(indices) if self.get_texts else join_values(self.columns, indices, ", ")


def join_values(columns: Sequence[pa.Array], indices: np.ndarray, separator: str) -> pa.Array:
    """Return the rows at `indices` as text. Nested and binary values are left out."""
    printable = [c for c in columns if not (pa.types.is_nested(c.type) or pa.types.is_binary(c.type))]
    texts = [column.take(indices).cast(pa.string()).fill_null("null") for column in printable]
    return pc.binary_join_element_wise(*texts, separator) if texts else pa.repeat("", len(indices))


def split_lines(block: bytes) -> pa.Array:
    """Return the nonempty lines of a block of UTF-8."""
    lines = pa.array(block.splitlines(), pa.binary()).view(pa.string())
    return pc.filter(lines, pc.greater(pc.binary_length(lines), 0))


def to_mask(condition: pa.Array) -> np.ndarray:
    """Return a NumPy mask, in which null is false."""
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def match_regex(texts: pa.Array, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(texts, pattern))


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of a string array, never empty, and the offsets of its values into them."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets or bytes(4), np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data or b"\0", np.uint8), starts


@dataclass(frozen=True)
class Layout:
    format: str
    names: list[str]
    has_names: bool = True  # False if the columns are identified by position.
    #: Columns whose type the format states. The others are text, whose type is inferred.
    types: dict[str, pa.DataType] = field(default_factory=dict)
    preamble: list[str] = field(default_factory=list)  # The lines above the first row.
    expected_row_count: int | None = None
    #: The columns that `key=value` directories add to text. Only a source's layout has them in `names` too.
    partition_values: dict[str, str | None] = field(default_factory=dict)

    @property
    def is_splittable(self) -> bool:
        """Whether any line break is a record boundary."""
        return True

    @property
    def separator(self) -> str | None:
        return None

    def describe_format(self) -> str:
        return self.format

    def find_keys(self, block: bytes) -> set[str]:
        """Return the column names in `block`, for a format in which each record has its own."""
        return set()

    def has_open_quote(self, block: bytes) -> bool:
        """Return whether `block` ends inside a quoted field."""
        return False

    def find_record_end(self, data: bytes) -> int:
        return find_line_end(data)

    def parse_block(self, block: bytes, names: Sequence[str]) -> RawBatch:
        """Return the columns `names` of a block of whole records in valid UTF-8."""
        raise NotImplementedError

    def split_blocks(self, chunks: Iterable[bytes], is_file_start: bool = True) -> Iterator[bytes]:
        """Regroup UTF-8 `chunks` into blocks for `parse_block`, without the byte-order mark and the preamble."""
        chunks, head = iter(chunks), b""
        if is_file_start:
            preamble = re.compile(rb"(?:[^\r\n]*(?:\r\n|\r(?=[^\n])|\n)){%d}" % len(self.preamble))
            match = None
            for chunk in chain(chunks, [b"\n"]):
                head += chunk
                if len(head) >= len(codecs.BOM_UTF8) and (match := preamble.match(head)):
                    break
            head = head[match.end() if match else len(head) * bool(self.preamble) :].removeprefix(codecs.BOM_UTF8)
        return split_blocks(chain([head], chunks), self.find_record_end)
