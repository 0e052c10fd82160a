import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from chispa import assert_df_equality
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import functions as F

from sparkfm import FMClassifier, FMClassifierModel, FMRegressor, InputError
from sparkfm.algorithms.fm.solver import compute_margins
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks, collect_probabilities, compute_excess_loss
from tests.support import get_cached_rdd_ids


@pytest.fixture(scope="module")
def model(train_table):
    return FMClassifier(inputCols=COLUMNS).fit(train_table)


def test_classifier_learns_interactions_with_defaults(model, train_table, test_table):
    assert compute_excess_loss(model, test_table) < 0.03
    assert compute_excess_loss(FMClassifier(inputCols=COLUMNS, factorSize=0).fit(train_table), test_table) > 0.2
    assert list(model.history.iteration) == list(range(1, model.chosenParams["maxIter"] + 1))


def test_fit_is_deterministic_for_any_row_order(model, train, train_table, test_table):
    expected = model.toLocal().probability(test_table)
    by_label = FMClassifier(inputCols=COLUMNS).fit(train.repartition(3).orderBy("label"))
    np.testing.assert_array_equal(by_label.toLocal().probability(test_table), expected)
    again = FMClassifier(inputCols=COLUMNS, **model.chosenParams).fit(train_table)
    np.testing.assert_array_equal(again.toLocal().probability(test_table), expected)
    other = FMClassifier(inputCols=COLUMNS, seed=-1, **model.chosenParams).fit(train_table)
    assert (other.toLocal().probability(test_table) != expected).any()


def test_sgld_averages_draws_before_and_after_loading(spark, train_table, test_table, tmp_path):
    model = FMClassifier(inputCols=COLUMNS, temperature=1.0, numDraws=5, **QUICK).fit(train_table)
    scorer, frame = model.toLocal(), spark.createDataFrame(test_table)
    rows = scorer._encode_data(test_table)
    draw_probabilities = [1 / (1 + np.exp(-compute_margins(draw, rows))) for draw in scorer.members[0]]
    assert len(draw_probabilities) == 5 and np.std(draw_probabilities, axis=0).mean() > 0.005
    np.testing.assert_allclose(collect_probabilities(model, frame), np.mean(draw_probabilities, axis=0))

    model.save(str(tmp_path / "model"))
    loaded = FMClassifierModel.load(str(tmp_path / "model"))
    np.testing.assert_array_equal(collect_probabilities(loaded, frame), collect_probabilities(model, frame))
    pd.testing.assert_frame_equal(loaded.history, model.history)
    row = {name: [test_table[name].tolist()[0]] for name in COLUMNS}
    script = (
        "import sys; sys.modules['pyspark'] = None; from sparkfm.serving.fm_scorer import FMScorer;"
        f"print(FMScorer.load(sys.argv[1]).probability({row})[0])"
    )
    served = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, check=True)
    assert float(served.stdout) == pytest.approx(np.mean(draw_probabilities, axis=0)[0])


@pytest.mark.parametrize(("label", "classes"), [("2 * label - 1", {-1, 1}), ("label = 1", {0, 1})])
def test_prediction_uses_label_encoding(train, label, classes):
    frame = train.withColumn("label", F.expr(label))
    scored = FMClassifier(inputCols=COLUMNS, **QUICK).fit(frame).transform(frame).toPandas()
    assert set(scored.prediction) == classes
    assert (scored.prediction == scored.label).mean() > 0.85


def test_model_applies_changed_threshold_and_column_names(model, train):
    changed = model.copy().setThreshold(1.0).setInputCols(["a", "device", "price"]).setProbabilityCol("")
    scored = changed.transform(train.withColumnRenamed("site", "a"))
    assert scored.columns[-2:] == ["rawPrediction", "prediction"]
    assert scored.where("prediction = 1").count() == 0
    with pytest.raises(InputError, match="already has a column"):
        model.transform(model.transform(train))


def test_regressor_fits_labels_of_any_scale(train_table, test_table):
    model = FMRegressor(inputCols=COLUMNS, labelCol="amount").fit(train_table)
    assert np.sqrt(np.mean((model.toLocal().predict(test_table) - test_table.amount) ** 2)) < 0.55e5
    assert np.sqrt(model.history.loss.iloc[-1]) == pytest.approx(0.5e5, rel=0.2)


