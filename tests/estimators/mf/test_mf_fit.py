import gc
import logging
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import StringIndexer
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as F

from sparkfm import InputError, MatrixFactorization
from sparkfm.engines import loading
from sparkfm.spark import resources
from tests.mf_support import (
    assert_same_model,
    compute_rmse,
    get_factors,
    make_clustered_events,
    make_low_rank_ratings,
    predict_rows,
)
from tests.support import get_cached_rdd_ids


def fit_model(frame, **params):
    return MatrixFactorization(**{"rank": 6} | params).fit(frame)


@pytest.mark.parametrize("solver", ["variational", "als", "gd"])
def test_every_solver_approaches_the_noise_with_a_decreasing_loss(train_rows, test_rows, solver):
    model = fit_model(train_rows, solver=solver)
    assert compute_rmse(model, test_rows) < 0.42  # The noise is 0.3, and the ratings' deviation 1.2.
    assert (np.diff(model.history["loss"][3:]) <= 1e-6).all()
    assert {"iteration", "loss", "seconds", "activeUsers", "activeItems", "activeEdges"} <= set(model.history)


def test_high_rank_does_not_overfit_sparse_ratings():
    rows = make_low_rank_ratings(users=2000, items=600, rows=26_000, rank=2)
    train, test = rows[:24_000], rows[24_000:]
    low, high = (compute_rmse(MatrixFactorization(rank=rank).fit(train), test) for rank in (4, 128))
    assert high < 1.15 * low


def test_prediction_is_the_clipped_dot_product(spark, model, sample):
    users, items = get_factors(model, 0), get_factors(model, 1)
    pairs = spark.range(120 * 80).selectExpr("id div 80 AS user", "id % 80 AS item")
    rows = model.transform(pairs).toPandas()
    products = (users.loc[rows["user"]].values * items.loc[rows["item"]].values).sum(1)
    known = sample["rating"][:3600]
    assert products.max() > known.max() or products.min() < known.min()
    np.testing.assert_allclose(rows["prediction"], products.clip(known.min(), known.max()), atol=1e-5)


def test_transform_applies_the_cold_start_strategy(spark, model, sample):
    pairs = spark.createDataFrame([(0, 1, 2), (1, 999, 2), (2, 1, 999), (3, None, 999)], "row int, user int, item long")
    mean, user, item = (
        sample["rating"][:3600].mean(),
        get_factors(model, 0).loc[1],
        get_factors(model, 1).loc[2],
    )

    def collect_predictions(strategy):
        scored = model.transform(pairs, {model.coldStartStrategy: strategy})
        assert scored.columns == [*pairs.columns, "prediction"]
        return [row.prediction for row in sorted(scored.collect())]

    assert collect_predictions("bias") == pytest.approx([user @ item, mean + item[7], user[6], mean], abs=1e-5)
    assert collect_predictions("drop") == pytest.approx([user @ item], abs=1e-5)
    assert np.isnan(collect_predictions("nan")).tolist() == [False, True, True, True]


@pytest.mark.parametrize("solver", ["variational", "als", "gd"])
def test_fit_is_equivariant_to_the_rating_scale(train_rows, test_rows, solver):
    small, large = (
        predict_rows(fit_model(train_rows.assign(rating=train_rows["rating"] * factor), solver=solver), test_rows)
        for factor in (1, 1000)
    )
    np.testing.assert_allclose(large / 1000, small, atol=5e-3)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"solver": "als", "weightCol": "w", "validationIndicatorCol": "v"},
        {"solver": "gd", "vertexTol": 0.01},
        {"implicitPrefs": True, "nonnegative": True},
    ],
    ids=str,
)
def test_blocks_equals_local_in_any_order(spark, train, model, params):
    rows = train.selectExpr(
        "concat('u', user) AS user", "item", "rating", "1 + item % 3 AS w", "(user + item) % 7 = 0 OR item = 5 AS v"
    )
    before, local = get_cached_rdd_ids(spark), fit_model(rows, engine="local", maxIter=6, **params)
    blocks = fit_model(
        (rows if "implicitPrefs" in params else rows.union(rows.where("item < 30"))).orderBy(F.rand(1)).repartition(3),
        engine="blocks",
        numBlocks=3 if params else None,
        maxIter=6,
        **params,
    )
    assert_same_model(local, blocks)
    for expected, actual in zip(local.factors.tables, blocks.factors.tables, strict=True):
        assert actual.sort_by("id").select(["degree", "minNeighborHash"]) == expected.select(
            ["degree", "minNeighborHash"]
        )
    pd.testing.assert_frame_equal(
        local.history.drop(columns="seconds"), blocks.history.drop(columns="seconds"), rtol=1e-3
    )
    assert get_cached_rdd_ids(spark) <= before


