"""Synthetic ratings, events and clicks of any size, with skewed frequencies and a learnable signal."""

import numpy as np
import pyarrow as pa

from sparkfm.data.sparse_rows import LabeledRows, SparseRows


def generate_ratings(
    rows: int, users: int, items: int, *, part: int = 0, skew: float = 1.0, noise: float = 0.7, rank: int = 16
) -> pa.Table:
    """Generate ratings in steps of 0.5. Each `part` is an independent sample for the same users and items."""
    factor_rng, sample_rng = np.random.default_rng(0), np.random.default_rng([1, part])
    factor_variances = 0.5 / np.arange(1, rank + 1) ** 0.5
    factor_variances *= 0.6 / np.linalg.norm(factor_variances)
    sides = []
    for count, sigma in ((users, skew), (items, 1.6 * skew)):
        activity = factor_rng.lognormal(0, sigma, count)
        factors = (factor_rng.normal(size=(count, rank)) * np.sqrt(factor_variances)).astype(np.float32)
        ids = np.repeat(np.arange(count, dtype=np.int32), sample_rng.multinomial(rows, activity / activity.sum()))
        sides.append((sample_rng.permutation(ids), factors, factor_rng.normal(0, 0.4, count)))
    (user, user_factors, user_bias), (item, item_factors, item_bias) = sides
    value = 3.5 + user_bias[user] + item_bias[item] + sample_rng.normal(0, noise, rows)
    for k in range(rank):
        value += user_factors[:, k][user] * item_factors[:, k][item]
    ratings = np.clip(np.round(2 * value) / 2, 0.5, 5).astype(np.float32)
    return pa.table({"user": user, "item": item, "rating": ratings})


def generate_events(rows: int, users: int, items: int) -> pa.Table:
    """Generate events with count 1. Each of 40 user clusters has a different item popularity ranking."""
    table, rng = generate_ratings(rows, users, items, rank=1), np.random.default_rng(2)
    user, item = table["user"].to_numpy(), table["item"].to_numpy()
    cluster_item = (item + rng.integers(items, size=40)[user % 40]) % items
    item = np.where(rng.random(rows) < 0.6, cluster_item, item).astype(np.int32)
    return pa.table({"user": user, "item": item, "rating": np.ones(rows, np.float32)})


def generate_clicks(rows: int, features: int, part: int) -> LabeledRows:
    """Generate rows like Criteo's: 39 one-hot fields of very different cardinalities, and about 25% positives."""
    field_weights = np.geomspace(1, 3000, 39)
    sizes = (2 + field_weights / field_weights.sum() * (features - 2 * len(field_weights))).astype(np.int32)
    sample_rng = np.random.default_rng([3, part])
    positions = sample_rng.random((rows, len(sizes)), np.float32)
    positions *= positions * positions * (sizes - 0.5).astype(np.float32)
    indices = positions.astype(np.int32) + (np.cumsum(sizes) - sizes).astype(np.int32)
    labels = sample_rng.logistic(size=rows) < np.sin(indices[:, ::8]).sum(1) - 1.5
    entries = SparseRows(np.arange(rows + 1) * len(sizes), indices.ravel(), np.ones(indices.size, np.float32))
    return LabeledRows(entries, labels.astype(np.float32), np.ones(rows, np.float32))
