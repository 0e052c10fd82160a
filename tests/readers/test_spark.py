"""Transport only: Spark tasks give the rows that the driver gives."""

import gzip
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from sparkfm import InputError, readers
from sparkfm.readers import ColumnType, ReadOptions, Role
from sparkfm.readers.spark import open_spark_source, read_frame
from tests.readers.support import ROLES, ROWS, format_csv, read_result, to_tuples, write_input
from tests.support import get_cached_rdd_ids


def read_in_tasks(spark, path, roles=ROLES, is_local=True, **options):
    source = open_spark_source(
        spark, str(path), readers.get_known_names(roles), ReadOptions(**options), False, is_local
    )
    result = read_frame(spark, source, readers.assign_roles(source, roles))
    rows, texts = (
        sorted(map(tuple, result.rows.collect())),
        sorted(row.text for row in result.rejected.collect()),
    )
    result.cached.unpersist()
    return rows, texts


@pytest.mark.parametrize("is_local", [True, False], ids=["byte ranges", "Hadoop's readers"])
def test_read_frame_equals_read_table_on_splits_and_whole_files(spark, tmp_path, monkeypatch, is_local):
    monkeypatch.setattr("sparkfm.readers.spark._MAX_RANGE_BYTES", 3000)
    session, directory = spark.newSession(), tmp_path / "my [1] 100%"
    session.conf.set("spark.sql.files.maxPartitionBytes", 3000)
    session.conf.set("spark.sql.files.openCostInBytes", 0)
    many_rows = [(index, "é", 1.5) for index in range(600)]
    write_input(directory, ("Title\n" + format_csv(rows=[*many_rows, (1, 2)])).encode("cp1252"), "a.csv")
    swapped = format_csv(header=("movieId", "userId", "rating"), rows=[(5, "007", 2)])
    write_input(directory, gzip.compress(swapped.encode()), "b.csv.gz")
    write_input(directory, 'userId,movieId,text,rating\n1,2,"a\nb",3\n1,3,c,4\n', "more/c.csv")
    options, cached_before = {"encoding": "cp1252", "skip_bad_rows": True}, get_cached_rdd_ids(spark)
    expected = sorted(to_tuples(read_result(directory, **options).rows))
    assert (
        read_in_tasks(session, directory, is_local=is_local, **options) == (expected, ["1,2"]) and len(expected) == 603
    )
    path = write_input(tmp_path, format_csv(rows=many_rows * 60) + "movieId,userId,rating\n")
    monkeypatch.setattr("sparkfm.readers.spark._MAX_RANGE_BYTES", 2**17)
    with pytest.raises(InputError, match="second header"):
        read_in_tasks(spark, path, is_local=is_local)
    assert get_cached_rdd_ids(spark) <= cached_before


def test_read_frame_reads_hadoop_codec(spark, tmp_path):
    path = write_input(tmp_path, zlib.compress(format_csv().encode()), "part-0.deflate")
    assert readers.open_source(str(path), []) is None and read_in_tasks(spark, path) == (ROWS, [])


def test_read_frame_reads_parquet_and_tables(spark, tmp_path):
    vector = Vectors.dense([1.0, 2.0])
    frame = spark.createDataFrame([(*row, vector) for row in ROWS], ["User.Id", "item", "stars", "features"])
    frame.where("item = 10").write.parquet(str(tmp_path / "rows"))
    frame.where("item != 10").write.parquet(str(tmp_path / "rows" / "more"))
    frame.createOrReplaceTempView("some_ratings")
    assert read_in_tasks(spark, tmp_path / "rows") == (ROWS, [])
    roles = ROLES | {"features": Role(ColumnType.FEATURE, "--features-col", "features")}
    assert read_in_tasks(spark, "some_ratings", roles) == ([(*row, vector) for row in ROWS], [])


def test_read_frame_keeps_partition_values_as_written(spark, tmp_path):
    for name in ("user=007/item=1", "user=7/item=2"):
        (tmp_path / name).mkdir(parents=True)
        pq.write_table(pa.table({"rating": [2.5]}), tmp_path / name / "part.parquet")
    expected = [("007", 1, 2.5), ("7", 2, 2.5)]
    assert read_in_tasks(spark, tmp_path) == (expected, []) and to_tuples(read_result(tmp_path).rows) == expected


def test_read_frame_rejects_column_that_first_parquet_part_lacks(spark, tmp_path):
    columns = {"user": [1], "item": [2], "rating": [2.5]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    pq.write_table(pa.table(columns | {"age": [30]}), tmp_path / "b.parquet")
    assert open_spark_source(spark, str(tmp_path), [], None, False, False).names == [*columns, "age"]
    roles = ROLES | {"age": Role(ColumnType.FEATURE, "--input-cols", "age")}
    with pytest.raises(InputError, match=r"a\.parquet has no column 'age'"):
        read_in_tasks(spark, tmp_path, roles)
    with pytest.raises(InputError, match=r"a\.parquet has no column 'age'"):
        read_result(tmp_path, roles)


def test_read_frame_rejects_quoted_line_break_at_split(spark, tmp_path, monkeypatch):
    head = "user,item,rating,text\n" + '1,2,3,"a ""b"""\n' * 400 + '1,2,3,"first line\n'
    path = write_input(tmp_path, head + '4,5,6,second line"\n7,8,9,c\n')
    monkeypatch.setattr("sparkfm.readers.spark._MAX_RANGE_BYTES", len(head) - 5)
    with pytest.raises(InputError, match="ends inside a quoted field"):
        read_in_tasks(spark, path, skip_bad_rows=True)


def test_read_frame_reads_parquet_parts_of_different_number_types(spark, tmp_path):
    for user, item, rating in (("007", pa.array([1], pa.int32()), [2]), ("7", [2**40], pa.array([2.5], pa.float32()))):
        (tmp_path / f"user={user}").mkdir()
        pq.write_table(pa.table({"item": item, "rating": rating}), tmp_path / f"user={user}" / "part.parquet")
    expected = [("007", 1, 2.0), ("7", 2**40, 2.5)]
    assert read_in_tasks(spark, tmp_path) == (expected, []) and to_tuples(read_result(tmp_path).rows) == expected
    pq.write_table(pa.table({"item": ["a"], "rating": [1.0]}), tmp_path / "user=7" / "text.parquet")
    with pytest.raises(InputError, match="'item' is int32 and int64 and string"):
        read_in_tasks(spark, tmp_path)
