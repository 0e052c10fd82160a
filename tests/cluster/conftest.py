import os

import pyspark
import pytest

from tests.support import JVM_OPTIONS, start_spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executors, each in a separate process."""
    os.environ["SPARK_HOME"] = pyspark.__path__[0]
    os.environ["SPARK_SCALA_VERSION"] = "2.12" if pyspark.__version__ < "4" else "2.13"
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    config = {
        "spark.executor.extraJavaOptions": JVM_OPTIONS,
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
        "spark.storage.cachedPeersTtl": "0",  # Executors discover a replacement immediately.
        "spark.deploy.maxExecutorRetries": "-1",
        "spark.shuffle.io.retryWait": "100ms",  # A killed executor never reconnects.
    }
    session = start_spark("local-cluster[2,1,1024]", tmp_path_factory.mktemp("spark"), **config)
    yield session
    session.stop()
