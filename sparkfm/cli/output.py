"""A job's output directory, published whole or not at all.

The job writes into a hidden sibling and, under a lock, exchanges it atomically with the output. Where the
file system has no such operation, a model is replaced in place by its own protocol. Any other result takes
two renames, and a run that finds only the first one done reverts it. On an object store, no directory is
renamed: everything is replaced in place, and `_SUCCESS` comes last.

Storage that only a Connect server reaches has neither renames nor locks, so there the job writes in place.
"""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfm.data import model_store
from sparkfm.data.leases import Lease, generate_name
from sparkfm.data.paths import FileSystemPath, StoragePath
from sparkfm.errors import InputError
from sparkfm.spark.filesystem import ConnectPath, escape_glob, open_writable_path
from sparkfm.spark.frames import Table, get_column

log = logging.getLogger("sparkfm")
_MANIFEST = "_SPARKFM"  # Lists the job and the files that it wrote, so that --overwrite replaces nothing else.
_JOB_MARKER = "_SPARKFM_JOB"  # Takes the manifest's place where only queries reach the output.
_MODEL, _SUCCESS = "model", "_SUCCESS"
BAD_ROWS = "_bad_rows"
_RESULT_NAME = r"part-.*|model|predictions|metrics\.json|report\.html"
_FORMULA = r"^[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"^-[\d.,]+([eE][-+]?\d+)?$"
_CSV_OPTIONS = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}


def _list_manifests(target: FileSystemPath) -> list[str]:
    """There are several while a result is being replaced in place."""
    return [name for name in target.list_names() if re.fullmatch(f"{_MANIFEST}(-[0-9a-f]+)?", name)]


def _build_existing_error(target: StoragePath) -> InputError:
    return InputError(f"{target} already holds a result. Pass --overwrite to replace it, or choose another --output.")


def _require_replaceable(target: FileSystemPath, job: str, overwrite: bool) -> None:
    if target.is_file():
        raise InputError(f"{target} is a file, which sparkfm did not write. Choose another --output.")
    if not (existing_names := target.list_names()):
        return
    manifest_entries = set()
    for manifest in _list_manifests(target):
        manifest_job, *names = (target / manifest).read_text().split("\n")
        manifest_entries |= {manifest, *names}
        if manifest_job not in (job, ""):  # A run that was killed while it wrote a manifest leaves it empty.
            raise InputError(
                f"{target} holds the result of {manifest_job}, and this is {job}. Choose another --output."
            )
    unlisted = set(target.list_descendants() if manifest_entries else existing_names) - manifest_entries
    if unexpected_files := sorted(name for name in unlisted if not (manifest_entries and name.endswith(".DS_Store"))):
        raise InputError(
            f"{target} holds {unexpected_files[0]!r}, which sparkfm did not write, so it will not be replaced. "
            "Choose another --output, or move that away."
        )
    # Without the manifest and the model, there is only a part of a killed run's result.
    if not overwrite and (_MANIFEST in existing_names or model_store.read_metadata(target / _MODEL)):
        raise _build_existing_error(target)


def _get_backup_path(target: FileSystemPath) -> FileSystemPath:
    return target.parent / f".{target.name}.previous"


def _prepare_publication(staging: FileSystemPath, target: FileSystemPath, job: str, overwrite: bool) -> None:
    """Restore an interrupted rename, check `target`, and give `staging` its manifest and permissions."""
    if _get_backup_path(target).exists() and not target.exists():
        _get_backup_path(target).rename(target)
    _require_replaceable(target, job, overwrite)
    (staging / _MANIFEST).write_text("\n".join([job, *staging.list_descendants()]))
    if target.exists():
        staging.copy_permissions(target)


def _move_files(source: FileSystemPath, target: FileSystemPath, names: Collection[str]) -> None:
    for name in sorted(names, key=lambda name: name == _SUCCESS):
        if (source / name).is_file():
            (source / name).rename(target / name)
        else:
            _move_files(source / name, target / name, (source / name).list_names())


