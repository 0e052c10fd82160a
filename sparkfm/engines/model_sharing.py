"""Sends a part of a model to the tasks once for each session, since Spark Connect cannot delete an upload."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, ref

from pyspark.sql import SparkSession

from sparkfm.spark.shared_value import SharedValue, share_value

_SHARED_VALUES: WeakKeyDictionary[Any, tuple[Any, SharedValue]] = WeakKeyDictionary()


def share_once(spark: SparkSession, owner: Any, build_value: Callable[[], Any]) -> SharedValue:
    """Return the handle of `build_value()`, which is cached while `owner` exists and must not refer to it."""
    entry = _SHARED_VALUES.get(owner)
    if entry is None or entry[0]() is not spark:
        entry = _SHARED_VALUES[owner] = ref(spark), share_value(spark, build_value())
    return entry[1]
