import os
from unittest import mock

import pytest
from pyspark import SparkConf

from sparkfm.cli import session
from sparkfm.errors import InputError

URL = "sc://127.0.0.1:15002"


@pytest.fixture
def builder(monkeypatch):
    """Simulate `spark-submit --remote` of Spark 4, which does not export SPARK_REMOTE."""
    conf = mock.Mock(SparkConf, get={"spark.remote": URL}.get)
    spark_session = mock.Mock(**{"getActiveSession.return_value": None})
    monkeypatch.setattr(session, "SparkSession", spark_session)
    monkeypatch.setattr(session, "_read_launch_conf", lambda: conf)
    monkeypatch.setattr(os, "environ", {"PYSPARK_GATEWAY_PORT": "1"})
    return spark_session.builder.appName.return_value


def test_session_uses_remote_of_spark_submit(builder):
    assert session.is_session_required()
    session._create_session("job", False, None)
    builder.remote.assert_called_once_with(URL)


def test_remote_replaces_local_master_and_rejects_cluster_master(builder):
    os.environ["MASTER"] = "local[*]"
    session._create_session("job", False, URL)
    assert "MASTER" not in os.environ
    os.environ["MASTER"] = "yarn"
    with pytest.raises(InputError, match="master yarn"):
        session._create_session("job", False, URL)
