import pytest

from tests.estimators.fm.samples import clicks


@pytest.fixture(scope="session")
def train(spark, train_table):
    return spark.createDataFrame(train_table)


@pytest.fixture(scope="session")
def test_table():
    return clicks(2000, seed=1)


@pytest.fixture(scope="session")
def train_table():
    return clicks(4000)
