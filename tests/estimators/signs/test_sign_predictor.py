import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

from sparkfm import InputError, SignPredictor, SignPredictorModel
from sparkfm.engines.signs import (
    SOURCE,
    STRUCTURE,
    TARGET,
    add_structure,
    build_edge_table,
    build_signed_graph,
    join_structure,
)
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.graphframes_jar import add_jar, create_graph_frame
from sparkfm.spark.shared_value import share_value
from tests.estimators.fm.samples import collect_probabilities
from tests.support import get_cached_rdd_ids


def make_signed_edges(vertices=150, edges=5000, seed=0):
    """Return edges that are positive within two clusters and negative across, with 10% noise and 20% unknown."""
    random = np.random.default_rng(seed)
    src, dst = np.divmod(random.choice(vertices**2, edges, replace=False), vertices)
    truth = np.where((src % 2 == dst % 2) ^ (random.random(edges) < 0.1), 1, -1)
    table = pd.DataFrame({"row": range(edges), "src": src, "dst": dst, "truth": truth})
    return table.assign(sign=np.where(table.row % 5 == 0, 0, truth * random.integers(1, 10, edges)))


def compute_test_auc(spark, model, table):
    test_edges = table[table.sign == 0]
    return roc_auc_score(test_edges.truth, collect_probabilities(model, spark.createDataFrame(test_edges)))


@pytest.fixture(scope="module")
def model(spark):
    before = get_cached_rdd_ids(spark)
    fitted = SignPredictor().fit(spark.createDataFrame(make_signed_edges()))
    assert get_cached_rdd_ids(spark) <= before
    return fitted


def test_fit_recovers_unknown_signs(spark, model):
    assert compute_test_auc(spark, model, make_signed_edges()) > 0.86  # The noise allows 0.9.


def test_fit_cannot_predict_shuffled_signs(spark):
    table = make_signed_edges()
    table["truth"] = np.random.default_rng(0).permutation(table.truth)
    table["sign"] = table.truth * (table.sign != 0)
    assert compute_test_auc(spark, SignPredictor().fit(spark.createDataFrame(table)), table) == pytest.approx(
        0.5, abs=0.05
    )


def test_loaded_model_scores_any_pair(spark, model, tmp_path):
    table = make_signed_edges()[:200]
    model.save(str(tmp_path / "model"))
    edge_cases = [(200, "0", "0"), (201, "0", "stranger"), (202, "nobody", None), (203, "0", "stranger")]
    as_text = [(row, str(src), str(dst)) for row, src, dst in table[["row", "src", "dst"]].values.tolist()]
    pairs = spark.createDataFrame(as_text + edge_cases, "row int, src string, dst string")
    actual = collect_probabilities(SignPredictorModel.load(str(tmp_path / "model")), pairs)
    flipped = spark.createDataFrame(table.assign(sign=-table.truth))
    np.testing.assert_array_equal(actual[:200], collect_probabilities(model, flipped))
    assert len(actual) == 204 and ((actual > 0) & (actual < 1)).all()


def compute_structure(spark, edges, groups=None):
    frame = spark.createDataFrame(edges, f"{SOURCE} long, {TARGET} long, sign int")
    graph = build_edge_table(frame, F.col("sign"))
    if groups:
        return join_structure(frame, graph, groups)
    return add_structure(frame, share_value(spark, build_signed_graph(to_arrow(graph))))


def test_add_structure_by_cells_matches_broadcast(spark):
    edges = make_signed_edges(30, 300)[["src", "dst", "sign"]].values.tolist()
    actual = (compute_structure(spark, edges, groups).withColumn(STRUCTURE, F.hex(STRUCTURE)) for groups in (None, 3))
    assert_df_equality(*actual, ignore_nullable=True, ignore_row_order=True)


