import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import JVM_OPTIONS, start_spark

os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["SPARK_SUBMIT_OPTS"] = JVM_OPTIONS  # For every driver, including that of Spark Connect.
settings.register_profile("fast", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("fast")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A process has one session, so tests/cluster and tests/connect override this and run separately."""
    session = start_spark("local[2]", tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def public_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory
