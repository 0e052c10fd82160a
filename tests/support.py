from pathlib import Path

from pyspark.sql import SparkSession

# The tests are too short to amortize the C2 compiler or a concurrent collector. Without C2 the default code
# cache is 48 MB, which a long session fills.
JIT_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
JVM_OPTIONS = f"{JIT_OPTIONS} -XX:+UseSerialGC"
#: Options that reduce the overhead of a query or task, and change no result.
LOW_OVERHEAD_CONFIG = {
    "spark.driver.extraJavaOptions": "-Xss4m",  # MLlib's ALS needs the stack size.
    "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[1]),
    "spark.python.daemon.module": "tests.worker_daemon",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.ui.explainMode": "simple",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def start_spark(master, directory, **config):
    defaults = {
        "spark.driver.memory": "2g",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
    }
    session = SparkSession.builder.master(master).config(map=LOW_OVERHEAD_CONFIG | defaults | config).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session


def get_cached_rdd_ids(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())