def test_fit_depends_on_the_seed(train, model):
    assert np.abs(get_factors(fit_model(train, seed=1), 0) - get_factors(model, 0)).values.max() > 0.1


@pytest.mark.parametrize("engine", ["auto", "blocks"])
def test_fit_evaluates_the_input_once(spark, engine):
    evaluated = spark.sparkContext.accumulator(0)

    def generate_rows(_):
        evaluated.add(1)
        yield from make_low_rank_ratings(rows=300, seed=None).astype(object).itertuples(index=False)

    rows = spark.createDataFrame(
        spark.sparkContext.parallelize([0], 1).mapPartitions(generate_rows), "user long, item long, rating double"
    )
    fit_model(rows, engine=engine, maxIter=1)
    assert evaluated.value == 1


@pytest.mark.parametrize("engine", ["local", "blocks"])
def test_fit_preserves_ids(spark, engine):
    users, items = ["007", "7", "", "ünï", "7 "], [2**63 - 1, -(2**63), 2**53, 2**53 + 1, -1]
    rows = spark.createDataFrame(
        [(u, i, float(n)) for n, (u, i) in enumerate(zip(users, items, strict=True))],
        "user string, item long, rating double",
    )
    model = fit_model(rows.repartition(7), engine=engine, maxIter=2, numBlocks=4 if engine == "blocks" else None)
    assert list(get_factors(model, 0).index) == sorted(users)
    assert list(get_factors(model, 1).index) == sorted(items)
    with pytest.raises(InputError, match=r"holds integers .* ids are strings"):
        model.transform(rows.withColumn("user", F.lit(7)))


@pytest.mark.parametrize("solver", ["variational", "als", "gd"])
def test_fit_accepts_two_ratings_with_narrow_ids(spark, solver):
    frame = spark.createDataFrame([(1, 1, 4.0), (2, 1, 0.0)], "user tinyint, item smallint, rating double")
    model = fit_model(frame, solver=solver)
    assert np.isfinite(get_factors(model, 0).values).all()
    assert compute_rmse(model, frame) < 2


def test_low_weights_suppress_corrupt_rows_at_any_scale(train_rows, test_rows):
    corrupt = train_rows.assign(user=train_rows["user"].to_numpy()[::-1], w=1e-3)
    rows = pd.concat([train_rows.assign(w=1.0), corrupt])
    weighted = fit_model(rows, weightCol="w")
    assert compute_rmse(weighted, test_rows) < 0.45 < 0.7 < compute_rmse(fit_model(rows), test_rows)
    assert_same_model(weighted, fit_model(rows.assign(w=rows["w"] * 1024), weightCol="w"))


def test_early_stopping_keeps_the_best_iteration(train_rows, test_rows):
    rows = pd.concat([train_rows.assign(v=False), test_rows.assign(v=True)])
    model = fit_model(rows, rank=14, regParam=0.003, validationIndicatorCol="v", tol=0, maxIter=50)
    curve = model.history["validationRmse"]
    assert curve.idxmin() == len(curve) - 6
    assert compute_rmse(model, test_rows) == pytest.approx(curve.min(), rel=1e-4)
    assert_same_model(model, fit_model(train_rows, rank=14, regParam=0.003, tol=0, maxIter=int(curve.idxmin()) + 1))


