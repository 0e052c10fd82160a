"""Delimited files as people save them give the rows of the clean file, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm import InputError, readers
from sparkfm.readers import ColumnType, Role, files, source
from tests.readers.support import (
    PAIR_ROLES,
    ROLES,
    ROWS,
    format_csv,
    read_result,
    read_rows,
    to_tuples,
    write_input,
)

LIST_ROLES = {"item": replace(ROLES["item"], position=0)}
INDEXED_ROWS = [(index, *row) for index, row in enumerate(ROWS)]


def compress_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    "clean": format_csv(),
    "tabs without a header": format_csv("\t", None),
    "semicolons and decimal commas": format_csv(";", cell=lambda value: str(value).replace(".", ",")),
    "bars": format_csv("|"),
    "ids with a point": format_csv(rows=[(float(u), float(i), r) for u, i, r in ROWS]),
    "double colons": format_csv("::", None),
    "aligned with blanks": format_csv(" ", None, cell=lambda value: f"{value:>6}"),
    "another case and order": format_csv(header=("RATING", "User ID", "item_id"), rows=[(r, u, i) for u, i, r in ROWS]),
    "byte-order mark and CRLF": "\ufeff" + format_csv(end="\r\n"),
    "byte-order mark without a header": "\ufeff" + format_csv(header=None, end="\r"),
    "empty rows and comments": "# made, by, hand\n\n" + format_csv(end="\n,,\n \n") + "# 9,9,9\n#end\n",
    "titles": "Ratings export,,\nMarch, 2024\n\n" + format_csv(),
    "a title and no header": "Ratings export\n" + format_csv(header=None),
    "separator line": "sep=;\n" + format_csv(";"),
    "quoted, with blanks": format_csv(", ", cell=lambda value: f'"{value}"'),
    "single quotes": format_csv(cell=lambda value: f"'{value}'"),
    "header that starts with a hash": format_csv(header=("#", "user", "item", "rating"), rows=INDEXED_ROWS),
    "header in a comment": "# Network\n# " + format_csv(" "),
    "comment with column names": "# ratings by user, item, score\n" + format_csv(header=None),
    "concatenated byte-order marks": format_csv(rows=ROWS[:2]) + "\ufeff" + format_csv(header=None, rows=ROWS[2:]),
    "list in a column": format_csv(
        "|", ("user", "item", "rating", "tags"), rows=[(*row, "a,b,c,d,e,f") for row in ROWS]
    ),
    "wide rows": format_csv(
        header=("user", "item", "rating", *(f"x{i}" for i in range(4000))),
        rows=[(*row, *["0.123456"] * 4000) for row in ROWS],
    ),
    "percent comments": "% bip weighted\n% 5 4 3\n" + format_csv(" ", None),
    "unnamed index": format_csv(header=("", "user", "item", "rating"), rows=INDEXED_ROWS),
    "R row names": format_csv(rows=INDEXED_ROWS),
    "R row names of a subset": format_csv(
        " ", ('"user"', '"item"', '"rating"'), rows=[(f'"{9 - index}"', *row) for index, *row in INDEXED_ROWS]
    ),
    "comment that names some columns": "# user item\n" + format_csv(" ", None),
    "trailing separators": format_csv(rows=[(*row, "") for row in ROWS]),
    "repeated header": format_csv(rows=ROWS[:2]) + format_csv(header=("UserID", "MovieID", "Rating"), rows=ROWS[2:]),
    "line breaks in quotes": format_csv(
        header=("user", "item", "text", "rating"),
        rows=[(u, i, '"One,\n# two ""2""\n"', r) for u, i, r in ROWS],
    ),
    "gzip": gzip.compress(format_csv().encode()),
    "bz2": bz2.compress(format_csv().encode()),
    "xz": lzma.compress(format_csv().encode()),
    "zip": compress_zip({"data/r.csv": format_csv(), "__MACOSX/data/._r.csv": "resource fork"}),
}


@pytest.mark.parametrize("block_bytes", [29, 2**20])
@pytest.mark.parametrize("form", FORMS)
def test_read_table_gives_clean_rows(tmp_path, monkeypatch, form, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    assert read_rows(write_input(tmp_path, FORMS[form], "my [1] ratings.txt")) == ROWS


def test_parts_are_read_by_their_own_headers(tmp_path):
    write_input(tmp_path, gzip.compress(format_csv(rows=ROWS[:3]).encode()), "part-0.csv.gz")
    swapped = format_csv(";", ("MovieID", "UserID", "Rating"), rows=[(i, u, r) for u, i, r in ROWS[3:]])
    write_input(tmp_path, swapped, "part-feb/1.csv")
    write_input(tmp_path, format_csv(rows=[]), "part-feb/2.csv")
    write_input(tmp_path, "{}", "_SUCCESS")
    write_input(tmp_path, format_csv(), "_x.csv")
    assert read_rows(tmp_path, skip_bad_rows=True) == read_rows(f"file://{tmp_path}/part-{{0*,feb}}") == ROWS
    assert f"hidden files ignored: 1, such as {tmp_path}/_x.csv" in read_result(tmp_path).report.description
    write_input(tmp_path, "1,2,3\n", "part-z.csv")
    with pytest.raises(InputError, match=r"part-z\.csv has no header"):
        read_rows(tmp_path)


def test_data_names_include_column_that_first_part_lacks(tmp_path):
    write_input(tmp_path, format_csv(rows=ROWS[:2]), "a.csv")
    rows = [(*row, 9) for row in ROWS[2:]]
    write_input(tmp_path, format_csv(header=("UserID", "MovieID", "Rating", "price"), rows=rows), "b.csv")
    assert readers.open_source(str(tmp_path), ["rating"]).data_names == ["userId", "movieId", "rating", "price"]
    assert read_rows(tmp_path) == ROWS


def test_part_without_header_takes_names_of_others(tmp_path):
    rows = [(r, u, i) for u, i, r in ROWS]
    write_input(tmp_path, format_csv(header=("rating", "user", "item"), rows=rows[:1]), "xaa")
    write_input(tmp_path, format_csv(header=None, rows=rows[1:]), "xab")
    assert read_rows(tmp_path) == ROWS


@pytest.mark.parametrize("header", ["", "Item ID\n"])
@pytest.mark.parametrize("ids", [["B00X", "0155061224"], ["Toy Story", "Heat, The", "#1 Fan", "Up"], [3, 4]])
def test_list_of_ids_is_one_column(tmp_path, header, ids):
    path = write_input(tmp_path, header + "\n".join(map(str, ids)))
    assert read_rows(path, LIST_ROLES, may_be_list=True) == [(value,) for value in ids]


@pytest.mark.parametrize("content", [",item\n0,5\n1,6\n", ",0\n0,5\n1,6\n", "selection\n5\n6\n"])
def test_list_of_ids_ignores_index_and_header(tmp_path, content):
    assert read_rows(write_input(tmp_path, content), LIST_ROLES, may_be_list=True) == [(5,), (6,)]


def test_list_with_name_of_another_role_is_error(tmp_path):
    with pytest.raises(InputError, match="--item-col"):
        read_rows(write_input(tmp_path, "userId\n5\n6\n"), LIST_ROLES, may_be_list=True)


def test_data_names_leave_out_unnamed_index(tmp_path):
    path = write_input(tmp_path, ",label,site\n0,0,a\n1,1,b\n")
    assert readers.open_source(str(path), ["label"]).data_names == ["label", "site"]


def test_ids_stay_as_written(tmp_path):
    rows = [("#tag", 2**63 - 1, 1.0), ("007", -1, 2.0), ("7", 5, 3.0), ('"a,""b"""', 5, 4.0)]
    assert read_rows(write_input(tmp_path, format_csv(rows=rows))) == [*rows[:3], ('a,"b"', 5, 4.0)]


