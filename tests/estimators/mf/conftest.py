import pytest

from sparkfm import MatrixFactorization
from tests.mf_support import make_low_rank_ratings


@pytest.fixture(scope="session")
def sample():
    return make_low_rank_ratings()


@pytest.fixture(scope="session")
def train_rows(sample):
    return sample[:3600]


@pytest.fixture(scope="session")
def test_rows(sample):
    return sample[3600:]


@pytest.fixture(scope="session")
def train(spark, sample):
    return spark.createDataFrame(sample[:3600]).cache()


@pytest.fixture(scope="session")
def test(spark, sample):
    return spark.createDataFrame(sample[3600:]).cache()


@pytest.fixture(scope="session")
def model(train):
    return MatrixFactorization(rank=6).fit(train)
