from sparkfm import readers
from sparkfm.readers import COLUMN_ALIASES, ColumnSpec, ColumnType, ReadOptions, Role

ROWS = [(1, 10, 3.5), (1, 20, 4.0), (2, 10, -0.5), (3, 30, 2.0), (40, 20, 1.25)]
ROLES = {
    "user": Role(ColumnType.ID, "--user-col", None, COLUMN_ALIASES["user"], 0),
    "item": Role(ColumnType.ID, "--item-col", None, COLUMN_ALIASES["item"], 1),
    "rating": Role(ColumnType.NUMBER, "--rating-col", None, COLUMN_ALIASES["rating"], 2),
}
PAIR_ROLES = {key: ROLES[key] for key in ("user", "item")}


def format_csv(separator=",", header=("userId", "movieId", "rating"), cell=str, end="\n", rows=ROWS):
    return "".join(separator.join(map(cell, row)) + end for row in [*([header] if header else []), *rows])


def write_input(directory, content, name="ratings.csv"):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_result(path, roles=ROLES, may_be_list=False, **options):
    source = readers.open_source(str(path), readers.get_known_names(roles), ReadOptions(**options), may_be_list)
    return readers.read_table(source, readers.assign_roles(source, roles))


def to_tuples(table):
    return list(zip(*table.to_pydict().values(), strict=True))


def read_rows(path, roles=ROLES, **options):
    return to_tuples(read_result(path, roles, **options).rows)


def read_column(directory, values, column_type, **options):
    """Write `values` as a quoted column of a file, and return the result for that column."""
    options = {"separator": ",", "header": True, "quote": '"'} | options
    rows = [(index, f'"{value}"') for index, value in enumerate(values)]
    path = write_input(directory, format_csv(options["separator"], ("row", "value"), rows=rows))
    source = readers.open_source(str(path), [], ReadOptions(**options))
    return readers.read_table(source, {"value": ColumnSpec("value", column_type)})


def read_values(directory, values, column_type, **options):
    return read_column(directory, values, column_type, **options).rows["value"].to_pylist()
