import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from sparkfm import FMClassifier
from sparkfm.algorithms.fm.duplicates import hash_events
from sparkfm.data.sparse_rows import ColumnLayout
from tests.algorithms.fm.reference import make_examples
from tests.estimators.fm.samples import make_tagged_ratings

TABLE = make_tagged_ratings(10_000)
TRAIN, TEST = TABLE[:8000], TABLE[8000:]


def compute_test_loss(train, test, names):
    return log_loss(test.label, FMClassifier(inputCols=names).fit(train).toLocal().probability(test))


def test_search_detects_copies_among_pooled_ids():
    oversampled = pd.concat([TRAIN, *[TRAIN[:1600]] * 4])
    expected, actual = (compute_test_loss(train, TEST, ["user", "item"]) for train in (TRAIN, oversampled))
    assert actual < 1.06 * expected


def test_search_detects_copies_that_differ_in_a_joined_column():
    test = TEST.explode("tag")
    expected = compute_test_loss(TRAIN, test, ["user", "item"])
    assert compute_test_loss(TRAIN.explode("tag"), test, ["user", "item", "tag"]) < 1.06 * expected


@pytest.mark.parametrize("is_label_shared", [True, False])
def test_hash_events_groups_rows_only_if_their_labels_agree(is_label_shared):
    random = np.random.default_rng(0)
    events = np.repeat(np.arange(1500), random.integers(1, 5, 1500))
    matrix = np.column_stack([1 + events % 40, random.uniform(1, 2, len(events)), 1 + events // 40])
    labels = random.integers(2, size=len(events))
    examples = make_examples(matrix, labels[events] if is_label_shared else labels)
    hashes, _ = hash_events(examples, ColumnLayout((0, 1, 2), (False,) * 3))
    assert len(set(hashes)) == (1500 if is_label_shared else len(events))


def test_hash_events_excludes_pooled_rows_from_evidence():
    examples = make_examples([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]])
    assert hash_events(examples, ColumnLayout((0, 2), (True, False)))[1].tolist() == [False, True, True]
