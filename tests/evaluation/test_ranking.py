import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkfm import InputError, MatrixFactorization, RankingEvaluator
from sparkfm.evaluation.ranking import compute_ranking_metrics, select_relevant_pairs
from tests.mf_support import make_clustered_events, make_low_rank_ratings


@pytest.mark.parametrize("by_popularity", [False, True])
def test_ranking_metrics_equal_definitions(by_popularity):
    events, k = make_clustered_events()[["user", "item"]], 5
    is_test = (events.index % 4 == 0) | (events["user"] < 3)
    train, test = pd.concat([events[~is_test], events[~is_test][:300]]), events[is_test]
    model = MatrixFactorization(implicitPrefs=True, rank=3).fit(train)
    popular = train.drop_duplicates().groupby("item").size().sort_values(ascending=False, kind="stable").index
    scores, recommended, recommender = [], set(), model.toLocal()
    for user, rows in test.groupby("user"):
        seen = set(train["item"][train["user"] == user])
        relevant, own_items = (
            set(rows["item"]) - seen,
            [item for item, _ in recommender.recommend(user, k, exclude=seen)],
        )
        items = [item for item in popular if item not in seen][:k] if by_popularity else own_items
        ranks, max_hits = np.flatnonzero(np.isin(items, list(relevant))) + 1, min(len(relevant), k)
        if relevant:
            ndcg = np.sum(1 / np.log2(ranks + 1)) / np.sum(1 / np.log2(np.arange(max_hits) + 2))
            average_precision = np.sum(np.arange(1, len(ranks) + 1) / ranks) / max_hits
            scores.append([ndcg, len(ranks) / k, len(ranks) / len(relevant), average_precision])
            recommended |= set(items)
    train_table, test_table = (pa.Table.from_pandas(rows, preserve_index=False) for rows in (train, test))
    relevant_pairs = select_relevant_pairs(test_table, train_table)
    metrics = compute_ranking_metrics(model, relevant_pairs, train_table, k, by_popularity)
    assert [metrics[name] for name in ("ndcg", "precision", "recall", "map")] == pytest.approx(np.mean(scores, axis=0))
    assert metrics["coverage"] == len(recommended) / train["item"].nunique() and metrics["unknownTestUsers"] == 3


def test_ranking_evaluator_rejects_changed_training_input(spark, tmp_path):
    rows = make_low_rank_ratings().assign(held=lambda rows: rows.index % 10 == 0)
    rows[500:].to_csv(tmp_path / "train.csv", index=False)
    train = spark.read.csv(
        str(tmp_path / "train.csv"), "user long, item long, rating double, held boolean", header=True
    )
    model = MatrixFactorization(rank=3, maxIter=2, validationIndicatorCol="held").fit(train)
    test = spark.createDataFrame(rows[:500])
    assert RankingEvaluator().evaluateModel(model, test)["ndcg"] > 0
    rows[1000:].to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(InputError, match="fitted on 3,150 rows, but its input now has 2,700"):
        RankingEvaluator().evaluateModel(model, test)
