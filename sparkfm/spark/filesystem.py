"""Paths on any file system that Spark supports: through Hadoop, or through Spark Connect's queries."""

from __future__ import annotations

import copy
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from typing_extensions import Self

from sparkfm.data.paths import FileSystemPath, StoragePath, is_remote_path, open_path
from sparkfm.errors import InputError
from sparkfm.spark import internals
from sparkfm.spark.compat import is_connect

#: Reader options that override a session's permission to skip files.
STRICT_READ_OPTIONS = {"ignoreMissingFiles": "false", "ignoreCorruptFiles": "false"}


def escape_glob(path: str) -> str:
    """Escape `path`, so that Spark's readers do not interpret it as a glob pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (internals.JavaError, PySparkException) as error:
        message = internals.get_error_message(error)
        is_missing = re.search("FileNotFound|NoSuchFile|PATH_NOT_FOUND|FILE_NOT_EXIST", message)
        raise (FileNotFoundError if is_missing else OSError)(message) from error


class HadoopPath(FileSystemPath):
    """A path on a Hadoop file system. Requires a classic session."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        unqualified = internals.create_hadoop_path(path)
        try:
            self._file_system: Any = internals.get_hadoop_file_system(spark, unqualified)
        except internals.JavaError as error:
            if "No FileSystem for scheme" not in str(error):
                raise
            raise InputError(
                f"Spark has no file system for the scheme {unqualified.toUri().getScheme()!r} of {path}. "
                "Check the path, or add the connector's jar."
            ) from error
        self._path: Any = self._file_system.makeQualified(unqualified)

    def __str__(self) -> str:
        return str(self._path.toString())

    def __truediv__(self, name: str) -> HadoopPath:
        return self._replace_path(internals.create_hadoop_path(f"{self}/{name}"))

    def _replace_path(self, java_path: Any) -> HadoopPath:
        other = copy.copy(self)
        other._path = java_path
        return other

    @property
    def parent(self) -> HadoopPath:
        return self._replace_path(self._path.getParent() or self._path)

    @_translate_errors()
    def _call_method(self, name: str, *arguments: Any) -> Any:
        """Call a method of Hadoop's `FileSystem` with this path as its first argument."""
        return getattr(self._file_system, name)(self._path, *arguments)

    def exists(self) -> bool:
        return self._call_method("exists")

    def is_file(self) -> bool:
        return self._call_method("isFile")

    def _list_statuses(self) -> list[Any]:
        with suppress(FileNotFoundError):
            return [] if self.is_file() else self._call_method("listStatus")
        return []

    def list_names(self) -> list[str]:
        return sorted(status.getPath().getName() for status in self._list_statuses())

    def get_modification_time(self) -> float:
        return self._call_method("getFileStatus").getModificationTime() / 1000

    def delete(self) -> None:
        self._call_method("delete", True)

    def rename(self, target: Self) -> None:
        target.parent._call_method("mkdirs")
        if target.exists() or not self._call_method("rename", target._path):
            raise OSError(f"Could not rename {self} to {target}.")

    def copy_permissions(self, source: Self) -> None:
        status = source._call_method("getFileStatus")
        with suppress(OSError):  # In order of the privileges that they need.
            self._call_method("setPermission", status.getPermission())
            self._call_method("setOwner", None, status.getGroup())
            self._call_method("setOwner", status.getOwner(), None)

    def write_bytes(self, content: bytes) -> None:
        with _translate_errors(), closing(self._call_method("create", True)) as stream:
            stream.write(content)

    def read_bytes(self) -> bytes:
        with _translate_errors(), closing(self._call_method("open")) as stream:
            return internals.read_java_stream(stream)


