"""Read a source in Spark tasks, from any file system that Spark reaches, or from a table.

Tasks read byte ranges of local text. Otherwise Spark supplies lines, whole files or typed rows.
`Pipeline` converts them. Only the files' first bytes and
one report for each task pass through the driver.
"""

import io
import pickle
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema, to_arrow_type
from pyspark.sql.types import BinaryType, StringType, StructField, StructType

from sparkfm.data.hashing import hash_ids
from sparkfm.errors import InputError
from sparkfm.readers import connect, files
from sparkfm.readers.columnar import detect_columnar_format, find_common_type, open_columnar
from sparkfm.readers.conversion import Converter
from sparkfm.readers.files import InputFile
from sparkfm.readers.layout import Layout, RawBatch, get_string_buffers
from sparkfm.readers.options import ReadOptions
from sparkfm.readers.pipeline import (
    REJECTED_SCHEMA,
    Pipeline,
    ReadReport,
    TypedBatch,
    build_missing_column_error,
    run_passes,
)
from sparkfm.readers.roles import ColumnSpec
from sparkfm.readers.source import Part, Source, is_delta_table, open_files
from sparkfm.spark import internals
from sparkfm.spark.compat import is_connect, try_persist, try_unpersist
from sparkfm.spark.filesystem import STRICT_READ_OPTIONS, HadoopPath, escape_glob, requires_queries
from sparkfm.spark.frames import get_column

_MIN_RANGE_BYTES, _MAX_RANGE_BYTES = 2**22, 2**27  # Spark's defaults for a split.
_SPARK_SUFFIXES = {"gzip": ".gz", "bz2": ".bz2"}  # Spark decompresses by the name, and not by the content.


class MissingInputError(InputError):
    """Spark finds nothing at an input's path."""


@dataclass
class FrameSource(Source):
    """Parquet, ORC, Delta or a table, whose columns Spark has typed."""

    frame: DataFrame = field(kw_only=True)
    columnar_parts: list[Part] = field(default_factory=list, kw_only=True)  # The schema of each Parquet or ORC file.
    load_files: Callable[[list[InputFile]], DataFrame] | None = field(default=None, kw_only=True)  # Some of them.


@dataclass
class FrameResult:
    rows: DataFrame
    rejected: DataFrame  # file, problem, text
    report: ReadReport
    cached: DataFrame  # Both frames read from this. Unpersist it when the job ends.


class _HadoopStream(io.RawIOBase):
    """A seekable file of the JVM's, in the driver."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        hadoop_path = internals.create_hadoop_path(path)
        file_system = internals.get_hadoop_file_system(spark, hadoop_path)
        self._size, self._stream = file_system.getFileStatus(hadoop_path).getLen(), file_system.open(hadoop_path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (size := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        self._stream.seek(self._position)
        buffer[:size] = internals.read_java_bytes(self._stream, size)
        self._position += size
        return size

    def close(self) -> None:
        if not self.closed and hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def is_table_name(text: str) -> bool:
    return bool(re.fullmatch(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}", text))


def _open_in_driver(spark: SparkSession, path: str) -> Any:
    """Open a file for sampling. Of one that only Hadoop decompresses, return the first decompressed bytes."""
    if not path.endswith(files.HADOOP_SUFFIXES):
        return io.BufferedReader(_HadoopStream(spark, path), 2**16)
    return io.BytesIO(connect.fetch_first_lines(spark, path))


def _is_local_file(path: str) -> bool:
    return path.startswith("file:") and not path.endswith(files.HADOOP_SUFFIXES)


def _list_files(spark: SparkSession, path: str, reads_local_files: bool) -> tuple[list[InputFile], str] | None:
    """Return the files of a path or a pattern, and the path as Spark's readers take it."""
    if requires_queries(spark, path):
        return connect.list_files(spark, path)
    exists, hadoop_path = HadoopPath(spark, path).exists(), internals.create_hadoop_path(path)
    file_system = internals.get_hadoop_file_system(spark, hadoop_path)
    roots = [file_system.getFileStatus(hadoop_path)] if exists else list(file_system.globStatus(hadoop_path) or [])
    pending, found = (
        [(root, "" if exists or root.isDirectory() else root.getPath().getName()) for root in roots],
        [],
    )
    while pending:
        status, relative_path = pending.pop()
        if status.isDirectory():
            children = file_system.listStatus(status.getPath())
            pending += [(child, f"{relative_path}/{child.getPath().getName()}".lstrip("/")) for child in children]
        else:
            file = InputFile(
                status.getPath().toString(), status.getLen(), relative_path, status.getPath().toUri().toString()
            )
            local_file = replace(file, path=file.path.removeprefix("file:"))
            found.append(
                local_file
                if reads_local_files and _is_local_file(file.path)
                else replace(file, open_raw=partial(_open_in_driver, spark))
            )
    return (sorted(found, key=str), escape_glob(path) if exists else path) if roots else None


