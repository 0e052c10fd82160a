"""Files and tables as typed columns, in this process or in Spark tasks. Only `readers.spark` imports PySpark.

    roles = {"user": Role(ColumnType.ID, "--user-col", flag_value, COLUMN_ALIASES["user"], position=0), ...}
    source = open_source(path, get_known_names(roles), ReadOptions(skip_bad_rows=True))
    result = read_table(source, assign_roles(source, roles))

1. `open_source` lists the files, and detects each one's format, dialect and header from its first bytes. For what
   only Spark can open it returns None: use `spark.open_spark_source` and `spark.read_frame`.
2. `assign_roles` selects a column for each role: by its flag, its aliases, or without a header its position.
   Add a `ColumnSpec` for each further column. libsvm and libffm text has the columns `label` and `features`.
3. `read_table` returns `rows`, `rejected` and a `report`. Rejected rows raise an InputError unless
   `skip_bad_rows` is set, and an input without a valid row always does.

A `Layout` parses blocks of bytes into untyped columns, and a `Converter` types a column and counts what it
observes. `pipeline.run_passes` converts with the decisions that the first rows suggest (integer ids, decimal
mark, day before month), adds up the counts of all blocks, and reads again only if they change a decision.
"""

from sparkfm.readers.driver import TableResult, read_table
from sparkfm.readers.options import FORMATS, ReadOptions
from sparkfm.readers.pipeline import ReadReport
from sparkfm.readers.roles import (
    COLUMN_ALIASES,
    ColumnSpec,
    ColumnType,
    Role,
    assign_roles,
    find_name,
    get_known_names,
)
from sparkfm.readers.source import Source, open_source
from sparkfm.readers.timestamps import TimeArgument

__all__ = [
    "COLUMN_ALIASES",
    "FORMATS",
    "ColumnSpec",
    "ColumnType",
    "ReadOptions",
    "ReadReport",
    "Role",
    "Source",
    "TableResult",
    "TimeArgument",
    "assign_roles",
    "find_name",
    "get_known_names",
    "open_source",
    "read_table",
]
