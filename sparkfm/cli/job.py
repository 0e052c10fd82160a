"""What all jobs share: the flags for input and output, the choice of a Spark session, and the exit codes."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from typing import Any

from pyspark.sql import SparkSession

import sparkfm
from sparkfm.cli import arguments, session
from sparkfm.cli.inputs import InputReader, log
from sparkfm.cli.output import stage_output
from sparkfm.cli.session import SparkRequiredError
from sparkfm.cli.spark_errors import translate_input_errors
from sparkfm.data.paths import StoragePath, is_remote_path
from sparkfm.errors import DataLostError, InputError
from sparkfm.readers import FORMATS, ReadOptions
from sparkfm.spark.compat import is_connect
from sparkfm.spark.descriptions import describe_jobs

EXIT_FAILURE, EXIT_BAD_INPUT = 1, 2


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stderr), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class Job:
    """A subclass sets `name`, adds its flags and implements `run`. Its docstring is its help.

    `run` is first called without a session where that may suffice. If it raises SparkRequiredError or
    MemoryError, it is called again with one, so it must not change `options`.
    """

    name: str
    options: argparse.Namespace
    spark: SparkSession | None
    inputs: InputReader
    cleanup: ExitStack  # closed when `run` ends
    owns_session: bool  # The session ends with the job.

    def __init__(self, default_input: str | os.PathLike[str] | None = None) -> None:
        self._default_input = None if default_input is None else os.fspath(default_input)

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        """Add the job's own flags to `parser`."""

    def needs_catalog(self) -> bool:
        """Return whether the flags name a table, which must outlive the session."""
        return self.options.input_format == "table"

    def needs_session(self) -> bool:
        """Return whether the flags alone rule out a run without Spark."""
        return bool(self.options.remote) or self.needs_catalog() or is_remote_path(self.options.output)

    def run(self) -> None:
        raise NotImplementedError

    def main(self, argv: Sequence[str] | None = None) -> int:
        """Run the job, and return its exit code.

        Args:
            argv: The flags. By default, those of the process.
        """
        try:
            self.options = arguments.parse_arguments(self.create_parser(), sys.argv[1:] if argv is None else argv)
            with _log_to_stderr():
                self._select_session_and_run()
        except (InputError, DataLostError) as error:
            print(f"error: {error}", file=sys.stderr)
            return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
        except MemoryError:
            print(
                "error: The driver ran out of memory. Raise its limit, or set a distributed --engine.", file=sys.stderr
            )
            return EXIT_FAILURE
        print(f"wrote {self.options.output}")
        return 0

    def _select_session_and_run(self) -> None:
        names = ("encoding", "header", "separator", "quote", "decimal", "index_base", "skip_bad_rows")
        read_options = ReadOptions(self.options.input_format, **{name: getattr(self.options, name) for name in names})
        if not (self.needs_session() or session.is_session_required()):
            with suppress(SparkRequiredError, MemoryError):
                return self._run_with_session(None, read_options)
        self.owns_session = session.get_active_session() is None
        with (
            session.open_session(self.name, self.needs_catalog(), self.options.remote) as spark,
            translate_input_errors(),
        ):
            return self._run_with_session(spark, read_options)

    def _run_with_session(self, spark: SparkSession | None, read_options: ReadOptions) -> None:
        with ExitStack() as self.cleanup:
            self.spark, self.inputs = spark, InputReader(spark, read_options, self.cleanup)
            self.describe_phase("read")
            self.run()

    def describe_phase(self, phase: str) -> None:
        """Name the Spark jobs from here on after `phase`. The session's own description returns when `run` ends."""
        if self.spark is not None and not is_connect(self.spark):
            self.cleanup.enter_context(describe_jobs(self.spark.sparkContext, f"sparkfm {self.name}: {phase}"))

    def create_parser(self) -> argparse.ArgumentParser:
        """Return the parser of all the job's flags."""
        parser = argparse.ArgumentParser(description=self.__doc__, allow_abbrev=False)
        parser.add_argument("--input", default=self._default_input, help="file, directory, pattern or table")
        parser.add_argument("--output", default=f"out/{self.name}", help="directory to write (default: %(default)s)")
        parser.add_argument("--overwrite", help="replace an earlier result", **arguments.BOOLEAN_FLAG)
        parser.add_argument("--config", help="YAML file of flags, which those on the command line override")
        parser.add_argument("--remote", metavar="URL", help="a Spark Connect server (default: SPARK_REMOTE, or none)")
        group = parser.add_argument_group("reading (default: detected from each input)")
        group.add_argument("--input-format", default="auto", choices=FORMATS)
        group.add_argument("--encoding", default="utf-8", help="of text; never detected (default: %(default)s)")
        group.add_argument("--header", help="whether text has a line of column names", **arguments.BOOLEAN_FLAG)
        group.add_argument("--separator", type=lambda text: text.replace("\\t", "\t"), help="between the fields")
        group.add_argument("--quote", help="the character around a field, or none")
        group.add_argument("--decimal", metavar=".|,", help="the decimal mark")
        group.add_argument("--index-base", type=int, choices=(0, 1), help="libsvm's first index")
        group.add_argument("--skip-bad-rows", help="count and save malformed rows", **arguments.BOOLEAN_FLAG)
        self.add_flags(parser)
        return parser

    def stage_output(self) -> AbstractContextManager[StoragePath]:
        """Return a context manager for the directory that is published as `--output`."""
        return stage_output(self.spark, self.options.output, self.name, self.options.overwrite)

    def describe_run(self) -> dict[str, Any]:
        """Return the date, the version and the input."""
        date = datetime.now(timezone.utc).isoformat(timespec="seconds")
        return {"date": date, "version": sparkfm.__version__, "input": self.options.input}

    def save_metrics(self, output_directory: StoragePath, file_name: str, metrics: dict[str, Any]) -> None:
        """Write `metrics` to `file_name` in `output_directory`, and the malformed rows beside it."""
        self.inputs.save_rejected_rows(output_directory)
        (output_directory / file_name).write_text(json.dumps(metrics, indent=2) + "\n")
