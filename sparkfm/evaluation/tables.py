"""Operations that take an Arrow table or a Spark DataFrame, so that each metric is written once.

An expression is a NumPy array for a table and a Column for a DataFrame. Both have the operators and `astype`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from sparkfm.data.arrow import find_indices
from sparkfm.data.resources import get_thread_count
from sparkfm.kernels.threads import map_in_threads
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.frames import Table, get_column


def run_evaluations(rows: Table, *evaluations: Callable[[], Any]) -> list[Any]:
    """Return the results of independent `evaluations` of `rows`. In memory, they run concurrently."""
    return map_in_threads(lambda run: run(), evaluations, get_thread_count() if isinstance(rows, pa.Table) else 1)


def get_values(rows: Table, name: str) -> Any:
    """Return the expression for the column `name`."""
    return rows[name].to_numpy() if isinstance(rows, pa.Table) else get_column(name)


def get_functions(rows: Table) -> Any:
    """Return the module whose `log` and `floor` take the expressions of `rows`."""
    return np if isinstance(rows, pa.Table) else F


def clip_values(values: Any, lower_bound: float, upper_bound: float) -> Any:
    if isinstance(values, np.ndarray):
        return np.clip(values, lower_bound, upper_bound)
    return F.least(F.greatest(values, F.lit(lower_bound)), F.lit(upper_bound))


def is_string_column(rows: Table, name: str) -> bool:
    if isinstance(rows, pa.Table):
        return pa.types.is_string(rows[name].type)
    return rows.schema[name].dataType.typeName() == "string"


def select_columns(rows: Table, names: Mapping[str, str]) -> Table:
    """Return the columns that are the values of `names`, renamed to its keys."""
    if isinstance(rows, pa.Table):
        return pa.table({new_name: rows[name] for new_name, name in names.items()})
    return rows.select([get_column(name).alias(new_name) for new_name, name in names.items()])


def set_column(rows: Table, name: str, values: Any) -> Table:
    """Add or replace the column `name`. `values` is an expression or a number."""
    if isinstance(rows, pa.Table):
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        return pa.table(columns | {name: np.full(len(rows), values) if np.isscalar(values) else values})
    return rows.withColumn(name, F.lit(values))


def filter_rows(rows: Table, condition: Any) -> Table:
    return rows.filter(pa.array(condition) if isinstance(rows, pa.Table) else condition)


def concatenate_rows(first: Table, second: Table) -> Table:
    """Return the rows of both. Integer columns may differ in width."""
    if isinstance(first, pa.Table):
        fields = [f.with_type(pa.int64()) if pa.types.is_integer(f.type) else f for f in first.schema]
        return pa.concat_tables([rows.cast(pa.schema(fields)) for rows in (first, second)])  # type: ignore[operator]
    return first.union(second)


def sample_rows(rows: Table, fraction: float) -> Table:
    if fraction >= 1:
        return rows
    if isinstance(rows, pa.Table):
        return filter_rows(rows, np.random.default_rng(0).random(len(rows)) < fraction)
    return rows.sample(fraction=fraction, seed=0)


def take_first_rows(rows: Table, names: list[str], row_count: int) -> pa.Table:
    """Return the first `row_count` rows in the order of the columns `names`."""
    if isinstance(rows, pa.Table):
        return rows.sort_by([(name, "ascending") for name in names])[:row_count]
    return to_arrow(rows.orderBy(*map(get_column, names)).limit(row_count))


def count_rows(rows: Table) -> int:
    return len(rows) if isinstance(rows, pa.Table) else rows.count()


def compute_maximum(rows: Table, name: str) -> Any:
    """Return the maximum of the column `name`, or None if all its values are null."""
    return pc.max(rows[name]).as_py() if isinstance(rows, pa.Table) else rows.select(F.max(name)).collect()[0][0]


def group_by_key(rows: Table, keys: list[str], summed_name: str | None = None) -> Table:
    """Return the distinct `keys` with their `count`, and the `sum` of the column `summed_name`."""
    if not isinstance(rows, pa.Table):
        sums = [F.sum(summed_name).alias("sum")] if summed_name else []
        return rows.groupBy(*keys).agg(F.count("*").alias("count"), *sums)
    groups = rows.group_by(keys).aggregate([([], "count_all"), *([(summed_name, "sum")] if summed_name else [])])
    names = {key: key for key in keys} | {"count": "count_all"}
    return select_columns(groups, names | ({"sum": f"{summed_name}_sum"} if summed_name else {}))


def look_up_column(rows: Table, key: str, lookup: Table, name: str, default: float) -> Table:
    """Set the column `name` to that of the row of `lookup` with the same `key`, or else to `default`."""
    if isinstance(rows, pa.Table):
        table: Any = lookup
        values = np.append(table[name].fill_null(default).to_numpy(), default)  # An absent key has index -1.
        return set_column(rows, name, values[find_indices(rows[key], table[key].combine_chunks())])
    joined = rows.drop(name).join(lookup.select(key, name), key, "left")
    return joined.withColumn(name, F.coalesce(name, F.lit(default)))


def sum_by_group(rows: Table, keys: Mapping[str, Any], terms: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row for each combination of the expressions `keys`: the count `rows`, and the sums of `terms`."""
    if isinstance(rows, pa.Table):
        return pd.DataFrame({**keys, **terms, "rows": 1}).groupby(list(keys), as_index=False).sum()
    sums = (F.sum(term).alias(name) for name, term in terms.items())
    groups = rows.groupBy([key.alias(name) for name, key in keys.items()]).agg(F.count("*").alias("rows"), *sums)
    return to_arrow(groups).to_pandas().sort_values(list(keys))


def sum_terms(rows: Table, terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return the count `rows`, and the sum of each expression of `terms`."""
    if isinstance(rows, pa.Table):
        return {"rows": len(rows)} | {name: np.sum(term).item() for name, term in terms.items()}
    sums = rows.select(F.count("*"), *map(F.sum, terms.values())).collect()[0]
    return {name: value or 0 for name, value in zip(["rows", *terms], sums, strict=True)}


def sum_batches(rows: Table, compute_sums: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
    """Add up the vectors that `compute_sums` returns for batches of `rows`, of which there is at least one."""
    if isinstance(rows, pa.Table):
        return compute_sums(rows)

    def sum_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sums = compute_sums(pa.Table.from_batches([batch])).astype(float)
            yield pa.record_batch([np.arange(len(sums)), sums], ["index", "sum"])

    parts = rows.mapInArrow(sum_partition, "index long, sum double")
    return sum_by_group(parts, {"index": F.col("index")}, {"sum": F.col("sum")})["sum"].to_numpy()
