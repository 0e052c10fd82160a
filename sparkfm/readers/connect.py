"""List and sample input files through queries, where Hadoop's API is unavailable."""

import io
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from urllib.parse import unquote

from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import to_arrow_type

from sparkfm.readers import files
from sparkfm.readers.files import InputFile
from sparkfm.readers.layout import Layout
from sparkfm.spark.filesystem import STRICT_READ_OPTIONS, ConnectPath, escape_glob, get_relative_path, query_files

#: An input of at most this size is fetched whole, in one query.
_MAX_FETCHED_BYTES = 2**21
_SAMPLE_LINES = 2000


def fetch_first_lines(spark: SparkSession, path: str, line_count: int = _SAMPLE_LINES) -> bytes:
    """Return the start of a file, decompressed if Spark recognizes its suffix."""
    lines = spark.read.options(**STRICT_READ_OPTIONS).text(escape_glob(path)).selectExpr("binary(value)")
    return b"".join(line + b"\n" for (line,) in lines.take(line_count))


def _fetch_sample(spark: SparkSession, path: str) -> bytes:
    """Return the first lines or, of a file that one task must read whole in any case, all its bytes."""
    sample = fetch_first_lines(spark, path)
    is_wide_encoding = sample.startswith((b"\xff\xfe", b"\xfe\xff")) or re.match(rb"(.\0|\0.){4}", sample, re.DOTALL)
    is_archive = sample.startswith(b"PK\x03\x04") or files.detect_compression(io.BytesIO(sample))
    if is_wide_encoding or is_archive or re.match(rb"\s*\[\s*\{", sample):  # The last is a JSON array.
        return bytes(query_files(spark, [escape_glob(path)], "content")[0][1])
    return sample


def _get_pattern_relative_path(uri: str, pattern: str) -> str:
    """Return the path below the directory that `pattern` matched, or the name of the file that it matched."""
    prefix = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0]
    names = (get_relative_path(uri, prefix) if prefix else unquote(uri).rpartition("/")[2]).split("/")
    return "/".join(names[pattern.removeprefix(prefix).strip("/").count("/") + 1 :] or names[-1:])


def list_files(spark: SparkSession, path: str) -> tuple[list[InputFile], str] | None:
    """Return the files of a path or a pattern, and the path as Spark's readers take it. Spark lists no hidden file."""
    if ConnectPath(spark, f"{path}/_delta_log").exists():
        return [InputFile(path, 1, "_delta_log/")], escape_glob(path)
    pattern = escape_glob(path)
    get_path_below: Callable[[str, str], str] = get_relative_path
    if not (sizes := query_files(spark, [pattern], "length")) and pattern != path:
        pattern, get_path_below, sizes = path, _get_pattern_relative_path, query_files(spark, [path], "length")
    if not sizes:
        return None
    is_small = sum(size for _, size in sizes) <= _MAX_FETCHED_BYTES
    is_fetched = is_small and not any(uri.endswith(files.HADOOP_SUFFIXES) for uri, _ in sizes)
    contents = {unquote(uri): data for uri, data in query_files(spark, [pattern], "content")} if is_fetched else {}

    @cache
    def fetch_bytes(file_path: str) -> bytes:
        return contents[file_path] if is_fetched else _fetch_sample(spark, file_path)

    def open_bytes(file_path: str) -> io.BytesIO:
        return io.BytesIO(fetch_bytes(file_path))

    found = [
        InputFile(unquote(uri), size, get_path_below(uri, path), uri, None, open_bytes, is_fetched)
        for uri, size in sizes
    ]
    if not found[0].path.endswith((".parquet", ".orc")):
        with ThreadPoolExecutor() as pool:  # Otherwise the samples would be fetched one after another.
            list(pool.map(fetch_bytes, (file.path for file in found)))
        return found, pattern
    # Only the format is detected from these bytes.
    return [replace(file, open_raw=lambda _: open_bytes(found[0].path)) for file in found], pattern


def query_columnar_layout(spark: SparkSession, file_format: str, file: InputFile) -> Layout:
    """Return the columns of a Parquet or ORC file, whose footer only Spark can read."""
    types = {
        item.name: to_arrow_type(item.dataType) for item in spark.read.load(escape_glob(file.path), file_format).schema
    }
    return Layout(file_format, list(types | files.get_partition_values(file)), types=types)
