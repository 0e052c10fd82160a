"""A real executor process, killed during a fit of the graph recommender."""

from sparkfm import GraphRecommender
from sparkfm.algorithms.graph import training
from tests.cluster.executors import kill_executors, wait_for_executors
from tests.graph_support import assert_same_scores, make_genre_events


def test_fit_is_unchanged_by_executor_loss(spark, monkeypatch):
    wait_for_executors(spark)
    events, fit_term_weights = make_genre_events(), training.fit_term_weights
    expected = GraphRecommender(timeCol="time").fit(events)
    monkeypatch.setattr(
        training, "fit_term_weights", lambda *arguments: kill_executors(spark, 1) or fit_term_weights(*arguments)
    )
    assert_same_scores(
        expected, GraphRecommender(timeCol="time", numBlocks=2).fit(spark.createDataFrame(events)), events
    )
