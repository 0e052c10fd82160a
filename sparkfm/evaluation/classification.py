"""Metrics of predicted probabilities. All rows count alike, whatever their weights."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sparkfm.errors import InputError
from sparkfm.evaluation import tables
from sparkfm.evaluation.result import Evaluation, add_prefix, compute_calibration
from sparkfm.spark.frames import Table

#: Ties within bins of this width change the AUC by less than 1e-4, and the driver can hold the bins.
_BINS_PER_LOG_ODDS = 2000
_CONFIDENCE_BINS = 200


def _compute_auc(bins: pd.DataFrame) -> float | None:
    positives = bins["actual"].to_numpy(float)
    negatives = bins["rows"].to_numpy(float) - positives
    pair_count = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pair_count) if pair_count else None


def _compute_decision_metrics(
    row_count: float, positives: float, predicted_positives: float, true_positives: float
) -> dict[str, float]:
    errors = positives + predicted_positives - 2 * true_positives
    true_negatives = row_count - errors - true_positives
    scores = [2 * correct / max(2 * correct + errors, 1) for correct in (true_positives, true_negatives)]
    return {"accuracy": float(1 - errors / row_count), "macroF1": float(np.mean(scores))}


def evaluate_classifier(rows: Table, base_rate: float) -> Evaluation:
    """Evaluate the columns `probability` and `predicted` against `label`.

    The baseline always predicts `base_rate`, the fraction of positive training rows, and so their majority class.
    """
    functions = tables.get_functions(rows)
    labels, probability = tables.get_values(rows, "label"), tables.get_values(rows, "probability").astype("double")
    actual, decisions = (labels > 0).astype("int"), (tables.get_values(rows, "predicted") > 0).astype("int")
    terms = {
        "actual": actual,
        "predicted": probability,
        "predicted_positives": decisions,
        "true_positives": actual * decisions,
        "invalid_labels": ((labels != 0) & (labels * labels != 1)).astype("int"),
        "loss": -functions.log(actual * probability + (1 - actual) * (1 - probability)),
    }
    keys = {"bin": functions.floor(functions.log(probability / (1 - probability)) * _BINS_PER_LOG_ODDS)}
    bins = tables.sum_by_group(rows, keys, terms)
    total = bins.sum()
    if total["invalid_labels"]:
        raise InputError(f"{total['invalid_labels']:,.0f} test rows have a label that is neither class. Recode them.")
    count, positives, is_majority = total["rows"], total["actual"], base_rate > 0.5
    metrics = {"auc": _compute_auc(bins), "logloss": float(total["loss"] / count)}
    metrics |= _compute_decision_metrics(count, positives, total["predicted_positives"], total["true_positives"])
    baseline_loss = -(positives * math.log(base_rate) + (count - positives) * math.log1p(-base_rate))
    baseline = {"logloss": float(baseline_loss / count)}
    baseline |= _compute_decision_metrics(count, positives, count * is_majority, positives * is_majority)
    return Evaluation(metrics | add_prefix("baseline", baseline) | {"testRows": int(count)}, compute_calibration(bins))


def _compute_confusion_metrics(labels: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """`counts[i]` rows have `labels[i]` and `predicted[i]`. The macro F1 is over the classes that occur in either."""
    size = max(labels.max(), predicted.max()) + 2  # The index -1 is one more class.
    correct = np.bincount(labels + 1, counts * (labels == predicted), size)
    totals = np.bincount(labels + 1, counts, size) + np.bincount(predicted + 1, counts, size)
    scores = 2 * correct[totals > 0] / totals[totals > 0]
    return {"accuracy": float(correct.sum() / counts.sum()), "macroF1": float(scores.mean())}


def evaluate_multiclass(
    rows: Table, labels: Any, predicted: Any, likelihood: Any, confidence: Any, class_fractions: np.ndarray
) -> Evaluation:
    """Evaluate expressions on `rows`: two class indices, and the probability of each of the two.

    A label of -1 is no class of the model. Its row is misclassified, and left out of the log loss.
    """
    functions = tables.get_functions(rows)
    keys = {"label": labels, "class": predicted, "bin": functions.floor(confidence * _CONFIDENCE_BINS)}
    terms = {"loss": -functions.log(likelihood), "predicted": confidence, "actual": (labels == predicted).astype("int")}
    groups = tables.sum_by_group(rows, keys, terms)
    known = groups[groups["label"] >= 0]
    if known.empty:
        raise InputError("No test row has a label that is a class of the training rows. Recode them.")
    indices, counts, known_count = groups["label"].to_numpy(), groups["rows"].to_numpy(), known["rows"].sum()
    metrics = {"logloss": float(known["loss"].sum() / known_count)}
    metrics |= _compute_confusion_metrics(indices, groups["class"].to_numpy(), counts)
    baseline_losses = -np.log(np.maximum(class_fractions[known["label"]], 1e-15))
    baseline = {"logloss": float(baseline_losses @ known["rows"] / known_count)}
    baseline |= _compute_confusion_metrics(indices, np.full_like(indices, class_fractions.argmax()), counts)
    sizes = {"unknownLabelRows": int(counts.sum() - known_count), "testRows": int(counts.sum())}
    return Evaluation(metrics | add_prefix("baseline", baseline) | sizes, compute_calibration(groups))
