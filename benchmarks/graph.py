"""The benchmarks of the graph recommender: python -m benchmarks.graph CASE [ARGUMENT ...]"""

import sys
import tempfile
import timeit

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pyspark.sql.types import LongType
from threadpoolctl import threadpool_limits

from benchmarks import graph_data as data
from benchmarks import mf_data, synthetic
from benchmarks.harness import THREAD_COUNT, measure_time, print_table, start_spark, track_peak_memory
from benchmarks.mf_implicit import to_csr_matrix
from sparkfm import GraphRecommender
from sparkfm.algorithms.graph.attributes import encode_attributes
from sparkfm.algorithms.graph.requests import ListRequest
from sparkfm.algorithms.graph.scorer import ListFilter
from sparkfm.algorithms.mf.graph import ITEM
from sparkfm.data.arrow import find_indices
from sparkfm.engines.graph.tables import select_users
from sparkfm.estimators.graph.features import collect_features


def flatten_lists(lists: pa.Table) -> pd.DataFrame:
    entries = lists.column(1).combine_chunks()
    users = lists.column(0).take(pc.list_parent_indices(entries))
    return pa.table({"user": users, "item": entries.flatten().field(0)}).to_pandas()


def fit_split(split: data.Split, **params):
    return GraphRecommender(timeCol="time" if "time" in split.train else None, **params).fit(split.train)


def evaluate_model(model, split: data.Split, candidates: np.ndarray | None = None) -> dict[str, float]:
    relevant, scorer = data.select_relevant_pairs(split), model.factors.scorer
    users = select_users(model.factors.tables[0], pa.chunked_array([relevant["user"]]), {})
    allowed = None if candidates is None else find_indices(pa.array(candidates), scorer.item_ids)
    lists = ListRequest(split.k, ListFilter(candidates=allowed), None)(scorer, users, THREAD_COUNT)
    return data.compute_metrics(flatten_lists(lists), relevant, split.k)


def run_quality(*names: str) -> None:
    """Defaults on each public split, over all items."""
    rows = []
    for name in names or data.NAMES:
        split = data.load_split(name)
        for features in (None, *[split.item_features] * (split.item_features is not None)):
            metrics = evaluate_model(fit_split(split, itemFeatures=features), split)
            rows.append({"data": name, "attributes": features is not None, "k": split.k, **metrics})
    print_table(rows)


