"""Snapshots of DataFrames, which truncate their lineage: in Parquet, in tables, or on the executors."""

import atexit
import logging
import os
import shutil
import uuid
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkfm.errors import InputError
from sparkfm.spark.compat import is_connect
from sparkfm.spark.filesystem import STRICT_READ_OPTIONS, escape_glob, open_spark_path
from sparkfm.spark.internals import JavaError, get_error_message
from sparkfm.spark.replicated_frame import ReplicatedFrame

log = logging.getLogger("sparkfm")
_TWO_REPLICAS = StorageLevel(True, True, False, True, 2)
_PARQUET_OPTIONS = {"compression": "none", "parquet.enable.dictionary": "false"}  # The rows are mostly floats.


class ScratchConfig(NamedTuple):
    directory: str | None = None
    schema: str | None = None


class Snapshot(Protocol):
    def to_frame(self, spark: SparkSession) -> DataFrame: ...

    def restore_replication(self) -> None: ...

    def release(self) -> None: ...


class _FrameSnapshot:
    def __init__(self, frame: DataFrame, on_release: Callable[[], None] = lambda: None) -> None:
        self._frame: DataFrame | None = frame
        self._on_release = on_release

    def to_frame(self, spark: SparkSession) -> DataFrame:
        assert self._frame is not None
        return self._frame

    def restore_replication(self) -> None:
        """Storage needs no replicas, and Spark Connect does not report those of a local checkpoint."""

    def release(self) -> None:
        if self._frame is not None:
            self._frame = None  # The server drops a local checkpoint with the client's last reference.
            self._on_release()


class ScratchStore:
    """Stores snapshots on the executors, with two replicas. Subclasses use storage."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def write_snapshot(self, frame: DataFrame) -> Snapshot:
        if is_connect(self._spark):
            return _FrameSnapshot(frame.localCheckpoint(True, _TWO_REPLICAS))
        return ReplicatedFrame(frame)

    def close(self) -> None:
        """Delete all snapshots in storage."""


class _SlotStore(ScratchStore):
    """Overwrites the slot of a released snapshot, since a deletion would cost Spark Connect another query."""

    def __init__(self, spark: SparkSession, location: str) -> None:
        super().__init__(spark)
        self._location, self._slot_count = location, 0
        self._free_slots: list[int] = []

    def _write_slot(self, slot: int, frame: DataFrame) -> DataFrame:
        raise NotImplementedError

    def _delete_slots(self) -> None:
        raise NotImplementedError

    def write_snapshot(self, frame: DataFrame) -> Snapshot:
        if not self._free_slots:
            self._free_slots.append(self._slot_count)
            self._slot_count += 1
        slot = self._free_slots.pop()
        return _FrameSnapshot(self._write_slot(slot, frame), partial(self._free_slots.append, slot))

    def close(self) -> None:
        try:
            self._delete_slots()
        except Exception as error:  # It must not replace the error that ended the fit, or discard a trained model.
            log.warning("Could not delete the scratch data %s*: %s", self._location, str(error)[:200])


class _DirectoryStore(_SlotStore):
    def _write_slot(self, slot: int, frame: DataFrame) -> DataFrame:
        path = f"{self._location}/{slot}"
        frame.write.options(**_PARQUET_OPTIONS).mode("overwrite").parquet(path)
        schema = StructType.fromJson(frame.schema.jsonValue())  # Inferring it would start a job.
        return self._spark.read.options(**STRICT_READ_OPTIONS).schema(schema).parquet(escape_glob(path))

    def _delete_slots(self) -> None:
        if is_connect(self._spark) and os.path.isdir(local_path := self._location.removeprefix("file:")):
            shutil.rmtree(local_path)  # The client has the directory mounted, as it has a Volume on Databricks.
        else:
            open_spark_path(self._spark, self._location).delete()


class _TableStore(_SlotStore):
    def _write_slot(self, slot: int, frame: DataFrame) -> DataFrame:
        frame.write.mode("overwrite").option("overwriteSchema", "true").saveAsTable(f"{self._location}_{slot}")
        return self._spark.read.table(f"{self._location}_{slot}")

    def _delete_slots(self) -> None:
        for slot in range(self._slot_count):
            self._spark.sql("DROP TABLE IF EXISTS IDENTIFIER(:name)", {"name": f"{self._location}_{slot}"})


def open_scratch_store(spark: SparkSession, config: ScratchConfig) -> ScratchStore:
    """Return the store that `config` names or, without one, the executors if they can store a snapshot."""
    name = f"sparkfm_scratch_{uuid.uuid4().hex}"
    if config.directory and config.schema:
        raise InputError("scratchDir and scratchSchema are both set. Set one of them.")
    store = ScratchStore(spark)
    problem = (
        "This data needs storage for intermediate results, since the Spark Connect server has no localCheckpoint. "
        "Set scratchDir to a directory, such as a Volume, or scratchSchema to a schema in which tables may be created."
    )
    if config.directory:
        store = _DirectoryStore(spark, f"{config.directory.rstrip('/')}/{name}")
        problem = f"Cannot write to scratchDir={config.directory!r}. Name a directory that all executors can write."
    elif config.schema:
        store = _TableStore(spark, f"{config.schema}.{name}")
        problem = f"Cannot create a table in scratchSchema={config.schema!r}. Name an existing schema that allows it."
    elif not is_connect(spark):
        return store
    try:
        store.write_snapshot(spark.range(0, 1, 1, 1)).release()
    except (PySparkException, JavaError, NotImplementedError, TypeError) as error:
        raise InputError(
            f"{problem} Spark reported: {get_error_message(error).strip().splitlines()[0][:300]}"
        ) from error
    return store


_retained_stores: list[ScratchStore] = []


def snapshot_frame(frame: DataFrame, config: ScratchConfig) -> DataFrame:
    """Evaluate `frame` once, for a model.

    Data in storage lasts until the process exits, since a lazy DataFrame may read it after the model is gone.
    """
    store = open_scratch_store(frame.sparkSession, config)
    try:
        snapshot = store.write_snapshot(frame)
    except BaseException:
        store.close()
        raise
    if any(config):
        _retained_stores.append(store)
    return snapshot.to_frame(frame.sparkSession)


@atexit.register
def delete_retained_snapshots() -> None:
    while _retained_stores:
        _retained_stores.pop().close()
