"""A pandas or Arrow table with the column names and types of a DataFrame, so that the same validation applies."""

from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType

from sparkfm.data.arrow import as_arrow, build_conversion_error, get_column_by_index, get_column_names


def is_local_table(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch)


class LocalFrame:
    """Converts columns on demand, so unused columns may have any type."""

    def __init__(self, data: pd.DataFrame | pa.Table) -> None:
        self._data, self.row_count, self.columns = data, len(data), get_column_names(data)
        self._converted: dict[str, pa.ChunkedArray] = {}

    def get_values(self, name: str) -> pa.ChunkedArray:
        if name not in self._converted:
            column = get_column_by_index(self._data, self.columns.index(name))
            values = as_arrow(name, column)
            has_nulls = isinstance(column, pd.Series) and column.dtype == float and values.null_count
            if has_nulls and not (column.abs() >= 2**53).any():  # A cast would conceal the loss of precision.
                with suppress(pa.ArrowInvalid):  # pandas reads integers with a null as floats.
                    values = values.cast(pa.int64())
            self._converted[name] = values
        return self._converted[name]

    def get_type(self, name: str) -> DataType:
        arrow_type = self.get_values(name).type
        try:
            return from_arrow_type(arrow_type)
        except TypeError as error:
            raise build_conversion_error(name, f"its type is {arrow_type}") from error