def test_fit_applies_weights_to_conflicting_rows():
    rows = [("a", 1, 3e6), ("a", 0, 1e6), ("b", 1, 0.0), ("b", 0, 2e6)] * 300
    model = FMClassifier(inputCols=["x"], weightCol="w").fit(pd.DataFrame(rows, columns=["x", "label", "w"]))
    assert model.toLocal().probability({"x": ["a", "b"]}) == pytest.approx([0.75, 0], abs=0.04)


def test_validation_selects_best_pass():
    table = clicks(1200, sites=150).assign(is_validation=lambda t: t.row % 3 == 0)
    overfitting = {"lambdaW": 0.01, "lambdaV": 0.01, "stepSize": 0.3, "maxIter": 60}
    model = FMClassifier(inputCols=COLUMNS, validationIndicatorCol="is_validation", **overfitting).fit(table)
    validation = table[table.is_validation]
    loss = -np.log(np.abs(1 - validation.label - model.toLocal().probability(validation))).mean()
    assert len(model.history) < 60
    assert loss == pytest.approx(model.history.validationLoss.min())


def test_vectors_support_any_scale_and_index(spark):
    x = np.random.default_rng(0).normal(size=(1500, 2))
    values, labels = x * [1e9, 1e-6] + [5e9, 0], x[:, 0] * x[:, 1] > 0
    sparse = [Vectors.sparse(2**31 - 1, [0, 10**9], row) for row in values]
    frame = spark.createDataFrame(zip(range(1500), sparse, labels.tolist(), strict=True), ["row", "features", "label"])
    model = FMClassifier(**QUICK).fit(frame)
    expected = collect_probabilities(model, frame)
    assert model.numFeatures == len(model.linear) == model.factors.numRows == 2**31 - 1
    assert ((expected > 0.5) == labels).mean() > 0.9
    matrix = scipy.sparse.csr_matrix((values.ravel(), np.tile([0, 10**9], 1500), np.arange(1501) * 2))
    np.testing.assert_allclose(model.toLocal().probability(matrix), expected)
    edge_cases = [
        Vectors.sparse(2, {0: 5e9}),
        Vectors.sparse(9, {0: 5e9, 7: 1.0}),
        Vectors.sparse(1, {0: 1e300}),
        Vectors.sparse(3, {}),
    ]
    actual = collect_probabilities(model, spark.createDataFrame(enumerate(edge_cases), ["row", "features"]))
    assert actual[0] == actual[1] == model.toLocal().probability(scipy.sparse.csr_matrix([[5e9]]))[0]
    assert ((actual > 0) & (actual < 1)).all()


@pytest.mark.parametrize("arrow_functions", [True, False])
def test_transform_supports_all_types_nulls_and_special_names(spark, monkeypatch, arrow_functions):
    if not arrow_functions:  # As before Spark 4.1.
        monkeypatch.delattr(F, "arrow_udf", raising=False)
    day, timestamp = datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)
    names = ["a.b", "c d", "e`f", "flag", "tags", "day", "moment", "cost", "vector", "label"]
    rows = [
        (f"v{n % 3}", 2**60 + n % 5, n / 7, n % 2 == 0, ["x", f"t{n % 4}"], day + datetime.timedelta(n),
         timestamp + datetime.timedelta(hours=n), Decimal(n), Vectors.dense([n, 1.0]), int(n % 5 < 2))
        for n in range(200)
    ] + [(*[None] * 8, Vectors.sparse(2, {}), 0)]  # fmt: skip
    frame = spark.createDataFrame(rows, names)
    model = FMClassifier(inputCols=names[:-1], categoricalCols=["c d"], **QUICK).fit(frame)
    scored = model.transform(frame)
    assert_df_equality(scored.drop("rawPrediction", "probability", "prediction"), frame)
    assert scored.where("prediction = label").count() >= 200


