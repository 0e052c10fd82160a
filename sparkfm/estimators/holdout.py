"""Train and test splits that do not depend on the partitioning, the row order or the id types.

Each function takes DataFrames or Arrow tables, and selects the same rows from either.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from sparkfm.data.splitting import BUCKET_COUNT, find_repeats, select_test_rows
from sparkfm.errors import InputError
from sparkfm.spark.frames import get_column, get_column_type, get_column_values, quote_identifier
from sparkfm.spark.local_frame import LocalFrame

Rows = TypeVar("Rows", bound=Any)
_QUANTILE_ACCURACY = 100_000


def _validate_fraction(fraction: float) -> None:
    if not 0 < fraction < 1:
        raise InputError(f"The holdout must be above 0 and below 1, such as 0.1, not {fraction}.")


def _get_table_column(table: pa.Table, name: str, param: str) -> pa.ChunkedArray:
    frame = LocalFrame(table)
    get_column_type(frame, name, param)
    return get_column_values(frame, name)


def _split_table(table: pa.Table, is_test: np.ndarray) -> tuple[pa.Table, pa.Table]:
    return table.filter(pa.array(~is_test)), table.filter(pa.array(is_test))


def split_at_random(frame: Rows, fraction: float, keys: Sequence[str], seed: int = 0) -> tuple[Rows, Rows]:
    """Return (train, test), by a hash of each row's keys.

    Args:
        frame: A DataFrame or an Arrow table.
        fraction: The expected fraction of test rows.
        keys: Columns. Rows that agree in them stay together, so that a repeat cannot leak into the test rows.
        seed: Selects another split.
    """
    _validate_fraction(fraction)
    if isinstance(frame, pa.Table):
        columns = [_get_table_column(frame, key, "keys") for key in keys]
        return _split_table(frame, select_test_rows(columns, fraction, seed))
    values = [
        get_column(key).cast("string")
        if isinstance(get_column_type(frame, key, "keys"), IntegralType)
        else get_column(key)
        for key in keys
    ]
    is_test = F.pmod(F.xxhash64(F.lit(seed).cast("long"), *values), F.lit(BUCKET_COUNT)) < fraction * BUCKET_COUNT
    return frame.where(~is_test), frame.where(is_test)


def _require_times(missing_count: int, name: str) -> None:
    if missing_count:
        raise InputError(f"{name!r} is null or no time in {missing_count:,} rows. Drop or repair those rows.")


def _compute_time_quantile(frame: DataFrame, name: str, time: Column, level: float) -> float | None:
    """Return the exact quantile. Only the few times between two approximate quantiles reach the driver."""
    levels = [max(0.0, level - 2 / _QUANTILE_ACCURACY), min(1.0, level + 2 / _QUANTILE_ACCURACY)]
    statistics = F.percentile_approx(time, levels, _QUANTILE_ACCURACY), F.count(time), F.count_if(time.isNull())
    bounds, row_count, missing_count = frame.select(*statistics).collect()[0]
    _require_times(missing_count, name)
    if not row_count:
        return None
    counts = frame.where(time <= bounds[1]).groupBy(F.greatest(time, F.lit(bounds[0]))).count().collect()
    times, row_counts = zip(*sorted(counts), strict=True)
    return times[min(int(np.searchsorted(np.cumsum(row_counts), math.ceil(level * row_count))), len(times) - 1)]


def split_by_time(frame: Rows, fraction: float, timeCol: str) -> tuple[Rows, Rows]:
    """Return (train, test), with the latest rows as the test rows. Rows with equal times stay together.

    Args:
        frame: A DataFrame or an Arrow table.
        fraction: The maximum fraction of test rows.
        timeCol: A column of numbers, dates or timestamps. In a DataFrame, these may be strings.
    """
    _validate_fraction(fraction)
    if isinstance(frame, pa.Table):
        column = _get_table_column(frame, timeCol, "timeCol")
        _require_times(column.null_count, timeCol)
        if (times := column.to_numpy()).dtype == object:
            raise InputError(f"timeCol={timeCol!r} is of type {column.type}. Cast it to a number or a timestamp.")
        index = math.ceil((1 - fraction) * len(times)) - 1
        return _split_table(frame, times > np.partition(times, index)[index]) if len(times) else (frame, frame)
    type_name = get_column_type(frame, timeCol, "timeCol").typeName()
    number, timestamp = (F.expr(f"try_cast({quote_identifier(timeCol)} AS {to})") for to in ("double", "timestamp"))
    time = timestamp.cast("double") if type_name.startswith(("date", "time")) else number
    time = F.coalesce(number, timestamp.cast("double")) if type_name == "string" else time
    threshold = F.lit(_compute_time_quantile(frame, timeCol, time, 1 - fraction))
    return frame.where(time <= threshold), frame.where(time > threshold)


def drop_repeats(test: Rows, train: Rows, keys: Sequence[str]) -> Rows:
    """Return the test rows whose keys occur in no training row.

    `split_by_time` puts a (user, item) pair on both sides if it has rows before and after the threshold.

    Args:
        test: A DataFrame or an Arrow table.
        train: Another of the same kind.
        keys: Columns of both.
    """
    if isinstance(test, pa.Table):
        tables = [pa.table({key: _get_table_column(rows, key, "keys") for key in keys}) for rows in (test, train)]
        return _split_table(test, find_repeats(tables[0], tables[1], keys))[0]
    for key in keys:
        for frame in (test, train):
            get_column_type(frame, key, "keys")
    train_keys = train.select([get_column(key).alias(f"_sparkfm_key{index}") for index, key in enumerate(keys)])
    is_equal = [get_column(key) == F.col(name) for key, name in zip(keys, train_keys.columns, strict=True)]
    return test.join(train_keys, is_equal, "anti")
