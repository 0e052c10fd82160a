"""A standalone cluster whose hosts are addresses on loopback."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from sparkfm.spark.frames import as_frame
from sparkfm.spark.internals import list_executor_hosts
from sparkfm.spark.replicated_frame import ReplicatedFrame
from tests.support import JVM_OPTIONS, start_spark
from tests.system.processes import ROOT, find_free_port, start_process


def wait_for_hosts(spark, expected, timeout=120):
    deadline = time.monotonic() + timeout
    while (hosts := sorted(list_executor_hosts(spark.sparkContext))) != expected:
        assert time.monotonic() < deadline, hosts
        time.sleep(0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere loopback has one address")
def test_replicated_frame_survives_the_loss_of_two_hosts_in_turn(tmp_path, monkeypatch):
    """In another process, since this one may have the other tests' session."""
    monkeypatch.setenv("SPARK_DAEMON_JAVA_OPTS", JVM_OPTIONS)
    subprocess.run([sys.executable, "-m", "tests.system.test_lost_host", tmp_path], cwd=ROOT, check=True)


def lose_two_hosts(tmp_path):
    port = find_free_port()
    master = f"spark://127.0.0.1:{port}"

    def start_daemon(stack, class_name, host, *flags):
        command = "spark-class", f"org.apache.spark.deploy.{class_name}", "--host", host, "--webui-port", 0, *flags
        stack.enter_context(start_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    def start_worker(host, core_count):
        stack = cluster.enter_context(ExitStack())
        start_daemon(stack, "worker.Worker", host, master, "--cores", core_count, "--work-dir", tmp_path / host)
        return stack

    with ExitStack() as cluster:
        start_daemon(cluster, "master.Master", "127.0.0.1", "--port", port)
        first, second = start_worker("127.0.0.2", 2), start_worker("127.0.0.3", 1)
        config = {"executor.cores": 1, "executor.extraJavaOptions": JVM_OPTIONS, "storage.cachedPeersTtl": 100}
        spark = start_spark(master, tmp_path, **{f"spark.{name}": value for name, value in config.items()})
        cluster.callback(spark.stop)
        wait_for_hosts(spark, ["127.0.0.2", "127.0.0.2", "127.0.0.3"])
        frame = ReplicatedFrame(spark.range(0, 100, 1, 20)).to_frame(spark)
        first.close()
        start_worker("127.0.0.4", 1)
        wait_for_hosts(spark, ["127.0.0.3", "127.0.0.4"])
        frame = as_frame(spark, frame)  # As every use of a model does.
        second.close()
        wait_for_hosts(spark, ["127.0.0.4"])
        assert sorted(row.id for row in frame.collect()) == list(range(100))


if __name__ == "__main__":
    lose_two_hosts(Path(sys.argv[1]))
