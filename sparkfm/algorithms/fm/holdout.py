"""The split keys of `estimators.fm.holdout.split_examples`, for an Arrow table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.duplicates import MAX_COPY_FRACTION, Duplication, count_distinct_rows, detect_duplication
from sparkfm.data.splitting import hash_rows

_MAX_SAMPLE_ROWS = 200_000


def compute_example_keys(rows: pa.Table, feature_names: Sequence[str], label_name: str) -> pa.Array:
    """Return for each row of an FM input a key that it shares with its copies, but not with independent events."""
    features, labels = [rows[name] for name in feature_names], rows[label_name].to_numpy()
    hashes = hash_rows([*features, *(values.is_null() for values in features)])
    order, starts, counts = count_distinct_rows(hashes, labels)
    duplication = Duplication()
    if len(features) > 1 or pa.types.is_nested(features[0].type):
        sample = order[starts[:_MAX_SAMPLE_ROWS]]
        duplication = detect_duplication(hashes[sample], labels[sample], counts[:_MAX_SAMPLE_ROWS])
    if rows.num_columns > len(features) + 1:  # Equal examples may differ in their weight.
        order = np.lexsort((hash_rows(rows.columns), labels, hashes))
    occurrences = np.empty(len(rows), np.int64)
    occurrences[order] = np.arange(len(rows)) - np.repeat(starts, counts)
    keys = hash_rows([hashes, labels, occurrences // np.take(duplication.copy_counts, (labels > 0).astype(int))])
    if duplication.groups_by_features:
        _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        keys = np.where(sizes[groups] <= MAX_COPY_FRACTION * len(rows), hashes, keys)
    return pa.array(keys)
