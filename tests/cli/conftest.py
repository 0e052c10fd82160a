import pandas as pd
import pytest

from sparkfm.cli.commands.train_mf import TrainMF
from tests.cli.support import run_job
from tests.mf_support import make_low_rank_ratings


@pytest.fixture(scope="session")
def ratings_flags(tmp_path_factory):
    rows = make_low_rank_ratings()
    rows["item"] = rows["item"].astype(str).replace({"7": "007", "8": "=cmd()"})
    rows["date"] = pd.date_range("2024-01-01", periods=len(rows), freq="min")
    path = tmp_path_factory.mktemp("input") / "ratings.csv"
    rows.rename(columns={"rating": "<b>stars</b>"}).to_csv(path, index=False)
    return {"input": path, "rating_col": "<b>stars</b>", "rank": 6}


@pytest.fixture(scope="session")
def mf_output(ratings_flags, tmp_path_factory):
    output = tmp_path_factory.mktemp("output") / "mf"
    assert run_job(TrainMF, **ratings_flags, output=output, holdout=0.1) == 0
    return output
