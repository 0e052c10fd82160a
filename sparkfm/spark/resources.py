"""The cores and memory of a Spark session's driver and tasks."""

import gc
import re
import sys
from contextlib import suppress
from functools import cache
from typing import Any
from zipimport import zipimporter

from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkfm.data.resources import get_available_memory
from sparkfm.spark.compat import is_connect
from sparkfm.spark.internals import get_driver_heap

#: The error hint for input that exceeds this process's memory when no distributed engine is available.
USE_SPARK_HINT = "Train on a Spark DataFrame."
_MIN_MEMORY_OVERHEAD = 384 * 2**20  # Spark's minimum for spark.driver.memoryOverhead.


def get_task_threads() -> int:
    """Return the number of cores that Spark allocated to the running task."""
    task = TaskContext.get()
    return max(1, int(task.cpus())) if task else 1


@cache
def _freeze_gc() -> None:
    """Exclude the imported modules from the garbage collection that Spark runs after every task."""
    gc.collect()
    gc.freeze()


def prepare_worker() -> None:
    """Reduce the fixed cost of this Python worker's next tasks."""
    _freeze_gc()
    # Before each task, Spark makes every cached importer reread its archive. Python recreates one when it needs it.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            sys.path_importer_cache.pop(path, None)


def _get_size_config(spark: SparkSession, name: str, default: int, default_unit: str = "b") -> int:
    """Parse a size such as `512m` or `2gb`. Databricks serverless refuses to report it."""
    text = None
    with suppress(PySparkException):
        text = spark.conf.get(name, None)
    if not (match := re.fullmatch(r"(\d+)([bkmgtp]?)b?", str(text).strip().lower())):
        return default
    return int(match[1]) * 1024 ** "bkmgtp".index(match[2] or default_unit)


def get_max_result_size(spark: SparkSession) -> float:
    return _get_size_config(spark, "spark.driver.maxResultSize", 2**30) or float("inf")


def is_cluster_mode(conf: Any) -> bool:
    """Return whether a cluster manager runs the driver. On Kubernetes its deploy mode is then `client`."""
    is_in_pod = str(conf.get("spark.kubernetes.submitInDriver", "false")).lower() == "true"
    return is_in_pod or conf.get("spark.submit.deployMode", "client") == "cluster"


def get_driver_memory(spark: SparkSession | None) -> int:
    """Return the bytes available to Python on the driver."""
    if spark is None or is_connect(spark) or not is_cluster_mode(spark.conf):
        return get_available_memory()
    # The cluster manager kills a driver that exceeds its off-heap memory overhead, once the heap has grown.
    default_factor = spark.conf.get("spark.kubernetes.memoryOverheadFactor", "0.1")
    factor = float(str(spark.conf.get("spark.driver.memoryOverheadFactor", default_factor)))
    default_overhead = max(_MIN_MEMORY_OVERHEAD, int(get_driver_heap() * factor))
    return min(get_available_memory(), _get_size_config(spark, "spark.driver.memoryOverhead", default_overhead, "m"))


def get_max_collect_bytes(spark: SparkSession) -> float:
    """Return the bytes that one job may collect through the driver's JVM.

    The JVM makes several copies, and in local mode Spark's cache may use 60% of the same heap.
    """
    return float("inf") if is_connect(spark) else min(get_max_result_size(spark) / 2, get_driver_heap() / 20)


def can_broadcast_values(spark: SparkSession, value_count: int) -> bool:
    """Return whether `value_count` 32-bit numbers can be collected and broadcast."""
    return value_count <= 2**24 and 4 * value_count <= get_max_collect_bytes(spark)
