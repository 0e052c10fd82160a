"""One program, run with MLlib's classes and with sparkfm's."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, classification, regression
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

import sparkfm

PARAMS = {"factorSize": 2, "initStd": 0.3, "maxIter": 12, "stepSize": 0.3, "tol": 1e-6, "solver": "adamW", "seed": 1}


@pytest.fixture(scope="module")
def rows(spark):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    amount = 2 * x[:, 0] * x[:, 1] + 2 * x[:, 2] + 0.3 * random.normal(size=300)
    values = np.column_stack([x, amount, amount > 0]).tolist()
    frame = spark.createDataFrame(values, ["a", "b", "c", "amount", "label"]).coalesce(1).cache()
    yield frame
    frame.unpersist()


def compute_margin(model, x):
    factors = model.factors.toArray()
    return model.intercept + model.linear.dot(x) + x @ np.triu(factors @ factors.T, 1) @ x


@pytest.mark.parametrize(("module", "name"), [(classification, "FMClassifier"), (regression, "FMRegressor")])
def test_estimator_accepts_every_mllib_param_and_default(spark, module, name):
    expected = getattr(module, name)()
    estimator = getattr(sparkfm, name)(**{param.name: value for param, value in expected.extractParamMap().items()})
    assert [name for name in dir(expected) if not name.startswith("_") and not hasattr(estimator, name)] == []


@pytest.mark.parametrize("library", [classification, sparkfm], ids=["mllib", "sparkfm"])
def test_classification_program_runs(library, rows, tmp_path):
    estimator = library.FMClassifier(miniBatchFraction=0.9, fitIntercept=False, **PARAMS)
    pipeline = Pipeline(stages=[VectorAssembler(inputCols=["a", "b", "c"], outputCol="features"), estimator])
    grid = ParamGridBuilder().addGrid(estimator.regParam, [0.001]).addGrid(estimator.fitLinear, [False, True]).build()
    evaluator = BinaryClassificationEvaluator()
    tuned = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2).fit(rows)
    assert tuned.avgMetrics[0] < 0.9 < tuned.avgMetrics[1]

    model, scored, x = tuned.bestModel.stages[-1], tuned.transform(rows), np.array([0.5, -1.0, 0.2])
    assert (model.numFeatures, model.numClasses, model.getFactorSize(), model.intercept) == (3, 2, 2, 0)
    margin = compute_margin(model, x)
    assert model.predictRaw(Vectors.dense(x)).toArray() == pytest.approx([-margin, margin], rel=1e-4)
    assert model.predictProbability(Vectors.dense(x))[1] == pytest.approx(1 / (1 + np.exp(-margin)), rel=1e-4)
    summary = model.summary()
    assert model.hasSummary and summary.objectiveHistory[-1] < summary.objectiveHistory[0]
    assert summary.areaUnderROC == pytest.approx(evaluator.evaluate(scored), abs=1e-3)
    assert summary.weightedFMeasure() == pytest.approx(MulticlassClassificationEvaluator().evaluate(scored))
    assert summary.roc.columns == ["FPR", "TPR"]
    model.setThresholds([1.0, 1e-9]).save(str(tmp_path / "model"))
    loaded = library.FMClassificationModel.load(str(tmp_path / "model"))
    assert margin < 0 and loaded.predict(Vectors.sparse(3, range(3), x)) == 1.0


@pytest.mark.parametrize("library", [regression, sparkfm], ids=["mllib", "sparkfm"])
def test_regression_program_runs(library, rows):
    vectors = VectorAssembler(inputCols=["a", "b", "c"], outputCol="features").transform(rows)
    model, x = library.FMRegressor(labelCol="amount", regParam=0.0, **PARAMS).fit(vectors), np.array([0.5, -1.0, 0.2])
    assert isinstance(model, library.FMRegressionModel)
    assert RegressionEvaluator(labelCol="amount", metricName="r2").evaluate(model.transform(vectors)) > 0.7
    assert model.predict(Vectors.dense(x)) == pytest.approx(compute_margin(model, x), rel=1e-4)
