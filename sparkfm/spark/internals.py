"""Every call into the JVM, and every use of the private attributes of PySpark's sessions, DataFrames and RDDs."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyspark
from pyspark import SparkConf, accumulators
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import RDD, SparkContext

#: False under `pyspark-client`, which has neither py4j nor `SparkContext`.
HAS_JVM_API = hasattr(pyspark, "SparkContext")
#: An exception that the JVM raised and PySpark did not convert.
JavaError: Any = import_module("py4j.protocol").Py4JJavaError if HAS_JVM_API else type("JavaError", (Exception,), {})


def get_error_message(error: Exception) -> str:
    """Return the message of `error`, without the Java stack trace of a `JavaError`."""
    return error.java_exception.toString() if isinstance(error, JavaError) else str(error)


def _get_jvm() -> Any:
    return pyspark.SparkContext._jvm


def _get_spark_package() -> Any:
    return _get_jvm().org.apache.spark


def _get_scala_context(context: SparkContext) -> Any:
    return context._jsc.sc()


def _get_scala_rdd(rdd: Any) -> Any:
    return rdd._jrdd.rdd()


def start_jvm(conf: SparkConf) -> None:
    """Launch the JVM with `conf`, or connect to that of spark-submit, so that `SparkConf()` has its options."""
    pyspark.SparkContext._ensure_initialized(conf=conf)


def is_class_loadable(class_name: str) -> bool:
    return _get_spark_package().util.Utils.classIsLoadable(class_name)


def get_jar_version(class_name: str) -> str | None:
    """Return the version in the manifest of the jar that contains the class."""
    loader = _get_jvm().Thread.currentThread().getContextClassLoader()
    return loader.loadClass(class_name).getPackage().getImplementationVersion()


def set_default_log_configuration(path: str) -> None:
    """Configure Log4j from the properties file `path`, unless Spark has a configuration file of its own."""
    conf: Any = SparkConf()
    conf._jconf.log()  # Initializes Spark's logging, which would later restore its defaults.
    context = _get_jvm().org.apache.logging.log4j.LogManager.getContext(False)
    location = context.getConfiguration().getConfigurationSource().getLocation()
    if location is None or location.endswith("-defaults.properties"):
        context.setConfigLocation(_get_jvm().java.io.File(path).toURI())


def get_scala_version() -> str:
    return _get_jvm().scala.util.Properties.versionNumberString()


def get_driver_heap() -> int:
    """Return the maximum heap size of the driver's JVM, in bytes."""
    return _get_jvm().Runtime.getRuntime().maxMemory()


def list_block_managers(context: SparkContext) -> set[str]:
    """Return the addresses of the block managers of the driver and the executors."""
    return set(_get_scala_context(context).getExecutorMemoryStatus().keySet().mkString(",").split(","))


def list_executor_hosts(context: SparkContext) -> list[str]:
    """Return the host of each executor."""
    hosts = Counter(address.rpartition(":")[0] for address in list_block_managers(context))
    return list((hosts - Counter([_get_scala_context(context).conf().get("spark.driver.host")])).elements())


def get_max_storage_memory(context: SparkContext) -> int:
    """Return the largest storage memory of any block manager, in bytes."""
    statuses = _get_scala_context(context).getExecutorMemoryStatus().values().toSeq()
    return max(statuses.apply(index)._1() for index in range(statuses.size()))


def create_hadoop_path(path: str) -> Any:
    return _get_jvm().org.apache.hadoop.fs.Path(path)


def get_hadoop_file_system(spark: SparkSession, hadoop_path: Any) -> Any:
    return hadoop_path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())


def read_java_bytes(stream: Any, size: int) -> bytes:
    return bytes(_get_jvm().org.apache.commons.io.IOUtils.toByteArray(stream, size))


def read_java_stream(stream: Any) -> bytes:
    return bytes(_get_jvm().org.apache.commons.io.IOUtils.toByteArray(stream))


@contextmanager
def propagate_sql_config(spark: SparkSession) -> Iterator[None]:
    """Make the session's SQL configuration visible to the tasks of all RDD jobs that this thread starts.

    Spark does so only for DataFrame actions. Other tasks parse dates, for example, with the default configuration.
    """
    context: Any = spark.sparkContext
    config = spark._jsparkSession.conf().getAll()
    with ExitStack() as restore:
        for name in config.keys().mkString("\n").split("\n"):
            if name.startswith("spark.sql."):
                value, previous = config.apply(name), context.getLocalProperty(name)
                if value != previous:
                    restore.callback(context.setLocalProperty, name, previous)
                    context.setLocalProperty(name, value)
        yield


def to_arrow_batch_rdd(frame: Any) -> RDD:
    """Return the rows of the DataFrame `frame` as serialized Arrow record batches."""
    spark, sessions = frame.sparkSession, _get_spark_package().sql.SparkSession
    previous = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)  # Code generation reads the active session's configuration.
    try:
        return pyspark.RDD(frame._jdf.toArrowBatchRdd().toJavaRDD(), spark.sparkContext, NoOpSerializer())
    finally:
        if previous.isDefined():
            sessions.setActiveSession(previous.get())
        else:
            sessions.clearActiveSession()


