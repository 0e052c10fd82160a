"""Parquet and ORC files, with the columns that `key=value` directories add."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkfm.errors import InputError
from sparkfm.readers.files import InputFile, get_partition_values
from sparkfm.readers.layout import Layout, RawBatch

_BATCH_ROWS = 2**18
_MAGIC = {"parquet": rb"PAR1[\x00-\x1f]", "orc": rb"ORC[\x00-\x08\n\x0b\x0c\x0e-\x1f\x80-\xff]|ORC.*\x00"}


def detect_columnar_format(file: InputFile, requested_format: str) -> str | None:
    if requested_format != "auto":
        return requested_format if requested_format in _MAGIC else None
    with file.open() as stream:
        head = stream.read(4096)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head, re.DOTALL)), None)


def find_common_type(types: set[pa.DataType], name: str, path: str) -> pa.DataType:
    """Return the type to which column `name` is cast, given its `types` in the files of `path`."""
    if len(types) == 1:
        return next(iter(types))
    if all(pa.types.is_integer(value_type) or pa.types.is_floating(value_type) for value_type in types):
        return pa.int64() if all(map(pa.types.is_integer, types)) else pa.float64()
    found = " and ".join(sorted(map(str, types)))
    raise InputError(f"In the files of {path}, column {name!r} is {found}. Write them with one type.")


@contextmanager
def _open_reader(file: InputFile, file_format: str) -> Iterator[Any]:
    with file.open() as stream:
        try:
            if file_format == "parquet":
                from pyarrow.parquet import ParquetFile

                yield ParquetFile(stream, coerce_int96_timestamp_unit="us")
            else:
                from pyarrow.orc import ORCFile

                yield ORCFile(stream)
        except pa.ArrowInvalid as error:
            raise InputError(f"{file} is truncated, damaged or not {file_format}: {error}") from error


def open_columnar(file: InputFile, requested_format: str) -> Layout | None:
    """Return None unless the file is Parquet or ORC."""
    if not (file_format := detect_columnar_format(file, requested_format)):
        return None
    with _open_reader(file, file_format) as reader:
        schema = reader.schema_arrow if file_format == "parquet" else reader.schema
    partition_names = [name for name in get_partition_values(file) if name not in schema.names]
    return ColumnarLayout(file_format, schema.names + partition_names, types={f.name: f.type for f in schema})


@dataclass(frozen=True)
class ColumnarLayout(Layout):
    def read_batches(self, file: InputFile, names: Sequence[str]) -> Iterator[RawBatch]:
        stored, partition_values = (
            [n for n in dict.fromkeys(names) if n in self.types],
            get_partition_values(file),
        )
        stored = stored or self.names[:1]  # The number of rows is needed.
        with _open_reader(file, self.format) as reader:
            if self.format == "parquet":
                batches = reader.iter_batches(_BATCH_ROWS, columns=stored)
            else:
                batches = (reader.read_stripe(index, stored) for index in range(reader.nstripes))
            for batch in batches:
                yield RawBatch(
                    [
                        batch.column(name)
                        if name in self.types
                        else pa.repeat(pa.scalar(partition_values[name], pa.string()), len(batch))
                        for name in names
                    ]
                )