def compare_new_items(split: data.Split) -> dict[str, float]:
    items = np.unique(split.item_features["item"])
    new_items, events = items[np.random.default_rng(0).random(len(items)) < 0.2], pd.concat([split.train, split.test])
    split = split._replace(train=events[~events["item"].isin(new_items)], test=events[events["item"].isin(new_items)])
    ndcg = evaluate_model(fit_split(split, itemFeatures=split.item_features), split, new_items)["NDCG"]
    features, train = collect_features(split.item_features, ITEM, "item", LongType()), split.train
    vectors = encode_attributes(features, np.searchsorted(items, split.item_features["item"]), len(items))
    indexed = train.assign(item=np.searchsorted(items, train["item"]), rating=1)
    profiles = to_csr_matrix(indexed, (train["user"].max() + 1, len(items))) @ vectors
    best = np.argsort(-(profiles @ vectors[np.searchsorted(items, new_items)].T).toarray(), kind="stable")[:, : split.k]
    lists = pd.DataFrame({"user": np.arange(best.size) // split.k, "item": new_items[best.ravel()]})
    return {
        "NDCG": ndcg,
        "TF-IDF cosine": data.compute_metrics(lists, data.select_relevant_pairs(split), split.k)["NDCG"],
    }


def run_new_items() -> None:
    """The events of a random fifth of the items are the test rows, and only those items are ranked."""
    print_table([{"data": name, **compare_new_items(data.load_split(name))} for name in ("toys", "movielens")])


def run_speed() -> None:
    """Gowalla, from a cached DataFrame to all users' top 20. MLlib's lists include seen items, so it is not scored."""
    split, spark, rows = data.load_split("gowalla"), start_spark(), []
    mf_data.require_native_blas(spark)
    (frame,) = mf_data.cache_frames(spark.createDataFrame(pa.table(split.train.assign(rating=1.0))).repartition(2))
    sample = frame.limit(20_000).localCheckpoint()
    for name, estimator in {
        "local": GraphRecommender(engine="local"),
        "blocks": GraphRecommender(engine="blocks"),
        "MLlib": mf_data.create_mllib_als(rank=128, implicitPrefs=True, alpha=10.0, regParam=0.2),
    }.items():
        estimator.fit(sample).recommendForAllUsers(20).toArrow()
        model, fit_seconds = measure_time(lambda estimator=estimator: estimator.fit(frame))
        lists, list_seconds = measure_time(lambda model=model: model.recommendForAllUsers(20).toArrow())
        ndcg = data.compute_metrics(flatten_lists(lists), data.select_relevant_pairs(split), 20)["NDCG"]
        rows.append(
            {
                "method": name,
                "fit seconds": fit_seconds,
                "list seconds": list_seconds,
                "NDCG": "" if name == "MLlib" else ndcg,
            }
        )
    print_table(rows)


def fit_implicit(matrix, rank: int, **params):
    from implicit.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(rank, random_state=0, num_threads=THREAD_COUNT, **params)
        model.fit(matrix, show_progress=False)
    return model


def run_implicit() -> None:
    """Gowalla, from arrays, beside `implicit`. Then one served top 10 over 100,000 items, both at rank 128."""
    split = data.load_split("gowalla")
    matrix = to_csr_matrix(split.train.assign(rating=1), tuple(split.train[["user", "item"]].max() + 1))
    peer, peer_seconds = measure_time(lambda: fit_implicit(matrix, 256, alpha=20, regularization=50, iterations=15))
    best = peer.recommend(np.arange(matrix.shape[0]), matrix, 20)[0]
    lists = pd.DataFrame({"user": np.arange(best.size) // 20, "item": best.ravel()})
    peer_metrics = data.compute_metrics(lists, data.select_relevant_pairs(split), 20)
    fit_split(split._replace(train=split.train[:5000]))
    model, seconds = measure_time(lambda: fit_split(split, rank=16, numNeighbors=50))
    print_table(
        [
            {"method": "implicit", "seconds": peer_seconds, **peer_metrics},
            {"method": "sparkfm, rank 16, 50 neighbors", "seconds": seconds, **evaluate_model(model, split)},
        ]
    )
    events = pd.DataFrame(
        {"user": np.arange(10**6) // 50, "item": np.random.default_rng(0).permutation(10**6) % 10**5, "rating": 1}
    )
    matrix, recommender = to_csr_matrix(events, (20_000, 10**5)), GraphRecommender(rank=128).fit(events).toLocal()
    peer, history = fit_implicit(matrix, 128, iterations=1), matrix[7]
    calls = {"implicit": lambda: peer.recommend(7, history), "sparkfm": lambda: recommender.recommend(7)}
    print_table(
        [{"method": name, "milliseconds": 10 * min(timeit.repeat(call, number=100))} for name, call in calls.items()]
    )


def run_scale(*millions: str) -> None:
    """`blocks` from Parquet, on two executor processes with a 2 GB driver: 50 events a user, 100 an item."""
    spark = start_spark("local-cluster[2,1,4096]", **{"spark.driver.memory": "2g", "spark.executor.memory": "4g"})
    for size in map(int, millions or ("10", "100")):
        with tempfile.TemporaryDirectory() as directory:
            for part in range(0, size, 10):
                events = synthetic.generate_events(min(size, 10) * 10**6, 200_000, size * 10**4)
                events = events.set_column(0, "user", pc.add(events["user"], part * 20_000))
                pyarrow.parquet.write_table(events, f"{directory}/{part}.parquet")
            with track_peak_memory() as peaks:
                model, seconds = measure_time(
                    lambda: GraphRecommender(engine="blocks").fit(spark.read.parquet(directory))
                )
        print_table(
            [
                {
                    "million events": size,
                    "items": model.factors.sizes[1],
                    "seconds": seconds,
                    **peaks,
                    **model.chosenParams,
                }
            ]
        )
    spark.stop()


if __name__ == "__main__":
    CASES = {
        "quality": run_quality,
        "new_items": run_new_items,
        "speed": run_speed,
        "implicit": run_implicit,
        "scale": run_scale,
    }
    case, *arguments = sys.argv[1:] or ["quality"]
    print(CASES[case].__doc__, flush=True)
    CASES[case](*arguments)
