"""Classification tasks as shuffled pandas tables of raw columns and a `label`."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import PUBLIC_DATA_DIRECTORY


class Task(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame

    @property
    def columns(self) -> list[str]:
        return [name for name in self.train if name != "label"]


def load_criteo() -> pd.DataFrame:
    names = ["label", *(f"i{index}" for index in range(13)), *(f"c{index}" for index in range(26))]
    return pd.read_csv(PUBLIC_DATA_DIRECTORY / "criteo/sample.tsv.gz", sep="\t", names=names)


def load_epinions() -> pd.DataFrame:
    path = PUBLIC_DATA_DIRECTORY / "epinions/soc-sign-epinions.txt.gz"
    table = pd.read_csv(path, sep="\t", names=["src", "dst", "label"], comment="#", dtype=str)
    return table.assign(label=(table["label"] == "1").astype(int))


def load_cover_types() -> pd.DataFrame:
    return pd.read_parquet(PUBLIC_DATA_DIRECTORY / "covertype/parquet").rename(columns={"Cover_Type": "label"})


def load_covertype() -> pd.DataFrame:
    table = load_cover_types()
    return table.assign(label=(table["label"] == 2).astype(int))


def load_retail() -> pd.DataFrame:
    """Return the purchased pairs, and as many others with the same marginals, so that only interactions predict."""
    lines = pd.read_parquet(PUBLIC_DATA_DIRECTORY / "online-retail/online_retail.parquet")
    pairs = lines.loc[lines["Quantity"] > 0, ["CustomerID", "StockCode"]].dropna().drop_duplicates().astype(str)
    negatives = pairs.assign(StockCode=np.random.default_rng(0).permutation(pairs["StockCode"].to_numpy()))
    return pd.concat([pairs.assign(label=1), negatives.assign(label=0)]).drop_duplicates(list(pairs))


LOADERS = {"criteo": load_criteo, "epinions": load_epinions, "covertype": load_covertype, "retail": load_retail}


def split_task(table: pd.DataFrame, max_train_rows: int | None = None, uses_validation: bool = False) -> Task:
    """Split 80/20 at random. With `uses_validation`, the test rows are dropped, and the rest is split again."""
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    table = table[: len(table) * 4 // 5] if uses_validation else table
    train_count = len(table) * 4 // 5
    return Task(table[:train_count][:max_train_rows], table[train_count:])
