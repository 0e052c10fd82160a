"""JSON, Parquet, ORC, Matrix Market, Netflix Prize, libsvm and libffm."""

import io
import json
from datetime import date
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import orc, parquet
from scipy.io import mmwrite
from scipy.sparse import coo_matrix
from sklearn.datasets import dump_svmlight_file

from sparkfm import InputError, readers
from sparkfm.readers import ColumnType, Role, files
from tests.readers.support import ROLES, ROWS, read_result, read_rows, to_tuples, write_input

OBJECTS = [dict(zip(("user", "item", "score"), row, strict=True)) for row in ROWS]
SPARSE_ROLES = {
    "label": Role(ColumnType.NUMBER, "--label-col", "label"),
    "features": Role(ColumnType.FEATURE, "--features-col", "features"),
}


def format_json_lines(objects):
    return "".join(json.dumps(entry) + "\n" for entry in objects)


@pytest.mark.parametrize(
    "content",
    [
        format_json_lines(OBJECTS),
        "\ufeff" + json.dumps(OBJECTS, indent=2),
        format_json_lines(o | {"more": {"Size": 1} if i % 2 else {"size": "a"}} for i, o in enumerate(OBJECTS)),
    ],
    ids=["lines", "array", "conflicting unused keys"],
)
def test_json_gives_clean_rows(tmp_path, content):
    assert read_rows(write_input(tmp_path, content)) == ROWS


def test_json_takes_partition_columns(tmp_path):
    write_input(tmp_path, format_json_lines([{"user": 1, "rating": 2}]), "item=7/part.json")
    assert read_rows(tmp_path) == [(1, 7, 2.0)]


def test_json_keeps_large_ids_strings_and_lists(tmp_path):
    users = [2**53 + 1, 2**53, 2.0]
    objects = [{"user": user, "item": "7", "rating": 1.234, "it's/a~": ["a", "b"]} for user in users]
    roles = ROLES | {"tags": Role(ColumnType.FEATURE, "--input-cols", "it's/a~")}
    found = read_rows(write_input(tmp_path, format_json_lines(objects)), roles)
    assert found == [(user, "7", 1.234, ["a", "b"]) for user in users]


@pytest.mark.parametrize("line", ['{"user": 1, "it', "[1]", '{"user": 1, "score": 2}'])
def test_json_rejects_malformed_line(tmp_path, line):
    result = read_result(write_input(tmp_path, format_json_lines(OBJECTS) + line), skip_bad_rows=True)
    assert to_tuples(result.rows) == ROWS and result.rejected["text"].to_pylist() == [line]


@pytest.mark.parametrize("write_table", [parquet.write_table, orc.write_table])
def test_columnar_files_take_partition_columns(tmp_path, write_table):
    for item, id_type in ((10, pa.int32()), (20, pa.int64()), (30, pa.float64())):
        users, _, ratings = zip(*(row for row in ROWS if row[1] == item), strict=True)
        columns = {
            "stars": ratings,
            "User.Id": pa.array(users, id_type),
            "day": [date(1970, 1, 2)] * len(users),
        }
        write_table(pa.table(columns), write_input(tmp_path, "", f"item={item}/part"))
    found = read_rows(tmp_path, ROLES | {"time": Role(ColumnType.TIME, "--time-col", "day")})
    assert sorted(found) == [(*row, 86400) for row in ROWS]


def test_parquet_rejects_rounded_ids_and_truncation(tmp_path):
    path = tmp_path / "ratings"
    parquet.write_table(pa.table({"user": [1.0, 2.0**56, 1.5], "item": ["a"] * 3, "rating": [1, 2, 3]}), path)
    result = read_result(path, skip_bad_rows=True)
    assert to_tuples(result.rows) == [(1, "a", 1.0)] and len(result.rejected) == 2
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="truncated"):
        read_rows(path)


def test_open_source_leaves_delta_and_remote_paths_to_spark(tmp_path):
    write_input(tmp_path, "{}", "_delta_log/0.json")
    assert readers.open_source(str(tmp_path), []) is readers.open_source("shop.ratings", []) is None


def test_matrix_market_matches_scipy_writer(tmp_path):
    users, items, ratings = map(np.array, zip(*ROWS, strict=True))
    mmwrite(path := tmp_path / "ratings.mtx", coo_matrix((ratings, (users - 1, items - 1))))
    assert read_rows(path) == ROWS
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="announces 5 entries, but it has 4"):
        read_rows(path)
    path.write_text(path.read_text().replace("general", "symmetric"))
    with pytest.raises(InputError, match="symmetric"):
        read_rows(path)


@given(
    st.lists(st.lists(st.tuples(st.integers(1, 10**7), st.integers(1, 5)) | st.sampled_from(["7,2", ",,", "x"]))),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 100),
)
def test_netflix_rows_belong_to_item_above(tmp_path_factory, blocks, line_break, block_bytes):
    lines, expected, malformed = [], [], []
    for item, entries in enumerate([[(1, 1)] * 200, *blocks], 1):
        lines += [f"{item}:", *(e if isinstance(e, str) else f"{e[0]},{e[1]},2005-01-11" for e in entries)]
        expected += [(entry[0], item, entry[1]) for entry in entries if not isinstance(entry, str)]
        malformed += [entry for entry in entries if isinstance(entry, str)]
    with patch.object(files, "BLOCK_BYTES", block_bytes):
        result = read_result(write_input(tmp_path_factory.mktemp("in"), line_break.join(lines)), skip_bad_rows=True)
    assert to_tuples(result.rows) == expected and sorted(result.rejected["text"].to_pylist()) == sorted(malformed)


