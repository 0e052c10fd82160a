"""One pass over the training rows, which validates them and fits the encoding of features and labels.

The input has the fields' columns, followed by the label (a double, or for a classifier also a string), the weight
and the validation indicator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.fm.config import TrainingConfig
from sparkfm.algorithms.fm.defaults import MAX_CLASSES, MAX_FRACTIONAL_CLASSES
from sparkfm.algorithms.fm.encoding.encoder import Encoder, get_input_columns, split_into_batches, summarize_fields
from sparkfm.algorithms.fm.encoding.labels import LabelEncoding
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.data.moments import Moments
from sparkfm.data.outliers import ValueHistogram, reject_outliers
from sparkfm.data.sparse_rows import LabeledRows, concatenate_rows
from sparkfm.errors import InputError
from sparkfm.kernels.threads import map_in_threads

_MAX_ABS_LABEL = 1e100


@dataclass(frozen=True)
class LabelStatistics:
    """Statistics of the training labels, which can be summed across partitions."""

    row_count: int = 0
    validation_count: int = 0
    moments: Moments = field(default_factory=Moments)
    class_weights: dict[Any, float] = field(default_factory=dict)  # 0 for a class of validation rows only
    histogram: ValueHistogram = field(default_factory=ValueHistogram)
    min_label: float = np.inf
    max_label: float = -np.inf

    def __add__(self, other: LabelStatistics) -> LabelStatistics:
        classes = list(self.class_weights | other.class_weights)[: MAX_CLASSES + 1]
        return LabelStatistics(
            self.row_count + other.row_count,
            self.validation_count + other.validation_count,
            self.moments + other.moments,
            {label: self.class_weights.get(label, 0) + other.class_weights.get(label, 0) for label in classes},
            self.histogram + other.histogram,
            min(self.min_label, other.min_label),
            max(self.max_label, other.max_label),
        )


@dataclass(frozen=True)
class InputProfiler:
    """Validates the input and computes its statistics. The names are used in error messages."""

    specs: Sequence[FieldSpec]
    logistic: bool
    label_name: str
    weight_name: str | None = None
    validation_name: str | None = None
    centers_labels: bool = True
    initial_encodings: tuple[Encoder, LabelEncoding] | None = None  # of a model to update

    def split_rows(self, table: pa.Table) -> tuple[pa.Table, pa.Table]:
        """Validate `table`, and return its training and validation rows. Rows of weight 0 are dropped."""
        table = table.combine_chunks().rename_columns(
            [*get_input_columns(self.specs), "\0label", "\0weight", "\0validation"]
        )
        labels, weights = _get_labels_and_weights(table)
        if table["\0label"].null_count or not (np.abs(labels) < _MAX_ABS_LABEL).all():
            raise InputError(
                f"The label column {self.label_name!r} contains null, NaN or infinity. Drop or fill those rows."
            )
        if not ((weights >= 0) & np.isfinite(weights)).all():
            raise InputError(
                f"The weight column {self.weight_name!r} contains null, NaN, infinity or a negative number. "
                "Give every row a weight of at least 0."
            )
        if not weights.all():
            table = table.filter(weights > 0)
        validation = table["\0validation"]
        if validation.null_count:
            raise InputError(
                f"validationIndicatorCol {self.validation_name!r} contains null. Set every row to true or false."
            )
        if not pc.any(validation).as_py():
            return table, table.slice(0, 0)
        return table.filter(pc.invert(validation)), table.filter(validation)

    def compute_statistics(
        self, train: pa.Table, validation: pa.Table, thread_count: int = 1
    ) -> tuple[LabelStatistics, list[pa.Table]]:
        summarize_fields(self.specs, validation)  # Validation only: these rows do not affect the encoder.
        labels, weights = _get_labels_and_weights(train)
        classes = _sum_class_weights(validation, 0.0) | _sum_class_weights(train, weights) if self.logistic else {}
        mean = float(np.average(labels, weights=weights)) if len(labels) else 0.0
        moments = Moments(float(weights.sum()), mean, float((weights * (labels - mean) ** 2).sum()))
        histogram = ValueHistogram() if self.logistic else ValueHistogram.from_values(labels)
        extremes = float(labels.min(initial=np.inf)), float(labels.max(initial=-np.inf))
        statistics = LabelStatistics(len(labels), validation.num_rows, moments, classes, histogram, *extremes)
        return statistics, summarize_fields(self.specs, train, thread_count)

    def build_encoding(
        self, label_statistics: Sequence[LabelStatistics], summaries: Sequence[pa.Table]
    ) -> DatasetEncoding:
        labels = sum(label_statistics, LabelStatistics())
        if labels.row_count == 0:
            raise InputError(
                "There are no rows to train on: the input is empty, or all its rows have weight 0 "
                "or are validation rows."
            )
        if self.validation_name and labels.validation_count == 0:
            raise InputError(
                f"No row is true in {self.validation_name!r}. Set some to true, or unset validationIndicatorCol."
            )
        if self.initial_encodings:
            encoder = self.initial_encodings[0].extend_fields(summaries, labels.row_count)
        else:
            encoder = Encoder.from_summaries(self.specs, summaries, labels.row_count)
        return DatasetEncoding(encoder, self._build_label_encoding(labels), labels)

    def _build_label_encoding(self, labels: LabelStatistics) -> LabelEncoding:
        if not self.logistic:
            reject_outliers(labels.histogram, self.label_name, labels.min_label, labels.max_label)
            offset = labels.moments.mean if self.centers_labels else 0.0
            encoding = LabelEncoding(False, offset, labels.moments.std or 1.0)
            return self.initial_encodings[1] if self.initial_encodings else encoding
        classes = tuple(sorted(label for label, weight in labels.class_weights.items() if weight))
        if self.initial_encodings:
            classes, origin = self.initial_encodings[1].classes, "initialModel. Train without it"
        else:
            self._validate_classes(classes, labels)
            origin = "the training rows. Train on some rows of each class"
        if unknown := sorted(set(labels.class_weights) - set(classes)):
            raise InputError(
                f"The label column {self.label_name!r} contains {_format_labels(unknown)}, "
                f"which is no class of {origin}."
            )
        return LabelEncoding(True, classes=classes)

    def _validate_classes(self, classes: Sequence[Any], labels: LabelStatistics) -> None:
        if len(classes) == 1:
            raise InputError(
                f"The training rows have only one class ({_format_labels(classes)}) in {self.label_name!r}. "
                "A classifier needs examples of at least two."
            )
        numbers = np.array([label for label in classes if not isinstance(label, str)])
        limit = MAX_FRACTIONAL_CLASSES if (numbers % 1).any() else MAX_CLASSES
        if len(labels.class_weights) > min(limit, max(MAX_FRACTIONAL_CLASSES, labels.row_count // 2)):
            raise InputError(
                f"The label column {self.label_name!r} has at least {len(labels.class_weights):,} distinct values in "
                f"{labels.row_count:,} rows, such as {_format_labels(classes)}, which are too many classes. "
                "Group them, or use FMRegressor for a quantity."
            )
        if (np.abs(numbers) >= 2**53).any():
            raise InputError(
                f"The label column {self.label_name!r} has classes above 2^53, such as {np.abs(numbers).max():g}, "
                "which are not exact as doubles. Cast it to strings."
            )


@dataclass(frozen=True)
class DatasetEncoding:
    """The fitted encodings, and the label statistics of the training rows."""

    encoder: Encoder
    label_encoding: LabelEncoding
    labels: LabelStatistics

    def complete_config(self, config: TrainingConfig) -> TrainingConfig:
        """Return `config` with the values that depend on the features and labels."""
        encoding, moments = self.label_encoding, self.labels.moments
        mean_label: Any = (moments.mean - encoding.offset) / encoding.scale
        if encoding.logistic:
            fractions = np.array([self.labels.class_weights.get(label, 0) for label in encoding.classes])
            mean_label = (fractions / fractions.sum())[slice(None) if encoding.output_shape else 1]
        return replace(
            config,
            objective=config.objective._replace(output_shape=encoding.output_shape),
            warm_start=config.warm_start and config.warm_start.extend_features(self.encoder),
            layout=self.encoder.layout,
            mean_label=mean_label,
            code_features=is_code if (is_code := self.encoder.find_code_features()).any() else None,
        )

    def encode_examples(self, table: pa.Table, thread_count: int = 1) -> LabeledRows:
        """Encode rows from `InputProfiler.split_rows`. Weights are scaled to a training mean of 1."""
        return concatenate_rows(map_in_threads(self._encode_batch, split_into_batches(table), thread_count))

    def _encode_batch(self, table: pa.Table) -> LabeledRows:
        labels, weights = self.label_encoding.encode_labels(table["\0label"]), table["\0weight"].to_numpy()
        weights = np.maximum(weights * (self.labels.row_count / self.labels.moments.weight), 1e-30)
        return LabeledRows(self.encoder.encode_rows(table), labels.astype(np.float32), weights.astype(np.float32))


def _get_labels_and_weights(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Return zeros for text labels, which have no moments."""
    labels = table["\0label"]
    return labels.to_numpy() if labels.type == pa.float64() else np.zeros(len(labels)), table["\0weight"].to_numpy()


def _sum_class_weights(table: pa.Table, weights: Any) -> dict[Any, float]:
    """Return the total weight of each class, for at most one class above MAX_CLASSES."""
    labels = table["\0label"].combine_chunks()
    encoded = (pc.add(labels, 0.0) if labels.type == pa.float64() else labels).dictionary_encode()  # -0.0 is 0.0.
    sums = np.bincount(encoded.indices.to_numpy(), np.broadcast_to(weights, len(labels)))[: MAX_CLASSES + 1]
    return dict(zip(encoded.dictionary[: len(sums)].to_pylist(), sums.tolist(), strict=True))


def _format_labels(labels: Sequence[Any]) -> str:
    return ", ".join(repr(label) if isinstance(label, str) else f"{label:g}" for label in labels[:4])
