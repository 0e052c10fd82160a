"""The same data in another form gives the same model, and a row gets one score from every interface."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from sparkfm import FMClassifier, FMRegressor, InputError, serving
from sparkfm.estimators.fm.holdout import split_examples
from tests.estimators.fm.samples import COLUMNS, QUICK, clicks, collect_probabilities, make_tagged_ratings

CLICKS = pd.read_csv(Path(__file__).parents[3] / "data" / "clicks.csv")
TIME_COLUMNS = ["day", "localTime", "instant"]


@pytest.fixture
def los_angeles_spark(spark):
    previous = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    yield spark
    spark.conf.set("spark.sql.session.timeZone", previous)


def write_csv(path, seed):
    """Write a column of every type, with nulls, and return the names of the features."""
    random, row_count = np.random.default_rng(seed), 120
    days = [str(datetime.date(2024, 1, 1) + datetime.timedelta(int(day))) for day in random.choice(60, 4)]
    values = {
        "flag": [["True", "False"], ["true", "false"], ["TRUE", "FALSE"]][seed % 3],
        "count": [*map(str, random.integers(-50, 50, 6)), "NA"],
        "zipCode": [f"{code:05}" for code in random.integers(2000, size=5)],
        "price": [f"{price:.2f}" for price in random.lognormal(size=8)],
        "version": ["1.10", "1.2", "2.0", "1e3"],
        "name": ["ann", "é", "NA", "null", "7"],
        "day": days,
        "localTime": [f"{day} {random.integers(24):02}:30:00" for day in days],
        "instant": [f"{day}T{random.integers(24):02}:00:00+02:00" for day in days],
    }
    table = pd.DataFrame({name: random.choice([*choices, ""], row_count) for name, choices in values.items()})
    table["longId"] = 2**60 + random.integers(5, size=row_count)
    table.assign(row=range(row_count), label=random.integers(2, size=row_count)).to_csv(path, index=False)
    return list(table)


def read_in_memory(path):
    return [
        pd.read_csv(path),
        pd.read_csv(path, parse_dates=TIME_COLUMNS),
        pd.read_csv(path, dtype=str, keep_default_na=False).astype({"label": int}),
        pyarrow.csv.read_csv(path),
    ]


def fit_model(table, names):
    return FMClassifier(inputCols=names, categoricalCols=["zipCode", "version"], **QUICK).fit(table)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_scorer_gives_one_score_for_every_reader(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    names = write_csv(path, seed)
    tables = read_in_memory(path)
    for training_table in tables:
        scorer = fit_model(training_table, names).toLocal()
        for table in tables:
            np.testing.assert_array_equal(scorer.probability(table), scorer.probability(training_table))


@pytest.mark.parametrize(("seed", "reader"), [(0, "pandas"), (1, "Spark text"), (2, "Spark inferSchema")])
def test_every_interface_gives_one_score_for_every_reader(los_angeles_spark, tmp_path, seed, reader):
    path = tmp_path / "rows.csv"
    names = write_csv(path, seed)
    tables = read_in_memory(path)
    text, inferred = (los_angeles_spark.read.csv(str(path), header=True, inferSchema=infer) for infer in (False, True))
    text = text.withColumns({name: F.col(name).cast("int") for name in ("row", "label")})
    model = fit_model({"pandas": tables[1], "Spark text": text, "Spark inferSchema": inferred}[reader], names)
    model.save(tmp_path / "model")
    expected = collect_probabilities(model, inferred)
    np.testing.assert_array_equal(collect_probabilities(model, text), expected)
    for table in tables:
        for scorer in (model.toLocal(), serving.load(tmp_path / "model")):
            np.testing.assert_array_equal(scorer.probability(table), expected)
    pyfunc = pytest.importorskip("mlflow.pyfunc", reason="the mlflow extra is not installed")
    from sparkfm.serving.mlflow import save_model

    save_model(tmp_path / "model", tmp_path / "mlflow")
    for table in tables[:3]:
        predictions = pyfunc.load_model(str(tmp_path / "mlflow")).predict(table)
        np.testing.assert_array_equal(predictions.probability, expected)


@pytest.mark.parametrize(
    ("name", "expression", "message"),
    [
        ("price", "if(id = 150, double('inf'), price)", "'price' contains infinity"),
        ("price", "if(id = 150, 'free', '1.5')", "'price' contained numbers.*free"),
        ("time", "id", "'time' contained dates or timestamps"),
        ("time", "if(id = 150, '2024-01-01T03:00:00-08:00', '2024-01-01')", "'time' had no time zone"),
        ("vector", "if(id = 150, array(1d), vector)", "'vector' contains vectors of size 1"),
        ("vector", "if(id = 150, array(1d, double('nan')), vector)", "'vector' contains NaN"),
        ("code", "if(id = 150, 1e18, 1d)", "too large to be exact"),
        ("code", "current_date()", "'code' contained text"),
    ],
)
def test_transform_raises_input_error_for_invalid_values(spark, name, expression, message):
    values = {
        "price": [1.5, 2.5],
        "time": pd.to_datetime([0, 9], unit="D"),
        "vector": [[1.0, 2.0]] * 2,
        "code": ["1", "2"],
    }
    model = FMClassifier(inputCols=list(values), **QUICK).fit(pd.DataFrame({**values, "label": [0, 1]}))
    valid = ["1.5d price", "timestamp_seconds(id) time", "array(1d, 2d) vector", "'1' code"]
    with pytest.raises(InputError, match=message):
        model.transform(spark.range(200).selectExpr("id", *valid).withColumn(name, F.expr(expression)))


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(1, 7), st.integers(1, 3))
def test_fit_ignores_row_order_and_partitioning(seed, partition_count, copy_count):
    table = pd.concat([clicks(300, seed)] * copy_count, ignore_index=True)
    shuffled = pa.Table.from_pandas(table.sample(frac=1, random_state=0))
    partitioned = pa.Table.from_batches(shuffled.to_batches(len(table) // partition_count))
    scorers = [FMClassifier(inputCols=COLUMNS).fit(rows).toLocal() for rows in (table, partitioned)]
    np.testing.assert_array_equal(*(scorer.probability(table) for scorer in scorers))


@pytest.mark.parametrize("names", [["site", "ad", "device", "price"], ["site", "ad", "device"]])
def test_fit_is_as_accurate_with_copies(names):
    train, test = CLICKS[:9600], CLICKS[9600:]

    def fit_and_predict(*parts):
        return FMClassifier(inputCols=names).fit(pd.concat(parts)).toLocal().probability(test)

    expected, positives = fit_and_predict(train), train[train.label == 1]
    assert log_loss(test.label, fit_and_predict(train, train, train)) < 1.04 * log_loss(test.label, expected)
    fanned_out = train.loc[train.index.repeat(1 + train.index % 5)]
    assert log_loss(test.label, fit_and_predict(fanned_out)) < 1.04 * log_loss(test.label, expected)
    oversampled = fit_and_predict(train, positives, positives)
    assert roc_auc_score(test.label, oversampled) > roc_auc_score(test.label, expected) - 0.01


def test_fit_on_c2c_is_as_accurate_with_copies(spark):
    train, test, names = CLICKS[:9600], CLICKS[9600:], ["site", "ad", "device", "price"]
    expected = FMClassifier(inputCols=names).fit(train).toLocal().probability(test)
    model = FMClassifier(inputCols=names, numWorkers=2).fit(spark.createDataFrame(pd.concat([train] * 3)))
    assert log_loss(test.label, model.toLocal().probability(test)) < 1.04 * log_loss(test.label, expected)


@pytest.mark.parametrize("shape", [(2, 2), (15, 12), (400, 1)])
def test_fit_learns_a_lookup_table_from_equal_rows(shape):
    random = np.random.default_rng(0)
    labels = np.indices(shape).sum(axis=0) % 2 if shape == (2, 2) else random.integers(2, size=shape)
    first, second = (random.integers(size, size=6000) for size in shape)
    table = pd.DataFrame({"a": first.astype(str), "b": second.astype(str), "label": labels[first, second]})
    scorer = FMClassifier(inputCols=["a", "b"]).fit(table).toLocal()
    assert log_loss(table.label, scorer.probability(table)) < 0.1


def test_holdout_keeps_copies_together_and_separates_independent_events(spark):
    table = clicks(600)
    fanned_out = table.loc[table.index.repeat(1 + table.row % 4)]
    train, test = (
        part.toPandas() for part in split_examples(spark.createDataFrame(fanned_out), COLUMNS, "label", 0.25, 0)
    )
    assert len(train) + len(test) == len(fanned_out) and not set(train.row) & set(test.row)
    test = split_examples(spark.createDataFrame(table), ["site", "device"], "label", 0.25, 0)[1].toPandas()
    assert 100 < len(test) < 200 and len(test.groupby(["site", "device"])) > 40


def test_regressor_rejects_outlier_label():
    table = clicks(2000).assign(label=lambda rows: np.where(rows.row == 7, 9999, 1 + rows.row % 5))
    with pytest.raises(InputError, match=r"'label' has 1 outlier.*9999"):
        FMRegressor(inputCols=COLUMNS).fit(table)


def test_holdout_groups_rows_that_differ_in_a_joined_column(spark):
    exploded = spark.createDataFrame(make_tagged_ratings(800).explode("tag"))
    train, test = (
        set(part.toPandas().row) for part in split_examples(exploded, ["user", "tag", "item"], "label", 0.25, 0)
    )
    assert not train & test and 150 < len(test) < 250


def test_transform_accepts_inferred_times_of_day_and_unknown_seasons(los_angeles_spark, tmp_path):
    path = tmp_path / "rows.csv"
    table = pd.DataFrame({"time": ["09:30", "17:45"], "season": ["2010-11", "2011-12"], "label": [0, 1]})
    model = FMClassifier(inputCols=["time", "season"], minCount=1, **QUICK).fit(table)
    table = table.assign(row=[0, 1], season=["2011-12", "2012-13"])
    table.to_csv(path, index=False)
    inferred = los_angeles_spark.read.csv(str(path), header=True, inferSchema=True)
    assert dict(inferred.dtypes)["time"] == "timestamp"
    np.testing.assert_array_equal(collect_probabilities(model, inferred), model.toLocal().probability(table))


def test_scorer_gives_single_rows_the_scores_of_their_table(tmp_path):
    names = write_csv(tmp_path / "rows.csv", 0)
    for table in read_in_memory(tmp_path / "rows.csv")[::2]:
        scorer = fit_model(table, names).toLocal()
        rows = [table[names][index : index + 1].to_dict("list") for index in range(40)]
        np.testing.assert_array_equal(
            np.concatenate(list(map(scorer.probability, rows))), scorer.probability(table[:40])
        )