@pytest.mark.parametrize("names", [['"unclosed', '"echo"', "echo", '12" mix'], ['"echo"', "echo"]])
def test_quotes_in_tsv_are_literal(tmp_path, names):
    rows = [(index, name, 1.0) for index, name in enumerate(names)]
    assert read_rows(write_input(tmp_path, format_csv("\t", None, rows=rows))) == rows


@pytest.mark.parametrize("row_count", [3, 400])
def test_backslash_escapes_are_read_within_and_after_sample(tmp_path, row_count):
    rows = [(1, "a", 2)] * row_count + [(1, r"9X\"", 4), (2, "b", 3)]
    path = write_input(tmp_path, format_csv(";", cell=lambda value: f'"{value}"', rows=rows))
    assert read_rows(path)[-2:] == [(1, '9X"', 4), (2, "b", 3)]


@pytest.mark.parametrize("position", [2, 350])
def test_unclosed_quote_encloses_no_rows(tmp_path, position):
    rows = [(index, 1, 2.0, '"oops' if index == position else "fine") for index in range(400)]
    path = write_input(tmp_path, format_csv(header=("user", "item", "rating", "note"), rows=rows))
    result = read_result(path, skip_bad_rows=True)
    assert len(result.rows) == 399 and result.rejected["text"].to_pylist() == [f'{position},1,2.0,"oops']


