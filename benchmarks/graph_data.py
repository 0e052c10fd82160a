"""Public events for the benchmarks of the graph recommender, their splits, and ranking metrics in pandas."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import PUBLIC_DATA_DIRECTORY as DATA

NAMES = ("gowalla", "toys", "retail", "movielens", "lastfm", "stars")


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    item_features: pd.DataFrame | None = None
    k: int = 20


def split_each_history(events: pd.DataFrame, fraction: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The test rows are each user's last `fraction`, and at least one."""
    by_user = (events := events.sort_values(["user", "time"], kind="stable")).groupby("user")
    is_test = by_user.cumcount(ascending=False) < np.maximum(1, np.floor(fraction * by_user["item"].transform("size")))
    return events[~is_test], events[is_test]


def load_split(name: str) -> Split:
    if name == "gowalla":
        return Split(*(pd.read_parquet(DATA / f"gowalla/{part}.parquet") for part in ("train", "test")))
    if name == "toys":
        events = pd.read_parquet(DATA / "amazon-toys/events.parquet").rename(columns={"position": "time"})
        return Split(*split_each_history(events, 0), pd.read_parquet(DATA / "amazon-toys/items.parquet"))
    if name == "retail":
        lines = (
            pd.read_parquet(DATA / "online-retail/online_retail.parquet")
            .query("Quantity > 0")
            .dropna(subset="CustomerID")
        )
        events = lines[["CustomerID", "StockCode", "InvoiceDate"]].set_axis(["user", "item", "time"], axis=1)
        events = events.assign(user=events["user"].astype(int), time=pd.to_datetime(events["time"])).sort_values(
            "time", kind="stable"
        )
        return Split(events[: len(events) * 9 // 10], events[len(events) * 9 // 10 :])
    if name == "lastfm":
        events = pd.read_csv(DATA / "lastfm/user_artists.dat", sep="\t", usecols=[0, 1]).set_axis(
            ["user", "item"], axis=1
        )
        is_test = np.random.default_rng(0).random(len(events)) < 0.2
        return Split(events[~is_test], events[is_test])
    ratings = pd.read_csv(DATA / "ml-latest-small/ratings.csv").set_axis(["user", "item", "rating", "time"], axis=1)
    train, test = split_each_history(ratings, 0.2)
    if name == "stars":
        return Split(train, test[test["rating"] >= 4], k=10)
    movies = pd.read_csv(DATA / "ml-latest-small/movies.csv")
    years = movies["title"].str.extract(r"\((\d{4})\)")[0].astype(float)
    features = pd.DataFrame({"item": movies["movieId"], "genres": movies["genres"].str.split("|"), "year": years})
    return Split(train.drop(columns="rating"), test.drop(columns="rating"), features)


def select_relevant_pairs(split: Split) -> pd.DataFrame:
    """Return the new pairs of the users who have training rows."""
    pairs = split.test[split.test["user"].isin(split.train["user"])][["user", "item"]].drop_duplicates()
    return pairs[~pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(split.train[["user", "item"]]))]


def compute_metrics(lists: pd.DataFrame, relevant: pd.DataFrame, k: int) -> dict[str, float]:
    """`lists` has a row of `user` and `item` for each recommendation, in descending order for each user."""
    hits = lists.assign(gain=1 / np.log2(lists.groupby("user").cumcount() + 2)).merge(relevant).groupby("user")["gain"]
    counts = relevant.groupby("user").size()
    ideal_gains = pd.Series(np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(counts, k) - 1], counts.index)
    return {
        "NDCG": (hits.sum() / ideal_gains).sum() / len(counts),
        "recall": (hits.size() / counts).sum() / len(counts),
    }
