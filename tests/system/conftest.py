import os
import sys
from pathlib import Path

import pyspark
import pytest


@pytest.fixture(autouse=True)
def spark_environment(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SPARK_HOME", pyspark.__path__[0])
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
