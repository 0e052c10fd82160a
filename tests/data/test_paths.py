import os
import stat
import sys

import pyarrow as pa
import pytest

from sparkfm import InputError, readers
from sparkfm.cli import output
from sparkfm.data import model_store
from sparkfm.data.paths import LocalPath, open_path
from sparkfm.spark.filesystem import ConnectPath, HadoopPath, open_spark_path
from tests.data.writers import publish_version, read_version


@pytest.mark.parametrize("can_exchange", [True, False])
def test_stage_output_preserves_mode_owner_and_symlink(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(LocalPath, "try_exchange", lambda *_: False)
    directory, link = tmp_path / "private", tmp_path / "link"
    directory.mkdir(0o700)
    link.symlink_to(directory)
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(directory, *owner)
    for version in (1, 2):
        publish_version(link, version)
        status = directory.stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o700, *owner)
        assert link.is_symlink() and read_version(directory / "model") == version
    with output.stage_output(None, str(link), "job", True) as staging:
        assert stat.S_IMODE(os.stat(str(staging)).st_mode) == 0o700  # Private while it is written, too.


def test_stage_output_works_through_hadoop(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "open_writable_path", HadoopPath)
    path = tmp_path / "out"
    path.mkdir(0o700)
    for version in (1, 2):
        publish_version(path, version, spark=spark)
    assert read_version(path / "model") == 2 and (path / "metrics.json").read_text() == "2"
    assert stat.S_IMODE(path.stat().st_mode) == 0o700 and os.listdir(tmp_path) == ["out"]
    assert model_store.read_metadata(HadoopPath(spark, f"{path}/model"))["attributes"] == {"version": 2}
    with pytest.raises(InputError, match="Pass --overwrite"):
        publish_version(path, 3, overwrite=False, spark=spark)
    with pytest.raises(InputError, match="scheme 'madeup'"):
        HadoopPath(spark, "madeup:/model")


def test_write_rows_escapes_formula_in_csv_header(spark, tmp_path):
    output.write_rows(spark.sql("SELECT '@a' AS `=1+1`, -2 AS score"), open_path(tmp_path), "csv")
    (part,) = tmp_path.glob("part-*")
    assert part.read_text() == "'=1+1,score\n'@a,-2\n"


def test_unfinished_publication_has_no_success_marker_and_is_not_read(tmp_path, monkeypatch):
    def publish_rows(overwrite):
        with output.stage_output(None, str(tmp_path / "out"), "job", overwrite) as staging:
            output.write_rows(pa.table({"user": [1]}), staging, "csv")
            (staging / "part-1.csv").write_text("user\n2\n")

    def rename_one_part(source, target):
        if source.name.startswith("part-") and any((tmp_path / "out").glob("part-*")):
            raise OSError("connection lost")
        os.rename(source.path, target.path)

    monkeypatch.setattr(LocalPath, "has_atomic_rename", False)
    publish_rows(overwrite=False)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="connection lost"):
        patch.setattr(LocalPath, "rename", rename_one_part)
        publish_rows(overwrite=True)
    assert not (tmp_path / "out" / "_SUCCESS").exists()
    with pytest.raises(InputError, match="publication has not finished"):
        readers.open_source(str(tmp_path / "out"), ["user"])
    publish_rows(overwrite=True)
    assert sorted(os.listdir(tmp_path / "out")) == ["_SPARKFM", "_SUCCESS", "part-00000.csv", "part-1.csv"]


@pytest.mark.skipif(sys.platform == "darwin", reason="/Volumes has another meaning there")
def test_open_spark_path_uses_queries_for_volume(spark):
    paths = ("/Volumes/main/default/models/a", "dbfs:/Volumes/main/default/models", "/data/Volumes/a/b/c")
    assert [type(open_spark_path(spark, path)) for path in paths] == [ConnectPath, ConnectPath, LocalPath]
