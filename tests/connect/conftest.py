import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark():
    """A client of a real Connect server on this machine."""
    config = {"spark.sql.shuffle.partitions": "2", "spark.driver.maxResultSize": "16m"}
    session = SparkSession.builder.remote("local[2]").config(map=config).getOrCreate()
    yield session
    session.stop()