def _replace_in_place(staging: FileSystemPath, target: FileSystemPath) -> None:
    """`target` holds a whole model throughout, and never beside the files of another run.

    A second manifest marks it as unfinished, and lets the next run replace the files of a killed one.
    """
    manifest_text, manifests = (staging / _MANIFEST).read_text(), _list_manifests(target)
    old_names = set(target.list_names()) - {_MODEL, *manifests}
    manifests.append(generate_name(f"{_MANIFEST}-"))
    (target / manifests[-1]).write_text(manifest_text)
    for name in sorted(old_names, key=lambda name: name != _SUCCESS):
        if _SUCCESS in (target / name).list_names():
            (target / name / _SUCCESS).delete()
        (target / name).delete()
    if (staging / _MODEL).exists():
        model_store.move_model(staging / _MODEL, target / _MODEL)
    _move_files(staging, target, set(staging.list_names()) - {_MODEL, _MANIFEST})
    (target / _MANIFEST).write_text(manifest_text)
    for name in set(manifests) - {_MANIFEST}:
        (target / name).delete()


def _replace_directory(staging: FileSystemPath, target: FileSystemPath) -> None:
    if not target.has_atomic_rename:
        _replace_in_place(staging, target)
        return
    backup = _get_backup_path(target)
    backup.delete()
    if not target.exists():
        staging.rename(target)
    elif staging.try_exchange(target):
        return
    elif (staging / _MODEL).exists() and (target / _MODEL).exists():
        _replace_in_place(staging, target)
    else:
        target.rename(backup)
        try:
            staging.rename(target)
        finally:
            if not target.exists():
                backup.rename(target)
        backup.delete()


@contextmanager
def _write_in_place(target: StoragePath, job: str, overwrite: bool) -> Iterator[StoragePath]:
    marker, names = target / _JOB_MARKER, target.list_names()
    if names and (marker.read_text().strip() != job or not all(re.fullmatch(_RESULT_NAME, name) for name in names)):
        raise InputError(
            f"{target} holds files that {job} did not write on this Connect server. Choose another --output."
        )
    if names and not overwrite:
        raise _build_existing_error(target)
    log.info("only Spark reaches %s, so each file of the result is a directory with one part", target)
    marker.write_text(job)
    had_bad_rows = (target / BAD_ROWS).list_names()
    try:
        yield target
    finally:
        marker.write_text(job)  # Writing rows replaces the whole directory, and a retry requires the marker.
    if had_bad_rows and had_bad_rows == (target / BAD_ROWS).list_names():  # Those of the previous run.
        (target / BAD_ROWS).delete()


@contextmanager
def stage_output(spark: SparkSession | None, path: str, job: str, overwrite: bool) -> Iterator[StoragePath]:
    """Yield the directory to write into. `path` is validated first, so that a rejection wastes no training."""
    if not path:
        raise InputError("--output is empty. Name a directory.")
    target = open_writable_path(spark, path)
    if not isinstance(target, FileSystemPath):
        with _write_in_place(target, job, overwrite):
            yield target
        return
    with ExitStack() as cleanup:
        try:
            lease = cleanup.enter_context(Lease(target.parent, f".{target.name}.staging-"))
        except OSError as error:
            raise InputError(f"Cannot write beside {target}: {error}. Choose another --output.") from error
        cleanup.callback(lease.directory.delete)
        with lease.hold_lock():
            _prepare_publication(lease.directory, target, job, overwrite)
        yield lease.directory
        with lease.hold_lock():
            _prepare_publication(lease.directory, target, job, overwrite)
            _replace_directory(lease.directory, target)
            lease.delete_abandoned()


