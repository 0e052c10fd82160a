import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLE, TRAIN_MF = ROOT / "data" / "ratings.csv", ROOT / "jobs" / "train_mf.py"


def run_command(*command, code=0, cwd=None, **environment):
    """Assert that `command` exits with `code`, and return its stdout and stderr."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )
    assert result.returncode == code, result.stdout[-6000:]
    return result.stdout


@contextmanager
def start_process(*command, **options):
    """Start `command` in a new process group, and kill that group on exit."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for_port(port, process, timeout=120):
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise AssertionError(f"{process.args} does not listen on port {port}")


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())
