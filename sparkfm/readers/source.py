"""An opened input: the format, dialect and columns of each of its files, found from their first bytes."""

import codecs
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from sparkfm.errors import InputError
from sparkfm.readers import columnar, json_lines
from sparkfm.readers.delimited import DelimitedLayout
from sparkfm.readers.dialect import Dialect, find_dialect, find_header, normalize_name
from sparkfm.readers.files import (
    HADOOP_SUFFIXES,
    InputFile,
    convert_to_utf8,
    find_line_end,
    get_partition_values,
    list_local_files,
    read_chunks,
    select_data_files,
)
from sparkfm.readers.layout import Layout
from sparkfm.readers.options import ReadOptions
from sparkfm.readers.sparse import SparseLayout, detect_sparse_format
from sparkfm.readers.special import NetflixLayout, detect_special_format, open_matrix_market

SAMPLE_BYTES, _SAMPLE_LINES = 2**18, 300
_INDEX_NAME = re.compile(r"_c\d+|#|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class Part:
    file: InputFile
    layout: Layout


@dataclass
class Source:
    path: str
    options: ReadOptions
    layout: Layout  # Of the first part that has column names, or else of the first part.
    parts: list[Part] = field(default_factory=list)  # Empty if only Spark can read the input.
    sample: bytes = b""  # The first lines of the first part, as UTF-8, if it is text.
    ignored_paths: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return self.layout.names

    @property
    def has_names(self) -> bool:
        return self.layout.has_names

    @property
    def has_header_row(self) -> bool:
        """False also if the names are those of a comment, which identify the columns but name no output."""
        return self.has_names and not any(re.match(r"#\s", line) for line in self.layout.preamble[-1:])

    @property
    def data_names(self) -> list[str]:
        """`names` without those that a header leaves unnamed, such as the index that pandas writes."""
        return [name for name in self.names if not (self.has_names and _INDEX_NAME.fullmatch(name))]

    @property
    def stored_names(self) -> list[str]:
        """`names` without those of partition directories."""
        return [name for name in self.names if name not in self.layout.partition_values]

    @property
    def size(self) -> int:
        """Bytes, as stored."""
        return sum(part.file.size for part in self.parts)


def build_empty_error(path: str) -> InputError:
    return InputError(f"{path} holds no rows. Check the step that writes it.")


def open_source(
    path: str, known_names: Collection[str], options: ReadOptions | None = None, may_be_list: bool = False
) -> Source | None:
    """Open a local file, directory or glob pattern. Return None for what only Spark can open.

    `known_names` are the column names that the job looks for, which identify a header. With `may_be_list`,
    each line may be one value, blanks and commas included.
    """
    options = options or ReadOptions()
    files = None if options.format in ("table", "delta") else list_local_files(path)
    if files is None or is_delta_table(files, options) or any(f.path.endswith(HADOOP_SUFFIXES) for f in files):
        return None
    return open_files(path, files, known_names, options, may_be_list)


def is_delta_table(files: Iterable[InputFile], options: ReadOptions) -> bool:
    """The Parquet files of a Delta table also hold its deleted rows."""
    return options.format == "auto" and any(file.relative_path.startswith("_delta_log/") for file in files)


def open_files(
    path: str,
    files: Sequence[InputFile],
    known_names: Collection[str],
    options: ReadOptions,
    may_be_list: bool,
) -> Source:
    """Find the layout of each of `files`. The other parameters are those of `open_source`."""
    files, ignored_paths = select_data_files(files)
    find_layout = partial(_find_layout, options=options, may_be_list=may_be_list)
    # The largest file shows the dialect best, and its names identify the headers of the others.
    largest = max(files, key=lambda file: file.size, default=None)
    reference = None if largest is None else find_layout(largest, known_names, None)
    known_names = [*known_names, *(reference.names if reference and reference.has_names else [])]
    with ThreadPoolExecutor() as pool:
        layouts = pool.map(lambda f: reference if f is largest else find_layout(f, known_names, reference), files)
        parts = [Part(file, layout) for file, layout in zip(files, layouts, strict=True) if layout]
    if not parts:
        ignored = f" Hidden files such as {ignored_paths[0]} are ignored." if ignored_paths else ""
        raise InputError(f"{build_empty_error(path)}{ignored}")
    named = next((part for part in parts if part.layout.has_names), parts[0])
    parts = [_align_part(part, named, parts) for part in parts]
    is_text = not isinstance(named.layout, columnar.ColumnarLayout)
    sample = _read_sample(parts[0].file, options) if is_text else b""
    layout = named.layout
    if not isinstance(layout, DelimitedLayout):  # Files that name every value may add columns over time.
        layout = replace(layout, names=list(dict.fromkeys(n for part in parts for n in part.layout.names)))
    else:  # A job that uses every column must not overlook one that the first file lacks.
        added = {normalize_name(n): n for part in parts for n in part.layout.names if not _INDEX_NAME.fullmatch(n)}
        present = set(map(normalize_name, layout.names))
        layout = replace(layout, names=[*layout.names, *(name for key, name in added.items() if key not in present)])
    if layout.format in ("csv", "json"):
        parts = list(map(_add_partition_values, parts))
        values = {name: None for part in parts for name in part.layout.partition_values if name not in layout.names}
        layout = replace(layout, names=[*layout.names, *values], partition_values=dict(values))
    return Source(path, options, layout, parts, sample, ignored_paths)


def _add_partition_values(part: Part) -> Part:
    """A column in the file takes precedence over a directory of the same name."""
    stored = set(map(normalize_name, part.layout.names))
    values = {key: value for key, value in get_partition_values(part.file).items() if normalize_name(key) not in stored}
    return replace(part, layout=replace(part.layout, partition_values=values))


def _align_part(part: Part, named: Part, parts: list[Part]) -> Part:
    """Give a part without a header, as `split` writes them, the names of the others."""
    actual, expected = part.layout, named.layout
    if actual.format != expected.format:
        raise InputError(
            f"{part.file} is {actual.format}, but {named.file} is {expected.format}. "
            "Select the files of one format with a pattern, such as *.csv."
        )
    if actual.has_names or not expected.has_names:
        return part
    orders = {tuple(map(normalize_name, other.layout.names)) for other in parts if other.layout.has_names}
    if len(actual.names) != len(expected.names) or len(orders) > 1:
        raise InputError(
            f"{part.file} has no header, and the other files, such as {named.file}, do not tell what its "
            f"{len(actual.names)} columns are. Add a header to it, or leave it out with a pattern."
        )
    return replace(part, layout=replace(actual, names=expected.names))


def _read_sample(file: InputFile, options: ReadOptions) -> bytes:
    """Return the first whole lines."""
    sample = b""
    with closing(read_chunks(file, SAMPLE_BYTES // 4)) as chunks:
        for chunk in convert_to_utf8(chunks, options.encoding, str(file)):
            sample += chunk
            if len(sample) >= SAMPLE_BYTES and (end := find_line_end(sample)):
                return sample[:end]
    return sample


def _find_layout(
    file: InputFile,
    known_names: Collection[str],
    reference: Layout | None,
    options: ReadOptions,
    may_be_list: bool,
) -> Layout | None:
    """Return None for a file without content."""
    if layout := columnar.open_columnar(file, options.format):
        return layout
    sample = _read_sample(file, options).removeprefix(codecs.BOM_UTF8)
    lines = [line.decode(errors="replace") for line in islice(sample.splitlines(), _SAMPLE_LINES)]
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or sample.count(0) > len(sample) / 100 + 1:
        raise InputError(
            f"{file} is not {options.encoding.upper()} text. Set --encoding, such as --encoding utf-16, "
            "or --input-format."
        )
    lines = [line.replace("\0", " ") for line in lines]
    if not any(line.strip(' \t,;|"') for line in lines):
        return None
    file_format = options.format
    if file_format == "auto":
        detected = json_lines.detect_json(lines) or detect_special_format(lines)
        # A small part of libsvm text may hold labels alone.
        inherited = reference.format if isinstance(reference, SparseLayout) else "csv"
        file_format = detected or (not may_be_list and detect_sparse_format(lines)) or inherited
    if file_format == "json":
        return json_lines.open_json(file, sample, options)
    if file_format in ("libsvm", "libffm"):
        return SparseLayout(file_format, ["label", "features"])
    if file_format == "mtx":
        return open_matrix_market(lines, str(file))
    if file_format == "netflix":
        return NetflixLayout.from_lines(lines)
    inherited_dialect: Dialect | None = getattr(reference, "dialect", None)
    if inherited_dialect and inherited_dialect.separator.encode() in sample:
        options = replace(options, separator=inherited_dialect.separator)
    # Without a quote in the sample, there is nothing else to find.
    is_same = inherited_dialect and options.separator == inherited_dialect.separator and b'"' not in sample
    dialect = inherited_dialect if inherited_dialect and is_same else find_dialect(lines, options, may_be_list)
    header = find_header(lines, dialect, known_names, options.header, str(file))
    if header.is_present and "\ufffd" in "".join(header.names) and len({*header.names}) < len(header.names):
        raise InputError(f"The header of {file} is not {options.encoding.upper()} text. Set --encoding.")
    preamble = [line.strip() for line in lines[: header.preamble_lines]]
    return DelimitedLayout(
        "csv",
        header.names,
        header.is_present,
        preamble=preamble,
        dialect=dialect,
        allows_hash_prefix=header.allows_hash_prefix,
    )