def _escape_formulas(rows: Table) -> Table:
    """Put an apostrophe before each value and column name that a spreadsheet would run as a formula."""
    names = [f"'{n}" if re.search(_FORMULA, n) and not re.search(_NEGATIVE_NUMBER, n) else n for n in rows.schema.names]
    if isinstance(rows, pa.Table):
        columns = rows.columns
        for index, values in enumerate(columns):
            if pa.types.is_string(values.type):
                is_formula = pc.and_not(*(pc.match_substring_regex(values, p) for p in (_FORMULA, _NEGATIVE_NUMBER)))
                columns[index] = pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)
        return pa.table(columns, names)
    columns = [get_column(name) for name in rows.columns]
    for index, (values, (_, data_type)) in enumerate(zip(columns, rows.dtypes, strict=True)):
        if data_type == "string":
            is_formula = values.rlike(_FORMULA) & ~values.rlike(_NEGATIVE_NUMBER)
            columns[index] = F.when(is_formula, F.concat(F.lit("'"), values)).otherwise(values)
    return rows.select(columns).toDF(*names)


def _validate_csv_types(rows: Table) -> None:
    types = zip(rows.schema.names, rows.schema.types, strict=True) if isinstance(rows, pa.Table) else rows.dtypes
    for name, data_type in types:
        if re.search("<|binary|vector", str(data_type)):
            raise InputError(f"CSV cannot hold column {name!r}, of type {data_type}. Use --format parquet.")


def _format_floats(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell whole numbers and NaN as Spark does: Arrow would write 1 and nan."""
    texts = pc.replace_substring_regex(values.cast(pa.string()), r"^(-?\d+)$", r"\1.0")
    return pc.replace_substring(texts, "nan", "NaN")


def _format_csv(rows: pa.Table) -> bytes:
    header, sink = io.StringIO(), pa.BufferOutputStream()
    csv.writer(header, lineterminator="\n").writerow(rows.column_names)
    texts = [values for values in rows.columns if pa.types.is_string(values.type)]
    needs_quotes = any(pc.any(pc.match_substring_regex(values, r'[",\r\n]')).as_py() for values in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    columns = [_format_floats(values) if pa.types.is_floating(values.type) else values for values in rows.columns]
    pyarrow.csv.write_csv(pa.table(columns, rows.column_names), sink, options)
    return header.getvalue().encode() + sink.getvalue().to_pybytes()


def _replace_rows(rows: DataFrame, directory: ConnectPath, file_format: str, options: dict[str, str]) -> None:
    """An overwrite first deletes the previous rows, so the new ones are computed beside them, and then copied."""
    if not directory.exists():
        rows.write.options(**options).save(str(directory), file_format, "append")
        return
    staging = directory.parent / generate_name(f".{directory.name}.staging-")
    try:
        rows.toDF(*(f"c{index}" for index in range(len(rows.columns)))).write.parquet(str(staging))
        staged = rows.sparkSession.read.parquet(escape_glob(str(staging))).toDF(*rows.columns)
        staged.write.options(**options).save(str(directory), file_format, "overwrite")
    finally:
        staging.delete()


def write_rows(rows: Table, directory: StoragePath, file_format: str) -> None:
    """Write `rows` to `directory` as part files of `parquet`, `json`, or `csv` with a header."""
    if file_format == "csv":
        _validate_csv_types(rows)
        rows = _escape_formulas(rows)
    if not isinstance(rows, pa.Table):
        options = _CSV_OPTIONS if file_format == "csv" else {}
        if isinstance(directory, ConnectPath):
            _replace_rows(rows, directory, file_format, options)
        else:
            rows.write.options(**options).save(str(directory), file_format, "append")
        return
    assert isinstance(directory, FileSystemPath)
    part = directory / f"part-00000.{file_format}"
    if file_format == "parquet":
        model_store.write_arrow_table(rows, directory)
    elif file_format == "csv":
        part.write_bytes(_format_csv(rows))
    else:
        part.write_text(rows.to_pandas().to_json(orient="records", lines=True))
    (directory / _SUCCESS).write_bytes(b"")
