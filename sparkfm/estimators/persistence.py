"""Save and load through Spark, in the format that `sparkfm.data.model_store` describes."""

import os
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame, SparkSession
from typing_extensions import Self

from sparkfm.data import model_store
from sparkfm.data.paths import FileSystemPath, StoragePath
from sparkfm.errors import InputError
from sparkfm.estimators.params import BaseParams
from sparkfm.spark.arrow import as_table
from sparkfm.spark.compat import is_connect
from sparkfm.spark.filesystem import STRICT_READ_OPTIONS, escape_glob, open_spark_path
from sparkfm.spark.frames import Table, as_frame
from sparkfm.spark.replicated_frame import ReplicatedFrame
from sparkfm.spark.resources import can_broadcast_values

_UPLOAD_BYTES = 2**26  # Half of the limit of a Spark Connect request.
#: The data directories from which models loaded on Spark Connect read. No save in this process deletes them.
_lazily_read_data: set[str] = set()


class Persistent(BaseParams, MLWritable, MLReadable):
    """Provides `write`, `save`, `read` and `load`. A model overrides `_serialize_state` and `_deserialize_state`."""

    #: Whether `_deserialize_state` takes a DataFrame in place of a table that is too large for the driver.
    _accepts_frames = False
    #: Whether such a DataFrame is copied, so that it remains valid after the next save to the same path.
    _copies_loaded_frames = True

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        """Return the state other than the Params: JSON-serializable attributes, and tables."""
        return {}, {}

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        """Restore the result of `_serialize_state`. The rows of each table are in arbitrary order."""

    def _build_metadata(self, attributes: dict[str, Any]) -> dict[str, Any]:
        param_names = [param.name for param in self.list_params() if param.value_type is not object]
        return {
            "class": f"sparkfm.{type(self).__name__}",
            "sparkfmFormat": model_store.FORMAT_VERSION,
            "uid": self.uid,
            "paramMap": {name: self.get_value(name) for name in param_names if self.isSet(name)},
            "defaultParamMap": {name: self._defaultParamMap[self.getParam(name)] for name in param_names},
            "attributes": attributes,
        }

    def _restore_params(self, metadata: model_store.Metadata) -> None:
        """Set the saved Params, except any that has become an attribute of the model, such as `rank`."""
        for key, set_values in (("defaultParamMap", self._setDefault), ("paramMap", self.setParams)):
            set_values(**{name: value for name, value in metadata[key].items() if self.hasParam(name)})

    def _to_serialized_model(self) -> model_store.SerializedModel:
        """Collect the model into the form that `sparkfm.serving` reads."""
        attributes, tables = self._serialize_state()
        collected = {name: as_table(table) for name, table in tables.items()}
        return model_store.SerializedModel(self._build_metadata(attributes), collected)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)


def read_metadata(spark: SparkSession, path: str) -> model_store.Metadata | None:
    return model_store.read_metadata(open_spark_path(spark, path))


class _Writer(MLWriter):
    def __init__(self, instance: Persistent) -> None:
        super().__init__()
        self._instance = instance

    def save(self, path: str | os.PathLike[str]) -> None:
        root = open_spark_path(self.sparkSession, os.fspath(path))
        attributes, tables = self._instance._serialize_state()
        metadata = self._instance._build_metadata(attributes)
        model_store.write_model(root, metadata, tables, self._write_table, self.shouldOverwrite, _lazily_read_data)

    def _write_table(self, table: Table, directory: StoragePath) -> int:
        """Write `table` and return its row count. If possible, an Arrow table is written without a Spark job."""
        spark = self.sparkSession
        if not isinstance(table, pa.Table):
            as_frame(spark, table).write.parquet(str(directory))
            return spark.read.parquet(escape_glob(str(directory))).count()  # From the footers.
        if isinstance(directory, FileSystemPath):
            return model_store.write_arrow_table(table, directory)
        slice_rows = max(1, _UPLOAD_BYTES * len(table) // max(table.nbytes, 1))
        for start in range(0, max(len(table), 1), slice_rows):
            as_frame(spark, table.slice(start, slice_rows)).write.parquet(str(directory), "append")
        return len(table)


class _Reader(MLReader):
    def __init__(self, instance_class: type[Persistent]) -> None:
        super().__init__()
        self._class = instance_class

    def load(self, path: str | os.PathLike[str]) -> Any:
        root = model_store.find_model_root(open_spark_path(self.sparkSession, os.fspath(path)))
        instance = self._class()
        self._require_class(root, model_store.read_metadata(root))  # Before any table is read.
        metadata, tables = model_store.read_model(root, partial(self._read_table, root))
        self._require_class(root, metadata)
        instance._resetUid(metadata["uid"])
        instance._restore_params(metadata)
        instance._deserialize_state(metadata["attributes"], tables, self.sparkSession)
        return instance

    def _require_class(self, root: StoragePath, metadata: model_store.Metadata | None) -> None:
        if metadata and metadata["class"] != f"sparkfm.{self._class.__name__}":
            raise InputError(f"{root} contains a {metadata['class']}. Load it with that class.")

    def _read_table(self, root: StoragePath, metadata: model_store.Metadata, name: str) -> tuple[Table, int]:
        reader = self.sparkSession.read.options(**STRICT_READ_OPTIONS)
        try:
            frame = reader.parquet(escape_glob(str(model_store.get_table_directory(root, metadata, name))))
            row_count = frame.count() if metadata["tables"][name] is None else metadata["tables"][name]
            value_count = row_count * metadata["attributes"].get("width", 1)
            table = self._copy_rows(frame, value_count, metadata["data"])
            return table, count_rows(table)
        except Exception as error:
            if not any(message in str(error) for message in _CORRUPTION_MESSAGES):
                raise
            raise OSError(f"a file of {name} is missing or cannot be read") from error

    def _copy_rows(self, frame: DataFrame, value_count: int, data_name: str) -> Table:
        """Copy a table to the driver or the executors, since the next save to its path deletes its files."""
        spark = self.sparkSession
        if not self._class._accepts_frames or can_broadcast_values(spark, value_count):
            return as_table(frame)
        if not self._class._copies_loaded_frames:
            return frame
        if is_connect(spark):  # Not every Connect server can cache or checkpoint, so the files are kept instead.
            _lazily_read_data.add(data_name)
            return frame
        return ReplicatedFrame(frame, keep_lineage=True).to_frame(spark)


def count_rows(table: Table) -> int:
    return table.num_rows if isinstance(table, pa.Table) else table.count()


_CORRUPTION_MESSAGES = (
    "FileNotFoundException",
    "FILE_NOT_EXIST",
    "PATH_NOT_FOUND",
    "UNABLE_TO_INFER_SCHEMA",
    "CANNOT_READ_FILE_FOOTER",
    "FAILED_READ_FILE",
    "not a Parquet file",
    "ChecksumException",
)
