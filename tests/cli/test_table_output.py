import stat
from pathlib import Path

import pytest

from sparkfm.cli import table_output
from sparkfm.cli.table_output import validate_table, write_table
from sparkfm.errors import InputError


@pytest.fixture
def database_directory(spark, tmp_path):
    directory = tmp_path / "it's 100%"
    spark.sql(f'CREATE DATABASE shop LOCATION "{directory}"')
    yield directory
    spark.sql("DROP DATABASE shop CASCADE")


def make_rows(spark, row_count, fails=False):
    """With `fails`, the write is aborted in its last task, as by a cancellation."""
    rows = spark.range(0, row_count, 1, 2)
    return rows.selectExpr(f"if({fails} AND id = {row_count - 1}, raise_error('cancelled'), id) AS id")


def test_write_table_keeps_previous_rows_until_replaced(spark, database_directory):
    with pytest.raises(Exception, match="cancelled"):
        write_table(make_rows(spark, 5, fails=True), "shop.picks", "recommend", overwrite=True)
    assert not spark.catalog.tableExists("shop.picks")
    write_table(make_rows(spark, 5), "shop.picks", "recommend", overwrite=True)
    with pytest.raises(Exception, match="cancelled"):
        write_table(make_rows(spark, 9, fails=True), "shop.picks", "recommend", overwrite=True)
    assert spark.table("shop.picks").count() == 5
    (location,) = database_directory.iterdir()
    location.chmod(0o700)
    orphan = Path(database_directory, "picks-sparkfm-1-0123abcd")
    orphan.mkdir()
    (orphan / "_PENDING").touch()
    write_table(make_rows(spark, 9), "shop.picks", "recommend", overwrite=True)
    (location,) = database_directory.iterdir()
    assert spark.table("shop.picks").count() == 9 and stat.S_IMODE(location.stat().st_mode) == 0o700


def test_validate_table_rejects_transient_catalog_and_occupied_location(spark, database_directory):
    with pytest.raises(InputError, match="catalogImplementation=hive"):
        validate_table(spark, "shop.picks", overwrite=False, owns_session=True)
    (database_directory / "picks").mkdir()
    (database_directory / "picks" / "part-0").touch()
    with pytest.raises(InputError, match="holds files"):
        validate_table(spark, "shop.picks", overwrite=True, owns_session=False)


@pytest.mark.parametrize("step", ["_create_table", "_replace_directory"])
def test_write_table_keeps_result_of_concurrent_run(spark, database_directory, monkeypatch, step):
    run_step = getattr(table_output, step)

    def finish_other_run_first(*arguments):
        monkeypatch.undo()
        write_table(make_rows(spark, 5), "shop.picks", "recommend", overwrite=False)
        if step == "_create_table":  # The first check was made before the other run created the table.
            answers = iter([False, True])
            monkeypatch.setattr(type(spark.catalog), "tableExists", lambda *_: next(answers))
        return run_step(*arguments)

    monkeypatch.setattr(table_output, step, finish_other_run_first)
    with pytest.raises(InputError, match="already holds a result"):
        write_table(make_rows(spark, 9), "shop.picks", "recommend", overwrite=False)
    assert spark.table("shop.picks").count() == 5 and len(list(database_directory.iterdir())) == 1
