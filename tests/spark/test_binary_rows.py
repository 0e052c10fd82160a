import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.errors import DataLostError
from sparkfm.spark import binary_rows
from sparkfm.spark.binary_rows import ROW_SCHEMA, RowCodec

CODEC = RowCodec(b"secret")


def encode_table(values):
    return pa.Table.from_batches(CODEC.encode_values(enumerate(values)), ROW_SCHEMA)


def decode_table(rows, codec=CODEC):
    return list(codec.decode_values(rows, np.argsort(rows["position"].to_numpy())))


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binary_rows, "CHUNK_BYTES", 8)
        yield


@given(st.lists(st.binary(max_size=600) | st.none(), max_size=5), st.randoms())
def test_codec_restores_values_from_shuffled_rows(values, random):
    rows = encode_table(values)
    assert decode_table(rows.take(np.array(random.sample(range(len(rows)), len(rows)), int))) == values


@pytest.mark.parametrize("missing_row", [0, 3, -1])
def test_codec_detects_a_missing_row(missing_row):
    rows = encode_table([b"a" * 100, b"b" * 100])
    with pytest.raises(DataLostError):
        decode_table(rows.take(np.delete(np.arange(len(rows)), missing_row)))


def test_codec_does_not_unpickle_rows_of_another_writer():
    with pytest.raises(DataLostError):
        decode_table(encode_table(["value"]), RowCodec(b"another secret"))
