"""A job's result as a catalog table, replaced atomically.

Delta and Iceberg overwrite in a transaction. A table of plain files would lose its rows when the write
begins, so its new rows go to a new directory, and one catalog operation points the table at that.
"""

import re
import time
import uuid
from contextlib import ExitStack
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkfm.data.leases import Lease
from sparkfm.data.paths import StoragePath
from sparkfm.errors import InputError
from sparkfm.readers.spark import is_table_name
from sparkfm.spark.compat import is_connect
from sparkfm.spark.filesystem import ConnectPath, HadoopPath, open_file_system_path

_FILE_PROVIDERS = ("parquet", "orc", "json", "csv", "avro")
_VERSION_SUFFIX = r"-sparkfm-(\d+)-[0-9a-f]{8}$"  # The group is the creation time, in seconds.
_PENDING_MARKER = "_PENDING"  # In a directory that the catalog has not yet been pointed at.
#: A pending directory of this age belongs to a killed run, and not to a concurrent one.
_ORPHAN_AGE_SECONDS = 24 * 3600


def validate_table(spark: SparkSession, name: str, overwrite: bool, owns_session: bool) -> None:
    """Raise an InputError, before any work, if the table `name` must not or cannot be written."""
    if not is_table_name(name):
        raise InputError(f"With --format table, --output is a table's name, such as shop.picks, not {name!r}.")
    *namespace, table_name = (part.strip("`") for part in re.findall(r"\w+|`[^`]+`", name))
    if is_connect(spark):  # The server's catalog outlives the job, and serverless does not report its settings.
        if spark.catalog.tableExists(name):
            _require_replaceable(spark, name, overwrite)
        return
    has_catalog = namespace and spark.conf.get(f"spark.sql.catalog.{namespace[0]}", None)
    in_session_catalog = (namespace[0] if has_catalog else spark.catalog.currentCatalog()) == "spark_catalog"
    if in_session_catalog and owns_session and spark.conf.get("spark.sql.catalogImplementation") != "hive":
        raise InputError(
            f"Spark's catalog is in memory, so the table {name} would be lost when the job ends. Pass "
            "--conf spark.sql.catalogImplementation=hive to spark-submit, or use --format parquet."
        )
    if spark.catalog.tableExists(name):
        _require_replaceable(spark, name, overwrite)
    elif in_session_catalog:
        database = spark.catalog.getDatabase(namespace[-1] if namespace else spark.catalog.currentDatabase())
        if (location := HadoopPath(spark, unquote(database.locationUri)) / table_name.lower()).list_names():
            raise InputError(
                f"The catalog has no table {name}, but its directory {location} holds files. "
                "Move them away, or choose another --output."
            )


def _require_replaceable(spark: SparkSession, name: str, overwrite: bool) -> None:
    spark.catalog.refreshTable(name)
    if spark.sql(f"SHOW TBLPROPERTIES {name}").where("key = 'sparkfm'").isEmpty():
        raise InputError(f"sparkfm did not write the table {name}, so it will not replace it. Choose another --output.")
    if not overwrite and not spark.table(name).isEmpty():  # A killed first run leaves an empty table.
        raise InputError(f"The table {name} already holds a result. Pass --overwrite to replace it.")


def _create_table(rows: DataFrame, name: str, job_name: str) -> bool:
    """Create an empty table, and return whether it did not exist."""
    spark = rows.sparkSession
    if spark.catalog.tableExists(name):
        return False
    try:
        provider = str(spark.conf.get("spark.sql.sources.default"))
        rows.limit(0).writeTo(name).using(provider).tableProperty("sparkfm", job_name).create()
    except AnalysisException:
        if not spark.catalog.tableExists(name):  # Otherwise a concurrent run has created it.
            raise
        return False
    return True


def write_table(rows: DataFrame, name: str, job_name: str, overwrite: bool) -> None:
    """Create the table `name` if necessary, and replace its rows. Without `overwrite` it must still have none."""
    spark = rows.sparkSession
    with ExitStack() as rollback:
        if _create_table(rows, name, job_name):
            rollback.callback(_drop_if_empty, spark, name)
        else:
            _require_replaceable(spark, name, overwrite)
        if rows.dtypes != spark.table(name).dtypes:
            raise InputError(f"The table {name} has other columns or id types than this model. Drop it first.")
        if _describe_table(spark, name).get("Provider", "").lower() in _FILE_PROVIDERS:
            (_replace_directory_by_queries if is_connect(spark) else _replace_directory)(rows, name, overwrite)
        else:
            rows.write.insertInto(name, overwrite=True)
        rollback.pop_all()


def _drop_if_empty(spark: SparkSession, name: str) -> None:
    spark.catalog.refreshTable(name)
    if spark.table(name).isEmpty():
        spark.sql(f"DROP TABLE {name}")


def _describe_table(spark: SparkSession, name: str) -> dict[str, str]:
    return {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()}


def _get_location(spark: SparkSession, name: str) -> HadoopPath:
    return HadoopPath(spark, _describe_table(spark, name)["Location"])


def _name_version(directory_name: str) -> str:
    return f"{re.sub(_VERSION_SUFFIX, '', directory_name)}-sparkfm-{int(time.time())}-{uuid.uuid4().hex[:8]}"


def _set_location(spark: SparkSession, name: str, directory: StoragePath) -> None:
    location = str(directory).replace("\\", "\\\\").replace("'", "\\'")
    spark.sql(f"ALTER TABLE {name} SET LOCATION '{location}'")


def _replace_directory_by_queries(rows: DataFrame, name: str, overwrite: bool) -> None:
    """Spark Connect has no lock, and leaves the previous directory empty instead of deleting it."""
    spark, description = rows.sparkSession, _describe_table(rows.sparkSession, name)
    previous = ConnectPath(spark, description["Location"])
    version = previous.parent / _name_version(previous.name)
    try:
        rows.write.save(str(version), description["Provider"])
        _require_replaceable(spark, name, overwrite)
        _set_location(spark, name, version)
    finally:
        current = ConnectPath(spark, _describe_table(spark, name)["Location"])
        for directory in (previous, version):
            if directory.name != current.name and directory.exists():
                directory.delete()
    spark.catalog.refreshTable(name)


def _replace_directory(rows: DataFrame, name: str, overwrite: bool) -> None:
    spark = rows.sparkSession
    previous = _get_location(spark, name)
    stem = re.sub(_VERSION_SUFFIX, "", previous.name)
    version = previous.parent / _name_version(stem)
    try:
        (version / _PENDING_MARKER).write_text("")
        if previous.exists():
            version.copy_permissions(previous)
        rows.write.save(str(version), _describe_table(spark, name)["Provider"], mode="append")
        with Lease(open_file_system_path(spark, str(version.parent)), f".{stem}.lock-") as lease, lease.hold_lock():
            _require_replaceable(spark, name, overwrite)  # A concurrent run may have finished meanwhile.
            previous = _get_location(spark, name)
            _set_location(spark, name, version)
        (version / _PENDING_MARKER).delete()
    finally:
        current = _get_location(spark, name)
        orphans = [
            previous.parent / entry
            for entry in previous.parent.list_names()
            if (match := re.fullmatch(re.escape(stem) + _VERSION_SUFFIX, entry))
            and int(match[1]) < time.time() - _ORPHAN_AGE_SECONDS
            and (previous.parent / entry / _PENDING_MARKER).exists()
        ]
        for directory in (previous, version, *orphans):
            if directory.name != current.name:
                directory.delete()
    spark.catalog.refreshTable(name)
