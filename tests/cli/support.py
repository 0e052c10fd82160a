import json
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

from sparkfm.cli import inputs, session

ROOT = Path(__file__).parents[2]
RUN_ENTRIES = ("date", "fitSeconds", "params")


def run_job(job_class, spark=None, **flags):
    """Return the exit code. Without `spark`, the job must not open a session, even if another test has one."""
    with ExitStack() as patches:
        if spark is None:
            patches.enter_context(mock.patch.object(session, "is_session_required", return_value=False))
            patches.enter_context(mock.patch.object(session, "open_session", side_effect=AssertionError("used Spark")))
        return job_class().main([f"--{name.replace('_', '-')}={value}" for name, value in flags.items()])


def read_metrics(output_directory):
    (path,) = output_directory.glob("*metrics.json")
    return json.loads(path.read_text())


def run_for_metrics(job_class, output, spark=None, **flags):
    assert run_job(job_class, spark, output=output, overwrite=True, **flags) == 0
    return read_metrics(output)


def assert_same_metrics_in_spark(job_class, spark, directory, tolerance=1e-4, **flags):
    """Run without Spark, and then with the input read in tasks. Return the metrics."""
    expected = run_for_metrics(job_class, directory / "local", **flags)
    with mock.patch.object(inputs, "_MAX_DRIVER_TEXT_BYTES", 0):
        actual = run_for_metrics(job_class, directory / "spark", spark, **flags)
    assert actual.keys() == expected.keys()
    for name in expected.keys() - set(RUN_ENTRIES):
        value = expected[name]
        assert actual[name] == (pytest.approx(value, rel=tolerance) if isinstance(value, float) else value), name
    return expected


def read_part_text(directory):
    return "".join(part.read_text() for part in sorted(directory.glob("part-*")))