def open_spark_source(
    spark: SparkSession,
    path: str,
    known_names: Collection[str],
    options: ReadOptions | None = None,
    may_be_list: bool = False,
    reads_local_files: bool = True,
) -> Source:
    """`open_source` for any path or table that `spark` reaches. Read the result with `read_frame`.

    Without `reads_local_files`, Hadoop reads `file:` paths too.
    """
    options = options or ReadOptions()

    def is_table() -> bool:
        return options.format in ("auto", "table") and is_table_name(path) and spark.catalog.tableExists(path)

    # Databricks' Connect servers reject a relative path, so there a table takes precedence.
    skips_files = options.format == "table" or (is_connect(spark) and is_table())
    listing = None if skips_files else _list_files(spark, path, reads_local_files)
    if listing is None:
        if is_table():
            return _create_frame_source(path, options, "table", spark.table(path))
        raise MissingInputError(f"There is no file, directory or table {path}. Check the path.")
    all_files, pattern = listing
    if options.format == "delta" or is_delta_table(all_files, options):
        return _create_frame_source(path, options, "delta", spark.read.load(pattern, "delta"))
    data_files, ignored_paths = files.select_data_files(all_files)
    if data_files and (file_format := detect_columnar_format(data_files[0], options.format)):
        source = _open_columnar_source(spark, path, pattern, file_format, data_files, options)
        return replace(source, ignored_paths=ignored_paths)
    return open_files(path, all_files, known_names, options, may_be_list)


def _create_frame_source(
    path: str, options: ReadOptions, format_name: str, frame: DataFrame, untyped_names: Collection[str] = ()
) -> FrameSource:
    # The converters need to know only that a column is typed.
    layout = Layout(format_name, frame.columns, types={n: pa.null() for n in frame.columns if n not in untyped_names})
    return FrameSource(path, options, layout, frame=frame)


def _open_columnar_source(
    spark: SparkSession, path: str, pattern: str, file_format: str, data_files: list[InputFile], options: ReadOptions
) -> FrameSource:
    # Spark silently skips a subdirectory that is not named like a partition.
    is_nested = any("=" not in name for file in data_files for name in file.relative_path.split("/")[:-1])
    partition_names = [] if is_nested else list(files.get_partition_values(data_files[0]))

    def load_paths(paths: list[str], **extra_options: str) -> DataFrame:
        read_options = STRICT_READ_OPTIONS | extra_options
        frame = spark.read.load(paths, file_format, recursiveFileLookup=is_nested, **read_options)
        if not partition_names:
            return frame
        # Spark would read `shop=007` as 7. As text, the converters infer the type.
        fields = [StructField(f.name, StringType()) if f.name in partition_names else f for f in frame.schema]
        return spark.read.load(paths, file_format, StructType(fields), **read_options)

    def load_files(selected: list[InputFile]) -> DataFrame:
        base = {"basePath": _get_uri(selected[0]).removesuffix(selected[0].relative_path)} if partition_names else {}
        return load_paths([escape_glob(_get_uri(file)) for file in selected], **base)

    source = _create_frame_source(path, options, file_format, load_paths([pattern]), partition_names)
    with ThreadPoolExecutor() as pool:
        query_layout = partial(connect.query_columnar_layout, spark, file_format)
        read_layout = partial(open_columnar, requested_format=file_format)
        layouts = pool.map(query_layout if requires_queries(spark, path) else read_layout, data_files)
        parts = [Part(file, layout) for file, layout in zip(data_files, layouts, strict=True) if layout]
    # Spark takes the schema from one file's footer, so the columns that only other files have are added.
    present = {name.lower() for name in source.names}
    added = {name.lower(): name for part in parts for name in part.layout.types if name.lower() not in present}
    layout = replace(source.layout, names=[*source.names, *added.values()])
    return replace(source, layout=layout, columnar_parts=parts, load_files=load_files)


