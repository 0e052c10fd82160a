"""From blocks or raw batches to typed batches and a report. The driver and Spark tasks both run this."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.errors import InputError
from sparkfm.readers.conversion import Conversion, Converter, Statistics
from sparkfm.readers.ids import IdConverter
from sparkfm.readers.layout import Layout, RawBatch, to_mask
from sparkfm.readers.numbers import BooleanConverter, FeatureConverter, NumberConverter, SparseConverter
from sparkfm.readers.options import ReadOptions
from sparkfm.readers.roles import ColumnSpec, ColumnType, find_name
from sparkfm.readers.source import Source, build_empty_error
from sparkfm.readers.sparse import SparseLayout
from sparkfm.readers.timestamps import TimeConverter

REJECTED_SCHEMA = pa.schema({"file": pa.string(), "problem": pa.string(), "text": pa.string()})
_ID_TYPES = {ColumnType.ID: None, ColumnType.STRING_ID: pa.string(), ColumnType.INTEGER_ID: pa.int64()}
_MAX_PASSES = 4
_MAX_REPORTED_KEYS = 10
_MAX_MESSAGE_CHARACTERS = 300
Rows = TypeVar("Rows")


@dataclass
class ReadReport:
    """Every record of the input is used, rejected, or skipped as a comment or a repeated header."""

    row_count: int = 0
    rejected_count: int = 0
    skipped_line_count: int = 0
    first_rejected: dict[str, str] | None = None
    statistics: dict[str, Statistics] = field(default_factory=dict)
    description: str = ""  # One line: format, dialect, roles and counts.
    index_base: int | None = None  # Of libsvm and libffm text.
    unsampled_keys: list[str] = field(default_factory=list)  # Some JSON keys that are not in `Source.names`.

    def add_counts(self, other: "ReadReport") -> None:
        self.row_count += other.row_count
        self.rejected_count += other.rejected_count
        self.skipped_line_count += other.skipped_line_count
        self.first_rejected = self.first_rejected or other.first_rejected
        self.unsampled_keys = sorted({*self.unsampled_keys, *other.unsampled_keys})[:_MAX_REPORTED_KEYS]
        for key, statistics in other.statistics.items():
            self.statistics.setdefault(key, Statistics()).add_counts(statistics)


@dataclass
class TypedBatch:
    rows: pa.RecordBatch
    rejected: pa.Table
    report: ReadReport


def _build_converter(spec: ColumnSpec, layout: Layout, options: ReadOptions) -> Converter:
    is_typed = spec.name in layout.types
    if isinstance(layout, SparseLayout) and spec.name == "features":
        return SparseConverter(options.index_base)
    if spec.type in _ID_TYPES:
        return IdConverter(_ID_TYPES[spec.type], is_typed)
    if spec.type is ColumnType.TIME:
        return TimeConverter(options.time_zone)
    if spec.type is ColumnType.BOOLEAN:
        return BooleanConverter()
    if spec.type is ColumnType.TEXT or (spec.type is ColumnType.FEATURE and is_typed):
        return Converter()
    decimal = "." if layout.format == "json" and not is_typed else options.decimal
    numbers = NumberConverter(spec.type is not ColumnType.NUMBER, decimal, layout.separator)
    return FeatureConverter(numbers) if spec.type is ColumnType.FEATURE else numbers


def build_missing_column_error(file_name: str, name: str, layout: Layout) -> InputError:
    return InputError(
        f"{file_name} has no column {name!r}, only {', '.join(layout.names)}. "
        "Give all files the same columns, or leave this one out with a pattern."
    )


def _normalize_type(values: pa.Array) -> pa.Array:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return values.cast(pa.string()) if str(values.type) in ("large_string", "string_view", "null") else values


def _parse_columns(layout: Layout, block: bytes, names: list[str]) -> RawBatch:
    """Return the columns `names`, from `block` or from the partition directories."""
    constants = layout.partition_values
    stored = [name for name in names if name not in constants] or layout.names[:1]  # The number of rows is needed.
    raw = layout.parse_block(block, stored)
    columns = dict(zip(stored, raw.columns, strict=True))
    for name in constants.keys() & names:
        columns[name] = pa.repeat(pa.scalar(constants[name], pa.string()), len(raw.columns[0]))
    return replace(raw, columns=[columns[name] for name in names])


@dataclass(frozen=True)
class Pipeline:
    """Immutable and picklable."""

    specs: dict[str, ColumnSpec]
    converters: dict[str, Converter]
    encoding: str
    sampled_keys: frozenset[str] | None = None  # If set, the other JSON keys are reported.

    def apply_statistics(self, report: ReadReport) -> "Pipeline":
        statistics = {key: report.statistics.get(key, Statistics()) for key in self.converters}
        return replace(
            self, converters={k: c.apply_statistics(statistics[k].counts) for k, c in self.converters.items()}
        )

    def find_names(self, layout: Layout, file_name: str) -> list[str]:
        """Return the part's own spelling of each column's name."""
        names = []
        for spec in self.specs.values():
            name = find_name([*layout.names, *layout.partition_values], [spec.name], file_name)
            if name is None and layout.format != "json":  # There an absent key is a null.
                raise build_missing_column_error(file_name, spec.name, layout)
            names.append(name or spec.name)
        return names

    def convert_block(self, block: bytes, layout: Layout, file_name: str) -> TypedBatch:
        """Parse and convert whole records in UTF-8."""
        # Only the rows whose requested columns have invalid bytes are rejected.
        text = valid_block = block
        if not block.isascii():
            valid_block = block.decode(errors="replace").encode()
            text = valid_block.replace(codecs.BOM_UTF8, b"")  # Concatenated files have several.
        try:
            raw = _parse_columns(layout, text, self.find_names(layout, file_name))
        except InputError as error:
            raise InputError(str(error) if file_name in str(error) else f"In {file_name}: {error}") from None
        batch = self.convert_batch(raw, file_name, has_invalid_bytes=valid_block != block)
        if self.sampled_keys is not None:
            batch.report.unsampled_keys = sorted(layout.find_keys(text) - self.sampled_keys)[:_MAX_REPORTED_KEYS]
        return batch

    def convert_batch(self, raw: RawBatch, file_name: str, has_invalid_bytes: bool = False) -> TypedBatch:
        columns = dict(zip(self.specs, map(_normalize_type, raw.columns), strict=True))
        results = {key: self.converters[key].convert_values(values) for key, values in columns.items()}
        problems: dict[str, np.ndarray] = {}
        for key, values in columns.items():
            if has_invalid_bytes and values.type == pa.string():
                problem = f"is not {self.encoding.upper()} text (set --encoding, such as --encoding cp1252)"
                problems[self._describe_problem(key, problem)] = to_mask(pc.match_substring(values, "\ufffd"))
        # A row that is rejected for another column must not turn integer ids into strings.
        is_valid_apart_from_ids = np.ones(len(raw.columns[0]), bool)
        for mask in problems.values():
            is_valid_apart_from_ids &= ~mask
        for key, result in results.items():
            for problem, mask in result.problems.items():
                problems[self._describe_problem(key, problem)] = mask
                if self.specs[key].type not in _ID_TYPES:
                    is_valid_apart_from_ids &= ~mask
        rejected, is_valid = dict(raw.rejected), np.ones(len(raw.columns[0]), bool)
        for problem, mask in problems.items():
            if len(indices := np.flatnonzero(mask & is_valid)):
                rejected[problem], is_valid[indices] = raw.take_texts(indices), False
        rows = pa.RecordBatch.from_arrays([result.values for result in results.values()], list(results))
        rows = rows if is_valid.all() else pc.filter(rows, is_valid)
        statistics = {
            key: _count_observations(result, columns[key], is_valid_apart_from_ids if is_id else True)
            for key, result in results.items()
            for is_id in [self.specs[key].type in _ID_TYPES]
        }
        tables = [
            pa.table(
                [pa.repeat(file_name, len(texts)), pa.repeat(problem, len(texts)), texts],
                REJECTED_SCHEMA.names,
            )
            for problem, texts in rejected.items()
            if len(texts)
        ]
        table = pa.concat_tables(tables) if tables else REJECTED_SCHEMA.empty_table()
        first_rejected = next(iter(table[:1].to_pylist()), None)
        return TypedBatch(
            rows, table, ReadReport(len(rows), len(table), raw.skipped_line_count, first_rejected, statistics)
        )

    def _describe_problem(self, key: str, problem: str) -> str:
        spec = self.specs[key]
        return f"has a {spec.name!r}{f' ({spec.flag})' if spec.flag else ''} that {problem}"


def _count_observations(result: Conversion, values: pa.Array, is_counted: np.ndarray | bool) -> Statistics:
    statistics = Statistics()
    for name, observed in result.observations.items():
        if isinstance(observed, int):
            statistics.counts[name] = observed
        elif count := np.count_nonzero(mask := observed & is_counted):
            statistics.counts[name], statistics.examples[name] = int(count), str(values[int(mask.argmax())])
    return statistics


def run_passes(
    source: Source, specs: dict[str, ColumnSpec], read_all: Callable[[Pipeline], tuple[Rows, ReadReport]]
) -> tuple[Rows, ReadReport]:
    """Read with the decisions that the sample suggests, and again only if the whole input changes them."""
    converters = {key: _build_converter(spec, source.layout, source.options) for key, spec in specs.items()}
    has_features = any(spec.type is ColumnType.FEATURE for spec in specs.values())
    sampled_keys = frozenset(source.names) if has_features else None
    pipeline = Pipeline(specs, converters, source.options.encoding, sampled_keys).apply_statistics(ReadReport())
    for part in source.parts:
        pipeline.find_names(part.layout, str(part.file))
    for part in source.parts[:1] if source.sample else []:
        for block in list(part.layout.split_blocks([source.sample]))[:1]:
            pipeline = pipeline.apply_statistics(pipeline.convert_block(block, part.layout, str(part.file)).report)
    for _ in range(_MAX_PASSES):
        rows, report = read_all(pipeline)
        if (decided := pipeline.apply_statistics(report)) == pipeline:
            _validate_report(source, pipeline, report)
            report.description = _describe_result(source, specs, report)
            bases: Sequence[int] = [c.base for c in pipeline.converters.values() if isinstance(c, SparseConverter)]
            report.index_base = next(iter(bases), None)
            return rows, report
        pipeline, rows = decided, None  # type: ignore[assignment]  # Frees them before the next pass.
    raise InputError(f"{source.path} changed while it was read. Wait for the step that writes it.")


def _validate_report(source: Source, pipeline: Pipeline, report: ReadReport) -> None:
    for key, statistics in report.statistics.items():
        if ambiguity := pipeline.converters[key].find_ambiguity(statistics):
            raise InputError(f"In column {pipeline.specs[key].name!r} of {source.path}, {ambiguity}")
    if report.unsampled_keys and set(source.data_names) <= {spec.name for spec in pipeline.specs.values()}:
        raise InputError(
            f"The columns of {source.path} are the keys of its first objects, but later objects also have "
            f"{', '.join(map(repr, report.unsampled_keys))}. Move an object with each such key to the start of "
            "its file, or remove the keys."
        )
    if (first := report.first_rejected) and not (source.options.skip_bad_rows and report.row_count):
        count = report.rejected_count
        raise InputError(
            f"{count:,} row{' is' if count == 1 else 's are'} malformed. In {first['file']}, the row "
            f"{first['text'][:_MAX_MESSAGE_CHARACTERS]!r} {first['problem']}. "
            + (
                "Repair them, or pass --skip-bad-rows to skip and count them."
                if report.row_count
                else "No row is valid."
            )
        )
    if not report.row_count:
        raise build_empty_error(source.path)
    expected_count = sum(part.layout.expected_row_count or 0 for part in source.parts)
    if expected_count and expected_count != (found_count := report.row_count + report.rejected_count):
        raise InputError(
            f"The size line of {source.path} announces {expected_count:,} entries, but it has "
            f"{found_count:,}. Copy or write it again."
        )


def _describe_result(source: Source, specs: dict[str, ColumnSpec], report: ReadReport) -> str:
    role_names = {spec.flag.removeprefix("--").removesuffix("-col"): spec.name for spec in specs.values() if spec.flag}
    roles = [f"{role}={name!r}" for role, name in role_names.items()]
    others = list(dict.fromkeys(repr(spec.name) for spec in specs.values() if spec.name not in role_names.values()))
    counts = {"malformed rows": report.rejected_count, "comment or header lines": report.skipped_line_count}
    facts = [
        source.layout.describe_format()
        + (f", {source.options.encoding}" if source.options.encoding != "utf-8" else ""),
        ", ".join([*roles, *others[:10], *[f"and {len(others) - 10:,} more"] * (len(others) > 10)]),
        *(f"{name}: {count:,}" for name, count in counts.items() if count),
    ]
    if report.unsampled_keys:
        facts.append(f"keys ignored, since the first objects lack them: {', '.join(map(repr, report.unsampled_keys))}")
    if paths := source.ignored_paths:
        facts.append(f"hidden files ignored: {len(paths):,}, such as {paths[0]}")
    files = f" ({len(source.parts):,} files)" if len(source.parts) > 1 else ""
    return f"read {report.row_count:,} rows from {source.path}{files}: {'; '.join(facts)}"
