"""A job's inputs and models: Arrow tables without a Spark session, and DataFrames with one."""

import json
import logging
import os
import re
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

import sparkfm
from sparkfm import readers
from sparkfm.cli.output import BAD_ROWS, write_rows
from sparkfm.cli.session import SparkRequiredError
from sparkfm.data import model_store
from sparkfm.data.paths import LocalPath, StoragePath, is_remote_path, open_path
from sparkfm.data.resources import get_available_memory, get_thread_count
from sparkfm.errors import InputError
from sparkfm.readers import COLUMN_ALIASES, ColumnSpec, ColumnType, ReadOptions, Role, Source
from sparkfm.readers.files import list_local_files
from sparkfm.readers.spark import MissingInputError, is_table_name, open_spark_source, read_frame
from sparkfm.spark.compat import from_arrow, is_connect, try_unpersist
from sparkfm.spark.filesystem import open_spark_path
from sparkfm.spark.frames import Table, as_frame

log = logging.getLogger("sparkfm")
#: A job's peak memory without Spark, as a multiple of its input as text; `jobs train_mf_10m`.
_MEMORY_PER_TEXT_BYTE = 12
_COMPRESSION_RATIO = 6  # of text to a compressed or columnar file
_MEMORY_PER_MODEL_BYTE = 6
#: Up to this size, the driver reads local delimited text in less time than Spark takes to start Python workers.
_MAX_DRIVER_TEXT_BYTES = 2**21
_FILE_SUFFIX = r"(?i)\.(csv|tsv|txt|dat|data|jsonl?|parquet|orc|gz|bz2|xz|zip|zst|mtx|libsvm|svm|ffm)$"
RECOMMENDING_CLASSES = ("MatrixFactorizationModel", "GraphRecommenderModel")
MODEL_CLASSES = (*RECOMMENDING_CLASSES, "FMClassifierModel", "FMRegressorModel", "SignPredictorModel")


def create_id_role(model: Any, side: int, given: str | None, aliases: Collection[str] = (), position: int = 0) -> Role:
    """Return the role of the user or item column, whose ids are read as those of `model`, if that is not None."""
    name, column_type = ("user", "item")[side], ColumnType.ID
    if model is not None:
        is_string = model.factors.get_id_type(side).typeName() == "string"
        column_type = ColumnType.STRING_ID if is_string else ColumnType.INTEGER_ID
    own_names = [] if model is None else [model.get_value(f"{name}Col")]
    return Role(column_type, f"--{name}-col", given, (*own_names, *COLUMN_ALIASES[name], *aliases), position)


def _make_absolute(path: str) -> str:
    """A Connect server has another working directory than its client."""
    return path if path.startswith("file:") else os.path.abspath(path)


def _estimate_text_bytes(source: Source) -> int:
    return sum(
        part.file.size * (_COMPRESSION_RATIO if not source.sample or part.file.is_compressed() else 1)
        for part in source.parts
    )