def _unify_file_schemas(source: FrameSource, specs: dict[str, ColumnSpec]) -> DataFrame:
    """Return the source's rows. Spark alone would fill a missing column with nulls, and fail on another number type."""
    names = list(dict.fromkeys(spec.name for spec in specs.values()))
    groups: dict[tuple[pa.DataType | None, ...], list[InputFile]] = {}
    for part in source.columnar_parts:
        present, types = set(map(str.lower, part.layout.names)), {n.lower(): t for n, t in part.layout.types.items()}
        for name in names:
            if name.lower() not in present:
                raise build_missing_column_error(str(part.file), name, part.layout)
        groups.setdefault(tuple(types.get(name.lower()) for name in names), []).append(part.file)
    if len(groups) < 2 or source.load_files is None:
        return source.frame
    frames = [source.load_files(group).select(list(map(get_column, names))) for group in groups.values()]
    columns = []
    for index, name in enumerate(names):
        found = {frames[i].schema[index].dataType for i, key in enumerate(groups) if key[index] != pa.null()}
        common_type = find_common_type(set(map(to_arrow_type, found)), name, source.path) if len(found) > 1 else None
        spark_type = next(iter(found), StringType()) if common_type is None else from_arrow_type(common_type)
        columns.append(get_column(name).cast(spark_type).alias(name))
    return reduce(lambda first, second: first.union(second), (frame.select(columns) for frame in frames))


def read_frame(spark: SparkSession, source: Source, specs: dict[str, ColumnSpec]) -> FrameResult:
    """Return a column for each key of `specs`, cached. `source` is from `open_spark_source`."""
    if isinstance(source, FrameSource):
        source = replace(source, frame=_unify_file_schemas(source, specs))
    frames: list[DataFrame] = []

    def read_all(pipeline: Pipeline) -> tuple[DataFrame, ReadReport]:
        while frames:
            try_unpersist(frames.pop())
        frames.append(frame := try_persist(_build_frame(spark, source, pipeline)))
        report = ReadReport()
        for (serialized,) in frame.select("report").dropna().collect():
            if isinstance(task_report := pickle.loads(serialized), InputError):  # Written by `_run_task`.
                raise task_report
            report.add_counts(task_report)
        return frame, report

    try:
        frame, report = run_passes(source, specs, read_all)
    except BaseException:
        while frames:
            try_unpersist(frames.pop())
        raise
    values = [F.col(f"value{index}").alias(key) for index, key in enumerate(specs)]
    rows = frame.where("file IS NULL AND report IS NULL").select(values)
    return FrameResult(rows, frame.where("file IS NOT NULL").select(REJECTED_SCHEMA.names), report, frame)


def _is_read_by_lines(part: Part, encoding: str) -> bool:
    """Return whether Spark's text reader gives the part's records. Otherwise one task reads it whole."""
    if part.file.path.endswith(files.HADOOP_SUFFIXES):  # Such a file is never split.
        return True
    with part.file.open_raw(part.file.path) as stream:
        compression = files.detect_compression(stream)
    has_standard_suffix = compression is None or part.file.path.endswith(_SPARK_SUFFIXES.get(compression, "/"))
    has_ascii_line_breaks = "\n".encode(encoding) == b"\n"
    return part.layout.is_splittable and part.file.member is None and has_standard_suffix and has_ascii_line_breaks


