import pytest
from pyspark.errors import PySparkException

from sparkfm.spark import compat
from sparkfm.spark.arrow import as_table
from sparkfm.spark.resources import get_max_result_size


def test_as_table_fetches_slices_above_max_result_size(spark, monkeypatch):
    monkeypatch.setattr(compat, "_SLICE_BYTES", 2**40)  # The first slices are too large too.
    row_count = 5 * get_max_result_size(spark) // 1000
    rows = spark.range(0, row_count, 1, 64).selectExpr("id", "repeat('a', 1000) AS text")
    with pytest.raises(PySparkException, match="maxResultSize"):
        rows.toArrow()
    assert sorted(as_table(rows)["id"].to_pylist()) == list(range(row_count))