def test_restarts_keep_the_lowest_loss(train_rows):
    model = fit_model(train_rows, solver="gd", restarts=3, maxIter=4, regParam=0.05)
    finals = model.history.groupby("restart")["loss"].last()
    rows = train_rows
    x, z = (get_factors(model, side).loc[rows[name]].values for side, name in enumerate(("user", "item")))
    mean, scale = rows["rating"].mean(), rows["rating"].std(ddof=0)
    biases = ((get_factors(model, 0)[6] - mean) ** 2).sum() + (get_factors(model, 1)[7] ** 2).sum()
    loss = (
        (((x * z).sum(1) - rows["rating"]) ** 2).sum()
        + 3 * biases
        + 0.05 * scale * (x[:, :6] ** 2 + z[:, :6] ** 2).sum()
    )
    assert finals.nunique() == 3
    assert loss / scale**2 / len(rows) == pytest.approx(finals.min(), rel=1e-4)


def test_gd_converges_around_a_hub_and_prunes():
    rows = make_low_rank_ratings(users=3000, items=100, rows=3000)
    hub = pd.DataFrame({"user": range(3000), "item": -1, "rating": np.random.default_rng(0).normal(400, 100, 3000)})
    history = fit_model(pd.concat([rows, hub]), solver="gd").history
    assert len(history) < 100 and (np.diff(history["loss"]) <= 1e-6).all() and history["loss"].iloc[-1] < 0.3
    assert history["activeEdges"].iloc[-1] < history["activeEdges"].iloc[0] == 6000


def test_nonnegative_fit_has_no_negative_feature(sample):
    rows = sample.assign(rating=sample["rating"].clip(lower=0))
    model = fit_model(rows, nonnegative=True, rank=10)
    assert min(get_factors(model, 0).values.min(), get_factors(model, 1).values.min()) >= 0
    assert compute_rmse(model, rows) < 0.5


def test_implicit_fit_counts_each_unrated_event_once(spark):
    counts = make_clustered_events().assign(rating=lambda rows: rows["rating"] % 3 + 1)
    events = counts.loc[counts.index.repeat(counts["rating"].astype(int)), ["user", "item"]]
    assert_same_model(
        *(fit_model(spark.createDataFrame(rows), implicitPrefs=True, maxIter=3) for rows in (counts, events))
    )


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (
            "user, item, if(user = 3 AND item < 10, double('nan'), rating) AS rating",
            {},
            r"'rating' is null, NaN.* in \d rows, for example user=3",
        ),
        ("user, item, if(user = 3, double('inf'), rating) AS rating", {"engine": "blocks"}, "infinite.*rating=inf"),
        ("user, nullif(item, 5) AS item, rating", {}, "'item' is null.*item=None"),
        ("user + 0.5 AS user, item, rating", {}, "not a 64-bit integer in 3,600 rows"),
        ("user, item, rating, item - 1 AS w", {"weightCol": "w"}, "'w' is null, NaN, negative"),
        ("user, item, rating, 0 AS w", {"weightCol": "w"}, "no ratings to train on"),
        ("user, item, rating, false AS v", {"validationIndicatorCol": "v"}, "No row is marked"),
        ("user, item, string(rating) AS rating", {}, "Cast it to a number"),
        ("user AS customer, item, rating", {}, "no column 'user'.*customer, item, rating"),
        ("*", {"solver": "variational", "regParam": 0.1}, "regParam=0.1 does not apply"),
        ("*", {"alpha": 2}, "without implicitPrefs"),
        ("*", {"engine": "graphframes", "solver": "als"}, "only solver='gd'"),
        ("user, item, 1 AS rating", {}, "Every training rating.*is 1.*implicitPrefs"),
        ("user, item, if(user = 3, 99, rating) AS rating", {"engine": "blocks"}, "outlier.*such as 99"),
        ("*", {"stepSize": 50}, "diverged"),
        ("*", {"rank": 10**9}, r"needs [\d,.]+ GiB"),
        ("*", {"rank": 0}, "rank must be at least 1"),
    ],
)
def test_fit_rejects_invalid_input_and_releases_caches(spark, train, model, change, params, message):
    before = get_cached_rdd_ids(spark)
    with pytest.raises(InputError, match=message):
        fit_model(spark.sql(f"SELECT {change} FROM {{rows}}", rows=train), **params)
    assert get_cached_rdd_ids(spark) <= before


