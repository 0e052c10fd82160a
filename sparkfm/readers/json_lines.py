"""JSON Lines, and a JSON array of objects.

DuckDB extracts the requested keys as text. So a value of an unused key cannot fail the read, and an
integer id keeps its digits beside a `2.0`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.errors import InputError
from sparkfm.readers.dialect import connect_duckdb
from sparkfm.readers.files import (
    BLOCK_BYTES,
    InputFile,
    convert_to_utf8,
    find_line_end,
    read_chunks,
)
from sparkfm.readers.layout import Layout, RawBatch, get_string_buffers, split_lines, to_mask
from sparkfm.readers.options import ReadOptions

_SAMPLE_OBJECTS = 2000


def detect_json(lines: list[str]) -> str | None:
    return "json" if re.match(r'\s*(\[\s*)?\{\s*["}]', "\n".join(lines[:10])) else None


def _run_query(sql: str, texts: pa.Array) -> pa.Table:
    with connect_duckdb().cursor() as cursor:
        cursor.register("texts", pa.table({"text": texts}))
        return cursor.sql(sql).to_arrow_table().combine_chunks()


def _get_strings(table: pa.Table, index: int) -> pa.Array:
    return table[index].cast(pa.string()).combine_chunks() if len(table) else pa.array([], pa.string())


def _split_objects(block: bytes, is_array: bool) -> pa.Array:
    if not is_array:
        lines = pc.ascii_trim_whitespace(split_lines(block))
        return pc.filter(lines, pc.greater(pc.binary_length(lines), 0))
    sql = "SELECT unnest(if(json_valid(text), json_extract(try_cast(text AS JSON), '$[*]')::VARCHAR[], [text]))"
    return _get_strings(_run_query(f"{sql} FROM texts", pa.array([block.decode(errors="replace")])), 0)


def open_json(file: InputFile, sample: bytes, options: ReadOptions) -> Layout:
    """The columns are the keys of the first objects. Those with only strings, lists or objects are typed."""
    if is_array := sample.lstrip().startswith(b"["):
        sample = b"".join(convert_to_utf8(read_chunks(file, BLOCK_BYTES), options.encoding, str(file)))
    values: dict[str, list[Any]] = {}
    sample = sample.decode("utf-8-sig", "replace").encode()
    for text in _split_objects(sample, is_array)[:_SAMPLE_OBJECTS].to_pylist():
        try:
            entries = json.loads(text).items()
        except (ValueError, AttributeError, RecursionError):
            continue
        for key, value in entries:
            values.setdefault(key, []).extend([] if value is None else [value])
    if not values:
        raise InputError(f"No line of {file} is a JSON object. Write one object on each line.")
    types = {key: value_type for key, examples in values.items() if (value_type := _infer_type(examples)) is not None}
    return JsonLayout("json", list(values), types=types, is_array=is_array)


def _infer_type(values: list[Any]) -> pa.DataType | None:
    if not values or not all(isinstance(value, str | list | dict | bool) for value in values):
        return None
    try:
        return pa.array(values).type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None


@dataclass(frozen=True, kw_only=True)
class JsonLayout(Layout):
    is_array: bool

    @property
    def is_splittable(self) -> bool:
        return not self.is_array

    def find_record_end(self, data: bytes) -> int:
        return 0 if self.is_array else find_line_end(data)

    def find_keys(self, block: bytes) -> set[str]:
        sql = "SELECT DISTINCT unnest(json_keys(if(json_valid(text), text, NULL))) FROM texts"
        return set(_get_strings(_run_query(sql, _split_objects(block, self.is_array)), 0).to_pylist())

    def parse_block(self, block: bytes, names: Sequence[str]) -> RawBatch:
        objects = _split_objects(block, self.is_array)
        pointers = ", ".join(
            "'/" + name.replace("~", "~0").replace("/", "~1").replace("'", "''") + "'" for name in names
        )
        extracted = f"json_extract_string(if(json_valid(text) AND text LIKE '{{%', text, NULL), [{pointers}])"
        cells = ", ".join(f"cells[{index + 1}]" for index in range(len(names)))
        table = _run_query(f"SELECT {cells}, cells IS NOT NULL FROM (SELECT {extracted} AS cells FROM texts)", objects)
        is_object = to_mask(pa.concat_arrays([pa.array([], pa.bool_()), *table[len(names)].chunks]))
        columns = [
            self._restore_type(name, pc.filter(_get_strings(table, i), is_object)) for i, name in enumerate(names)
        ]
        rejected = {"is not a JSON object": pc.filter(objects, ~is_object)}
        return RawBatch(columns, lambda indices: pc.filter(objects, is_object).take(indices), rejected)

    def _restore_type(self, name: str, texts: pa.Array) -> pa.Array:
        from pyarrow import json as arrow_json

        value_type = self.types.get(name, pa.string())
        if value_type == pa.string() or not len(texts):
            return texts if len(texts) else pa.array([], value_type)
        data, offsets = get_string_buffers(pc.binary_join_element_wise('{"v":', texts.fill_null("null"), "}\n", ""))
        schema = pa.schema({"v": value_type})
        try:
            table = arrow_json.read_json(
                pa.BufferReader(data[: offsets[-1]]),
                arrow_json.ReadOptions(use_threads=False, block_size=int(offsets[-1]) + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
        except pa.ArrowException as error:
            raise InputError(f"{name!r} is {value_type} in the first rows, but not in all: {error}") from None
        return table["v"].combine_chunks()
