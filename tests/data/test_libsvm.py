import gzip

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from sparkfm import InputError, read_libsvm

ROWS = [
    {"label": 1, "features": {"indices": [0, 4], "values": [2, 0.5]}},
    {"label": -1, "features": {"indices": [], "values": []}},
]


def test_read_libsvm_matches_scikit_learn_across_chunks(tmp_path):
    matrix, labels = scipy.sparse.random(9000, 50, 0.3, "csr", random_state=0), np.arange(9000)
    dump_svmlight_file(matrix, labels, str(tmp_path / "rows"), zero_based=True)
    table = read_libsvm(tmp_path / "rows", indexBase=0)
    indices, values = table["features"].combine_chunks().flatten()
    assert table["label"].num_chunks > 2 and table["label"].to_pylist() == list(labels)
    np.testing.assert_array_equal(indices.offsets, matrix.indptr)
    np.testing.assert_array_equal(indices.flatten(), matrix.indices)
    np.testing.assert_allclose(values.flatten(), matrix.data)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_read_libsvm_handles_line_endings_comments_and_gzip(tmp_path, end):
    text = end.join(["\ufeff# title", "+1\t5:.5 1:2 # why", "", "-1"])
    (tmp_path / "rows").write_bytes(text.encode())
    (tmp_path / "rows.gz").write_bytes(gzip.compress((text + end).encode()))
    assert read_libsvm(tmp_path / "rows").to_pylist() == read_libsvm(tmp_path / "rows.gz").to_pylist() == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows", b"1 1:1\r\n" * 200_000 + b"0 2:oops\n", "line 200,001 is not .*'0 2:oops'"),
        ("rows", b"1 0:1", "from 1: '1 0:1'. Repair it, or set indexBase"),
        ("rows.gz", gzip.compress(b"1 1:1\n" * 99)[:-12], "Cannot read"),
    ],
    ids=["last_line", "index_zero", "truncated"],
)
def test_read_libsvm_reports_malformed_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_libsvm(tmp_path / name)


@pytest.mark.parametrize(("name", "compress"), [("rows", bytes), ("rows.gz", gzip.compress)])
def test_read_libsvm_rejects_text_larger_than_memory(tmp_path, monkeypatch, name, compress):
    monkeypatch.setattr("sparkfm.data.libsvm.get_available_memory", lambda: 10 * 2**20)
    (tmp_path / name).write_bytes(compress(b"1 1:1\n" * 500_000))
    with pytest.raises(InputError, match=r"10.* is available\. Train on it with jobs/train_fm"):
        read_libsvm(tmp_path / name)


def test_read_libsvm_accepts_empty_file_and_rejects_directory(tmp_path):
    (tmp_path / "rows").touch()
    assert len(read_libsvm(tmp_path / "rows")) == 0
    with pytest.raises(InputError, match="one complete file"):
        read_libsvm(tmp_path)
