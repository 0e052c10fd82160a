"""Input files as streams of bytes: listing, archives, compression, encodings, and blocks of whole records."""

import bz2
import codecs
import glob
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from sparkfm.errors import InputError

BLOCK_BYTES = 2**21
#: Suffixes of the compressed formats that only Hadoop reads.
HADOOP_SUFFIXES = (".snappy", ".lz4", ".deflate")
#: For each compression, a pattern of its first bytes and a function that opens a stream.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bz2": (rb"BZh\d(1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", partial(pa.CompressedInputStream, compression="zstd")),
}
#: Files that tools write beside the data. Any other file with a leading `_` or `.` is reported as ignored.
_MARKER_FILE = re.compile(
    r"(^|/)(_SUCCESS|_SPARKFM|_metrics\.json|_(common_)?metadata|_(committed|started)_\w+|\.DS_Store|\..*\.crc|\._.*)$"
)


def _open_local(path: str) -> Any:
    return open(path, "rb")


@dataclass(frozen=True)
class InputFile:
    """A file, or with `member` a file in a zip archive."""

    path: str
    size: int  # Bytes, as stored.
    relative_path: str = ""  # Below the directory that the user named.
    uri: str = ""  # As Spark's `_metadata.file_path` spells it, if Spark listed the file.
    member: str | None = None
    open_raw: Callable[[str], Any] = _open_local
    is_fetched: bool = False  # A Connect client holds all its bytes, and not only a sample.

    def __str__(self) -> str:
        return self.path if self.member is None else f"{self.path}/{self.member}"

    @property
    def is_local(self) -> bool:
        return self.open_raw is _open_local

    def is_compressed(self) -> bool:
        """Return whether `size` counts compressed bytes."""
        with self.open_raw(self.path) as stream:
            return self.member is None and detect_compression(stream) is not None

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield a stream of the decompressed bytes. The compression is found from the content."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.open_raw(self.path))
                if self.member is not None:
                    stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
                if compression := detect_compression(stream):
                    stream = stack.enter_context(_COMPRESSIONS[compression][1](stream))
                yield stream
        except (PermissionError, FileNotFoundError, RuntimeError) as error:  # RuntimeError: an encrypted zip.
            raise InputError(f"Cannot read {self}: {error}.") from error
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{self} is truncated or damaged: {error}. Copy or write it again.") from error


def get_partition_values(file: InputFile) -> dict[str, str | None]:
    """Return the columns that `key=value` directories give the file's rows."""
    pairs = (name.split("=", 1) for name in file.relative_path.split("/")[:-1] if "=" in name)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def detect_compression(stream: Any) -> str | None:
    head = stream.read(10)
    stream.seek(0)
    return next((name for name, (magic, _) in _COMPRESSIONS.items() if re.match(magic, head)), None)


def list_local_files(path: str) -> list[InputFile] | None:
    """Return the files of a local file, directory or glob pattern, or None if there is no such path."""
    if path.startswith("file:"):
        path = re.sub(r"^file:(//(localhost)?(?=/))?", "", path)
    roots = [path] if os.path.exists(path) else sorted({m for p in _expand_braces(path) for m in glob.glob(p)})
    files = []
    for root in roots:
        if not os.path.isdir(root):
            files.append(InputFile(root, os.path.getsize(root), "" if root == path else os.path.basename(root)))
        for directory, _, names in sorted(os.walk(root, onerror=_raise_unreadable, followlinks=True)):
            for file_path in sorted(os.path.join(directory, name) for name in names):
                size = os.path.getsize(file_path) if os.path.exists(file_path) else 1  # Fails when opened.
                files.append(InputFile(file_path, size, os.path.relpath(file_path, root).replace(os.sep, "/")))
    return files if roots else None


def _raise_unreadable(error: OSError) -> None:
    if not isinstance(error, NotADirectoryError):
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error


def _expand_braces(pattern: str) -> list[str]:
    """Expand `{a,b}`, as Hadoop's glob patterns do."""
    if not (match := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    prefix, suffix = pattern[: match.start()], pattern[match.end() :]
    return [result for option in match[1].split(",") for result in _expand_braces(prefix + option + suffix)]


def select_data_files(files: Iterable[InputFile]) -> tuple[list[InputFile], list[str]]:
    """Return the nonempty data files, with zip archives expanded, and ignored hidden files' paths."""
    data_files: list[InputFile] = []
    ignored_paths: list[str] = []
    for file in files:
        if re.search(r"(^|/)_SPARKFM-[0-9a-f]+$", file.relative_path):
            raise InputError(
                f"{file} marks a result whose publication has not finished. Wait for its job, or rerun it."
            )
        if not file.size or _MARKER_FILE.search(file.relative_path):
            continue
        if re.search(r"(^|/)(\.|_(?![^/]*=))", file.relative_path):  # `_day=1` is a partition, as in Spark.
            ignored_paths.append(str(file))
        elif file.member is None and (members := _list_zip_members(file)):
            member_files, member_paths = select_data_files(members)
            data_files, ignored_paths = data_files + member_files, ignored_paths + member_paths
        else:
            data_files.append(file)
    return data_files, ignored_paths


def _list_zip_members(file: InputFile) -> list[InputFile]:
    with file.open() as stream:
        if stream.read(4) != b"PK\x03\x04":
            return []
        entries = zipfile.ZipFile(stream).infolist()
    if any(entry.filename in ("[Content_Types].xml", "mimetype") for entry in entries):
        raise InputError(f"{file} is a spreadsheet or a document. Save it as CSV.")
    return [replace(file, size=e.file_size, relative_path=e.filename, member=e.filename) for e in entries]


def read_chunks(file: InputFile, chunk_bytes: int) -> Generator[bytes, None, None]:
    """Yield the file's decompressed bytes."""
    with file.open() as stream:
        yield from iter(partial(stream.read, chunk_bytes), b"")


def read_line_range(file: InputFile, start: int, stop: int) -> Iterator[bytes]:
    """Yield the lines of an uncompressed file whose first byte is at an offset from `start` to before `stop`."""
    with file.open() as stream:
        if start:
            stream.seek(start - 1)
            stream.readline()
        while (size := min(BLOCK_BYTES, stop - stream.tell())) > 0 and (chunk := stream.read(size)):
            yield chunk if chunk.endswith(b"\n") else chunk + stream.readline()


def merge_chunks(chunks: Iterable[bytes], min_bytes: int) -> Iterator[bytes]:
    """Yield the same bytes in chunks of at least `min_bytes`, apart from the last."""
    merged = bytearray()
    for chunk in chunks:
        merged += chunk
        if len(merged) >= min_bytes:
            yield bytes(merged)
            merged.clear()
    yield bytes(merged)


def convert_to_utf8(chunks: Iterable[bytes], encoding: str, file_name: str) -> Iterator[bytes]:
    """Yield UTF-8. A byte that is invalid in `encoding` stays invalid, so that its row is rejected."""
    if encoding == "utf-8":
        yield from chunks
        return
    try:
        for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
            yield text.encode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise InputError(f"{file_name} is not {encoding} text: {error}. Set --encoding.") from None


def split_blocks(chunks: Iterable[bytes], find_end: Callable[[bytes], int]) -> Iterator[bytes]:
    """Regroup `chunks` into blocks of whole records. `find_end` returns the offset after the last one."""
    block = b""
    for chunk in chunks:
        if end := find_end(block):
            yield block[:end]
        block = block[end:] + chunk
    if block:
        yield block


def find_line_end(data: bytes) -> int:
    """Return the offset after the last line break, or 0."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
