"""The names of Spark jobs in the web UI and the event log."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PROPERTY = "spark.job.description"


@contextmanager
def describe_jobs(context: Any, description: str) -> Iterator[None]:
    """Name the jobs that this thread starts on the SparkContext `context`, and restore the previous name."""
    previous = context.getLocalProperty(_PROPERTY)
    context.setLocalProperty(_PROPERTY, description)
    try:
        yield
    finally:
        context.setLocalProperty(_PROPERTY, previous)