class InputReader:
    """Reads for one run of a job. Without `spark`, whatever needs a session raises SparkRequiredError."""

    def __init__(self, spark: SparkSession | None, options: ReadOptions, cleanup: ExitStack) -> None:
        self.time_zone = str(spark.conf.get("spark.sql.session.timeZone")) if spark else "UTC"
        self._spark, self._cleanup = spark, cleanup
        self._options = replace(options, time_zone=self.time_zone)
        self._free_memory = get_available_memory()
        self._rejected: list[Table] = []
        self.rejected_count = 0
        self.descriptions: list[str] = []
        self.index_base = options.index_base  # Found on the first libsvm input, and applied to the others.

    def _reserve_memory(self, size: float) -> None:
        self._free_memory -= int(size)
        if self._free_memory < 0:
            raise SparkRequiredError

    def _is_on_client(self, path: str) -> bool:
        """Return whether this process is a Connect client that has `path`. The server may have it too."""
        is_local = (
            self._spark and is_connect(self._spark) and self._options.format != "table" and not is_remote_path(path)
        )
        return bool(is_local and list_local_files(path))

    def open_source(self, path: str | None, known_names: Collection[str], may_be_list: bool = False) -> Source:
        """Find the format and the columns of `path`. The other parameters are those of `readers.open_source`."""
        if not path:
            raise InputError("--input is missing. Pass a file, a directory, a pattern or a table.")
        options = replace(self._options, index_base=self.index_base)
        if self._spark is not None:
            if not self._is_on_client(path):
                return open_spark_source(self._spark, path, known_names, options, may_be_list)
            with suppress(MissingInputError):
                return open_spark_source(self._spark, _make_absolute(path), known_names, options, may_be_list)
            if source := readers.open_source(path, known_names, options, may_be_list):  # It is read here, and uploaded.
                return source
            raise InputError(f"Only Spark can read {path}, but the Connect server does not see it. Copy it there.")
        if is_remote_path(path):
            raise SparkRequiredError
        if source := readers.open_source(path, known_names, options, may_be_list):
            self._reserve_memory(_estimate_text_bytes(source) * _MEMORY_PER_TEXT_BYTE)
            return source
        may_be_table = options.format == "table" or (is_table_name(path) and not re.search(_FILE_SUFFIX, path))
        if may_be_table or list_local_files(path) is not None:
            raise SparkRequiredError
        raise InputError(f"There is no file or directory {path}. Check the path.")

    def read_rows(self, source: Source, specs: dict[str, ColumnSpec]) -> Table:
        """Return a column for each key of `specs`. A DataFrame stays cached until the job ends."""
        result: Any
        if self._spark is None:
            result = readers.read_table(source, specs, get_thread_count())
        elif self._is_read_in_driver(source, self._spark):
            result = readers.read_table(source, specs, get_thread_count())
            result.rows = from_arrow(self._spark, result.rows)
        else:
            result = read_frame(self._spark, source, specs)
            self._cleanup.callback(try_unpersist, result.cached)
        log.info("%s", result.report.description)
        self.descriptions.append(result.report.description)
        self.rejected_count += result.report.rejected_count
        self._rejected += [result.rejected] if result.report.rejected_count else []
        self.index_base = self.index_base if result.report.index_base is None else result.report.index_base
        return result.rows

    def _is_read_in_driver(self, source: Source, spark: SparkSession) -> bool:
        input_files = [part.file for part in source.parts]
        if is_connect(spark) and any(file.is_local for file in input_files):  # Only the client has them.
            return True
        return (
            source.layout.format == "csv"
            and all(file.is_local or file.is_fetched for file in input_files)
            and _estimate_text_bytes(source) <= _MAX_DRIVER_TEXT_BYTES
        )

    def save_rejected_rows(self, output_directory: StoragePath) -> None:
        """Write the malformed rows of all inputs to `_bad_rows`, as JSON Lines."""
        if self._rejected and self._spark is not None:
            frames = [as_frame(self._spark, rows) for rows in self._rejected]
            write_rows(reduce(lambda first, second: first.union(second), frames), output_directory / BAD_ROWS, "json")
        elif self._rejected:
            write_rows(pa.concat_tables(self._rejected), output_directory / BAD_ROWS, "json")

    def _find_model_root(self, path: str) -> StoragePath:
        """Return a `LocalPath` on Spark Connect only for a model that the server does not see."""
        if self._spark is None:
            return model_store.find_model_root(open_path(path))
        if not self._is_on_client(path):
            return model_store.find_model_root(open_spark_path(self._spark, path))
        root = open_spark_path(self._spark, _make_absolute(path))
        return model_store.find_model_root(root if root.exists() else open_path(path))

    def read_job_metrics(self, model_path: str) -> dict[str, Any]:
        """Return the metrics.json of the job that wrote the model at `model_path`, or {} if there is none."""
        root = self._find_model_root(model_path)
        path = root.parent / "metrics.json"
        return json.loads(path.read_text()) if root.name == "model" and path.exists() else {}

    def load_model(self, path: str, flag: str, class_names: Collection[str] = MODEL_CLASSES[:1]) -> Any:
        """Load the model, or the job's output, that `flag` names. It must be of one of `class_names`."""
        if self._spark is None and is_remote_path(path):
            raise SparkRequiredError
        root = self._find_model_root(path)
        metadata = model_store.read_metadata(root)
        # Without metadata, loading raises the error that names the cause.
        class_name = metadata["class"].rpartition(".")[2] if metadata else next(iter(class_names))
        if class_name not in class_names:
            raise InputError(f"{flag} {path} holds a {class_name}, but this job takes a {' or '.join(class_names)}.")
        model_class = getattr(sparkfm, class_name)
        if self._spark is None:
            if class_name == "SignPredictorModel":
                raise SparkRequiredError
            self._reserve_memory(sum(file.size for file in list_local_files(str(root)) or []) * _MEMORY_PER_MODEL_BYTE)
        elif not (is_connect(self._spark) and isinstance(root, LocalPath)):
            return model_class.read().session(self._spark).load(str(root))
        serialized = model_store.load_model(path)
        model = model_class()
        model._restore_params(serialized.metadata)
        model._deserialize_state(serialized.attributes, serialized.tables, self._spark)
        return model
