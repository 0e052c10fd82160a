"""Detect that a saved matrix factorization model was trained on the test rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.graph import SIDE_NAMES, SIDES, USER
from sparkfm.data.hashing import hash_ids
from sparkfm.estimators.mf.model import MatrixFactorizationModel
from sparkfm.evaluation import tables
from sparkfm.evaluation.pair_scoring import convert_ids, select_vertices
from sparkfm.evaluation.tables import get_values
from sparkfm.spark.frames import Table

#: An input that keeps a sliding window loses a few old pairs, which may then recur among the test rows.
MAX_OVERLAP_FRACTION = 0.02


def _hash_id_column(pairs: Table, name: str) -> Any:
    if isinstance(pairs, pa.Table):
        return hash_ids(pairs[name].combine_chunks()).view(np.int64)
    return F.xxhash64(F.col(name) if tables.is_string_column(pairs, name) else F.col(name).cast("long"))


def _estimate_overlap(model: MatrixFactorizationModel, pairs: Table) -> float:
    """Estimate the fraction of `pairs` that the model was trained on.

    `minNeighborHash` identifies one of a vertex's `degree` training edges, so a training edge matches it
    with probability 1 / degree. The estimate is the number of matches over the sum of these probabilities.
    """
    pairs = tables.group_by_key(pairs, list(SIDE_NAMES))
    for side, key in enumerate(SIDE_NAMES):
        names = {f"hash{side}": "minNeighborHash", f"degree{side}": "degree"}
        vertices = select_vertices(model, side, pairs, **names)
        for name in names:
            pairs = tables.look_up_column(pairs, key, vertices, name, -1)
        pairs = tables.filter_rows(pairs, get_values(pairs, f"degree{side}") >= 0)
    matches = [get_values(pairs, f"hash{side}") == _hash_id_column(pairs, SIDE_NAMES[1 - side]) for side in SIDES]
    degrees = [tables.clip_values(get_values(pairs, f"degree{side}"), 1.0, np.inf) for side in SIDES]
    terms = {
        "matches": matches[0].astype("int") + matches[1].astype("int"),
        "expected": 1 / degrees[0] + 1 / degrees[1],
    }
    sums = tables.sum_terms(pairs, terms)
    return min(1.0, sums["matches"] / sums["expected"]) if sums["matches"] else 0.0


def _has_test_rows_in_degrees(model: MatrixFactorizationModel, train: Table, test: Table) -> bool:
    """Return whether, for most test users, a format 1 model's degree counts the test rows too."""
    rows = tables.concatenate_rows(tables.set_column(train, "is_test", 0), tables.set_column(test, "is_test", 1))
    users = tables.group_by_key(rows, ["user"], "is_test")
    users = tables.look_up_column(users, "user", select_vertices(model, USER, rows, degree="degree"), "degree", -1)
    users = tables.filter_rows(users, (get_values(users, "sum") > 0) & (get_values(users, "degree") >= 0))
    sums = tables.sum_terms(users, {"equal": (get_values(users, "count") == get_values(users, "degree")).astype("int")})
    return sums["equal"] > sums["rows"] / 2


def describe_overlap(
    model: MatrixFactorizationModel, train: Table, test: Table, new_test: Table, requires_hashes: bool
) -> str | None:
    """Return the evidence that the model was trained on `new_test`, the evaluated rows of `test`, or None.

    With `requires_hashes`, a format 1 model is assumed to have been trained on them.
    """
    names = {name: name for name in SIDE_NAMES}
    train, test, new_test = (convert_ids(model, tables.select_columns(rows, names)) for rows in (train, test, new_test))
    if tables.compute_maximum(model.factors.tables[USER], "minNeighborHash") is not None:
        if (overlap := _estimate_overlap(model, new_test)) > MAX_OVERLAP_FRACTION:
            return f"was trained on about {overlap:.0%} of the test pairs whose ids it knows"
    elif requires_hashes:
        return "has format 1, which records no training pairs, and may have been trained on a random holdout"
    elif _has_test_rows_in_degrees(model, train, test):
        return "was trained on the test rows: its row count for most test users includes them"
    return None
