"""The engines' input columns: `user`, `item`, `rating`, and optionally `weight`, `time` and `is_validation`."""

import operator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.data.outliers import reject_outliers
from sparkfm.errors import InputError
from sparkfm.estimators.mf.input_schema import INEXACT_ID_BITS, ColumnSpec, create_id_spec
from sparkfm.spark.frames import Frame, Table, get_column, get_column_type, get_column_values, quote_identifier
from sparkfm.spark.local_frame import LocalFrame

_SECONDS_PER_DAY = 86_400


def nullify_invalid_column(spec: ColumnSpec) -> Column:
    if spec.bounds is None:
        return get_column(spec.name)
    if spec.role in SIDE_NAMES:
        return F.when(
            spec.check_values(get_column(spec.name)), F.expr(f"try_cast({quote_identifier(spec.name)} AS long)")
        )
    values = get_column(spec.name)
    if spec.data_type.typeName() == "date":
        values = F.unix_date(values) * float(_SECONDS_PER_DAY)
    elif spec.data_type.typeName() == "timestamp_ntz":  # As UTC, whatever the session's time zone.
        values = F.expr(f"timestampdiff(MICROSECOND, TIMESTAMP_NTZ'1970-01-01', {quote_identifier(spec.name)}) / 1e6")
    values = values.cast("double")
    return F.when(spec.check_values(values), values).cast("double" if spec.role == "time" else "float")


def nullify_invalid_array(spec: ColumnSpec, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if spec.bounds is None:
        return values
    is_id = spec.role in SIDE_NAMES
    if pa.types.is_temporal(values.type):
        microseconds = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
        values = pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    values = values if is_id or pa.types.is_floating(values.type) else values.cast(pa.float64(), safe=False)
    with np.errstate(invalid="ignore"):
        is_valid = spec.check_values((values.fill_null(0) if values.null_count else values).to_numpy())
    return (values if is_valid.all() else pc.if_else(is_valid, values, None)).cast(
        pa.int64() if is_id else pa.float64() if spec.role == "time" else pa.float32(), safe=False
    )


def get_id_column(frame: DataFrame, name: str, param: str, model_type: DataType | None = None) -> Column:
    """Return the ids as strings or integers, and null where they are invalid."""
    return nullify_invalid_column(create_id_spec(frame, "user", name, param, model_type))


def reject_inexact_ids(frame: DataFrame, name: str, factor_table: Table) -> None:
    """Raise if float ids are too large to be exact. Reads rows only if the model may have such ids."""
    bits = INEXACT_ID_BITS.get(get_column_type(frame, name, name).typeName())
    if bits is None or frame.isStreaming:
        return
    if isinstance(factor_table, pa.Table) and np.abs(factor_table["id"].to_numpy().astype(float)).max() < 2**bits:
        return
    ids = get_column(name)
    for (example,) in frame.select(ids).where(F.abs(F.nanvl(ids, F.lit(0))) >= 2.0**bits).take(1):
        raise InputError(
            f"Column {name!r} has floats of 2^{bits} or more, such as {example:.0f}, which have lost digits. "
            "Read the ids as integers or strings."
        )


def _build_invalid_rows_error(findings: list[str]) -> InputError:
    description = " ".join(findings) or "Some ids are null, or some ratings or weights are not finite."
    return InputError(f"{description} Drop or repair those rows.")


class Ratings:
    """Checks the schema at once. In Spark, an invalid row gets a NaN rating, so detection needs no extra pass."""

    def __init__(self, source: Frame, specs: list[ColumnSpec], implicit: bool = True) -> None:
        self._specs, self._implicit = specs, implicit
        self._source: Any = source
        self.table: Any = self._select_table() if isinstance(source, LocalFrame) else self._select_frame()

    def _select_table(self) -> pa.Table:
        source = pa.table({spec.name: get_column_values(self._source, spec.name) for spec in self._specs})
        columns = {spec.role: nullify_invalid_array(spec, source[spec.name]) for spec in self._specs}
        if findings := [
            spec.describe_invalid_rows(values.null_count, source.filter(values.is_null())[:1].to_pylist()[0])
            for spec, values in zip(self._specs, columns.values(), strict=True)
            if values.null_count
        ]:
            raise _build_invalid_rows_error(findings)
        table = pa.table(columns if "rating" in columns else columns | {"rating": np.ones(len(source), "f4")})
        return table.filter(pc.greater(table["weight"], 0)) if "weight" in columns else table

    def _select_frame(self) -> DataFrame:
        """A checkpoint's checksum depends on the order and the types of these columns."""
        columns = {spec.role: nullify_invalid_column(spec) for spec in self._specs}
        self._invalid_conditions = [column.isNull() for column in columns.values()]
        is_invalid, rating = (reduce(operator.or_, self._invalid_conditions), columns.pop("rating", F.lit(1.0)))
        for spec in self._specs[:2]:  # The placeholder for a null widens no type.
            placeholder = F.lit("") if isinstance(spec.data_type, StringType) else F.lit(0).cast("tinyint")
            columns[spec.role] = F.coalesce(columns[spec.role], placeholder)
        if "weight" in columns:
            columns["weight"] = F.when(is_invalid, 1.0).otherwise(columns["weight"]).cast("float")
        if "is_validation" in columns:
            columns["is_validation"] = F.coalesce(columns["is_validation"], F.lit(False))
        columns["rating"] = F.when(is_invalid, float("nan")).otherwise(rating).cast("float")
        frame = self._source.select([column.alias(role) for role, column in columns.items()])
        return frame.where(F.col("weight") > 0) if "weight" in columns else frame

    def build_validation_error(self) -> InputError:
        """Evaluate the input again, to count its invalid rows and find examples."""
        counts = self._source.select([F.count_if(condition) for condition in self._invalid_conditions]).collect()[0]
        return _build_invalid_rows_error(
            [
                spec.describe_invalid_rows(count, row.asDict())
                for spec, condition, count in zip(self._specs, self._invalid_conditions, counts, strict=True)
                if count
                for row in self._source.where(condition).select([get_column(s.name) for s in self._specs]).take(1)
            ]
        )

    def validate_summary(self, summary: RatingSummary) -> None:
        """Raise unless a model can be trained on the rows."""
        names = {spec.role: spec.name for spec in self._specs}
        if np.isnan(summary.moments.mean):
            raise self.build_validation_error()
        if summary.edge_count == 0:
            cause = " All rows have weight 0 or are marked for validation." * bool(
                {"weight", "is_validation"} & {*names}
            )
            raise InputError(f"There are no ratings to train on.{cause} Check the input and its filters.")
        if "is_validation" in names and not summary.validation_count:
            raise InputError("No row is marked for validation. Mark some, or unset validationIndicatorCol.")
        if self._implicit:
            if summary.max_rating <= 0:
                raise InputError("With implicitPrefs, only a value above 0 is a preference, and there is none.")
            return
        if summary.min_rating == summary.max_rating:
            raise InputError(
                f"Every training rating in {names['rating']!r} is {summary.min_rating:g}, so there is "
                "nothing to predict. If the rows are events, set implicitPrefs=True (--implicit-prefs)."
            )
        reject_outliers(summary.histogram, names["rating"], summary.min_rating, summary.max_rating)