@pytest.mark.parametrize(
    "line",
    [
        *(
            b"5,6",
            b"5,6,3,5",
            b"5,6,good",
            b"5,,3",
            b"5,6,NaN",
            b"5,6,N",
            b"5,6,5d",
            b"5,6,1e999",
            b"word,6,",
        ),
        *(b"NULL,6,3", b"#N/A,6,3", b"#9,9,9", b"caf\xe9,6,3", b'5,6,"1,234"', b"9.78031E+12,6,3"),
        b"72057594037927936.0,6,3",
    ],
)
def test_malformed_row_is_shown_or_rejected(tmp_path, line):
    content = format_csv(rows=ROWS[:2]).encode() + line + b"\n" + format_csv(header=None, rows=ROWS[2:]).encode()
    path, text = write_input(tmp_path, content), line.decode(errors="replace")
    with pytest.raises(InputError, match=r"1 row is malformed\. In .*ratings\.csv") as raised:
        read_rows(path)
    assert text in str(raised.value)
    result = read_result(path, skip_bad_rows=True)
    assert to_tuples(result.rows) == ROWS and result.rejected["text"].to_pylist() == [text]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no rows"),
        ("user,item,rating\n", "holds no rows"),
        (format_csv().encode("utf-16"), "not UTF-8.*--encoding"),
        (format_csv(rows=[(1, "Nº", 2)]).encode("latin-1"), "not UTF-8.*--encoding"),
        (format_csv(header=("a", "b", "c")), "Set --user-col to one of: a, b, c"),
        (format_csv(rows=[(*row, 964982703) for row in ROWS]), "3 names .*4 fields"),
        (format_csv(rows=[(user, 5, 3.5, 964982703) for user in (9, 2, 7)]), "3 names .*4 fields"),
        ("1,2\n" + format_csv(header=None), "does not have the 3 fields"),
        ('1,"Game 1",play,4.5\n2,"Game 2",play,1.5\n', "--rating-col"),
        ("user,item,rating\nu1,i1,3\nu2,i1,4\nTotal,all,7\n", "'Total,all,7' is a total"),
        (format_csv() + "movieId,userId,rating\n1,2,3\n", "second header"),
        ("user,User,item,item,rating\n1,2,3,4,5\n", "2 columns called 'item'"),
        (gzip.compress(format_csv().encode())[:-12], "truncated"),
        (compress_zip({"r.csv": format_csv()})[:-30], "truncated"),
        (compress_zip({"[Content_Types].xml": "<x/>"}), "Save it as CSV"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_unreadable_file_names_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(write_input(tmp_path, content))


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16"])
def test_encoding_option_decodes_text(tmp_path, encoding):
    rows = [(1, "Казань", 2.0), (2, "Москва", 3.0)]
    assert read_rows(write_input(tmp_path, format_csv(rows=rows).encode(encoding)), encoding=encoding) == rows


def test_unknown_header_above_text_is_never_a_row(tmp_path):
    path = write_input(tmp_path, "listener,track\nu1,t1\nu2,t1\nu2,t2\nu3,t3\n")
    with pytest.raises(InputError, match="one of: listener, track"):
        read_rows(path, PAIR_ROLES)
    path = write_input(tmp_path, "listener,track\nann,help\nbob,help\n")
    with pytest.raises(InputError, match="--header"):
        read_rows(path, PAIR_ROLES)
    assert len(read_rows(path, PAIR_ROLES, header=False)) == 3
    assert len(read_rows(write_input(tmp_path, "ann,help\nbob,help\n"), PAIR_ROLES)) == 2


def test_assign_roles_uses_no_column_twice(tmp_path):
    path = write_input(tmp_path, "1\t1\t1700000000\n1\t3\t1700003600\n")
    time = {"time": Role(ColumnType.TIME, "--time-col", "_c2")}
    optional = {"rating": replace(ROLES["rating"], is_optional=True)}
    assert read_result(path, ROLES | optional | time).rows.column_names == ["user", "item", "time"]
    with pytest.raises(InputError, match="--rating-col"):
        read_rows(path, ROLES | time)


def test_line_break_in_quotes_is_read_after_sample(tmp_path):
    rows = [(index, '"one, two,\nthree\n"' if index == 350 else "fine", 1, 2.0) for index in range(400)]
    assert (
        len(read_rows(write_input(tmp_path, format_csv(header=("user", "note", "item", "rating"), rows=rows)))) == 400
    )


def test_description_names_dialect_and_roles(tmp_path):
    path = write_input(tmp_path, format_csv(";") + "# note\n1;2\n")
    assert read_result(path, skip_bad_rows=True).report.description == (
        f"read 5 rows from {path}: csv, separator ';', quote '\"', header on line 1; "
        "user='userId', item='movieId', rating='rating'; malformed rows: 1; comment or header lines: 1"
    )


@given(
    st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.text("ab ,;\"\n'é"), st.booleans()), min_size=1),
    st.sampled_from(",;|"),
    st.integers(1, 200),
)
def test_rows_of_csv_writer_are_used_or_rejected(tmp_path_factory, records, separator, block_bytes):
    rows = [(user, note, 7, 2.5 if is_valid else "bad") for user, note, is_valid in [(0, "", True), *records]]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("user", "note", "item", "rating"), *rows])
    path = write_input(tmp_path_factory.mktemp("input"), buffer.getvalue())
    with patch.object(files, "BLOCK_BYTES", block_bytes):
        result = read_result(path, skip_bad_rows=True)
    assert to_tuples(result.rows) == [(user, 7, 2.5) for user, _, _, rating in rows if rating != "bad"]
    assert len(result.rows) + len(result.rejected) == len(rows)