def collect_arrow_batches(frame: Any) -> list[pa.RecordBatch]:
    return frame._collect_as_arrow()


def collect_connect_table(frame: Any) -> pa.Table:
    return frame._to_table()[0]


def create_frame_with_arrow(spark: Any, pandas_frame: Any, schema: Any) -> DataFrame:
    return spark._create_from_pandas_with_arrow(pandas_frame, schema, "UTC")


def to_internal_rows(frame: DataFrame, keep_lineage: bool) -> tuple[RDD, Any]:
    """Return an RDD of the JVM's rows and their Java schema. Without `keep_lineage` it is a local checkpoint."""
    java_frame: Any = frame.localCheckpoint(eager=False)._jdf
    rows = java_frame.queryExecution().analyzed().rdd()
    if keep_lineage:  # Only `localCheckpoint` yields an RDD of copied rows, so its other effects are reverted.
        getattr(rows, "checkpointData_$eq")(_get_jvm().scala.Option.empty())
        rows.unpersist(True)
    return pyspark.RDD(rows.toJavaRDD(), frame.sparkSession.sparkContext), java_frame.schema()


def from_internal_rows(spark: SparkSession, rows: RDD, java_schema: Any) -> DataFrame:
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(_get_scala_rdd(rows), java_schema, False), spark)


def _from_scala_rdd(scala_rdd: Any, parent: RDD) -> RDD:
    return pyspark.RDD(scala_rdd.toJavaRDD(), parent.context, parent._jrdd_deserializer)


def drop_python_lineage(rdd: RDD) -> RDD:
    return _from_scala_rdd(_get_scala_rdd(rdd), rdd)


def repartition_in_jvm(rdd: Any, partition_count: int) -> RDD:
    return _from_scala_rdd(rdd._jrdd.repartition(partition_count).rdd(), rdd)


def create_union(*rdds: RDD) -> RDD:
    """Return the union of `rdds`, by partition if they share a partitioner. They must share a serializer.

    The union of one RDD is a copy that has its own storage level, and drops its parent at a checkpoint.
    """
    parents = list(map(_get_scala_rdd, rdds))
    context = _get_scala_context(rdds[0].context)
    return _from_scala_rdd(context.union(_get_jvm().PythonUtils.toSeq(parents), parents[0].elementClassTag()), rdds[0])


def concatenate_partitions(rdds: Sequence[RDD]) -> RDD:
    """Return one partition with the records of all `rdds`, in order. They must have no partitioner."""
    return create_union(*rdds).coalesce(1)


def select_partition(rdd: RDD, partition: int) -> RDD:
    predicate = _get_jvm().PythonUtils.toSeq([partition]).toSet()  # A Scala set is also a predicate.
    pruned = _get_spark_package().rdd.PartitionPruningRDD.create(_get_scala_rdd(rdd), predicate)
    return _from_scala_rdd(pruned, rdd)


def materialize_rdd(rdd: RDD) -> None:
    """Compute every partition, without an additional pass through a Python worker."""
    _get_scala_rdd(rdd).count()


def release_rdd(rdd: RDD) -> None:
    """Unpersist without the warning that `RDD.unpersist` logs for a local checkpoint."""
    _get_scala_context(rdd.context).unpersistRDD(rdd.id(), True)


def get_cached_bytes(rdd: RDD) -> int:
    """Return the size of a cached RDD of bytes. Spark reports it asynchronously; after a timeout Python counts."""
    rdd_id, partition_count = rdd.id(), rdd.getNumPartitions()
    for _ in range(50):
        for info in _get_scala_context(rdd.context).getRDDStorageInfo():
            if info.id() == rdd_id and info.numCachedPartitions() == partition_count:
                return info.memSize() + info.diskSize()
        time.sleep(0.01)
    return rdd.map(len).sum()


def list_replica_hosts(rdd: Any) -> list[list[str]]:
    """Return, for each partition of `rdd`, the host of each replica."""
    storage, rdd_id = _get_spark_package().storage, rdd.id()
    blocks, create_block_id = (
        rdd.context._gateway.new_array(storage.BlockId, rdd.getNumPartitions()),
        storage.RDDBlockId,
    )
    for partition in range(len(blocks)):
        blocks[partition] = create_block_id(rdd_id, partition)
    locations = storage.BlockManager.blockIdsToLocations(blocks, _get_scala_context(rdd.context).env(), None)
    texts = (locations.apply(block).mkString(",") for block in blocks)  # Each location is executor_HOST_ID.
    return [[name.partition("_")[2].rpartition("_")[0] for name in text.split(",") if name] for text in texts]


def remove_accumulator(accumulator: accumulators.Accumulator) -> None:
    """Remove `accumulator` from PySpark's registry, which would retain it until the process exits."""
    del accumulators._accumulatorRegistry[accumulator.aid]