def _build_frame(spark: SparkSession, source: Source, pipeline: Pipeline) -> DataFrame:
    """Return the typed rows, the rejected rows and each task's report, in one frame."""
    if isinstance(source, FrameSource):
        inputs = source.frame.select([get_column(s.name).alias(f"c{i}") for i, s in enumerate(pipeline.specs.values())])
        empty = RawBatch([pa.array([], to_arrow_type(item.dataType)) for item in inputs.schema])
        types = [
            item.dataType if converter == Converter() else from_arrow_type(converted.type)
            for item, converter, converted in zip(
                inputs.schema,
                pipeline.converters.values(),
                pipeline.convert_batch(empty, "").rows.schema,
                strict=True,
            )
        ]
        return _map_batches(inputs, partial(_convert_rows, pipeline, source.path), types)
    first_layout = source.parts[0].layout
    types = [from_arrow_type(item.type) for item in pipeline.convert_block(b"", first_layout, "").rows.schema]
    if all(part.file.is_local for part in source.parts):
        return _read_local_ranges(spark, source, pipeline, types)
    by_lines = [_is_read_by_lines(part, pipeline.encoding) for part in source.parts]
    frames = []
    for is_lines in sorted(set(by_lines)):
        # The driver's way to open a file cannot be pickled.
        selected = [part for part, value in zip(source.parts, by_lines, strict=True) if value == is_lines]
        paths = list(dict.fromkeys(escape_glob(_get_uri(part.file)) for part in selected))
        reader = spark.read.options(**STRICT_READ_OPTIONS)
        # A path would be longer than the line that it is sent with.
        file_key = "xxhash64(_metadata.file_path) AS key" if len(paths) > 1 else "false AS key"
        if is_lines:
            inputs = reader.text(paths).selectExpr("binary(value) AS line", file_key, "_metadata.file_block_start")
        else:
            inputs = reader.format("binaryFile").load(paths).selectExpr("content", file_key)
        parts_by_key: dict[int, list[Part]] = {}
        for part in selected:
            for key in _hash_uri(part.file) if len(paths) > 1 else [False]:
                parts_by_key.setdefault(key, []).append(replace(part, file=replace(part.file, open_raw=open)))
        convert = _convert_lines if is_lines else _convert_files
        frames.append(_map_batches(inputs, partial(convert, pipeline, parts_by_key), types))
    return frames[0].union(frames[1]) if len(frames) > 1 else frames[0]


def _get_uri(file: InputFile) -> str:
    return f"file:{file.path}" if file.is_local else file.path