def test_add_structure_handles_repeats_and_self_loops(spark):
    def collect_features(extra):
        rows = compute_structure(spark, [(2, 3, 1), (1, 3, -1), (2, 1, 1), *extra]).collect()
        return {(row[SOURCE], row[TARGET]): row[STRUCTURE] for row in rows}

    positive, negative = collect_features([(1, 2, 1), (1, 1, -1)]), collect_features([(1, 2, -1)])
    negative_majority = collect_features([(1, 2, 1), (1, 2, -1), (1, 2, -1)])
    assert positive[1, 2] == negative[1, 2]  # Neither the edge's sign nor a self-loop counts.
    assert positive[1, 3] != negative[1, 3]
    assert negative_majority == negative
    assert collect_features([(1, 2, 1), (1, 2, -1)]) == collect_features([(1, 2, None)])


def test_fit_uses_edge_and_vertex_attributes_of_graph_frame(spark, tmp_path):
    random = np.random.default_rng(0)
    vertices = pd.DataFrame({"id": np.arange(3000).astype(str), "is.troll": random.random(3000) < 0.5})
    table = pd.DataFrame({"row": range(1500), "src": vertices.id[:1500], "dst": vertices.id[1500:].to_numpy()})
    table["tone of voice"] = random.normal(size=1500)
    table["truth"] = np.sign(table["tone of voice"] + 1 - 2 * vertices["is.troll"][1500:].to_numpy())
    table["sign"] = table.truth * (table.row % 5 > 0)
    add_jar(spark)
    joined = spark.createDataFrame(vertices).withColumn("joined", F.expr("timestamp_seconds(int(id) % 7)"))
    graph = create_graph_frame(joined, spark.createDataFrame(table))
    estimator = SignPredictor(edgeCols=["tone of voice"], vertexCols=["is.troll", "joined"])
    estimator.fit(graph).save(str(tmp_path / "model"))
    assert compute_test_auc(spark, SignPredictorModel.load(str(tmp_path / "model")), table) > 0.98


def test_fit_on_c2c_does_not_depend_on_its_input_afterwards(spark, tmp_path):
    table, edge_path, vertex_path = make_signed_edges(), tmp_path / "edges", tmp_path / "vertices"
    table.to_parquet(edge_path)
    pd.DataFrame({"id": range(150), "age": np.arange(150) / 7}).to_parquet(vertex_path)
    edges, vertices = (spark.read.parquet(str(path)) for path in (edge_path, vertex_path))
    model = SignPredictor(engine="c2c", maxIter=4, period=4000, batchSize=1, vertices=vertices, vertexCols=["age"]).fit(
        edges
    )
    edge_path.unlink()
    vertex_path.unlink()
    assert model.chosenParams["engine"] == "c2c"
    assert compute_test_auc(spark, model, table) > 0.85


def test_fit_evaluates_its_input_once(spark):
    evaluation_count = spark.sparkContext.accumulator(0)

    def count_evaluation(sign):
        evaluation_count.add(1)
        return sign

    edges = spark.createDataFrame(make_signed_edges(20, 50)).withColumn("sign", F.udf(count_evaluation, "long")("sign"))
    SignPredictor(maxIter=1).fit(edges)
    assert evaluation_count.value == 50


def test_fit_is_as_accurate_with_repeated_edges(spark, model):
    repeated = SignPredictor().fit(spark.createDataFrame(pd.concat([make_signed_edges()] * 5)))
    assert (
        compute_test_auc(spark, repeated, make_signed_edges())
        > compute_test_auc(spark, model, make_signed_edges()) - 0.01
    )


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        ({"sign": "abs(sign)"}, {}, "only one sign"),
        ({"sign": "double('nan')"}, {}, "No edge has a known sign"),
        ({"src": "if(row = 1, null, src)"}, {}, "1 edges have an endpoint that is null"),
        ({"sign": "'+'"}, {}, "must be numeric"),
        ({"row": "row"}, {"edgeCols": ["sign"]}, "leak the label"),
        ({"row": "row"}, {"vertexCols": ["age"]}, "needs vertices"),
    ],
)
def test_fit_rejects_invalid_input(spark, change, params, message):
    frame = spark.createDataFrame(make_signed_edges(20, 50)).withColumns(
        {n: F.expr(text) for n, text in change.items()}
    )
    with pytest.raises(InputError, match=message):
        SignPredictor(**params).fit(frame)