@given(
    st.sampled_from(["", "user,item,rating\n", "1:\n", "1 2:3\n", '{"user": 1, "item": 2, "rating": 3}\n']),
    st.lists(st.sampled_from([*(bytes([byte]) for byte in b'01a,;:\t "\\#%.-\n\r\0\xff{['), b"\n1,2,3\n"])),
)
def test_arbitrary_bytes_give_rows_or_input_error(tmp_path_factory, start, pieces):
    path = write_input(tmp_path_factory.mktemp("input"), start.encode() + b"".join(pieces))
    try:
        result = read_result(path, skip_bad_rows=True)
    except InputError as error:
        assert "ratings.csv" in str(error)
    else:
        assert len(result.rows) == result.report.row_count > 0


def test_late_value_changes_decision_for_all_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 64)
    monkeypatch.setattr(source, "SAMPLE_BYTES", 128)
    rows = [(index, 1, "1.500") for index in range(100)] + [("007", 2, "2.000,5")]
    found = read_rows(write_input(tmp_path, format_csv("\t", rows=rows)))
    assert (found[0], found[-1]) == (("0", 1, 1500.0), ("007", 2, 2000.5))


def test_readers_import_no_heavy_module():
    code = "import sys, sparkfm.readers; print({'pyspark', 'numba', 'duckdb', 'pandas'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("start", [881250949, 1700000000000, 20240301])
def test_assign_roles_rejects_times_as_optional_counts(tmp_path, start):
    roles = ROLES | {"rating": replace(ROLES["rating"], is_optional=True)}
    assert read_rows(write_input(tmp_path, format_csv(header=None)), roles) == ROWS
    path = write_input(tmp_path, format_csv(header=None, rows=[(index, 7, start + index) for index in range(5)]))
    with pytest.raises(InputError, match="--time-col _c2"):
        read_rows(path, roles)
    result = read_result(path, roles | {"time": Role(ColumnType.TIME, "--time-col", "_c2")})
    assert result.rows.column_names == ["user", "item", "time"]
    assert read_rows(path, roles | {"rating": replace(roles["rating"], flag_value="_c2")})[0] == (0, 7, start)


@pytest.mark.parametrize("header", [("user", "item", "rating"), None])
def test_read_table_keeps_rows_whose_text_id_starts_with_hash(tmp_path, header):
    rows = [("# 1 fan", 1, 2.0), ("ann", 2, 3.0), ("bob", 2, 1.0), ("# tag", 3, 4.0), ("cy", 1, 5.0)]
    path = write_input(tmp_path, "# made, by, hand\n" + format_csv(header=header, rows=rows) + "# end\n# padded,,\n")
    result = read_result(path)
    assert read_rows(path) == rows and result.report.skipped_line_count == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('1,2,"a\n', True),
        ('1,2,"a""\nb\n', True),
        ('1,2,"a\nb"\n', False),
        ('1,2,12" mix\n', False),
        ('1,2,"a\n' + "1,2,3\n" * 3, False),
    ],
)
def test_has_open_quote_ignores_closed_literal_and_rejected_quotes(tmp_path, text, expected):
    layout = readers.open_source(str(write_input(tmp_path, format_csv())), []).layout
    assert layout.has_open_quote(text.encode()) is expected


@pytest.mark.parametrize("header", ["item,rating\n", ""], ids=["header", "no header"])
def test_partition_directories_add_columns(tmp_path, header):
    write_input(tmp_path, f"{header}10,3.5\n20,4\n", "day=1/user=007/part-0.csv")
    write_input(tmp_path, f"{header}10,1\n30,2\n", "day=1/user=a%20b/part-0.csv")
    assert read_rows(tmp_path) == [("007", 10, 3.5), ("007", 20, 4), ("a b", 10, 1), ("a b", 30, 2)]


def test_column_in_file_takes_precedence_over_partition_directory(tmp_path):
    write_input(tmp_path, "uid,item,rating\n1,10,3.5\n", "user=5/Rating=1/part-0.csv")
    assert read_rows(tmp_path) == [(1, 10, 3.5)]
