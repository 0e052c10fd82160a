"""Each term of the graph recommender against a dense NumPy reference."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from sparkfm.algorithms.graph import defaults, spectral
from sparkfm.algorithms.graph.attributes import predict_vectors
from sparkfm.algorithms.graph.components import label_components, merge_components
from sparkfm.algorithms.graph.events import HistoryConfig, build_user_block
from sparkfm.algorithms.graph.histories import Histories
from sparkfm.algorithms.graph.neighbors import compute_neighbor_limits, find_neighbors
from sparkfm.engines.graph.local import LocalGraphEngine
from sparkfm.kernels.graph.scoring import select_top_k
from sparkfm.kernels.mf.arrays import get_row_indices
from tests.graph_support import make_genre_events

ITEM_COUNT = 120


def load_events(events):
    engine = LocalGraphEngine(pa.Table.from_pandas(events.assign(rating=np.float32(1))), 2)
    engine.map_blocks(build_user_block, HistoryConfig(pa.array(range(ITEM_COUNT)), None))
    matrix = np.zeros((events["user"].max() + 1, ITEM_COUNT))
    matrix[events["user"], events["item"]] = 1
    return engine, matrix


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(-2, 3), st.integers(0, 4)), min_size=1))
def test_histories_equal_group_by(rows):
    events = pd.DataFrame(rows, columns=["user", "item", "strength", "time"])
    columns = (events[name].to_numpy(dtype) for name, dtype in zip(events, ["i4", "i4", "f4", "f8"], strict=True))
    histories = Histories.from_events(4, *columns).merge_repeats()
    expected = events.groupby(["user", "item"], as_index=False).agg({"strength": "sum", "time": "max"})
    actual = np.column_stack([get_row_indices(histories.offsets), *histories[1:]])
    np.testing.assert_array_equal(actual, expected.sort_values(["user", "time", "item"]))


def test_weights_decay_by_later_liked_entries():
    strengths, times = np.array([1, 9, -1, 1, 1], "f4"), np.array([1.0, 2, 3, 4, 4])
    weights = Histories(np.array([0, 5]), np.arange(5, dtype="i4"), strengths, times).compute_weights(
        [np.inf, 0.0, 1.0]
    )[2]
    decays = np.array([1 / 8, 1 / 4, 0, 1, 1])
    expected = [np.array([1, 1, 0, 1, 1]) / 2, np.array([1, 3, 0, 1, 1]) / 3, decays / decays.sum() ** 0.5]
    np.testing.assert_allclose(weights.T, expected, rtol=1e-6)


def test_validation_has_latest_new_items_and_whole_orders():
    events = pa.table(
        {"user": [0] * 7, "item": [0, 1, 2, 3, 4, 5, 0], "rating": [1.0] * 7, "time": [1.0, 2, 3, 4, 5, 5, 6]}
    )
    block = build_user_block(events, HistoryConfig(pa.array(range(6)), None, 0, 1.0))
    assert block.validation.items.tolist() == [4, 5]
    assert block.training.times.tolist() == [1, 2, 3, 4]
    assert block.histories.items.tolist() == [1, 2, 3, 4, 5, 0]


def test_subspace_iteration_converges_to_singular_vectors():
    engine, matrix = load_events(make_genre_events())
    scales, bases = (
        spectral.compute_item_scales(matrix.sum(0)),
        spectral.draw_bases(pa.array(range(ITEM_COUNT)), [4, 70], 0),
    )
    for _ in range(25):
        bases = spectral.iterate_bases(engine, bases, scales, True)
    for basis, scale in zip(bases, scales.T, strict=True):
        expected = np.linalg.svd(matrix / matrix.sum(1, keepdims=True) ** 0.5 * scale)[2][:4]
        np.testing.assert_allclose(basis[:, :4] @ basis[:, :4].T, expected.T @ expected, atol=1e-4)


@pytest.mark.parametrize("count", [5, ITEM_COUNT])
def test_neighbors_equal_strongest_cooccurrences(count):
    engine, matrix = load_events(make_genre_events().drop(columns="time"))
    degrees = matrix.sum(0) + 1
    offsets, neighbors, values = find_neighbors(
        engine, degrees - 1, compute_neighbor_limits(degrees - 1, count, 0), False, True
    )
    inverse, inverse_root = (
        matrix.T / matrix.sum(1) ** power @ matrix * (1 - np.eye(ITEM_COUNT)) for power in (1, 0.5)
    )
    pairs, keys = (get_row_indices(offsets), neighbors), inverse_root / degrees**0.5
    np.testing.assert_allclose(values[:, 0], (inverse / np.outer(degrees, degrees) ** 0.5)[pairs], rtol=1e-5)
    np.testing.assert_allclose(values[:, 1], (inverse_root / np.outer(degrees**0.7, degrees**0.3))[pairs], rtol=1e-5)
    np.testing.assert_allclose(
        np.bincount(pairs[0], keys[pairs], ITEM_COUNT), np.sort(keys)[:, -count:].sum(1), rtol=1e-5
    )


def test_ridge_channel_equals_nonnegative_least_squares(monkeypatch):
    monkeypatch.setattr(defaults, "RIDGE_NEIGHBORS", 10)
    monkeypatch.setattr(defaults, "RIDGE_SWEEPS", 50)
    engine, matrix = load_events(make_genre_events().drop(columns="time"))
    offsets, neighbors, values = find_neighbors(engine, matrix.sum(0), np.full(ITEM_COUNT, ITEM_COUNT), False, True)
    actual = sparse.csr_matrix((values[:, -1], neighbors, offsets)).toarray()
    rows = matrix / matrix.sum(1, keepdims=True) ** 0.25
    penalty = defaults.RIDGE_PENALTY * np.square(rows).sum(0).mean()
    for target in range(0, ITEM_COUNT, 7):
        regressors, expected = neighbors[offsets[target] : offsets[target + 1]][:10], np.zeros(ITEM_COUNT)
        design = np.vstack([rows[:, regressors], penalty**0.5 * np.eye(10)])
        expected[regressors] = optimize.nnls(design, np.append(rows[:, target], np.zeros(10)))[0]
        np.testing.assert_allclose(actual[:, target], expected, atol=1e-5)


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=4), min_size=1, max_size=3))
def test_merged_components_equal_transitive_closure(blocks):
    parts = [label_components(2 * np.arange(len(pairs) + 1), np.array(pairs, "i4").ravel(), 10) for pairs in blocks]
    labels, links = merge_components(parts), np.eye(10)
    for first, second in (pair for pairs in blocks for pair in pairs):
        links[first, second] = links[second, first] = 1
    np.testing.assert_array_equal(labels[:, None] == labels, np.linalg.matrix_power(links, 10) > 0)
    assert np.bincount(labels).argmax() == 0


def test_neighbor_limits_fit_memory():
    limits = compute_neighbor_limits(np.arange(10**4), None, 10**5 * defaults.BYTES_PER_NEIGHBOR)
    assert 10**5 <= limits.sum() <= 10**5 + 10**4 and limits[0] == 0 < limits[1] < limits[-1]


@pytest.mark.parametrize("limits", [{"MAX_SESSION_LENGTH": 4}, {"MAX_PAIRS": 4 * 128, "MIN_SESSION_LENGTH": 2}])
def test_long_history_is_split_into_sessions(monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(defaults, name, value)
    engine, matrix = load_events(pd.DataFrame({"user": 0, "item": range(8), "time": np.arange(8.0)}))
    offsets, neighbors, values = find_neighbors(engine, matrix.sum(0), np.full(ITEM_COUNT, 9), True, True)
    assert neighbors[offsets[5] : offsets[6]].tolist() == [6, 4, 7]
    np.testing.assert_allclose(2 * values[offsets[5] : offsets[6], 2:4], [[1, 0], [0, 1], [0.5, 0]], rtol=1e-5)


def test_predicted_vectors_equal_ridge_regression():
    generator = np.random.default_rng(0)
    rows, vectors = (generator.random((60, 9)) < 0.3).astype("f4"), generator.normal(size=(50, 3)).astype("f4")
    known, mean = rows[:50], vectors.mean(0)
    solution = np.linalg.solve(known.T @ known + defaults.ATTRIBUTE_PENALTY * np.eye(9), known.T @ (vectors - mean))
    actual = predict_vectors(sparse.csr_matrix(known), vectors, sparse.csr_matrix(rows[50:]))
    np.testing.assert_allclose(actual, rows[50:] @ solution + mean, atol=1e-4)


@given(st.integers(0, 2**32), st.integers(1, 150), st.integers(1, 12), st.integers(1, 4))
def test_top_k_equals_greedy_selection(seed, item_count, k, max_per_group):
    generator = np.random.default_rng(seed)
    scores = generator.choice([-np.inf, -1, 0, 1, 2, 3], (3, item_count)).astype("f4")
    groups, ones = generator.choice([-1, 0, 0, 0, 1, 1], item_count).astype("i4"), np.ones(item_count, "f4")
    best, best_scores = np.full((3, k), -1, "i4"), np.zeros((3, k), "f4")
    select_top_k(
        scores.copy(), ones, np.zeros(3, "f4"), ones, groups, np.zeros(3, "i8"), max_per_group, best, best_scores
    )
    for row, actual in zip(scores, best, strict=True):
        expected = []
        for item in np.argsort(-row, kind="stable"):
            if row[item] > -np.inf and (groups[item] < 0 or (groups[expected] == groups[item]).sum() < max_per_group):
                expected.append(item)
        assert actual[actual >= 0].tolist() == expected[:k]