def test_classifier_works_in_pipeline_and_cross_validator(spark, train, tmp_path):
    estimator = FMClassifier(inputCols=["site", "device", "numbers"], **QUICK)
    pipeline = Pipeline(stages=[VectorAssembler(inputCols=["price"], outputCol="numbers"), estimator])
    grid = [{estimator.lambdaV: 1e6}, {estimator.lambdaV: 3.0}]
    before = get_cached_rdd_ids(spark)
    evaluator = BinaryClassificationEvaluator()
    tuned = CrossValidator(
        estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2
    ).fit(train)
    assert tuned.avgMetrics[0] < 0.85 < 0.9 < tuned.avgMetrics[1]
    assert get_cached_rdd_ids(spark) <= before
    tuned.bestModel.save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))
    np.testing.assert_array_equal(collect_probabilities(loaded, train), collect_probabilities(tuned.bestModel, train))


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        ({"label": lambda t: t.row}, {}, "100 distinct values in 100 rows.*FMRegressor"),
        ({"label": lambda t: t.row % 30 / 7}, {}, "30 distinct values"),
        ({"label": lambda t: t.row % 3 + 2**60 * t.label}, {}, "above 2\\^53"),
        (
            {"label": lambda t: t.row // 49, "v": lambda t: t.row > 97},
            {"validationIndicatorCol": "v"},
            "2, which is no class",
        ),
        ({"label": 1}, {}, "only one class"),
        ({"label": lambda t: t.label.where(t.label == 0)}, {}, "'label' contains null"),
        ({"label": lambda t: t.site.where(t.label == 0)}, {}, "'label' contains null"),
        ({"label": [[1]] * 100}, {}, "one class in each row"),
        ({"w": lambda t: t.row - 1}, {"weightCol": "w"}, "'w' contains null, NaN, infinity or a negative"),
        ({"w": 0}, {"weightCol": "w"}, "no rows to train on"),
        ({"v": False}, {"validationIndicatorCol": "v"}, "No row is true"),
        ({"price": [[1.0, np.nan]] * 100}, {}, "'price' contains NaN"),
        ({}, {"inputCols": ["sight"]}, "no column 'sight'"),
        ({}, {"inputCols": ["site", "label"]}, "includes the label"),
        ({}, {"inputCols": None, "featuresCol": "site"}, "name them in inputCols"),
        ({}, {"solver": "sgd", "temperature": 1.0}, "does not apply to solver='sgd'"),
        ({}, {"engine": "local", "numWorkers": 2}, "does not apply to engine='local'"),
        ({}, {"solver": "sgd", "predictionStdCol": "std"}, "does not apply to solver='sgd'"),
        ({"label": lambda t: t.row % 3}, {"threshold": 0.2}, "does not apply to 3 classes"),
        ({}, {"thresholds": [1, 2, 3]}, "each of the 2 classes"),
        ({}, {"fitLinear": False, "lambdaW": 1.0}, "does not apply with fitLinear=False"),
        ({}, {"factorSize": 10**9}, "needs .* of memory"),
    ],
)
def test_fit_rejects_invalid_input(columns, params, message):
    with pytest.raises(InputError, match=message):
        FMClassifier(**{"inputCols": COLUMNS, **params}).fit(clicks(100).assign(**columns))


@pytest.mark.parametrize(
    ("price", "params", "message"),
    [
        ("array(price, double('nan'))", {}, "'price' contains NaN"),
        ("array(price, double('inf'))", {"engine": "c2c"}, "'price' contains NaN, null or infinity"),
        ("map(1, 2)", {}, "cannot be encoded"),
        ("price", {"inputCols": None, "featuresCol": "site"}, "name them in inputCols"),
    ],
)
def test_fit_releases_cache_after_invalid_frame(spark, train, price, params, message):
    before = get_cached_rdd_ids(spark)
    with pytest.raises(InputError, match=message):
        FMClassifier(**{"inputCols": COLUMNS, **params}).fit(train.withColumn("price", F.expr(price)))
    assert get_cached_rdd_ids(spark) <= before


def test_transform_rejects_duplicate_output_names(model, train):
    with pytest.raises(InputError, match="must name different columns"):
        model.copy().setProbabilityCol("Prediction").transform(train)
