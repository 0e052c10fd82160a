import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.fm.encoding.encoder import Encoder, sum_summaries, summarize_fields, trim_summary
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.errors import InputError
from tests.algorithms.fm.reference import to_dense


def fit_encoder(values, field_type, partition_count=1, **options):
    spec, table = FieldSpec("x", field_type, **options), pa.table({"x": values})
    size = -(-table.num_rows // partition_count)
    summaries = [summarize_fields([spec], table.slice(start, size))[0] for start in range(0, table.num_rows, size)]
    return Encoder.from_summaries([spec], [trim_summary(spec, sum_summaries(summaries))], table.num_rows)


def encode_values(encoder, values):
    return to_dense(encoder.encode_rows(pa.table({"x": values})), encoder.width)


@given(st.lists(st.sampled_from(["a", "b", "", "é", "null", None]), min_size=1), st.integers(1, 3))
def test_category_field_pools_rare_values(values, partition_count):
    encoder = fit_encoder(pa.array(values, pa.string()), "category", partition_count, min_count=2)
    features = encode_values(encoder, pa.array([*values, "unseen"])).argmax(axis=1)
    names = [value if values.count(value) >= 2 else "pooled" for value in [*values, "unseen"]]
    assert len(set(zip(names, features, strict=True))) == len(set(names)) == len(set(features))


def test_category_field_equates_integers_floats_and_text():
    encoder = fit_encoder([7, 10**15, None], "category")
    expected = encode_values(encoder, [7, 10**15, None])
    assert not expected[:, 0].any()
    for same in (["7", str(10**15), None], [7.0, 1e15, float("nan")]):
        np.testing.assert_array_equal(encode_values(encoder, same), expected)


def test_category_field_encodes_arrays_with_unit_norm():
    actual = encode_values(fit_encoder([["a", "b"], ["b"]], "category"), [["a"], ["b"], ["a", "b"], [], None])
    np.testing.assert_allclose(actual[2], (actual[0] + actual[1]) / np.sqrt(2))
    assert not actual[3:].any()


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1), st.integers(1, 5), st.integers(1, 3))
def test_number_field_interpolates_between_knots(values, bucket_count, partition_count):
    encoder = fit_encoder(values, "number", partition_count, bucket_count=bucket_count)
    knots, actual = encoder.fields[0].table["knot"].to_numpy(), encode_values(encoder, values)
    np.testing.assert_allclose(actual[:, :-1] @ knots, values, atol=1e-6 * np.abs(knots).max())
    assert (actual >= 0).all() and (actual.sum(axis=1) <= 1.00001).all()


def test_number_field_uses_quantiles_and_clips_outliers():
    values = np.random.default_rng(0).lognormal(size=20_000)
    encoder = fit_encoder(values, "number", partition_count=4, bucket_count=4)
    knots = encoder.fields[0].table["knot"].to_numpy()
    np.testing.assert_allclose(knots, np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), rtol=0.02)
    np.testing.assert_array_equal(encode_values(encoder, [-1e300, 1e300, None, np.nan]), np.eye(6)[[0, 4, 5, 5]])


def test_number_field_encodes_dates():
    days = [datetime.date(2020, 1, day) for day in (1, 2, 5)]
    np.testing.assert_allclose(encode_values(fit_encoder(days, "number", bucket_count=1), days)[1], [0.75, 0.25, 0])


def test_vector_field_standardizes_dense_and_scales_sparse_indices():
    random = np.random.default_rng(0)
    matrix = random.normal(3000, 200, (500, 3)) * (random.random((500, 3)) < [1, 0.8, 0.1])
    matrix = np.column_stack([matrix, random.random(500) < 0.7])
    actual = encode_values(fit_encoder(list(matrix), "vector", partition_count=3), list(matrix))
    expected = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    expected[:, 2] = matrix[:, 2] / np.sqrt((matrix[matrix[:, 2] > 0, 2] ** 2).mean())
    expected[:, 3] = matrix[:, 3]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_vector_field_ignores_unknown_indices():
    encoder = fit_encoder([{"indices": [3, 10**9], "values": [1.0, 1.0]}], "vector")
    actual = encode_values(
        encoder, [{"indices": [5, 10**9], "values": [9.0, 1e300]}, {"indices": None, "values": [0, 0, 0, 1.0]}]
    )
    np.testing.assert_array_equal(actual, [[0, 1e4], [1, 0]])


@pytest.mark.parametrize(
    ("values", "field_type"),
    [([[1.0, np.nan]], "vector"), ([[np.inf]], "vector"), ([[1.0], None], "vector"), ([np.inf], "number")],
)
def test_encoder_names_column_of_invalid_values(values, field_type):
    with pytest.raises(InputError, match="Column 'x' contains"):
        fit_encoder(values, field_type)


def test_category_field_ignores_timestamp_unit():
    micros = pa.array([1_600_000_000_000_000, 1_700_000_000_000_000])
    encoder = fit_encoder(micros, "category")
    for field_type in (pa.timestamp("ns"), pa.timestamp("s", "Asia/Tokyo")):
        stamps = micros.cast(pa.timestamp("us")).cast(field_type)
        np.testing.assert_array_equal(encode_values(encoder, stamps), encode_values(encoder, micros))


def test_category_field_equates_decimals_and_floats():
    decimals = pa.array(["0.00", "100.00", "19.50"]).cast(pa.decimal128(6, 2))
    encoder = fit_encoder(decimals, "category")
    np.testing.assert_array_equal(encode_values(encoder, [0.0, 100.0, 19.5]), encode_values(encoder, decimals))
