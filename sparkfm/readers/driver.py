"""Read a source into one Arrow table, on several threads of this process."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from sparkfm.readers import files
from sparkfm.readers.columnar import ColumnarLayout, find_common_type
from sparkfm.readers.pipeline import Pipeline, ReadReport, TypedBatch, run_passes
from sparkfm.readers.roles import ColumnSpec
from sparkfm.readers.source import Source


@dataclass
class TableResult:
    rows: pa.Table
    rejected: pa.Table  # file, problem, text
    report: ReadReport


def read_table(source: Source, specs: dict[str, ColumnSpec], thread_count: int | None = None) -> TableResult:
    """Return a column for each key of `specs`. `thread_count` is by default Arrow's CPU count."""
    (rows, rejected), report = run_passes(source, specs, partial(_read_all, source, thread_count or pa.cpu_count()))
    return TableResult(_concatenate_batches(rows, source.path), pa.concat_tables(rejected), report)


def _generate_tasks(source: Source, pipeline: Pipeline) -> Iterator[Callable[[], TypedBatch]]:
    for part in source.parts:
        layout, file_name = part.layout, str(part.file)
        if isinstance(layout, ColumnarLayout):
            for raw in layout.read_batches(part.file, pipeline.find_names(layout, file_name)):
                yield partial(pipeline.convert_batch, raw, file_name)
        else:
            chunks = files.convert_to_utf8(
                files.read_chunks(part.file, files.BLOCK_BYTES), pipeline.encoding, file_name
            )
            for block in layout.split_blocks(chunks):
                yield partial(pipeline.convert_block, block, layout, file_name)


def _read_all(
    source: Source, thread_count: int, pipeline: Pipeline
) -> tuple[tuple[list[pa.RecordBatch], list[pa.Table]], ReadReport]:
    batches: list[TypedBatch] = []
    pending: deque[Future[TypedBatch]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for task in _generate_tasks(source, pipeline):
            pending.append(pool.submit(task))
            if len(pending) > 2 * thread_count:  # Bounds the text in memory.
                batches.append(pending.popleft().result())
        batches += [future.result() for future in pending]
    report = ReadReport()
    for batch in batches:
        report.add_counts(batch.report)
    return (
        [batch.rows for batch in batches if len(batch.rows)],
        [batch.rejected for batch in batches],
    ), report


def _concatenate_batches(batches: list[pa.RecordBatch], path: str) -> pa.Table:
    """Parquet and ORC files may differ in the width of a number."""
    columns = {}
    for index, name in enumerate(batches[0].schema.names):
        chunks = [batch.column(index) for batch in batches]
        types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)} or {chunks[0].type}
        common_type = find_common_type(types, name, path)
        chunks = [pa.nulls(len(c), common_type) if c.null_count == len(c) else c for c in chunks]
        columns[name] = pa.chunked_array([chunk.cast(common_type, safe=False) for chunk in chunks], common_type)
    return pa.table(columns)
