"""Whether a job needs a Spark session, and the session that it gets."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from pyspark import SparkConf
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from sparkfm.errors import InputError
from sparkfm.spark import internals
from sparkfm.spark.resources import is_cluster_mode
from sparkfm.spark.scratch import delete_retained_snapshots

_DEFAULTS = {
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.icu.caseMappings.enabled": "false",  # Otherwise the first `lower` loads tables for a second.
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # It costs several JVM calls for each Column.
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # Otherwise Spark rejects the timestamps that pandas writes.
}
_CONNECT_DEFAULTS = ("spark.sql.session.timeZone", "spark.sql.legacy.parquet.nanosAsLong")
#: Each may select a cluster, or make a relative path one of HDFS.
_CLUSTER_VARIABLES = ("HADOOP_CONF_DIR", "YARN_CONF_DIR")
_LOCAL_MASTER = r"local(\[.*\])?"


class SparkRequiredError(Exception):
    """A job that runs without a session has found that it needs one, and is restarted with one."""


def get_active_session() -> SparkSession | None:
    """Under `pyspark-client`, `getActiveSession` fails until a session has been created."""
    return SparkSession.getActiveSession() if internals.HAS_JVM_API or is_remote() else None


def _is_submitted() -> bool:
    """Return whether spark-submit started this process, in which case a JVM is already running."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _read_launch_conf() -> SparkConf:
    conf = SparkConf(loadDefaults=False)
    if not _is_submitted():
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf.set("spark.driver.memory", os.environ.get("SPARK_DRIVER_MEMORY", "4g"))
    internals.start_jvm(conf)
    return SparkConf()


def _find_remote_url() -> str | None:
    """In Spark 4, `spark-submit --remote` sets only `spark.remote`, which PySpark's builder does not read."""
    if url := os.environ.get("SPARK_REMOTE"):
        return url
    return _read_launch_conf().get("spark.remote") if internals.HAS_JVM_API and _is_submitted() else None


def is_session_required() -> bool:
    """Return whether there is an active session, a cluster manager, or a setting that changes what is read."""
    if get_active_session() or any(map(os.environ.get, _CLUSTER_VARIABLES)) or _find_remote_url():
        return True
    if not internals.HAS_JVM_API:
        return False
    if not (_is_submitted() or "PYSPARK_SUBMIT_ARGS" in os.environ):
        return not re.fullmatch(_LOCAL_MASTER, os.environ.get("MASTER", "local"))
    conf = _read_launch_conf()
    return (
        not re.fullmatch(_LOCAL_MASTER, conf.get("spark.master", "local"))
        or conf.contains("spark.hadoop.fs.defaultFS")
        or conf.get("spark.api.mode", "classic") == "connect"
        or conf.get("spark.sql.session.timeZone", "UTC") != "UTC"
    )


def _connect_session(builder: Any, remote: str) -> SparkSession:
    # spark-submit exports its default master, and PySpark rejects any master together with a Connect server.
    if not re.fullmatch(_LOCAL_MASTER, master := os.environ.pop("MASTER", "local")):
        raise InputError(f"Both the master {master} and the Connect server {remote} are set. Leave one out.")
    spark = builder.remote(remote).getOrCreate()
    for name in _CONNECT_DEFAULTS:
        with suppress(PySparkException):  # Databricks serverless refuses most settings.
            if spark.conf.get(name, None) is None:
                spark.conf.set(name, _DEFAULTS[name])
    return spark


def _create_session(job_name: str, needs_catalog: bool, remote: str | None) -> SparkSession:
    """Anything that the user passed to spark-submit, or set on the Connect server, overrides the defaults."""
    builder: Any = SparkSession.builder.appName(f"sparkfm {job_name}")
    if remote := remote or _find_remote_url():
        return _connect_session(builder, remote)
    if not internals.HAS_JVM_API:
        raise InputError(
            "This run needs Spark, but pyspark-client cannot start it. Pass --remote sc://HOST:PORT, set "
            "SPARK_REMOTE, or install pyspark."
        )
    conf = _read_launch_conf()
    if not conf.contains("spark.log.level"):  # The setting alone does not silence the context's first lines.
        internals.set_default_log_configuration(str(files("sparkfm.cli") / "log4j2.properties"))
    builder = builder.config(map={name: value for name, value in _DEFAULTS.items() if not conf.contains(name)})
    # In cluster mode, an embedded metastore would be deleted with the driver's container.
    if (
        needs_catalog
        and not conf.contains("spark.sql.catalogImplementation")
        and not is_cluster_mode(conf)
        and internals.is_class_loadable("org.apache.hadoop.hive.conf.HiveConf")
    ):
        builder = builder.enableHiveSupport()
    return builder.getOrCreate()


@contextmanager
def open_session(job_name: str, needs_catalog: bool, remote: str | None = None) -> Iterator[SparkSession]:
    """Yield the active session, as on Databricks, or else a new one that is stopped afterwards."""
    active = get_active_session()
    if active and remote:
        raise InputError(f"--remote {remote} was passed, but this process already has a session. Leave it out.")
    spark = active or _create_session(job_name, needs_catalog, remote)
    try:
        yield spark
    finally:
        if not active and "DATABRICKS_RUNTIME_VERSION" not in os.environ:  # There the cluster owns the session.
            delete_retained_snapshots()
            spark.stop()
