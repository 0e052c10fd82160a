from contextlib import closing
from datetime import datetime, timezone

import pytest
from pyspark import RDD

from sparkfm.spark import arrow
from sparkfm.spark.replicated_frame import ReplicatedFrame


@pytest.mark.parametrize("use_large_types", ["false", "true"])
def test_collect_if_small_preserves_timestamps_strings_and_bytes(spark, use_large_types):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    session.conf.set("spark.sql.execution.arrow.useLargeVarTypes", use_large_types)
    rows = session.sql("SELECT timestamp_seconds(86400) AS t, 'ab' AS s, array('c', 'de') AS a, X'0102' AS b")
    day = datetime(1970, 1, 2, tzinfo=timezone.utc)
    assert arrow.collect_if_small(rows).to_pylist() == [{"t": day, "s": "ab", "a": ["c", "de"], "b": b"\1\2"}]


def test_collect_if_small_uses_chunks_for_small_heap(spark, monkeypatch):
    monkeypatch.setattr(arrow, "get_max_collect_bytes", lambda _: 400_000)
    monkeypatch.setattr(RDD, "collect", None)
    rows = arrow.collect_if_small(spark.range(0, 200_000, 1, 2))
    assert sorted(rows["id"].to_pylist()) == list(range(200_000))


@pytest.fixture
def legacy_dates(spark, tmp_path):
    """Ten rows, of which five have a date that only the legacy parser accepts."""
    (tmp_path / "dates.csv").write_text("2024-01-05\n2024-01-05 trailing text\n" * 5)
    session = spark.newSession()
    session.conf.set("spark.sql.legacy.timeParserPolicy", "LEGACY")
    rows = session.read.csv(str(tmp_path / "dates.csv"), "day date", dateFormat="yyyy-MM-dd")
    return rows.where("day > '2024-01-01'")


def test_arrow_input_uses_session_config_when_recomputed(spark, legacy_dates):
    with closing(arrow.ArrowInput(legacy_dates)) as rows:
        assert rows.collect_table().num_rows == 10
        rows._batches.unpersist(blocking=True)
        assert rows.to_table_rdd().map(len).sum() == 10
    assert spark.sparkContext.getLocalProperty("spark.sql.legacy.timeParserPolicy") is None
    assert spark._jvm.org.apache.spark.sql.SparkSession.getActiveSession().get() == spark._jsparkSession


def test_replicated_frame_uses_session_config(spark, legacy_dates):
    replicated = ReplicatedFrame(legacy_dates)
    assert replicated.to_frame(spark).count() == 10
    replicated.release()
