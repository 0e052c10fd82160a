"""Detection and download of the GraphFrames jar, which its Python package does not include."""

import shutil
import subprocess
from importlib.metadata import version
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkfm.errors import InputError
from sparkfm.spark.compat import is_connect
from sparkfm.spark.internals import JavaError, get_jar_version, get_scala_version, is_class_loadable

_API_CLASS = "org.graphframes.GraphFramePythonAPI"
_GRAPHX_CLASS = "org.apache.spark.graphframes.graphx.Graph"  # In a second jar, on which the first depends.


def _get_artifact(spark: SparkSession) -> str:
    """Return the Maven coordinates for this Spark and `graphframes-py`."""
    major, scala = spark.version.split(".")[0], get_scala_version().rsplit(".", 1)[0]
    return f"io.graphframes:graphframes-spark{major}_{scala}:{version('graphframes-py')}"


def _is_same_release(jar_version: str | None, package_version: str) -> bool:
    """Minor releases change the methods that Python calls. A repackaged jar may have no version."""
    return jar_version is None or jar_version.split(".")[:2] == package_version.split(".")[:2]


def require_jar(spark: SparkSession) -> None:
    """Raise InputError unless both jars are loaded, in the release of `graphframes-py`."""
    if is_connect(spark):
        return
    artifact, package_version = _get_artifact(spark), version("graphframes-py")
    advice = (
        f"Start Spark with --packages {artifact} (in a session builder: spark.jars.packages={artifact}), "
        "or add that Maven library to the cluster."
    )
    if not is_class_loadable(_API_CLASS):
        raise InputError(f"GraphFrames' jar is not loaded. {advice}")
    if not _is_same_release(jar_version := get_jar_version(_API_CLASS), package_version):
        raise InputError(
            f"The loaded GraphFrames jar has version {jar_version}, but graphframes-py has {package_version}. "
            f"Remove that jar, or use a runtime that bundles none. {advice}"
        )
    if not is_class_loadable(_GRAPHX_CLASS):
        raise InputError(
            f"GraphFrames' jar is loaded without graphframes-graphx {package_version}: either --jars lists only one "
            f"of the two, or the jar is older than graphframes-py {package_version}. {advice}"
        )


def add_jar(spark: SparkSession) -> None:
    """Fetch the jar unless it is loaded. This cannot be undone, so only jobs do it."""
    if is_connect(spark) or is_class_loadable(_API_CLASS):
        return
    artifact = _get_artifact(spark)
    for maven in (shutil.which("mvn"), None):
        try:
            spark.sql(f'ADD JAR "ivy://{artifact}"')
            return
        except (JavaError, PySparkException) as error:
            if not maven:
                raise InputError(
                    f"Could not fetch {artifact} from Maven Central. Set DEFAULT_ARTIFACT_REPOSITORY "
                    "to your mirror, or pass --jars to spark-submit with both that jar and "
                    f"{artifact.replace('graphframes-spark', 'graphframes-graphx-spark')}."
                ) from error
            # Ivy reads Maven's local repository, but not its mirror configuration. The exit code is ignored,
            # since Maven can fail on Spark's jars and still download this one.
            subprocess.run([maven, "-B", "-q", "dependency:get", f"-Dartifact={artifact}"], capture_output=True)


def create_graph_frame(vertices: DataFrame, edges: DataFrame) -> Any:
    from graphframes import GraphFrame

    require_jar(vertices.sparkSession)
    return GraphFrame(vertices, edges)
