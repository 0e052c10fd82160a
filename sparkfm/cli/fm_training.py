"""What the jobs that train a factorization machine share: feature columns, and the model's description."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from sparkfm import readers
from sparkfm.algorithms.fm.encoding.encoder import get_input_columns
from sparkfm.cli.arguments import format_flag
from sparkfm.cli.training import TrainingJob
from sparkfm.errors import InputError
from sparkfm.evaluation.fm_metrics import get_fields
from sparkfm.evaluation.tables import is_string_column
from sparkfm.readers import ColumnSpec, ColumnType, Source
from sparkfm.reporting.report import Report
from sparkfm.spark.frames import Table


def require_column(source: Source, name: str, origin: str) -> str:
    """Return the source's spelling of the column `name`, which `origin` requires."""
    if found := readers.find_name(source.names, [name], source.path):
        return found
    raise InputError(f"{source.path} has no column {name!r}, which {origin} names. It has: {', '.join(source.names)}.")


def create_feature_spec(source: Source, name: str, is_text: bool, origin: str) -> ColumnSpec:
    """Return how to read a feature as it was read in training. A type that the format states is kept."""
    name = require_column(source, name, origin)
    is_typed = name in source.layout.types
    return ColumnSpec(name, ColumnType.TEXT if is_text or is_typed else ColumnType.OPTIONAL_NUMBER)


def create_model_feature_specs(
    source: Source, model: Any, origin: str, names: Sequence[str] | None = None
) -> dict[str, ColumnSpec]:
    """Return how to read the columns `names`, by default all those of `model`, as they were read in its training."""
    specs = [field.spec for field in get_fields(model)]
    numeric = {spec.column for spec in specs if spec.field_type in ("number", "code") and spec.value_type != "time"}
    names = get_input_columns(specs) if names is None else names
    return {name: create_feature_spec(source, name, name not in numeric, origin) for name in names}


def find_index_base(inputs: Any, source: Source, model_path: str, flag: str) -> int:
    """Return the first index of the libsvm input that a model was trained on. A few rows would not show it."""
    metrics = inputs.read_job_metrics(model_path)
    if "indexBase" not in metrics:
        raise InputError(
            f"{source.path} is {source.layout.format} text, and {flag} {model_path} has no metrics.json "
            "that records its first index. Pass --index-base 0 or --index-base 1, as in training."
        )
    return metrics["indexBase"]


def _is_numeric(rows: Table, name: str) -> bool:
    if isinstance(rows, pa.Table):
        return not (is_string_column(rows, name) or pa.types.is_nested(rows[name].type))
    return rows.schema[name].dataType.typeName() not in ("string", "array", "struct")


class FMTrainingJob(TrainingJob):
    """The rows and the estimator have the training input's spelling of each column's name."""

    def resolve_names(self, source: Source, param_name: str) -> list[str]:
        """Return the spelling in `source` of the columns that the flag for `param_name` lists."""
        return [
            require_column(source, name, format_flag(param_name)) for name in getattr(self.options, param_name) or []
        ]

    def read_training_rows(self, source: Source, role_specs: dict[str, ColumnSpec], features: Sequence[str]) -> Table:
        """Read the columns `features` of `source`, and those of `role_specs` under its keys."""
        given = self.estimator.get_value("categoricalCols") or []
        categorical = [readers.find_name(source.names, [name], source.path) or name for name in given]
        self.estimator.setParams(categoricalCols=categorical or None)
        specs = {n: ColumnSpec(n, ColumnType.TEXT if n in categorical else ColumnType.FEATURE) for n in features}
        return self.inputs.read_rows(source, specs | role_specs)

    def read_test_rows(
        self, source: Source, role_specs: dict[str, ColumnSpec], features: Sequence[str], train: Table
    ) -> Table:
        """Read as `read_training_rows` does, with the names and types that `features` have in `train`."""
        specs = {n: create_feature_spec(source, n, not _is_numeric(train, n), "the training input") for n in features}
        return self.inputs.read_rows(source, specs | role_specs)

    def describe_model(self, model: Any, report: Report) -> dict[str, Any]:
        """Return the entries of metrics.json that describe `model`, and add its charts to `report`."""
        report.add_fm_history(model.history, model.visits)
        report.add_importances(model.featureImportances)
        chosen = {name: model.chosenParams[name] for name in ("engine", "solver", "factorSize")}
        return {"features": sum(field.width for field in get_fields(model)), **chosen, "iterations": len(model.history)}