def _read_local_ranges(spark: SparkSession, source: Source, pipeline: Pipeline, types: Sequence[Any]) -> DataFrame:
    """Read `file:` paths, which Spark too requires on every executor, in Python: no text crosses the JVM."""
    core_count = spark.sparkContext.defaultParallelism
    range_bytes = min(_MAX_RANGE_BYTES, max(_MIN_RANGE_BYTES, source.size // core_count + 1))
    ranges: list[tuple[Part, int, int | None]] = []
    for part in source.parts:
        if _is_read_by_lines(part, pipeline.encoding) and not part.file.is_compressed() and b"\n" in source.sample:
            ranges += [(part, start, start + range_bytes) for start in range(0, part.file.size, range_bytes)]
        else:
            ranges.append((part, 0, None))
    task_count = min(len(ranges), max(core_count, source.size // range_bytes + 1))
    return _map_batches(spark.range(0, len(ranges), 1, task_count), partial(_convert_ranges, pipeline, ranges), types)


def _convert_ranges(
    pipeline: Pipeline, ranges: list[tuple[Part, int, int | None]], batches: Iterable[pa.RecordBatch]
) -> Iterator[TypedBatch]:
    for batch in batches:
        for index in batch.column(0).to_pylist():
            part, start, stop = ranges[index]
            chunks = (
                files.read_line_range(part.file, start, stop)
                if stop
                else files.read_chunks(part.file, files.BLOCK_BYTES)
            )
            yield from _convert_chunks(pipeline, part, chunks, start == 0, stop is None or stop >= part.file.size)


def _hash_uri(file: InputFile) -> set[int]:
    """Return the hashes of the spellings that `_metadata.file_path` may have."""
    spellings = [re.sub(r"^(\w+):/(//)?(?!/)", rf"\1:{slashes}", file.uri) for slashes in ("/", "///")]
    return set(hash_ids(pa.array(spellings)).view("int64").tolist())


def _map_batches(inputs: DataFrame, convert: Any, types: Sequence[Any]) -> DataFrame:
    fields = [StructField(f"value{index}", value_type) for index, value_type in enumerate(types)]
    fields += [
        *(StructField(name, StringType()) for name in REJECTED_SCHEMA.names),
        StructField("report", BinaryType()),
    ]
    schema = StructType(fields)
    return inputs.mapInArrow(partial(_run_task, convert, to_arrow_schema(schema)), schema)


def _run_task(convert: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def pad_columns(columns: Sequence[pa.Array], offset: int) -> pa.RecordBatch:
        present = dict(enumerate(columns, offset))
        arrays = [
            present[i].cast(f.type) if i in present else pa.nulls(len(columns[0]), f.type) for i, f in enumerate(schema)
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    report = ReadReport()
    outcome: ReadReport | InputError = report
    try:
        for typed in convert(batches):
            report.add_counts(typed.report)
            yield pad_columns(typed.rows.columns, 0)
            for rejected in typed.rejected.to_batches():
                yield pad_columns(rejected.columns, typed.rows.num_columns)
    except InputError as error:  # Raised here, it would be retried, and arrive as a PythonException.
        outcome = error
    yield pad_columns([pa.array([pickle.dumps(outcome)])], len(schema) - 1)


def _convert_rows(pipeline: Pipeline, path: str, batches: Iterable[pa.RecordBatch]) -> Iterator[TypedBatch]:
    return (pipeline.convert_batch(RawBatch(batch.columns), path) for batch in batches)


def _convert_chunks(
    pipeline: Pipeline, part: Part, chunks: Iterable[bytes], is_start: bool, is_end: bool
) -> Iterator[TypedBatch]:
    """Convert one split. `is_start` and `is_end` are true if it is known to start or end the file."""
    last_block = b""
    for block in part.layout.split_blocks(files.convert_to_utf8(chunks, pipeline.encoding, str(part.file)), is_start):
        last_block = block or last_block
        yield pipeline.convert_block(block, part.layout, str(part.file))
    if not is_end and part.layout.has_open_quote(last_block):  # Both halves of the record could parse as rows.
        excerpt = last_block[-100:].decode(errors="replace")
        raise InputError(
            f"A Spark split of {part.file} ends inside a quoted field, at {excerpt!r}. "
            "If the field has a line break, compress the file with gzip, which is never split, or move that row "
            "to the start of the file. Otherwise close the quote, or pass --quote none."
        )


def _convert_files(
    pipeline: Pipeline, parts: dict[int, list[Part]], batches: Iterable[pa.RecordBatch]
) -> Iterator[TypedBatch]:
    for batch in batches:
        for content, key in zip(*batch.columns, strict=True):
            for part in parts[key.as_py()]:
                file = replace(part.file, open_raw=lambda _, data=content: io.BytesIO(data.as_buffer()))  # type: ignore[misc]
                yield from _convert_chunks(pipeline, part, files.read_chunks(file, files.BLOCK_BYTES), True, True)


def _split_runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[tuple[int, int], bytes]]:
    """Yield the file's key and start offset of a split, and some of its lines as text."""
    for batch in batches:
        lines, keys, offsets = batch.columns
        changes = pc.or_(pc.not_equal(keys[1:], keys[:-1]), pc.not_equal(offsets[1:], offsets[:-1]))
        starts = [0, *(index + 1 for index in pc.indices_nonzero(changes).to_pylist())] if len(batch) else []
        data, ends = get_string_buffers(pc.binary_join_element_wise(lines.cast(pa.binary()), b"", b"\n"))
        for start, stop in zip(starts, [*starts[1:], len(batch)], strict=False):
            yield (keys[start].as_py(), offsets[start].as_py()), data[ends[start] : ends[stop]].tobytes()


def _convert_lines(
    pipeline: Pipeline, parts: dict[int, list[Part]], batches: Iterable[pa.RecordBatch]
) -> Iterator[TypedBatch]:
    for (key, offset), runs in groupby(_split_runs(batches), key=lambda run: run[0]):
        chunks = files.merge_chunks((text for _, text in runs), files.BLOCK_BYTES)
        yield from _convert_chunks(pipeline, parts[key][0], chunks, offset == 0, False)
