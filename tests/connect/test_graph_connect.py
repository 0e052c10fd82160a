import pytest

from sparkfm import GraphRecommender, GraphRecommenderModel
from tests.graph_support import get_items, make_genre_events


def test_fit_save_recommend_transform_and_fold_in(spark, tmp_path):
    events = spark.createDataFrame(make_genre_events())
    GraphRecommender(timeCol="time").fit(events).save(str(tmp_path / "model"))
    model = GraphRecommenderModel.load(str(tmp_path / "model")).foldIn(
        events.selectExpr("user + 500 AS user", "item", "time")
    )
    local = GraphRecommender(timeCol="time").fit(make_genre_events()).toLocal()
    assert get_items(dict(model.recommendForAllUsers(5).collect())[503]) == get_items(local.recommend(3, 5))
    distributed = model.copy()
    distributed.factors = model.factors.replace_histories(model.factors.get_frame(0), model.factors.sizes[0])
    distributed = distributed.foldIn(spark.createDataFrame([(4, 999, 0)], "user long, item long, time long"))
    lists = distributed.recommendForUserSubset(events.where("user = 3"), 5)
    assert get_items(lists.first().recommendations) == get_items(local.recommend(3, 5))
    for row in (scorer.transform(events.where("user = 3")).first() for scorer in (model, distributed)):
        assert row.prediction == pytest.approx(local.predict(3, row.item)[0], abs=1e-4)
