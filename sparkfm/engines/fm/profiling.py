"""Fits the encoding on the executors, for both distributed engines."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from sparkfm.algorithms.fm.encoding.encoder import sum_summaries, trim_summary
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler, LabelStatistics
from sparkfm.errors import InputError
from sparkfm.spark.resources import prepare_worker
from sparkfm.spark.transport import BlockInput, RowInput, Stage, Transport

_LABELS, _ERROR = -1, -2  # Tags of the records that are not summaries, whose tag is their field's index.


def _group_by_tag(records: Iterable[tuple[int, Any]]) -> dict[int, list[Any]]:
    groups = defaultdict(list)
    for tag, value in records:
        groups[tag].append(value)
    return groups


def profile_input(transport: Transport, rows: RowInput, profiler: InputProfiler, reducer_count: int) -> DatasetEncoding:
    """Fit the encoding. Summaries are summed and trimmed by key range, so the driver receives only the vocabulary."""
    task_profiler = replace(profiler, initial_encodings=None)

    def summarize_table(table: pa.Table) -> Iterator[tuple[int, Any]]:
        """Each record has a checksum, since summing them in a fixed order makes the rounding deterministic."""
        prepare_worker()
        try:
            labels, summaries = task_profiler.compute_statistics(*task_profiler.split_rows(table))
        except InputError as error:
            yield 0, (_ERROR, str(error), error)
            return
        yield 0, (_LABELS, repr((labels.moments, labels.class_weights)), labels)
        for tag, summary in enumerate(summaries):
            reducers = summary["key"].to_numpy() % 1021 % reducer_count
            if task_profiler.specs[tag].field_type == "number":  # Quantiles need all points in one reducer.
                reducers[:] = tag % reducer_count
            checksum = [zlib.crc32(column.to_numpy()) for column in summary.columns]
            for reducer in range(reducer_count):
                yield reducer, (tag, checksum, summary.filter(reducers == reducer))

    def reduce_values(tag: int, values: list[Any]) -> Any:
        if tag < 0:
            return sum(values, LabelStatistics()) if tag == _LABELS else values[0]
        return trim_summary(task_profiler.specs[tag], sum_summaries(values))

    def reduce_records(block: BlockInput) -> list[tuple[int, Any]]:
        groups = _group_by_tag((tag, value) for tag, _, value in sorted(block.messages, key=lambda record: record[:2]))
        return [(tag, reduce_values(tag, values)) for tag, values in groups.items()]

    stage = Stage(reducer_count, messages=transport.send_rows(rows, summarize_table))
    results = _group_by_tag(chain.from_iterable(transport.collect_results(stage, reduce_records)))
    if _ERROR in results:
        raise results[_ERROR][0]
    labels = results.pop(_LABELS, [])
    return profiler.build_encoding(labels, [pa.concat_tables(results[tag]) for tag in sorted(results)])
