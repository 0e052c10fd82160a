import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkfm import InputError, MatrixFactorization
from sparkfm.spark.graphframes_jar import add_jar, create_graph_frame
from tests.estimators.mf.test_mf_persistence import interrupt_fit
from tests.mf_support import assert_same_model, get_factors, make_low_rank_ratings
from tests.support import get_cached_rdd_ids


@pytest.fixture(scope="module")
def ratings(spark):
    add_jar(spark)
    return spark.createDataFrame(make_low_rank_ratings(users=40, items=30, rows=700))


@pytest.mark.parametrize(
    "params",
    [
        {"vertexTol": 0, "maxIter": 2},
        {"vertexTol": 0.03, "maxIter": 6, "weightCol": "w", "validationIndicatorCol": "v"},
    ],
    ids=str,
)
def test_graphframes_equals_local(spark, ratings, params):
    rows = ratings.union(ratings.where("item < 9").withColumn("rating", F.lit(2.0))).selectExpr(
        "concat('u', user) AS user", "item", "rating", "1 + item % 3 AS w", "(user + item) % 9 = 0 OR item = 5 AS v"
    )
    cached, session_config = get_cached_rdd_ids(spark), spark.sql("SET").collect()
    local, graph = (
        MatrixFactorization(rank=3, solver="gd", engine=engine, **params).fit(rows)
        for engine in ("local", "graphframes")
    )
    assert_same_model(local, graph, 1e-5)
    assert graph.factors.metadata.row_count == local.factors.metadata.row_count > local.factors.metadata.edge_count
    for expected, actual in zip(local.factors.tables, graph.factors.tables, strict=True):
        assert actual.sort_by("id")["minNeighborHash"] == expected["minNeighborHash"]
    pd.testing.assert_frame_equal(
        local.history.drop(columns="seconds"), graph.history.drop(columns="seconds"), rtol=1e-4
    )
    assert (graph.history["activeUsers"].min() < 40) == bool(params["vertexTol"])
    assert get_cached_rdd_ids(spark) <= cached and spark.sql("SET").collect() == session_config


@pytest.mark.parametrize("new_users", [1, 10])
def test_graphframes_warm_start_equals_local(ratings, new_users):
    previous = MatrixFactorization(rank=3, solver="gd").fit(ratings.where(f"user >= {new_users}"))
    warm = MatrixFactorization(rank=3, solver="gd", maxIter=1, initialModel=previous)
    assert_same_model(warm.fit(ratings), warm.setEngine("graphframes").fit(ratings), 1e-5)


@pytest.mark.parametrize("engines", [("graphframes", "local"), ("blocks", "graphframes")], ids=str)
def test_checkpoint_resumes_on_another_engine(ratings, monkeypatch, tmp_path, engines):
    estimator = MatrixFactorization(rank=3, solver="gd", maxIter=3)
    expected = estimator.fit(ratings)
    estimator.setParams(checkpointDir=str(tmp_path), checkpointInterval=1)
    first_iterations = 1 if engines[0] == "graphframes" else 2
    interrupt_fit(monkeypatch, estimator.setEngine(engines[0]), ratings, after=first_iterations)
    resumed = estimator.setEngine(engines[1]).fit(ratings)
    assert_same_model(resumed, expected, 1e-5)
    assert resumed.history["loss"].tolist() == pytest.approx(expected.history["loss"].tolist(), rel=1e-4)


def test_graphframes_reports_invalid_rows(ratings):
    with pytest.raises(InputError, match="'user' is null"):
        MatrixFactorization(engine="graphframes").fit(ratings.withColumn("user", F.expr("nullif(user, 1)")))


def test_model_converts_from_and_to_a_graph_frame(ratings):
    edges = ratings.toDF("src", "dst", "rating")
    model = MatrixFactorization(rank=3).fit(
        create_graph_frame(edges.select(F.col("src").alias("id")).distinct(), edges)
    )
    assert_same_model(model, MatrixFactorization(rank=3).fit(ratings))
    graph = model.toGraphFrame(ratings)
    assert (graph.vertices.count(), graph.find("(u)-[r]->(i)").count()) == (70, 700)
    same_id_vertices = {row.kind: row.features for row in graph.vertices.where("user = 1 OR item = 1").collect()}
    assert same_id_vertices == {"user": list(get_factors(model, 0).loc[1]), "item": list(get_factors(model, 1).loc[1])}
    assert graph.pageRank(maxIter=1).vertices.where("pagerank > 0").count() == 70
