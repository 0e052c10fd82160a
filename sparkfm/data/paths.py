"""The file operations that saving and publishing use, and their implementation without Spark."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

import pyarrow as pa
import pyarrow.fs
from pyarrow.fs import FileType
from typing_extensions import Self

from sparkfm.errors import InputError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SCHEME = r"([A-Za-z][\w+.-]+):/"


class StoragePath(ABC):
    """A file or directory. `str` returns the form that Spark accepts. Failed operations raise `OSError`."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    def exists(self) -> bool:
        return bool(self.list_names())

    @abstractmethod
    def list_names(self) -> list[str]:
        """Return the sorted names in a directory; empty for a file or a missing path."""

    @abstractmethod
    def delete(self) -> None:
        """Delete recursively. A missing path is not an error."""

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def read_text(self) -> str: ...

    @abstractmethod
    def write_text(self, text: str) -> None: ...

    @abstractmethod
    def read_parts(self) -> dict[str, str]:
        """Return the text of each `part-*` entry. An entry that is a directory has the text of its parts."""

    @abstractmethod
    def write_atomically(self, text: str, temporary_path: Self) -> None:
        """Create this entry so that `read_parts` sees all of `text` or none, by way of `temporary_path`."""

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]


class FileSystemPath(StoragePath):
    """A path with direct access to its file system, which Spark Connect lacks."""

    @property
    def has_atomic_rename(self) -> bool:
        """Whether a directory is renamed in one step. An object store copies and deletes each file."""
        match = re.match(_SCHEME, str(self))
        return match is None or match[1] in ("file", "hdfs", "viewfs", "webhdfs", "swebhdfs")

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def get_modification_time(self) -> float:
        """Return seconds, by the file system's clock. Raises `FileNotFoundError` for a missing path."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def write_bytes(self, content: bytes) -> None:
        """Create or replace the file, and create its parent directories."""

    @abstractmethod
    def rename(self, target: Self) -> None:
        """Move to `target`, which must not exist, and create its parent directories."""

    def try_exchange(self, other: Self) -> bool:
        """Swap two directories atomically. Returns False, with nothing changed, where that is unsupported."""
        return False

    def copy_permissions(self, source: Self) -> None:
        """Copy the mode of `source` and, where permitted, its owner and group."""

    def resolve_links(self) -> FileSystemPath:
        return self

    def read_text(self) -> str:
        return self.read_bytes().decode(errors="replace")

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def list_descendants(self) -> list[str]:
        """Return the relative paths of all files and directories below this one."""
        names = self.list_names()
        return names + [f"{name}/{descendant}" for name in names for descendant in (self / name).list_descendants()]

    def read_parts(self) -> dict[str, str]:
        parts = {name: self / name for name in self.list_names() if name.startswith("part-")}
        return {
            name: part.read_text() if part.is_file() else "\n".join(part.read_parts().values())
            for name, part in parts.items()
        }

    def write_atomically(self, text: str, temporary_path: Self) -> None:
        temporary_path.write_text(text)
        temporary_path.rename(self)


@dataclass(frozen=True)
class ArrowPath(FileSystemPath):
    """A path on any file system of `pyarrow.fs`."""

    file_system: pyarrow.fs.FileSystem
    path: str
    prefix: str = ""  # The scheme, for display and for Spark.

    def __str__(self) -> str:
        return self.prefix + self.path

    def __truediv__(self, name: str) -> ArrowPath:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def parent(self) -> ArrowPath:
        return replace(self, path=os.path.dirname(self.path))

    def exists(self) -> bool:
        return self.file_system.get_file_info(self.path).type != FileType.NotFound

    def is_file(self) -> bool:
        return self.file_system.get_file_info(self.path).type == FileType.File

    def list_names(self) -> list[str]:
        selector = pyarrow.fs.FileSelector(self.path, allow_not_found=True)
        return [] if self.is_file() else sorted(info.base_name for info in self.file_system.get_file_info(selector))

    def get_modification_time(self) -> float:
        status = self.file_system.get_file_info(self.path)
        if status.type == FileType.NotFound:
            raise FileNotFoundError(str(self))
        return (status.mtime_ns or 0) / 1e9  # Directories of object stores have none.

    def read_bytes(self) -> bytes:
        with self.file_system.open_input_stream(self.path) as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        self.file_system.create_dir(self.parent.path)
        with self.file_system.open_output_stream(self.path) as stream:
            stream.write(content)

    def rename(self, target: Self) -> None:
        self.file_system.create_dir(target.parent.path)
        self.file_system.move(self.path, target.path)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            (self.file_system.delete_file if self.is_file() else self.file_system.delete_dir)(self.path)


class LocalPath(ArrowPath):
    """Hadoop writes a `.NAME.crc` for each local file. This class treats the two as one file."""

    def list_names(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.path) if not re.fullmatch(r"\..+\.crc", name))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def write_bytes(self, content: bytes) -> None:
        os.makedirs(self.parent.path, exist_ok=True)
        with open(self.path, "wb") as stream:
            if stream.write(content):  # It must be on disk before the version that it replaces is deleted.
                stream.flush()
                os.fsync(stream.fileno())

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)  # Another writer may be deleting it too.
        for path in (self.parent / f".{self.name}.crc", self):
            if path.is_file():
                with suppress(FileNotFoundError):
                    os.remove(path.path)

    def try_exchange(self, other: Self) -> bool:
        rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
        arguments = _AT_FDCWD, os.fsencode(self.path), _AT_FDCWD, os.fsencode(other.path), _RENAME_EXCHANGE
        return rename is not None and rename(*arguments) == 0

    def copy_permissions(self, source: Self) -> None:
        status = os.stat(source.path)
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
            with suppress(OSError):
                os.chown(self.path, owner, group)
        with suppress(OSError):  # Mounts with fixed modes reject it.
            shutil.copystat(source.path, self.path)  # Includes access control lists.
            os.utime(self.path)

    def resolve_links(self) -> LocalPath:
        return replace(self, path=os.path.realpath(self.path))


def is_remote_path(path: str) -> bool:
    return bool(re.match(f"(?!file:){_SCHEME}", path))


def open_path(path: str | os.PathLike[str]) -> ArrowPath:
    """Open a local path, a `file:` URI, or a URI whose scheme `pyarrow.fs` supports."""
    text = os.fspath(path)
    if not text:
        raise InputError("path is an empty string. Pass the path of a directory.")
    match = re.match(_SCHEME, text)
    if match is None or re.match("file:/(?!/)", text):  # Hadoop's form of a file URI is not percent-encoded.
        prefix = "file:" if match else ""
        return LocalPath(pyarrow.fs.LocalFileSystem(), os.path.abspath(text.removeprefix(prefix)), prefix)
    is_hadoop_s3 = match[1] in ("s3a", "s3n")  # Hadoop's names of S3, in whose paths nothing is percent-encoded.
    try:
        uri = "s3" + quote(text.removeprefix(match[1]), safe=":/?&=") if is_hadoop_s3 else text
        file_system, inner_path = pyarrow.fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, ValueError, ImportError) as error:
        raise InputError(
            f"Cannot open {text} without Spark: the scheme {match[1]!r} is unsupported or the URI is invalid "
            f"({error}). Use a local or mounted path, or save and load with the Spark model's class."
        ) from error
    if isinstance(file_system, pyarrow.fs.LocalFileSystem):
        return LocalPath(file_system, os.path.abspath(inner_path), "file:")
    return ArrowPath(file_system, inner_path.rstrip("/"), f"{match[1]}://")
