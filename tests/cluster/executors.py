import time

import psutil

from sparkfm.spark.internals import list_block_managers


def kill_executors(spark, count):
    """Kill the `count` oldest executors among this process's descendants."""
    jvms = [process for process in psutil.Process().children(recursive=True) if process.name() == "java"]
    executors = [process for process in jvms if "CoarseGrainedExecutorBackend" in " ".join(process.cmdline())]
    previous_executors = list_executors(spark)
    for process in sorted(executors, key=psutil.Process.create_time)[:count]:
        process.kill()
    wait_until(lambda: len(previous_executors - list_executors(spark)) == count)


def list_executors(spark):
    """Return the block managers of the executors and the driver."""
    return list_block_managers(spark.sparkContext)


def wait_for_executors(spark):
    wait_until(lambda: len(list_executors(spark)) == 3)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
