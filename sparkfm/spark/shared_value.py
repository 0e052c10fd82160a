"""A value of the driver that all tasks read: a broadcast variable, or its replacement on Spark Connect."""

import pickle
import tempfile
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import pyspark
from pyspark.sql import SparkSession

from sparkfm.spark.compat import is_connect

_MAX_CLOSURE_BYTES = 2**21  # A request holds 128 MiB, and has a copy of a closure for each use of its column.


class SharedValue(Protocol):
    @property
    def value(self) -> Any: ...

    def unpersist(self) -> None:
        """Delete the executors' copies, where Spark allows it. A later task fetches the value again."""

    def destroy(self) -> None:
        """Delete all copies, where Spark allows it."""


@lru_cache(maxsize=1)
def _load_artifact(name: str) -> Any:
    with open(pyspark.SparkFiles.get(name), "rb") as file:
        return pickle.load(file)


class _ConnectValue:
    """A small value is part of the closure. A large one is uploaded in chunks, and lasts as long as the session."""

    def __init__(self, spark: SparkSession, value: Any) -> None:
        self._value, self._artifact_name = None, ""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"sparkfm-{uuid.uuid4().hex}")
            with path.open("wb") as file:
                pickle.dump(value, file, protocol=5)
            if path.stat().st_size <= _MAX_CLOSURE_BYTES:
                self._value = value
            else:
                spark.addArtifacts(str(path), file=True)
                self._artifact_name = path.name

    @property
    def value(self) -> Any:
        return _load_artifact(self._artifact_name) if self._artifact_name else self._value

    def unpersist(self) -> None:
        """Spark Connect cannot delete an artifact."""

    destroy = unpersist


def share_value(spark: SparkSession, value: Any) -> SharedValue:
    """Return a small handle whose `value` a task can read."""
    return _ConnectValue(spark, value) if is_connect(spark) else spark.sparkContext.broadcast(value)
