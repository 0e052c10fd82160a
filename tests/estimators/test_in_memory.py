"""A pandas or Arrow table gives the model, and the errors, that the same rows give through Spark."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkfm import (
    FMClassifier,
    FMClassifierModel,
    FMRegressor,
    InputError,
    MatrixFactorization,
    MatrixFactorizationModel,
    serving,
)
from sparkfm.algorithms.fm.serialization import serialize_predictor
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks
from tests.mf_support import assert_same_model, make_low_rank_ratings

RATINGS = make_low_rank_ratings(rows=1500).assign(w=lambda t: t.index % 3, v=lambda t: t.index % 7 == 0)


def predictions(model, table):
    return model.toLocal().predict(table["user"], table["item"])


@pytest.mark.parametrize(
    "settings", [{"weightCol": "W", "validationIndicatorCol": "v"}, {"implicitPrefs": True, "ratingCol": ""}], ids=str
)
def test_ratings_give_sparks_model_which_spark_can_use(spark, tmp_path, settings):
    table = RATINGS.assign(user="u" + RATINGS.user.astype(str))
    estimator, frame = MatrixFactorization(rank=4, **settings), spark.createDataFrame(table)
    model = estimator.fit(table)
    model.save(tmp_path / "model")
    assert_same_model(MatrixFactorizationModel.load(tmp_path / "model"), estimator.fit(frame))
    assert model.recommendForAllUsers(2).count() == table.user.nunique()


@pytest.mark.parametrize("kind", ["uint8", "int32", "Int64", "float32", "category", "decimal"])
def test_ids_of_any_numeric_type_are_the_same_ids(kind):
    ids = RATINGS.user.map(lambda user: Decimal(f"{user}.00")) if kind == "decimal" else RATINGS.user.astype(kind)
    table = RATINGS.assign(user=ids, unused=[object()] * len(RATINGS))
    estimator = MatrixFactorization(rank=2, maxIter=2)
    expected = predictions(estimator.fit(pa.table(RATINGS)), RATINGS)
    np.testing.assert_array_equal(predictions(estimator.fit(table), RATINGS), expected)


def test_bad_ratings_are_named_as_spark_names_them(spark):
    rows = [(1.0, "a", 1.0, 1.0), (1.5, "a", 2.0, 1.0), (2.0, None, np.inf, 1.0), (1e19, "b", 2.0, -1.0)]
    table, messages = pd.DataFrame(rows, columns=["user", "item", "rating", "w"]), []
    for data in (table, spark.createDataFrame(rows, list(table))):
        with pytest.raises(InputError, match=r"integer in 2 rows, for example user=1\.5") as raised:
            MatrixFactorization(weightCol="w").fit(data)
        messages.append(str(raised.value))
    assert messages[0] == messages[1] and messages[0].count("for example") == 4


@pytest.mark.parametrize("kind", [FMClassifier, FMRegressor])
def test_raw_columns_give_sparks_machine(spark, kind):
    table = clicks(800).assign(
        w=lambda t: t.row % 3,
        v=lambda t: t.row % 7 == 0,
        day=lambda t: pd.to_datetime(t.row % 9, unit="D", utc=True),
        tags=lambda t: [[f"t{row % 2}", f"u{row % 5}"] for row in t.row],
    )
    estimator = kind(inputCols=[*COLUMNS, "day", "TAGS", "row"], weightCol="w", validationIndicatorCol="v", **QUICK)
    models = estimator.fit(table.astype({"site": "category"})), estimator.fit(spark.createDataFrame(table))
    ours, theirs = (serialize_predictor(model.toLocal())[1] for model in models)
    assert ours == theirs


CODES = pd.Series(np.arange(450) % 9)
DAYS = pd.to_datetime(CODES, unit="D")
FORMS = {
    "times": DAYS.astype("category"),
    "dates": DAYS.dt.date.astype("category"),
    "long floats": (CODES + 12345678901.0).astype("category"),
    "short floats": (CODES / 10).astype("float32").astype("category"),
    "intervals": pd.cut(CODES, 9),
    "sparse": CODES.astype("Sparse[int]"),
    "lists of bytes": CODES.map(lambda code: np.array([code], np.uint8)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_scorer_reads_a_table_as_fit_did(form):
    table = pd.DataFrame({0: FORMS[form], "Other": "x", "label": CODES % 2})
    scorer = FMClassifier(inputCols=["0", "other"], categoricalCols=["0"]).fit(table).toLocal()
    np.testing.assert_array_equal(scorer.predict(table), table["label"])


def test_whole_numbers_with_gaps_are_integers():
    table = pd.DataFrame({"code": CODES.where(CODES > 0), "label": CODES % 2})
    forms = table, pa.RecordBatch.from_pandas(table.astype("Int64"))
    estimator = FMClassifier(inputCols=["code"], **QUICK)
    np.testing.assert_array_equal(*(estimator.fit(form).toLocal().probability(form) for form in forms))


def test_a_scorer_saves_the_whole_model(spark, tmp_path):
    table = clicks(300)
    model = FMClassifier(inputCols=COLUMNS, **QUICK).fit(table).setThreshold(0.3)
    model.toLocal().save(tmp_path / "first")
    serving.load(tmp_path / "first").save(tmp_path / "second")
    loaded = FMClassifierModel.load(tmp_path / "second")
    assert loaded.getThreshold() == 0.3 and loaded.chosenParams == model.chosenParams
    pd.testing.assert_frame_equal(loaded.history, model.history)
    np.testing.assert_array_equal(loaded.toLocal().probability(table), model.toLocal().probability(table))


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (MatrixFactorization(engine="blocks"), RATINGS, "engine='blocks' does not apply to a pandas"),
        (MatrixFactorization(numWorkers=2), RATINGS, "numWorkers=2 does not apply"),
        (MatrixFactorization(checkpointDir="somewhere"), RATINGS, "checkpointDir='somewhere' does not"),
        (MatrixFactorization(), RATINGS[:0], "no ratings"),
        (MatrixFactorization(), RATINGS.assign(rating=np.nan), "'rating' is null, NaN.* in 1,500 rows"),
        (MatrixFactorization(), RATINGS[:2].assign(user=[1, "a"]), "'user' cannot be read"),
        (MatrixFactorization(), RATINGS.assign(user=np.uint64(2**63)), "Convert it to strings(?!.*float)"),
        (MatrixFactorization(), dict(RATINGS), "not <class 'dict'>.*pandas or Arrow table is accepted only by fit"),
        (MatrixFactorization(userCol="who"), RATINGS, "Set userCol to one of those present: user, item"),
        (FMClassifier(inputCols=COLUMNS, period=5), clicks(9), "period=5 does not apply"),
        (FMClassifier(featuresCol="site"), clicks(9), "must contain arrays of numbers"),
        (FMClassifier(inputCols=COLUMNS), clicks(9).assign(label=np.nan), "'label' contains null"),
        (FMClassifier(inputCols=COLUMNS), clicks(9).query("row < 0"), "no rows"),
    ],
)
def test_refusals(estimator, table, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(table)


def test_transform_points_to_the_local_model():
    for estimator, table in ((MatrixFactorization(), RATINGS), (FMClassifier(inputCols=COLUMNS), clicks(99))):
        with pytest.raises(InputError, match=r"model\.toLocal\(\)"):
            estimator.fit(table).transform(table)
    with pytest.raises(InputError, match="takes a Spark DataFrame"):
        MatrixFactorization().fit(RATINGS).recommendForAllUsers(2, exclude=RATINGS)


def test_no_java_is_needed(tmp_path):
    RATINGS.to_parquet(tmp_path / "ratings")
    (tmp_path / "rows").write_text("1 1:1\n0 2:1\n" * 50)
    program = """
import pandas, sparkfm.serving
sparkfm.MatrixFactorization().fit(pandas.read_parquet("ratings")).toLocal().save("model")
rows = sparkfm.read_libsvm("rows")
sparkfm.FMClassifier().fit(rows).toLocal().save("machine")
print(*sparkfm.serving.load("machine").predict(rows[:2]))"""
    options = {"cwd": tmp_path, "env": {"JAVA_HOME": str(tmp_path)}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", program], **options) == "1.0 0.0\n"