@pytest.mark.parametrize("engine", ["auto", "blocks"])
def test_fit_rejects_empty_input(train, engine):
    with pytest.raises(InputError, match="no ratings"):
        fit_model(train.where("false"), engine=engine)


def test_auto_selects_blocks_when_the_driver_is_too_small(monkeypatch, caplog, train, test):
    for module in (resources, loading):
        monkeypatch.setattr(module, "get_max_result_size", lambda _: 10_000)
    with caplog.at_level(logging.INFO, "sparkfm"):
        large = fit_model(train, maxIter=2)
    assert "engine blocks: Collecting the ratings" in caplog.text
    assert not large.factors.is_in_driver(0)
    error = compute_rmse(large, test)
    with pytest.raises(InputError, match="maxResultSize"):
        fit_model(train, engine="local")
    monkeypatch.undo()
    assert error == pytest.approx(compute_rmse(fit_model(train, maxIter=2), test), rel=1e-4)


def test_model_accepts_special_characters_in_column_names(train, model):
    names = {"userCol": "a.b", "itemCol": "it`em", "ratingCol": "my rating", "predictionCol": "p.q"}
    rows = train.toDF(*list(names.values())[:3])
    odd = fit_model(rows, **names)
    assert_same_model(odd, model)
    assert odd.transform(rows).columns == list(names.values())
    assert odd.recommendForAllUsers(2, exclude=rows).first()["recommendations"][0].__fields__ == ["it`em", "rating"]
    assert odd.foldIn(rows.limit(20)).userFactors.count() == 120


def test_estimator_works_in_pipeline_and_cross_validator(train, test, tmp_path):
    estimator = MatrixFactorization(userCol="index")
    pipeline = Pipeline(stages=[StringIndexer(inputCol="user", outputCol="index"), estimator])
    grid = ParamGridBuilder().addGrid(estimator.rank, [1, 6]).build()
    search = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(labelCol="rating"),
        numFolds=2,
        parallelism=2,
    )
    tuned = search.fit(train)
    assert tuned.bestModel.stages[-1].getRank() == 6
    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned")).bestModel
    assert isinstance(loaded, PipelineModel) and compute_rmse(loaded, test) == compute_rmse(tuned, test)


def test_concurrent_fits_are_independent(train):
    with ThreadPoolExecutor(2) as pool:
        fitted = list(pool.map(lambda seed: fit_model(train, engine="blocks", maxIter=2, seed=seed), (0, 1)))
    for seed, model in enumerate(fitted):
        assert_same_model(model, fit_model(train, maxIter=2, seed=seed))


def test_twenty_fits_leak_no_session_state_or_memory(spark, train, model):
    def get_session_state():
        return spark.sql("SET").collect(), spark.sparkContext.getCheckpointDir()

    before, cached = get_session_state(), get_cached_rdd_ids(spark)
    tracemalloc.start()
    traced_bytes = []
    for _ in range(20):
        fit_model(train, rank=30, maxIter=2)
        gc.collect()
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert get_session_state() == before and get_cached_rdd_ids(spark) <= cached
    assert traced_bytes[-1] - traced_bytes[4] < 200_000  # The 15 models alone would be 400 kB.
