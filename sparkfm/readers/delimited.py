"""Delimited text. Arrow's CSV reader parses it; this module classifies the lines that are not rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sparkfm.errors import InputError
from sparkfm.readers.dialect import UNIT_SEPARATOR, Dialect, normalize_name
from sparkfm.readers.files import find_line_end
from sparkfm.readers.layout import (
    Layout,
    RawBatch,
    get_string_buffers,
    join_values,
    match_regex,
    split_lines,
    to_mask,
)

_TOTAL = re.compile(rb"(?i)[\W_]*((grand |sub-?)?totals?|sum)[\W_]*")
_MAX_FIELD_LINES = 2000


def _escape_regex(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


@dataclass(frozen=True, kw_only=True)
class DelimitedLayout(Layout):
    dialect: Dialect
    allows_hash_prefix: bool = False  # A line that starts with `# ` and has every field is a row.

    @property
    def is_splittable(self) -> bool:
        return not self.dialect.is_multiline

    @property
    def separator(self) -> str:
        return self.dialect.separator

    def describe_format(self) -> str:
        dialect = self.dialect
        facts = [
            self.format,
            "one value per line" if self.separator == UNIT_SEPARATOR else f"separator {self.separator!r}",
            f"quote {dialect.quote!r}" if dialect.quote else "no quoting",
            *["backslash escapes"] * bool(dialect.escape),
            f"header on line {len(self.preamble)}" if self.has_names else "no header",
            *[f"first row after line {len(self.preamble)}"] * bool(self.preamble and not self.has_names),
        ]
        return ", ".join(facts)

    def find_record_end(self, data: bytes) -> int:
        """Return the offset after the last line break that has an even number of quotes before it."""
        end = last_end = find_line_end(data)
        quote = self.dialect.quote.encode()
        if not quote or quote not in data:
            return end

        def count_quotes(start: int, stop: int) -> int:
            escaped_count = data.count(b"\\" + quote, start, stop) if self.dialect.escape else 0
            return data.count(quote, start, stop) - escaped_count

        quote_count = count_quotes(0, end)
        for _ in range(_MAX_FIELD_LINES):
            if quote_count % 2 == 0:
                return end
            start = data.rfind(b"\n", 0, end - 1) + 1
            quote_count, end = quote_count - count_quotes(start, end), start
        return last_end  # A literal quote, as in 12" mix.

    def has_open_quote(self, block: bytes) -> bool:
        if not self.dialect.quote or self.dialect.quote.encode() not in block:
            return False
        quote, boundary = _escape_regex(self.dialect.quote), _escape_regex(self.dialect.delimiter + "\r\n")
        character = rf"[^{quote}\\]|\\." if self.dialect.escape else f"[^{quote}]"
        opened = f"{quote}(?:{character}|{quote}{quote})*"
        field = f"(?:{opened}{quote})?(?:[^{boundary}{quote}][^{boundary}]*)?"
        lines = split_lines(self.dialect.normalize_separators(block).decode(errors="replace").encode())
        is_malformed = self._find_unclosed_quotes(lines)  # `parse_block` rejects these lines.
        is_malformed[-2:] = False  # The lines that decide this are in the next split.
        data, offsets = get_string_buffers(pc.binary_join_element_wise(pc.filter(lines, ~is_malformed), "", "\n"))
        text = pa.array([data[: offsets[-1]].tobytes().decode()])
        return bool(match_regex(text, f"(?s)^(?:{field}[{boundary}])*{opened}$")[0])

    def _read_csv(self, block: bytes, indices: Sequence[int], escape: str) -> tuple[list[pa.Array], list[str]]:
        """Return the columns at `indices`, and the text of each record with another number of fields."""
        invalid_texts: list[str] = []

        def reject_row(row: Any) -> str:
            invalid_texts.append(row.text)
            return "skip"

        names = [str(index) for index in range(len(self.names))]
        table = csv.read_csv(
            pa.BufferReader(block or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=names),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quote or False,
                escape_char=escape or False,
                newlines_in_values=True,
                invalid_row_handler=reject_row,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[index] for index in indices],
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], invalid_texts

    def _find_unclosed_quotes(self, lines: pa.Array) -> np.ndarray:
        """Mark the lines whose open quote would enclose the complete rows below them."""
        delimiter, quote = _escape_regex(self.dialect.delimiter), _escape_regex(self.dialect.quote)
        quoted = f"{quote}(?:[^{quote}]|{quote}{quote})*"
        field = f"(?:{quoted}{quote}|[^{delimiter}{quote}][^{delimiter}]*|)"
        is_wide = pc.count_substring(lines, self.dialect.delimiter).to_numpy() >= len(self.names) - 1
        is_unclosed = is_wide & match_regex(lines, f"^(?:{field}{delimiter})*{quoted}$")
        is_row = is_unclosed | (is_wide & match_regex(lines, f"^(?:{field}{delimiter})*{field}$"))
        is_row = np.concatenate([[True], is_row, [True, True]])
        return is_unclosed & is_row[:-3] & is_row[2:-1] & is_row[3:]

    def _remove_total(self, block: bytes) -> tuple[bytes, list[str]]:
        """Remove a last line that starts with a word like "Total", unless other lines have that word too."""
        tail = block[-4096:]
        content = tail.rstrip(b"\r\n \t" + self.dialect.delimiter.encode())
        start = len(block) - len(tail) + max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        cells = block[start:].strip().split(self.dialect.delimiter.encode())
        label = next((cell for cell in cells if cell.strip(b'" ')), b"")
        if len(cells) > 1 and _TOTAL.fullmatch(label) and block.count(label) == 1:
            return block[:start], [block[start:].strip().decode(errors="replace")]
        return block, []

    def parse_block(self, block: bytes, names: Sequence[str]) -> RawBatch:
        dialect, indices = self.dialect, sorted({0, *map(self.names.index, names)})
        block, totals = self._remove_total(dialect.normalize_separators(block))
        rejected = {"is a total, and not a row of data": pa.array(totals, pa.string())}
        columns, invalid_texts = self._read_csv(block, indices, dialect.escape)
        if dialect.quote and (quote := dialect.quote.encode()) in block:
            is_escaped = bool(dialect.escape)
            if invalid_texts and not is_escaped and b"\\" + quote in block:  # The sample had no such escape.
                escaped = self._read_csv(block, indices, "\\")
                if is_escaped := len(escaped[0][0]) > len(columns[0]):
                    columns, invalid_texts = escaped
            has_line_breaks = len(columns[0]) + len(invalid_texts) < block.count(b"\n") + (block[-1:] != b"\n")
            if has_line_breaks and not (dialect.is_multiline or is_escaped):
                lines = split_lines(block)
                if (is_unclosed := self._find_unclosed_quotes(lines)).any():
                    rejected["has a quote that is not closed (see --quote)"] = pc.filter(lines, is_unclosed)
                    closed_lines = pc.binary_join_element_wise(pc.filter(lines, ~is_unclosed), "", "\n")
                    data, offsets = get_string_buffers(closed_lines)
                    block = data[: offsets[-1]].tobytes()
                    columns, invalid_texts = self._read_csv(block, indices, "")
        invalid = pa.array(invalid_texts, pa.string())

        @cache
        def find_row_lines() -> pa.Array:
            lines = split_lines(block)
            lines = pc.filter(lines, pc.invert(pc.is_in(lines, invalid)))
            if len(lines) == len(columns[0]):
                return lines
            all_columns = self._read_csv(block, range(len(self.names)), dialect.escape)[0]  # Line breaks.
            text_columns = all_columns if len(all_columns[0]) == len(columns[0]) else columns
            return join_values(
                [c.fill_null("") for c in text_columns], np.arange(len(text_columns[0])), dialect.delimiter
            )

        is_blank, is_skipped = self._classify_lines(invalid)
        width_problem = f"does not have the {len(self.names)} fields of the first rows"
        rejected[width_problem] = pc.filter(invalid, ~(is_blank | is_skipped))
        skipped_count, row_indices, row_columns = int(is_skipped.sum()), None, columns
        if len(candidates := self._find_candidates(columns[0])):
            is_blank, is_skipped = self._classify_lines(find_row_lines().take(candidates), self.allows_hash_prefix)
            skipped_count += int(is_skipped.sum())
            row_indices = np.delete(np.arange(len(columns[0])), candidates[is_blank | is_skipped])
            row_columns = [column.take(row_indices) for column in columns]
        if not block.isascii() or b" " in block or (self.separator != "\t" and b"\t" in block):
            row_columns = list(map(_trim_cells, row_columns))

        def get_texts(rows: np.ndarray) -> pa.Array:
            texts = find_row_lines().take(rows if row_indices is None else row_indices[rows])
            return pc.replace_substring(texts, dialect.delimiter, self.separator)

        selected = [row_columns[indices.index(self.names.index(name))] for name in names]
        return RawBatch(selected, get_texts, rejected, skipped_count)

    def _find_candidates(self, first_cells: pa.Array) -> np.ndarray:
        """Return the indices of the rows that may be blank, comments or headers, from their first cells."""
        delimiter, quote = self.dialect.delimiter, self.dialect.quote
        openings = [line.split(delimiter)[0].strip(f" {quote}").lower() for line in self.preamble]
        openings += [name.lower() for name in self.names if self.has_names]
        initials = "".join(opening[:1] for opening in openings if opening[:1] not in "0123456789")
        is_initial = np.zeros(256, bool)
        is_initial[[character.encode()[0] for character in f"# \t\ufeff{initials}{initials.upper()}"]] = True
        data, offsets = get_string_buffers(first_cells)
        is_candidate = is_initial.take(data.take(offsets[:-1], mode="clip"))
        indices = np.flatnonzero(is_candidate | (offsets[1:] == offsets[:-1]))
        cells = pc.utf8_lower(pc.utf8_trim(first_cells.take(indices).fill_null(""), " \t\ufeff"))
        is_opening = to_mask(pc.is_in(cells, pa.array(["", *openings])))
        return indices[is_opening | to_mask(pc.starts_with(cells, "#"))]

    def _classify_lines(self, lines: pa.Array, allows_hash_prefix: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Mark the blank lines, and the comments and repetitions of the preamble."""
        if not len(lines):
            return np.zeros(0, bool), np.zeros(0, bool)
        delimiter, quote = self.dialect.delimiter, self.dialect.quote
        lines = pc.utf8_trim(lines, " \t\ufeff\r\n")
        is_blank = to_mask(pc.equal(pc.utf8_trim(lines, f" \t{delimiter}{quote}"), ""))
        # "#tag" may be an id, so it is a comment only if it cannot be a row.
        comment = "^# |^#$" + (f"|^#[^{_escape_regex(delimiter)}]*$" if len(self.names) > 1 else "")
        if allows_hash_prefix:  # Only a comment that a spreadsheet has padded with empty fields.
            comment = f"^#( [^{_escape_regex(delimiter)}]*)?{_escape_regex(delimiter)}*$"
        preamble = [self.dialect.normalize_separators(line.encode()).decode().lower() for line in self.preamble]
        is_skipped = match_regex(lines, comment) | to_mask(pc.is_in(pc.utf8_lower(lines), pa.array(preamble, "str")))
        if self.has_names and len(self.names) > 1:
            is_skipped |= self._find_headers(lines, is_skipped)
        return is_blank, is_skipped & ~is_blank

    def _find_headers(self, lines: pa.Array, is_skipped: np.ndarray) -> np.ndarray:
        """Mark the header in another spelling. In another order it is an error: the columns would swap."""
        delimiter = self.dialect.delimiter
        normalized = pc.utf8_lower(pc.replace_substring_regex(lines, rf"[^\pL\pN{_escape_regex(delimiter)}]", ""))
        names = ["" if re.fullmatch(r"_c\d+|\W*", name) else normalize_name(name) for name in self.names]
        is_header = to_mask(pc.equal(normalized, delimiter.join(names)))
        padded = pc.binary_join_element_wise("", normalized, "", delimiter)
        has_names = (pc.match_substring(padded, delimiter + name + delimiter) for name in names)
        for index in np.flatnonzero(to_mask(reduce(pc.and_, has_names)) & ~is_header & ~is_skipped)[:1]:
            raise InputError(
                f"The line {lines[index].as_py()[:300]!r} is a second header, which differs from "
                f"{', '.join(self.names)}. Put the rows below it in a file of their own."
            )
        return is_header


def _trim_cells(cells: pa.Array) -> pa.Array:
    """Strip whitespace. A cell of whitespace alone becomes null."""
    cells = pc.utf8_trim_whitespace(cells)
    is_empty = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells
