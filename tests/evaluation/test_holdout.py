"""An Arrow table and a DataFrame with the same rows have the same test rows."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from sparkfm.cli.commands.train_fm import split_feature_rows
from sparkfm.data.splitting import hash_rows, select_test_rows
from sparkfm.estimators.holdout import drop_repeats, split_at_random, split_by_time
from sparkfm.spark.compat import from_arrow, to_arrow


def list_rows(rows):
    table = rows if isinstance(rows, pa.Table) else to_arrow(rows)
    return sorted(zip(*table.to_pydict().values(), strict=True))


def test_hash_rows_equals_xxhash64(spark):
    expressions = [
        *(
            f"CAST(nullif(id - 40, 3) AS {name})"
            for name in ("tinyint", "int", "long", "float", "double", "decimal(9,2)")
        ),
        "repeat('é', int(id))",
        "-0.0D",
        "id % 3 = 0",
        "date_add('2024-01-01', int(id))",
        "timestamp_seconds(id * 1000)",
        "if(id = 5, NULL, array(string(id), NULL, 'a'))",
        "struct(if(id = 6, NULL, slice(array(id, 2L), 1, int(id % 3))) AS indices, array(id / 7) AS values)",
    ]
    frame = spark.range(80).selectExpr(*(f"{text} AS c{index}" for index, text in enumerate(expressions)))
    *columns, expected = to_arrow(frame.select("*", F.xxhash64(*frame.columns))).columns
    np.testing.assert_array_equal(hash_rows(columns), expected.to_numpy())


def test_holdouts_select_same_rows_from_table_and_frame(spark):
    rng = np.random.default_rng(0)
    items = [f"item {index}" for index in rng.integers(30, size=1000)]
    table = pa.table({"user": rng.integers(-50, 50, 1000), "item": items, "time": rng.integers(700, size=1000) / 2})
    results = []
    for rows in (table, from_arrow(spark, table)):
        train, test = split_by_time(rows, 0.1, "time")
        parts = split_at_random(rows, 0.2, ["user", "item"], -7)[1], test, drop_repeats(test, train, ["user", "item"])
        results.append(list(map(list_rows, parts)))
    assert results[0] == results[1]
    random_count, latest_count, new_count = map(len, results[0])
    assert 150 < random_count < 250 and new_count < latest_count and 95 <= latest_count <= 100


@pytest.mark.parametrize(("category_count", "copy_count"), [(3, 1), (40, 3)])
def test_split_feature_rows_selects_same_rows_from_table_and_frame(spark, category_count, copy_count):
    rng = np.random.default_rng(0)
    first, second = rng.integers(category_count, size=(2, 500))
    table = pa.table({"a": first, "b": second.astype(str), "label": rng.integers(2, size=500) * 1.0})
    table = pa.concat_tables([table] * copy_count).append_column("weight", pa.array(rng.random(500 * copy_count)))
    expected, actual = (
        list_rows(split_feature_rows(rows, ["a", "b"], "label", 0.3, 1)[1])
        for rows in (from_arrow(spark, table), table)
    )
    assert actual == expected and len(actual) == pytest.approx(0.3 * len(table), rel=0.25)


@given(
    st.lists(st.sampled_from([0, -(2**63), 2**63 - 1]) | st.integers(-(2**63), 2**63 - 1), min_size=1),
    st.integers(-9, 9),
)
def test_select_test_rows_hashes_integers_as_their_text(ids, seed):
    hashes = hash_rows([np.full(len(ids), seed), pa.array(map(str, ids))])
    np.testing.assert_array_equal(select_test_rows([pa.array(ids)], 0.5, seed), hashes % 1_000_000 < 500_000)
