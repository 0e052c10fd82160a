"""What a trained model has learned: the importance of its columns, and its coefficients for raw vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkfm.algorithms.fm.defaults import MAX_IMPORTANCE_COLUMNS
from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.encoding.fields import VectorField
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.solver import average_draws
from sparkfm.data.sparse_rows import SparseRows

_MAX_CELLS, _MIN_ROWS = 2**23, 100  # The sample is reduced until its largest array has this many values.


def _group_features(encoder: Encoder) -> tuple[list[str], np.ndarray]:
    """Return the names of the columns, with each index of a short vector as one, and each feature's column."""
    names: dict[str, int] = {}
    groups = [np.empty(0, int)]
    for field in encoder.fields:
        if isinstance(field, VectorField) and 0 < field.width <= MAX_IMPORTANCE_COLUMNS:
            keys = field.table["key"].to_pylist()
            groups.append(np.array([names.setdefault(f"{field.spec.column}[{key}]", len(names)) for key in keys]))
        else:
            groups.append(np.full(field.width, names.setdefault(field.spec.column, len(names))))
    return list(names), np.concatenate(groups)


def _sum_by_column(table: np.ndarray, rows: SparseRows, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return for each row and column the sum of its features' factors, followed by its terms of y(x) alone."""
    cells = np.repeat(np.arange(rows.size) * group_count, np.diff(rows.offsets)) + groups[rows.features]
    entries = table[rows.features] * rows.values[:, None]
    entries[:, -1] -= np.square(entries[:, :-1]).sum(axis=1) / 2
    starts = np.flatnonzero(np.diff(cells, prepend=-1))  # The entries of a column are adjacent.
    sums = np.zeros((rows.size * group_count, table.shape[1]), np.float32)
    sums[cells[starts]] = np.add.reduceat(entries, starts) if len(starts) else 0
    sums[:, -1] += np.square(sums[:, :-1]).sum(axis=1) / 2
    return sums.reshape(rows.size, group_count, -1)


def compute_importances(predictor: FMPredictor, sample: SparseRows) -> pd.DataFrame:
    """Return the standard deviation of each column's and each pair's term of y(x) on `sample`, in descending order.

    With s_c the sum of column c's factors in a row and m_c its mean, a pair's term is <s_c - m_c, s_d - m_d>. The
    rest of <s_c, s_d> depends on one column only, and is part of that column's term.
    """
    (names, groups), encoding = _group_features(predictor.encoder), predictor.label_encoding
    means = [average_draws(draws) for draws in predictor.members]
    tables = [table for mean in means for table in mean.reshape(len(mean), -1, mean.shape[-1]).swapaxes(0, 1)]
    sample = sample if sample.size else sample._replace(offsets=np.zeros(2, np.int64))  # from an empty shard
    row_cells = max(len(names), len(sample.values) // sample.size) * max(tables[0].shape[1], len(tables))
    sample = sample.take_rows(np.arange(min(sample.size, max(_MIN_ROWS, _MAX_CELLS // row_cells))))
    column_variances, pair_variances = np.zeros(len(names)), np.zeros((len(names), len(names)))
    for table in tables:
        sums = _sum_by_column(table, sample, groups, len(names))
        factors, mean = sums[..., :-1], sums[..., :-1].mean(axis=0)
        column_variances += (sums[..., -1] + np.einsum("rck,ck->rc", factors, mean.sum(axis=0) - mean)).var(axis=0)
        centered = factors - mean
        paired = np.argsort(-np.square(centered).sum(axis=(0, 2)))[:MAX_IMPORTANCE_COLUMNS]
        centered = centered[:, paired]
        pair_variances[np.ix_(paired, paired)] += (centered @ centered.swapaxes(1, 2)).var(axis=0)
    first, second = np.triu_indices(len(names), 1)
    if len(names) > MAX_IMPORTANCE_COLUMNS:
        first, second = np.nonzero(np.triu(pair_variances, 1))
    variances = np.concatenate([column_variances, pair_variances[first, second]]) / len(tables)
    labels = np.array(names, object)
    importances = {
        "column": np.concatenate([labels, labels[first]]),
        "otherColumn": np.concatenate([np.full(len(names), None), labels[second]]),
        "importance": np.sqrt(variances) * (1 if encoding.logistic else encoding.scale),
    }
    return sort_importances(pd.DataFrame(importances))


def sort_importances(importances: pd.DataFrame) -> pd.DataFrame:
    return importances.sort_values(
        ["importance", "column", "otherColumn"], ascending=[False, True, True], ignore_index=True
    )


class Coefficients(NamedTuple):
    """y(x) in terms of the raw vector x. Its other indices have zero coefficients."""

    indices: np.ndarray  # ascending
    intercept: float
    linear: np.ndarray
    factors: np.ndarray


def compute_coefficients(predictor: FMPredictor, draws: Sequence[np.ndarray]) -> Coefficients:
    """Undo the standardization of the features and the label, for the mean of `draws` of one vector field."""
    table, encoding = predictor.encoder.fields[0].table, predictor.label_encoding
    indices, centers, scales = (table[name].to_numpy() for name in ("key", "center", "scale"))
    draw, order = average_draws(draws).astype(float), np.argsort(indices)
    weights, factors = draw[:-1, -1] * scales, draw[:-1, : predictor.rank] * scales[:, None]
    center_factors, squared_norms = centers @ factors, np.square(factors).sum(axis=1)
    linear = weights - factors @ center_factors + squared_norms * centers
    intercept = draw[-1, -1] - weights @ centers + (center_factors @ center_factors - squared_norms @ centers**2) / 2
    offset, scale = (0.0, 1.0) if encoding.logistic else (encoding.offset, encoding.scale)
    return Coefficients(
        indices[order], float(offset + scale * intercept), scale * linear[order], scale**0.5 * factors[order]
    )
