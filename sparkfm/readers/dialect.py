"""The dialect of delimited text, which DuckDB's sniffer finds, and the position and names of its header."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sparkfm.errors import InputError
from sparkfm.readers.options import ReadOptions

#: Replaces a separator of several characters. It is also the separator of a list of ids, in which it never occurs.
UNIT_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_MISSING = re.compile(r"|na|n/a|#n/a|nan|null|none|\\n", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d]+([ .-][^\W\d]+)*")
_MAX_HEADER_ROW, _WINDOW_LINES, _WINDOW_COUNT = 30, 3, 12


def normalize_name(name: str) -> str:
    """`User ID`, `user_id` and `userId` are one name."""
    return re.sub(r"[\W_]", "", name).lower() or name


@dataclass(frozen=True)
class Dialect:
    separator: str  # " " means any run of blanks and tabs.
    quote: str = '"'  # Empty if quotes are literal.
    escape: str = ""  # Empty if a quote is escaped by doubling it.
    is_padded: bool = False  # Blanks stand between a separator and an opening quote.
    is_multiline: bool = False  # The sample has a line break in a quoted field.

    @property
    def delimiter(self) -> str:
        """The single character between the fields after `normalize_separators`."""
        return self.separator if len(self.separator.encode()) == 1 else UNIT_SEPARATOR

    def normalize_separators(self, data: bytes) -> bytes:
        """Rewrite the separators that a CSV parser does not take. The lines stay the same."""
        if self.separator == " ":
            data = data.replace(b"\t", b" ")
            while b"  " in data:
                data = data.replace(b"  ", b" ")
            for line_break in (b"\n", b"\r"):
                data = data.replace(b" " + line_break, line_break).replace(line_break + b" ", line_break)
            return data.strip(b" ")
        if self.separator != self.delimiter:
            data = data.replace(self.separator.encode(), self.delimiter.encode())
        if self.is_padded:
            delimiter, quote = self.delimiter.encode(), self.quote.encode()
            while delimiter + b"  " in data:
                data = data.replace(delimiter + b"  ", delimiter + b" ")
            data = data.replace(delimiter + b" " + quote, delimiter + quote)
        return data

    def split_records(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield the number of lines read so far, and the cells, for each record of a sample."""
        reader = csv.reader(
            (self.normalize_separators(line.encode()).decode() + "\n" for line in lines),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
        )
        with suppress(csv.Error):  # A field above the module's size limit ends the sample.
            for cells in reader:
                yield reader.line_num, [cell.strip() for cell in cells]


