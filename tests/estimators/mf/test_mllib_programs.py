"""Programs written for MLlib's ALS, run with each library."""

import inspect

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, recommendation
from pyspark.ml.evaluation import RankingEvaluator, RegressionEvaluator
from pyspark.ml.feature import StringIndexer
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

import sparkfm
from sparkfm import ALS, ALSModel, InputError, serving
from tests.mf_support import collect_factors, collect_recommendations, compute_rmse, make_low_rank_ratings

RATINGS = make_low_rank_ratings()
MLLIB_DEFAULTS = {name: param.default for name, param in inspect.signature(recommendation.ALS).parameters.items()}
FAST = {"maxIter": 4, "numUserBlocks": 1, "numItemBlocks": 1}


def run_program(library, spark, path):
    """Return the test RMSE, and what must be equal in both libraries."""
    named = RATINGS.assign(user="u" + RATINGS["user"].astype(str))
    train, test = spark.createDataFrame(named[:3600]), spark.createDataFrame(named[3600:])
    als = library.ALS(**MLLIB_DEFAULTS | FAST | {"userCol": "index", "seed": 1}).setColdStartStrategy("Drop")
    evaluator = RegressionEvaluator(labelCol="rating")
    validator = CrossValidator(
        estimator=Pipeline(stages=[StringIndexer(inputCol="user", outputCol="index"), als]),
        estimatorParamMaps=ParamGridBuilder().addGrid(als.rank, [1, 5]).build(),
        evaluator=evaluator,
        numFolds=2,
        seed=0,
    )
    validator.fit(train).bestModel.write().overwrite().save(path)
    pipeline = PipelineModel.load(path)
    model, scored = pipeline.stages[-1].setBlockSize(64), pipeline.transform(test)
    lists = [
        model.recommendForAllUsers(3),
        model.recommendForAllItems(3),
        model.recommendForUserSubset(scored.where("index < 5"), 3),
        model.recommendForItemSubset(scored.where("item < 5"), 3),
    ]
    ranked = lists[0].selectExpr("CAST(recommendations.item AS array<double>) AS prediction")
    facts = {
        "model": (isinstance(model, library.ALSModel), model.rank, model.getUserCol(), model.getBlockSize()),
        "lists": [(frame.count(), frame.columns, frame.first()[1][0].__fields__) for frame in lists],
        "factors": [(frame.count(), frame.columns) for frame in (model.userFactors, model.itemFactors)],
        "prediction": (scored.columns, scored.dtypes[-1]),
        "precision": RankingEvaluator().evaluate(ranked.selectExpr("prediction", "prediction AS label")),
    }
    return evaluator.evaluate(scored), facts


def test_program_runs_with_either_import(spark, tmp_path):
    expected_rmse, expected = run_program(recommendation, spark, str(tmp_path / "mllib"))
    rmse, facts = run_program(sparkfm, spark, str(tmp_path / "sparkfm"))
    assert facts == expected and rmse < expected_rmse


def test_classes_have_every_public_name_of_mllib():
    model = ALS(maxIter=2).fit(RATINGS)
    for expected, actual in ((recommendation.ALS, ALS()), (recommendation.ALSModel, model)):
        assert [name for name in dir(expected) if not name.startswith("_") and name not in dir(actual)] == []


def test_reg_param_is_relative_to_the_scale_of_the_ratings():
    models = [ALS(regParam=0.1 * scale).fit(RATINGS.assign(rating=RATINGS["rating"] * scale)) for scale in (1, 20)]
    predictions = [model.toLocal().predict(RATINGS["user"], RATINGS["item"]) for model in models]
    np.testing.assert_allclose(predictions[1] / 20, predictions[0], atol=1e-2)


def test_misspelled_parameter_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean regParam"):
        ALS(reg_parm=0.1)


def test_saved_mllib_model_loads_serves_starts_a_fit_and_is_overwritten(spark, tmp_path):
    frame, path = spark.createDataFrame(RATINGS), str(tmp_path / "model")
    original = recommendation.ALS(rank=4, seed=0, **FAST).setPredictionCol("score").fit(frame)
    original.save(path)
    loaded, pairs = ALSModel.load(path), frame.selectExpr("user + 1 AS user", "item")
    expected, actual = (m.transform(pairs).toPandas().sort_values(["user", "item"]) for m in (original, loaded))
    assert expected["score"].isna().any()
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-5)
    serving.load(path).save(tmp_path / "copy")
    served = serving.load(tmp_path / "copy").predict(expected["user"], expected["item"])
    np.testing.assert_allclose(served, expected["score"], atol=1e-5)
    assert collect_factors(loaded.itemFactors).equals(collect_factors(original.itemFactors))
    assert collect_recommendations(loaded.recommendForAllUsers(3)) == collect_recommendations(
        original.recommendForAllUsers(3)
    )
    unknown_user = loaded.copy().setColdStartStrategy("bias").toLocal().predict(-1, RATINGS["item"])
    assert unknown_user.mean() == pytest.approx(RATINGS["rating"].mean(), abs=0.3)
    with pytest.raises(InputError, match="initialModel"):
        loaded.foldIn(frame)
    assert ALS(initialModel=loaded, implicitPrefs=True, nonnegative=True, maxIter=2).fit(RATINGS).rank == 4
    updated = ALS(initialModel=loaded).fit(RATINGS)
    assert compute_rmse(updated, RATINGS) < 0.3
    updated.write().overwrite().save(path)
    assert not (tmp_path / "model" / "userFactors").exists() and len(ALSModel.load(path).history)