def read_sparse(directory, lines, **options):
    return read_result(write_input(directory, "\n".join(lines)), SPARSE_ROLES, **options)


@given(st.integers(0, 1000), st.integers(0, 1))
def test_libsvm_matches_scikit_learn_writer(tmp_path_factory, seed, base):
    rng, file = np.random.default_rng(seed), io.BytesIO()
    matrix = rng.normal(size=(8, 5)) * 10.0 ** rng.integers(-30, 30, (8, 5)) * (rng.random((8, 5)) < 0.4)
    labels, found = rng.normal(size=8), np.zeros((8, 5))
    dump_svmlight_file(matrix, labels, file, zero_based=not base, comment="a:b", query_id=np.arange(8))
    rows = read_sparse(tmp_path_factory.mktemp("input"), [file.getvalue().decode()], index_base=base).rows
    for values, features in zip(found, rows["features"].to_pylist(), strict=True):
        values[features["indices"]] = features["values"]
    np.testing.assert_allclose(found, matrix)
    np.testing.assert_allclose(rows["label"].to_numpy(), labels)


@given(st.floats(-1e300, 1e300), st.integers(0, 25))
def test_libsvm_numbers_equal_python_floats(tmp_path_factory, number, digits):
    texts = [f"{number:.{digits}{form}}" for form in "efG"]
    found = read_sparse(tmp_path_factory.mktemp("input"), texts, format="libsvm").rows["label"].to_numpy()
    np.testing.assert_allclose(found, list(map(float, texts)), rtol=1e-15, atol=1e-290)


def test_libsvm_index_base_ignores_malformed_rows(tmp_path):
    for last, base in (("1 0:1 3:nan", 1), ("1 0:1 3:1", 0)):
        assert read_sparse(tmp_path, ["0 1:1 10:1", last], skip_bad_rows=True).report.index_base == base
    result = read_sparse(tmp_path, ["1", "0 2:1 0:1", "1 1:1"], index_base=1, skip_bad_rows=True)
    assert result.rejected["text"].to_pylist() == ["0 2:1 0:1"]


def test_libsvm_takes_unsorted_indices_signs_tabs_and_comments(tmp_path):
    rows = read_sparse(tmp_path, ["\ufeff+1 1000000000:+.5\t3:2e+1  # why ", "", "# nothing", "-1"]).rows
    assert to_tuples(rows) == [
        (1, {"indices": [2, 999_999_999], "values": [20, 0.5]}),
        (-1, {"indices": [], "values": []}),
    ]


def test_libffm_keeps_numeric_values(tmp_path):
    rows = read_sparse(tmp_path, ["1 0:1:1 1:10:0.94", "0 0:2:1 1:10:-1.5"]).rows
    assert rows["features"][1].as_py() == {"indices": [1, 9], "values": [1, -1.5]}


@pytest.mark.parametrize(
    "line",
    [
        *(
            "1 qid:",
            "1 qid3:1",
            "1 :1",
            "1 3:1e",
            "1 3:.",
            "1 3:1,5",
            f"1 {10**19}:1",
            "1 3:",
            "3:1",
            "1 a:1",
        ),
        *("1 -3:1", "1 3:nan", "1 3:1e999", "1 3:1 2:1 3:1", "1 1:2:3"),
    ],
)
def test_libsvm_malformed_row_keeps_its_text(tmp_path, line):
    result = read_sparse(tmp_path, ["1 3:1", line, "0 3:1"], skip_bad_rows=True)
    assert len(result.rows) == 2 and result.rejected["text"].to_pylist() == [line]


@given(st.lists(st.text("0123456789" + " :" * 4 + ".-e", min_size=1).map("1".__add__)), st.booleans())
def test_sparse_lines_are_used_or_rejected(tmp_path_factory, lines, is_libffm):
    options = {"format": "libffm" if is_libffm else "libsvm", "skip_bad_rows": True}
    result = read_sparse(tmp_path_factory.mktemp("input"), ["1", *lines], **options)
    assert len(result.rows) + len(result.rejected) == len(lines) + 1


@pytest.mark.parametrize("format_objects", [format_json_lines, json.dumps])
def test_json_reports_key_after_sample(tmp_path, format_objects):
    path = write_input(
        tmp_path, format_objects([{"label": 1, "features": 2, "id": 3}] * 2000 + [{"label": 0, "age": 3}])
    )
    assert "first objects lack them: 'age'" in read_result(path, SPARSE_ROLES).report.description
    with pytest.raises(InputError, match="later objects also have 'age'"):
        read_result(path, SPARSE_ROLES | {"id": Role(ColumnType.FEATURE, "--input-cols", "id")})
