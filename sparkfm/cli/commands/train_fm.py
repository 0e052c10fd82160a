"""The job `train-fm`."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from sparkfm import readers
from sparkfm.algorithms.fm.holdout import compute_example_keys
from sparkfm.cli import arguments
from sparkfm.cli.fm_training import FMTrainingJob, create_model_feature_specs, find_index_base, require_column
from sparkfm.data.hashing import hash_ids
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import has_text_classes
from sparkfm.estimators.fm.estimator import FMClassifier, FMRegressor
from sparkfm.estimators.fm.holdout import split_examples
from sparkfm.estimators.fm.model import FMClassifierModel, FMRegressorModel
from sparkfm.estimators.fm.params import ProbabilityParams
from sparkfm.estimators.fm.updates import inherit_params
from sparkfm.estimators.holdout import split_at_random
from sparkfm.evaluation import tables
from sparkfm.evaluation.fm_metrics import encode_classes, evaluate_fm_classifier, evaluate_fm_regressor, get_classes
from sparkfm.evaluation.result import add_prefix
from sparkfm.readers import ColumnSpec, ColumnType, Role, Source
from sparkfm.readers.layout import match_regex
from sparkfm.readers.spark import FrameSource
from sparkfm.reporting.report import Report
from sparkfm.spark.frames import Table, get_column
from sparkfm.spark.local_frame import LocalFrame

_LABEL_ALIASES = ("label", "target", "click", "clicked", "y", "class")
_TRAIN_SAMPLE_ROWS = 200_000
_SPLIT_KEY, _LABEL_HASH = "_sparkfm_split_key", "_sparkfm_label_hash"
_TEXT_LABEL_PATTERN = r"\pL"
_NUMBER_LABEL_PATTERN = r"(?i)^\s*([-+]?[\d.,]+e[-+]?\d+|true|false)\s*$"
_NULL_LABEL_PATTERN = r"(?i)^\s*(nan?|n/a|null|none)?\s*$"


def split_feature_rows(rows: Table, features: list[str], label: str, fraction: float, seed: int) -> tuple[Any, Any]:
    """Return (train, test), with the copies of a row on one side."""
    if has_text_classes(LocalFrame(rows) if isinstance(rows, pa.Table) else rows, label):
        if isinstance(rows, pa.Table):
            hashes: Any = (hash_ids(rows[label].cast(pa.string()).combine_chunks()) % np.uint64(2**32)).astype(float)
        else:
            hashes = F.pmod(F.xxhash64(get_column(label).cast("string")), F.lit(2**32)).cast("double")
        parts = split_feature_rows(tables.set_column(rows, _LABEL_HASH, hashes), features, _LABEL_HASH, fraction, seed)
        train, test = (tables.select_columns(part, {name: name for name in rows.schema.names}) for part in parts)
        return train, test
    if not isinstance(rows, pa.Table):
        return split_examples(rows, features, label, fraction, seed)
    keyed = rows.append_column(_SPLIT_KEY, compute_example_keys(rows, features, label))
    train, test = split_at_random(keyed, fraction, [_SPLIT_KEY], seed)
    return train.select(rows.column_names), test.select(rows.column_names)


def _get_declared_type(source: Source, name: str) -> pa.DataType:
    """Return the type that the format states for the column `name`, or the null type."""
    data_type = source.layout.types.get(name, pa.null())
    if isinstance(source, FrameSource) and name in source.layout.types:  # Its layout has only placeholder types.
        return to_arrow_type(source.frame.schema[name].dataType)
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _select_label_type(source: Source, name: str, is_text: bool) -> ColumnType:
    if not is_text:
        return ColumnType.NUMBER
    return ColumnType.TEXT if _get_declared_type(source, name) == pa.date32() else ColumnType.STRING_ID


def _has_text_labels(source: Source, name: str) -> bool:
    """Return whether the column `name` is declared as strings or dates, or most of its sampled values are words.

    Values such as "None" are not counted: they are missing among numbers, and a class among words.
    """
    if name in source.layout.types or not source.sample:
        return _get_declared_type(source, name) in (pa.string(), pa.large_string(), pa.date32())
    layout = source.parts[0].layout
    block = next(layout.split_blocks([source.sample]), b"").decode(errors="replace").encode()
    values = layout.parse_block(block, [name]).columns[0].cast("string")
    is_word = match_regex(values, _TEXT_LABEL_PATTERN) & ~match_regex(values, _NUMBER_LABEL_PATTERN)
    is_counted = ~match_regex(values, _NULL_LABEL_PATTERN)
    return bool((is_word & is_counted).sum() > is_counted.sum() / 2)


def _summarize_labels(train: Table, label: str, classes: list[Any]) -> tuple[int, Any, dict[str, float]]:
    """Return the row count, the mean label or the fraction of each class, and that as a table of the report."""
    if not classes:
        sums = tables.sum_terms(train, {"labels": tables.get_values(train, label)})
        return sums["rows"], (mean := sums["labels"] / sums["rows"]), {"mean label": mean}
    groups = tables.sum_by_group(train, {"class": encode_classes(train, label, classes)}, {})
    fractions = np.bincount(groups["class"], groups["rows"], len(classes)) / groups["rows"].sum()
    names = [f"fraction of class {value if isinstance(value, str) else format(value, 'g')}" for value in classes]
    return int(groups["rows"].sum()), fractions, dict(zip(names, fractions.tolist(), strict=True))


class TrainFM(FMTrainingJob):
    """Train a factorization machine on a table, or on libsvm, libFM or libffm text.

    Without --input-cols, the features are a table's `features` column, or else all its other columns.
    """

    name = "train-fm"
    estimator_class = FMClassifier

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--task", choices=("classification", "regression"), default="classification")
        parser.add_argument("--initial-model", metavar="PATH", help="a model to update; --input has only the new rows")
        super().add_flags(parser)

    def create_estimator(self) -> Any:
        if self.options.task == "classification":
            return super().create_estimator()
        for name in arguments.get_param_values(self.options, ProbabilityParams):
            raise InputError(f"{name} does not apply to --task regression. Leave it unset.")
        return FMRegressor(**arguments.get_param_values(self.options, FMRegressor))

    def _load_initial_model(self) -> Any:
        """Set the estimator's `initialModel`, and the options that it supplies."""
        options = self.options
        if not options.initial_model:
            return None
        model_class = FMClassifierModel if options.task == "classification" else FMRegressorModel
        model = self.inputs.load_model(options.initial_model, "--initial-model", [model_class.__name__])
        self.estimator = inherit_params(self.estimator.setParams(initialModel=model), model_class)
        for name in ("labelCol", "weightCol", "inputCols"):
            setattr(options, name, self.estimator.get_value(name))
        return model

    def _open_source(self, path: str, roles: dict[str, Role]) -> Source:
        source = self.inputs.open_source(path, [*readers.get_known_names(roles), *(self.options.inputCols or [])])
        if self.inputs.index_base is not None and source.layout.format not in ("libsvm", "libffm"):
            raise InputError(f"{path} is not libsvm text, which --index-base and a libsvm --input require.")
        if (
            source.layout.format in ("libsvm", "libffm")
            and self.options.initial_model
            and self.options.index_base is None
        ):
            source.options = replace(
                source.options,
                index_base=find_index_base(self.inputs, source, self.options.initial_model, "--initial-model"),
            )
        return source

    def _select_features(self, source: Source, role_names: list[str]) -> list[str]:
        options = self.options
        has_vectors = not options.inputCols and readers.find_name(source.names, ["features"], source.path)
        if options.featuresCol or has_vectors:
            name = require_column(source, options.featuresCol or "features", "--features-col")
            self.estimator.setParams(featuresCol=name)
            return [name]
        names = self.resolve_names(source, "inputCols") or [n for n in source.data_names if n not in role_names]
        if not names:
            raise InputError(
                f"{source.path} has no column for features, only {', '.join(source.names)}. See --separator."
            )
        self.estimator.setParams(inputCols=names, featuresCol=None)
        return names

    def read_split(self) -> tuple[Table, Table | None]:
        options, initial_model = self.options, self._load_initial_model()
        roles = {"labelCol": Role(ColumnType.NUMBER, "--label-col", options.labelCol, _LABEL_ALIASES, 0)}
        roles |= self.create_training_roles()
        source = self._open_source(options.input, roles)
        specs = readers.assign_roles(source, roles)
        if initial_model:
            is_text = initial_model._get_predictor().label_encoding.has_text_classes
        else:
            is_text = options.task == "classification" and _has_text_labels(source, specs["labelCol"].name)
        label_type = _select_label_type(source, specs["labelCol"].name, is_text)
        specs["labelCol"] = replace(specs["labelCol"], type=label_type)
        self.estimator.setParams(**{param_name: spec.name for param_name, spec in specs.items()})
        label, role_specs = specs["labelCol"].name, {spec.name: spec for spec in specs.values()}
        if initial_model:
            feature_specs = create_model_feature_specs(
                source, initial_model, f"--initial-model {options.initial_model}"
            )
            features, rows = list(feature_specs), self.inputs.read_rows(source, feature_specs | role_specs)
        else:
            features = self._select_features(source, list(role_specs))
            rows = self.read_training_rows(source, role_specs, features)
        if options.test:
            test_source = self._open_source(options.test, roles)
            name = require_column(test_source, label, "--label-col")
            spec = ColumnSpec(name, _select_label_type(test_source, name, is_text), "--label-col")
            return rows, self.read_test_rows(test_source, {label: spec}, features, rows)
        if not options.holdout:
            return rows, None
        return split_feature_rows(rows, features, label, options.holdout, self.estimator.get_value("seed"))

    def evaluate_model(self, model: Any, train: Table, test: Table | None, report: Report) -> dict[str, Any]:
        label, is_classifier = model.get_value("labelCol"), self.options.task == "classification"
        if name := model.get_value("weightCol"):
            train = tables.filter_rows(train, tables.get_values(train, name) > 0)
        if name := model.get_value("validationIndicatorCol"):
            train = tables.filter_rows(train, ~tables.get_values(train, name))
        evaluate: Any = evaluate_fm_classifier if is_classifier else evaluate_fm_regressor
        row_count, baseline, report.tables["Data"] = _summarize_labels(train, label, get_classes(model))
        rows = tables.sample_rows(train, _TRAIN_SAMPLE_ROWS / row_count) if test is None else test
        evaluation = evaluate(model, rows, label, baseline)
        metrics = evaluation.metrics
        if test is None:
            metrics = add_prefix("train", {name: value for name, value in metrics.items() if name != "testRows"})
        report.add_calibration(evaluation.calibration, test is not None)
        index_base = {} if self.inputs.index_base is None else {"indexBase": self.inputs.index_base}
        return metrics | {"trainRows": row_count} | index_base | self.describe_model(model, report)