@dataclass(frozen=True)
class ConnectPath(StoragePath):
    """A path that only queries reach. They read files and write directories, and omit empty and hidden files."""

    spark: SparkSession
    path: str

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> ConnectPath:
        return ConnectPath(self.spark, f"{self.path}/{name}")

    @property
    def parent(self) -> ConnectPath:
        return ConnectPath(self.spark, self.path.rpartition("/")[0] or ".")

    def _read_file_column(self, column: str) -> list[tuple[str, Any]]:
        """Return, for each file below this path, the directory entry that contains it and its `column`."""
        rows = query_files(self.spark, [escape_glob(self.path)], column)
        return [(get_relative_path(uri, self.path).partition("/")[0], value) for uri, value in rows]

    def read_text(self) -> str:
        """Return the content of a file, or of a directory from `write_text`."""
        return b"".join(content for _, content in self._read_file_column("content")).decode(errors="replace")

    def write_text(self, text: str) -> None:
        """Create or replace a directory of this name, whose one part file holds `text`."""
        self._write_line(text, "overwrite")

    def _write_line(self, text: str, mode: str) -> None:
        self.spark.range(1, numPartitions=1).select(F.lit(text.strip())).write.mode(mode).text(self.path, "none")

    def list_names(self) -> list[str]:
        return sorted({name for name, _ in self._read_file_column("length")})

    def read_parts(self) -> dict[str, str]:
        files = self._read_file_column("content")
        return {name: bytes(text).decode(errors="replace") for name, text in files if name.startswith("part-")}

    def write_atomically(self, text: str, temporary_path: StoragePath) -> None:
        # A separate directory, since concurrent appends to one directory delete each other's attempts.
        self._write_line(text, "error")

    def delete(self) -> None:
        """Replace the contents with an empty file."""
        with _translate_errors():
            self.spark.range(0).selectExpr("string(id)").write.mode("overwrite").text(self.path, "none")


def query_files(spark: SparkSession, patterns: list[str], column: str) -> list[tuple[str, Any]]:
    """Return the URI and the `length` or `content` of each nonempty, visible file that `patterns` match or contain."""
    reader = spark.read.format("binaryFile").options(recursiveFileLookup=True, **STRICT_READ_OPTIONS)
    try:
        with _translate_errors():
            rows = reader.load(patterns).where("length > 0").select("_metadata.file_path", column).collect()
    except FileNotFoundError as error:
        if "PATH_NOT_FOUND" in str(error):
            return []
        raise
    return sorted((uri, value) for uri, value in rows)


def get_relative_path(uri: str, directory: str) -> str:
    """Return the part of `uri` below `directory`, or "" if it is `directory` itself."""
    file_path, directory_path = (re.sub(r"^\w+:(//[^/]*)?", "", f"{text}/") for text in (unquote(uri), directory))
    suffix = re.sub(r"^(.*/)?\.\.?/", "", directory_path)
    components = "/" + "".join(f"{name}/" for name in suffix.split("/") if name)
    if suffix.startswith("/") and file_path.startswith(components):
        return file_path.removeprefix(components).strip("/")
    # Spark qualifies a relative directory, so its position in `uri` is found by its last components.
    return file_path.rpartition(components)[2].strip("/")


def requires_queries(spark: SparkSession, path: str) -> bool:
    """Return whether Hadoop's API is unavailable for `path`. Databricks does not document it for Volumes."""
    is_volume = sys.platform != "darwin" and re.match(r"(dbfs:)?/Volumes(/[^/]+){3}", path)
    return is_connect(spark) or bool(is_volume)


def _is_shared_with_spark(spark: SparkSession, local_path: str) -> bool:
    """Return whether Spark sees a file that this process writes in the nearest existing ancestor of `local_path`."""
    directory = os.path.dirname(local_path)
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    if directory == os.path.dirname(directory):
        return False
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=directory, prefix="sparkfm-probe-", delete=False) as probe:
        try:
            probe.write(b"probe")
            probe.close()  # A mounted object store uploads the file now.
            return ConnectPath(spark, probe.name).exists()
        finally:
            os.remove(probe.name)
    return False


def open_file_system_path(spark: SparkSession | None, path: str) -> FileSystemPath:
    """Resolve `path` as a classic session does, or without Spark. Local files are accessed directly."""
    if spark is None or not path:
        return open_path(path)
    qualified = HadoopPath(spark, path)
    return open_path(str(qualified)) if re.match("file:/(?!/)", str(qualified)) else qualified


def open_spark_path(spark: SparkSession, path: str) -> StoragePath:
    if path and requires_queries(spark, path):
        return ConnectPath(spark, path.rstrip("/"))
    return open_file_system_path(spark, path)


def open_writable_path(spark: SparkSession | None, path: str) -> StoragePath:
    """Return a `FileSystemPath` if possible: on Spark Connect, if the client and the server mount the same storage."""
    if spark is None or not requires_queries(spark, path):
        return open_file_system_path(spark, path).resolve_links()
    mounted_path = re.sub("^dbfs:(?=/Volumes/)", "", path)
    if not is_remote_path(mounted_path):
        local_path = open_path(mounted_path).resolve_links()
        if _is_shared_with_spark(spark, str(local_path).removeprefix("file:")):
            return local_path
    return open_spark_path(spark, path)
