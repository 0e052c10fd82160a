"""Files that are easy to misread, through whole jobs. Each has the same 20 ratings of 6 users and 5 items."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from sparkfm import serving
from sparkfm.cli.commands.train_fm import TrainFM
from sparkfm.cli.commands.train_mf import TrainMF
from tests.cli.support import run_for_metrics, run_job

RATINGS = [(u, i, (u * i) % 5 + 1) for u in range(1, 7) for i in range(1, 6) if (u + i) % 3]
HEADER = "user,item,rating\n"


def format_rows(template, rows=RATINGS):
    return "".join(template.format(n=n, user=u, item=i, rating=r) + "\n" for n, (u, i, r) in enumerate(rows))


def write_file(directory, content, name="input.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def count_ratings(tmp_path, path, **flags):
    metrics = run_for_metrics(TrainMF, tmp_path / "out", input=path, max_iter=1, **flags)
    return metrics["trainRows"], metrics["users"], metrics["items"]


PLAIN = format_rows("{user},{item},{rating}")
READABLE = {
    "header that starts with a hash": "#," + HEADER + format_rows("{n},{user},{item},{rating}"),
    "ids that start with a hash": HEADER + format_rows("#{user},{item},{rating}"),
    "matrix market": "%%MatrixMarket matrix coordinate integer general\n%\n6 5 20\n" + PLAIN.replace(",", " "),
    "line break in quotes": "user_id,business_id,text,stars\n" + format_rows('u{user},b{item},"One.\nTwo.",{rating}'),
    "backslash escapes": '"User-ID";"ISBN";"Book-Rating"\n' + format_rows('"{user}";"a\\"{item}";"{rating}"'),
    "literal quotes in tsv": format_rows("u{user}\t{item}\t{rating}")
    .replace("\t1\t", '\t"unclosed\t')
    .replace("\t2\t", '\t"echo"\t')
    .replace("\t3\t", "\techo\t"),
    "json keys that differ in case": "".join(
        json.dumps({"user_id": u, "asin": i, "rating": r, "details": {["Weight", "weight"][u % 2]: "1"}}) + "\n"
        for u, i, r in RATINGS
    ),
    "json ids above 2^53 beside a float": "".join(
        json.dumps({"user": 2.0 if u == 2 else 2**56 + u, "item": i, "rating": r}) + "\n" for u, i, r in RATINGS
    ),
    "netflix": "".join(
        f"{item}:\n" + format_rows("{user},{rating},2005-01-11", [row for row in RATINGS if row[1] == item])
        for item in range(1, 6)
    ),
}
REJECTED = {
    "total row": (HEADER + format_rows("u{user},i{item},{rating}") + "Total,all,61\n", "is a total"),
    "some ids with a hash": (HEADER + PLAIN.replace("\n1,", "\n#1,"), "malformed"),
    "unknown header above text": ("who,what\n" + format_rows("u{user},i{item}"), "--user-col to one of: who, what"),
    "latin-1": ((HEADER + PLAIN + "1,caf\xe9,3\n").encode("latin-1"), "--encoding"),
    "text in third column": (format_rows('{user},"Game {item}",play,{rating}.5,0'), "--rating-col"),
    "ids in scientific notation": (HEADER + PLAIN + "1,9.78031E+12,3\n", "digits were lost"),
    "ambiguous decimal mark": ("user;item;rating\n" + PLAIN.replace(",", ";") + "9;9;1.234\n", "--decimal"),
}


@pytest.mark.parametrize("name", READABLE)
def test_train_mf_reads_layout(tmp_path, name):
    assert count_ratings(tmp_path, write_file(tmp_path, READABLE[name])) == (20, 6, 5)


@pytest.mark.parametrize("name", REJECTED)
def test_train_mf_names_cause_of_rejection(tmp_path, capsys, name):
    content, message = REJECTED[name]
    flags = {"implicit_prefs": name == "unknown header above text"}
    assert run_job(TrainMF, input=write_file(tmp_path, content), output=tmp_path / "out", **flags) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("latin-1", {"encoding": "latin-1"}, (21, 6, 6)),
        ("ambiguous decimal mark", {"decimal": "."}, (21, 7, 6)),
        ("text in third column", {"rating_col": "_c3"}, (20, 6, 5)),
        (
            "unknown header above text",
            {"header": True, "user_col": "who", "item_col": "what", "implicit_prefs": True},
            (20, 6, 5),
        ),
    ],
)
def test_train_mf_reads_rejected_file_with_flags(tmp_path, name, flags, expected):
    assert count_ratings(tmp_path, write_file(tmp_path, REJECTED[name][0]), **flags) == expected


def test_train_mf_reads_parts_by_own_header_and_logs_hidden_file(tmp_path, capsys):
    (directory := tmp_path / "parts").mkdir()
    write_file(directory, HEADER + format_rows("{user},10{item},{rating}", RATINGS[:10]), "a.csv")
    write_file(directory, "Item,User,Rating\n" + format_rows("10{item},{user},{rating}", RATINGS[10:]), "b.csv")
    write_file(directory, HEADER + "7,7,3\n", "_x.csv")
    assert count_ratings(tmp_path, directory, skip_bad_rows=True) == (20, 6, 5)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("read 20 rows")]
    assert "separator ','" in line and "item='item'" in line and "_x.csv" in line


def test_train_mf_reads_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "ratings.zip", "w") as archive:
        archive.writestr("ratings.csv", HEADER + PLAIN)
    assert count_ratings(tmp_path, tmp_path / "ratings.zip") == (20, 6, 5)


def test_train_mf_counts_each_event_once_if_third_column_is_time(tmp_path):
    for name, template, flags in (("timed", "\t17000000{n:02}", {"time_col": "_c2"}), ("plain", "", {})):
        path = write_file(tmp_path, format_rows("{user}\t{item}" + template))
        run_for_metrics(TrainMF, tmp_path / name, input=path, implicit_prefs=True, **flags)
    assert serving.load(tmp_path / "timed").recommend(1) == serving.load(tmp_path / "plain").recommend(1)


def test_train_fm_ignores_unnamed_index(tmp_path):
    sites = np.random.default_rng(0).choice(list("abcd"), 2000)
    pd.DataFrame({"label": np.arange(2000) // 1000, "site": sites}).to_csv(tmp_path / "rows.csv")
    metrics = run_for_metrics(TrainFM, tmp_path / "out", input=tmp_path / "rows.csv", holdout=0.3)
    assert metrics["auc"] == pytest.approx(0.5, abs=0.1) and metrics["params"]["inputCols"] == ["site"]


@pytest.mark.parametrize("template", ["{label} 0:{index}:1 1:10:{value}", '{label},"{amount:,}","3,7"'])
def test_train_fm_reads_libffm_values_and_grouped_digits_as_numbers(tmp_path, template):
    values = np.random.default_rng(0).normal(size=600)
    lines = [
        template.format(label=int(value > 0), index=index % 5, value=value, amount=round(2000 + 500 * value))
        for index, value in enumerate(values)
    ]
    flags = {} if ":1 " in template else {"input_cols": "_c1"}
    path = write_file(tmp_path, "\n".join(lines))
    assert run_for_metrics(TrainFM, tmp_path / "out", input=path, holdout=0.3, **flags)["auc"] > 0.95


def test_train_fm_requires_encoding_for_cp1251_categories(tmp_path, capsys):
    path = write_file(tmp_path, ("label,city\n" + "0,Москва\n1,Казань\n" * 30).encode("cp1251"))
    assert run_job(TrainFM, input=path, output=tmp_path / "out") == 2
    assert "not UTF-8 text (set --encoding" in capsys.readouterr().err
    assert run_for_metrics(TrainFM, tmp_path / "out", input=path, encoding="cp1251")["trainAuc"] == 1
