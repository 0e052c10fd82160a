"""A table must persist after the spark-submit that wrote it exits."""

import pandas as pd

from sparkfm import MatrixFactorization
from tests.mf_support import make_low_rank_ratings
from tests.system.processes import ROOT, run_command


def test_recommend_replaces_table_of_previous_spark_submit(tmp_path):
    make_low_rank_ratings().to_parquet(tmp_path / "ratings")
    MatrixFactorization(rank=6).fit(make_low_rank_ratings()).toLocal().save(tmp_path / "model")
    command = ("spark-submit", "--master", "local[2]", ROOT / "jobs" / "recommend.py", "--model=model")
    flags = ("--input=ratings", "--format=table", "--output=recommendations", "--overwrite")
    for list_length in (1, 2):
        run_command(*command, *flags, f"--k={list_length}", cwd=tmp_path)
        (location,) = (tmp_path / "spark-warehouse").iterdir()
        assert len(pd.read_parquet(location)) == 120 * list_length
