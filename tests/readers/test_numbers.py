import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm import InputError
from sparkfm.readers import ColumnType
from sparkfm.readers.ids import IdConverter
from sparkfm.readers.numbers import FeatureConverter, NumberConverter
from sparkfm.readers.timestamps import TimeConverter
from tests.readers.support import read_column, read_values


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["3,380", "845", "2,612"], {}, [3380, 845, 2612]),
        (["1,234", "1,234.5"], {}, [1234, 1234.5]),
        (["1,234", "3,7"], {"separator": ";"}, [1.234, 3.7]),
        (["1.234", "1.234.567"], {"separator": ";"}, [1234, 1234567]),
        (["1.234", "87"], {"separator": ";", "decimal": ","}, [1234, 87]),
        (["1.234", "87"], {"separator": ";", "decimal": "."}, [1.234, 87]),
        (["1.234", "87"], {}, [1.234, 87]),
        (["$1,234.50", "($2.25)", "3.5-", "-$4", "50%"], {}, [1234.5, -2.25, -3.5, -4, 0.5]),
        (["1 234,5", "\u22123", "+1e2", ".5"], {}, [1234.5, -3, 100, 0.5]),
    ],
)
@pytest.mark.parametrize("column_type", [ColumnType.NUMBER, ColumnType.FEATURE])
def test_column_decides_decimal_mark(tmp_path, values, options, expected, column_type):
    assert read_values(tmp_path, values, column_type, **options) == expected


@pytest.mark.parametrize(("values", "separator"), [(["1.234", "87"], ";"), (["3,500", "4,000"], ",")])
def test_ambiguous_decimal_mark_is_error(tmp_path, values, separator):
    with pytest.raises(InputError, match=f"'{values[0]}' may have.*--decimal"):
        read_values(tmp_path, values, ColumnType.FEATURE, separator=separator, skip_bad_rows=True)


@pytest.mark.parametrize(
    ("values", "column_type", "expected"),
    [
        (["1", "", "NA", "2.0"], ColumnType.FEATURE, [1, None, None, 2]),
        (["1", "2.5"], ColumnType.FEATURE, [1.0, 2.5]),
        (["1", "a", "NA"], ColumnType.FEATURE, ["1", "a", "NA"]),
        (["True", "False"], ColumnType.FEATURE, ["True", "False"]),
        ([2**53 + 1, 1], ColumnType.FEATURE, [str(2**53 + 1), "1"]),
        (["True", "0"], ColumnType.NUMBER, [1.0, 0.0]),
        (["null", "-1"], ColumnType.OPTIONAL_NUMBER, [None, -1.0]),
        (["TRUE", "0", "yes"], ColumnType.BOOLEAN, [True, False, True]),
        (["NULL", "ann", "7.0"], ColumnType.ID, ["NULL", "ann", "7.0"]),
        (["1e+05", "99999"], ColumnType.ID, [100000, 99999]),
        (["964,982,703"], ColumnType.TIME, [964982703.0]),
        (["#1", "#2"], ColumnType.ID, ["#1", "#2"]),
        (["0x1F", "31"], ColumnType.ID, ["0x1F", "31"]),
        ([2**63, 1], ColumnType.ID, [str(2**63), "1"]),
        (["7.0", "8"], ColumnType.STRING_ID, ["7", "8"]),
        (["7.0", "008"], ColumnType.INTEGER_ID, [7, 8]),
    ],
)
def test_column_type_follows_values(tmp_path, values, column_type, expected):
    found = read_values(tmp_path, values, column_type)
    assert found == expected and list(map(type, found)) == list(map(type, expected))


def test_mixed_currencies_are_error(tmp_path):
    with pytest.raises(InputError, match="different currencies"):
        read_values(tmp_path, ["$5", "5 €"], ColumnType.FEATURE)


def test_typing_error_does_not_turn_numbers_into_categories(tmp_path):
    result = read_column(tmp_path, [*range(40), "1O"], ColumnType.FEATURE, skip_bad_rows=True)
    assert result.rows["value"].to_pylist() == list(range(40))
    assert "--categorical-cols" in result.rejected["problem"][0].as_py()


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_equal_python_formatting(tmp_path_factory, cents, marks):
    texts = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    found = read_values(tmp_path_factory.mktemp("input"), texts, ColumnType.FEATURE, separator=";")
    assert found == [value / 100 for value in cents]


@pytest.mark.parametrize("converter", [IdConverter(), FeatureConverter(NumberConverter(True)), TimeConverter()])
@given(st.lists(st.text("0123456789" * 2 + "+-.,eE #:/TZ", max_size=22) | st.none()))
def test_converter_treats_each_value_as_it_would_alone(converter, values):
    def convert_values(texts):
        result = converter.convert_values(pa.array(texts, pa.string()))
        problems = result.problems.values()
        return ["rejected" if any(m[i] for m in problems) else v for i, v in enumerate(result.values.to_pylist())]

    converter = TimeConverter(has_numbers=True) if isinstance(converter, TimeConverter) else converter
    assert convert_values(values) == [convert_values([value])[0] for value in values]


@pytest.mark.parametrize("marker", ["?", "-", "--", "."])
def test_feature_with_missing_value_markers_stays_numeric(tmp_path, marker):
    assert read_values(tmp_path, ["0.5", marker, "2", marker], ColumnType.FEATURE) == [0.5, None, 2.0, None]
    assert read_values(tmp_path, ["red", marker], ColumnType.FEATURE) == ["red", marker]


@pytest.mark.parametrize("text", ["inf", "-Infinity", "#DIV/0!"])
def test_feature_with_nonfinite_values_is_error(tmp_path, text):
    with pytest.raises(InputError, match="not a finite number"):
        read_values(tmp_path, ["0.5", text, "2", text], ColumnType.FEATURE)
