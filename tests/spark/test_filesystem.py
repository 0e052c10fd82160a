import pytest

from sparkfm.spark.filesystem import get_relative_path


@pytest.mark.parametrize(
    ("uri", "directory", "expected"),
    [
        ("s3a://bucket/model/model/metadata/part-0", "s3a://bucket/model", "model/metadata/part-0"),
        ("s3a://bucket/day=3/part-0", "s3a://bucket", "day=3/part-0"),
        ("s3a://rows/rows/day=3/rows", "s3a://rows/rows/", "day=3/rows"),
        ("file:///my%20data/rows.csv", "/my data/rows.csv", ""),
        ("dbfs:/Volumes/a/b/c/part-0", "/Volumes/a/b/c", "part-0"),
        ("file:/srv/out/spark/out/part-0", "out", "part-0"),
        ("file:/srv/out/part-0", "/srv/spark/../out", "part-0"),
    ],
)
def test_get_relative_path_returns_path_below_directory(uri, directory, expected):
    assert get_relative_path(uri, directory) == expected