@cache
def connect_duckdb() -> Any:
    """Return an in-memory database. Call its `cursor()` in each thread."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _run_sniffer(lines: list[str], separator: str | None) -> tuple[str, str, str] | None:
    """Return the separator, quote and escape with which all `lines` have the same two or more fields."""
    import duckdb

    with tempfile.TemporaryDirectory() as directory, connect_duckdb().cursor() as cursor:
        path = Path(directory, "sample.csv")
        path.write_bytes("\n".join([*lines, ""]).encode())
        arguments = {"": str(path)} | ({"delim = ": separator} if separator else {})
        literals = ", ".join(name + "'" + value.replace("'", "''") + "'" for name, value in arguments.items())
        query = f"FROM sniff_csv({literals}, all_varchar = true, comment = '')"
        try:
            *marks, width = cursor.execute(f"SELECT Delimiter, Quote, Escape, len(Columns) {query}").fetchone()
        except duckdb.Error:
            return None
    found, quote, escape = (mark if mark not in ("(empty)", "\0") else "" for mark in marks)
    return (found, quote, escape) if width > 1 else None


def _detect_separator(lines: list[str], separator: str | None) -> tuple[str, str, str]:
    """Fields that no character separates are separated by blanks."""
    if all(re.search(r"[;\t]", line) and not re.search(r"(?<!\d),|,(?!\d)", line) for line in lines[-20:]):
        lines = [line.replace(",", ".") for line in lines] if separator != "," else lines  # Decimal commas.
    # The sniffer prefers the most fields, even if they are the items of a list in one column.
    common_marks = [mark for mark in "\t,;|" if all(mark in line for line in lines)]
    if not separator and (len(common_marks) == 1 or "\t" in common_marks):
        separator = common_marks[0]
    # The sniffer fails on one malformed row, so short windows of the sample are tried next.
    starts = range(len(lines), 0, -_WINDOW_LINES)[:_WINDOW_COUNT]
    for window in (lines, *(lines[max(0, end - _WINDOW_LINES) : end] for end in starts)):
        if not any(mark in line for line in window for mark in separator or ",;|\t"):
            continue
        if marks := _run_sniffer(window, separator):
            records = list(Dialect(marks[0], marks[1]).split_records(lines))
            if sum(len(cells) > 1 for _, cells in records) >= len(records) / 2:
                return marks
    marks_in_most = (m for m in "\t;,|" if sum(m in line for line in lines) > len(lines) / 2)
    return separator or next(marks_in_most, " "), "", ""


def find_dialect(lines: list[str], options: ReadOptions, may_be_list: bool) -> Dialect:
    """Return the dialect of a file's first `lines`. With `may_be_list`, each line may be one value."""
    nonblank = [line for line in lines if line.strip(' \t,;|"')]
    content = [line for line in nonblank if not re.match(r"#|%([% ]|$)|sep=.$", line)] or nonblank
    separator, tail = options.separator, content[len(content) // 2 :]
    marks = [separator] if separator else [*",\t;|", "::"]
    if may_be_list and not any(all(mark in line for line in tail) for mark in marks):
        return Dialect(UNIT_SEPARATOR, '"' if options.quote is None else options.quote)
    if not separator and all("::" in line for line in tail) and _NUMBER.fullmatch(tail[-1].split("::")[-1]):
        separator = "::"
    quote = escape = ""
    if not separator or (separator != " " and len(separator.encode()) == 1):
        separator, quote, escape = _detect_separator(content, separator)
    text, mark = "\n".join(content), re.escape(separator)
    single_quoted_count = sum(bool(re.search(f"(^|{mark})'[^']*'({mark}|$)", line)) for line in tail)
    if options.quote is not None:
        quote = options.quote
    elif separator == "\t":  # Most TSV has no quoting, so quotes are literal unless the sample shows otherwise.
        cells = {cell for line in content for cell in line.split("\t")}
        is_literal = any(
            cell[1:-1] in cells - {""} if cell[0] == '"' else '"' in cell[:-1] and "\\" not in cell and '""' not in cell
            for cell in cells - {""}
        )
        quote = "" if is_literal or quote != '"' else quote
    elif quote != "'" or '"' in text or single_quoted_count <= len(tail) / 2:
        quote = '"'
    escape = "\\" if quote and escape == "\\" and "\\" + quote in text else ""
    is_padded = bool(quote and re.search(f"{mark} +{quote}", text) and separator + quote not in text)
    records = list(Dialect(separator, quote, escape, is_padded).split_records(lines))
    width = _find_width([cells for _, cells in records if cells] or [[]])
    # After an unbalanced quote, the following lines are complete rows; in a field with line breaks, they are not.
    is_multiline = any(
        len(cells) == width and any(line.count(separator) < width - 1 for line in lines[start:end][:2])
        for (start, _), (end, cells) in zip([(0, []), *records], records, strict=False)
        if end > start + 1
    )
    return Dialect(separator, quote, escape, is_padded, is_multiline)


def _find_width(rows: list[list[str]]) -> int:
    """Return the most common number of cells. In a tie, later rows win, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_comment(cells: list[str], width: int) -> bool:
    first = cells[0]
    is_tag = first.startswith("#") and len(cells) == width and not first.startswith("# ")  # Or a header's `#`.
    return bool(re.match(r"#|%([% ]|$)", first)) and not is_tag


@dataclass(frozen=True)
class Header:
    names: list[str]  # `_c0`, `_c1`, ... for columns without a name.
    is_present: bool
    preamble_lines: int  # The comments, titles and header above the first row.
    allows_hash_prefix: bool = False  # The first column is text, so a row may start with `# `.


def find_header(
    lines: list[str], dialect: Dialect, known_names: Collection[str], has_header: bool | None, file_name: str
) -> Header:
    """Find the header in a file's first `lines`, from `known_names` and from the rows below it."""
    known = {normalize_name(name) for name in known_names}
    records = [
        (end, cells)
        for end, cells in dialect.split_records(lines)
        if any(cells) and not (end == 1 and re.fullmatch(r"sep=.", lines[0]))
    ]
    is_list = dialect.separator == UNIT_SEPARATOR
    plain_rows = [cells for _, cells in records if not cells[0].startswith(("#", "%"))]
    width = _find_width(plain_rows or [cells for _, cells in records] or [[""]])
    if dialect.separator == " ":  # There the `#` of a comment is a cell of its own.
        records = [(end, ["# " + " ".join(c[1:2]), *c[2:]] if c[0] == "#" else c) for end, c in records]
    rows = [cells for _, cells in records]
    full_rows = [cells for cells in rows if len(cells) == width and not _is_comment(cells, width)]
    numeric = [
        index
        for index in range(width)
        if (values := [cells[index] for cells in full_rows[1:] or full_rows if not _MISSING.fullmatch(cells[index])])
        and sum(map(_is_number, values)) >= len(values) / 2
    ]

    # With blanks as separators, or with one column, the number of fields does not identify a comment.
    allows_hash_prefix = width > 1 and dialect.separator != " " and 0 not in numeric

    def is_title(cells: list[str]) -> bool:
        return not is_list and sum(map(bool, cells)) == 1 < width and not any(map(_is_number, cells))

    def count_known(cells: list[str]) -> int:
        return sum(normalize_name(cell) in known for cell in cells)

    def is_data(cells: list[str]) -> bool:
        if len(cells) != width or _is_comment(cells, width):
            return False
        return any(_is_number(cells[index]) for index in numeric) if numeric else all(cells)

    def is_hash_row(index: int) -> bool:
        cells = rows[index]
        if len(cells) != width or not cells[0].startswith("# "):
            return False
        if numeric:
            return any(_is_number(cells[column]) for column in numeric)
        return all(cells) and f"{dialect.separator} " not in lines[records[index][0] - 1]  # Prose has such blanks.

    candidates = [i for i, cells in enumerate(rows) if not _is_comment(cells, width) and not is_title(cells)]
    first_data = next((index for index, cells in enumerate(rows) if is_data(cells)), len(rows))
    above = range(min(first_data + 1, len(rows), _MAX_HEADER_ROW))
    # A comment such as "# FromNodeId ToNodeId" is a header, and so is a row with one cell too many or few.
    scores = {
        index: count_known(cells) - (len(cells) != width)
        for index, cells in zip(above, rows, strict=False)
        if (width - 1 <= len(cells) <= width or (len(cells) == width + 1 and not cells[-1]))
        and (not _is_comment(cells, width) or (count_known(cells[:1]) and count_known(cells) >= 2))
    }
    best = max(scores, key=lambda index: (scores[index], index in candidates), default=None)
    first = next((index for index in candidates if len(rows[index]) == width), None)
    position = None
    if has_header is not False and first is not None:
        if best is not None and (scores[best] >= 2 or (scores[best] == 1 and best < first_data and numeric)):
            position = best
        elif has_header or _is_header(full_rows[full_rows.index(rows[first]) :], numeric, known, file_name):
            position = first
    if position is None:
        start = candidates[0] if candidates else len(rows)
        while allows_hash_prefix and start and is_hash_row(start - 1):
            start -= 1
        preamble_lines = records[start - 1][0] if start else 0
        return Header([f"_c{index}" for index in range(width)], False, preamble_lines, allows_hash_prefix)
    names = [re.sub(r"^[#%] ", "", name) for name in rows[position]]
    if len(names) < width:
        if not any(cells[-1] for cells in full_rows):  # The rows end with a separator.
            names = [*names, ""]
        elif _has_row_names(full_rows, lines[records[position][0] - 1]):
            names = ["", *names]
        elif _is_comment(rows[position], width):  # Such as "# FromNodeId ToNodeId" above signed edges.
            return Header([f"_c{index}" for index in range(width)], False, records[candidates[0] - 1][0])
        else:
            raise InputError(
                f"The header of {file_name} has {len(names)} names ({', '.join(names)}), but its rows have "
                f"{width} fields. Add the missing name to the header."
            )
    names = [name or f"_c{index}" for index, name in enumerate(names[:width])]
    return Header(names, True, records[position][0], allows_hash_prefix)


def _has_row_names(rows: list[list[str]], header_line: str) -> bool:
    """Return whether the first cells of `rows` are R's row names, for which its header has no cell.

    They are distinct. R quotes them and the header; without quotes, only consecutive integers are accepted.
    """
    cells = [row[0] for row in rows]
    if header_line.startswith('"'):
        return len(set(cells)) == len(cells)
    return any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))


