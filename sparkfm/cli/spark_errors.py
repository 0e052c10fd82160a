"""Translation of the Spark exceptions that mean bad input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import PySparkException

from sparkfm.errors import InputError
from sparkfm.spark.internals import JavaError

_HINTS = {
    "Unexpected end of input stream|not a gzip file|CANNOT_READ_FILE_FOOTER|not a Parquet file|ChecksumException": (
        "A file is truncated or damaged. Copy or write it again."
    ),
    "PARQUET_COLUMN_DATA_TYPE_MISMATCH|Parquet column cannot be converted|PARQUET_TYPE_ILLEGAL": (
        "The Parquet files differ in a column's type, or have one that Spark cannot read. Write them alike."
    ),
    "PATH_NOT_FOUND|UNABLE_TO_INFER_SCHEMA|DATA_SOURCE_NOT_FOUND": "Check the path and --input-format.",
    "No FileSystem for scheme": "Check the path, or give Spark that file system's connector.",
    "Relative path in absolute URI": "Spark cannot read a file with a colon in its name. Rename it.",
    "SCHEMA_NOT_FOUND": "Create the schema first.",
}


@contextmanager
def translate_input_errors() -> Iterator[None]:
    """Raise an InputError in place of such an exception."""
    try:
        yield
    except (PySparkException, JavaError) as error:
        text = str(error)
        for pattern, hint in _HINTS.items():
            if match := re.search(f"({pattern}).*", text):
                file = re.search(r"reading file (\S+)", text)
                raise InputError(f"{hint} {f'In {file[1]} ' if file else ''}Spark reports: {match[0][:300]}") from error
        raise