def _is_header(rows: list[list[str]], numeric: list[int], known: set[str], file_name: str) -> bool:
    """Return whether the first of `rows` is a header, although it has fewer than two known names."""
    first, columns = rows[0], list(zip(*rows[1:], strict=True))
    if first == ["", *map(str, range(len(first) - 1))]:  # pandas, for columns without names.
        return True
    is_word = [not (_is_number(cell) or _MISSING.fullmatch(cell)) for cell in first]
    has_known = any(normalize_name(cell) in known for cell in first)
    if numeric:
        is_named = [is_word[index] for index in numeric]
        has_known = any(normalize_name(first[index]) in known for index in numeric)
        if len(first) == 1:  # In a list, a word above numbers may be one more id.
            return has_known or bool(_NAME.fullmatch(first[0]) and is_word[0] and len(rows) > 2)
        return has_known or (any(is_named) and not any(map(_is_number, first)))
    if any(cell in column for cell, column in zip(first, columns, strict=False)):
        return False
    if has_known or not all(_NAME.fullmatch(cell) for cell in first if cell) or len(rows) == 1:
        return has_known
    if len(rows) > 3 and any(all(re.search(r"\d", value) for value in column) for column in columns):
        return True
    if len(first) == 1:
        return False
    raise InputError(
        f"Cannot tell whether the first row of {file_name} is a header: {', '.join(first)}. "
        "Pass --header true or --header false."
    )
