import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.signs import POSITIVE, SignedGraph
from sparkfm.kernels.signs import NEGATIVE, UNKNOWN

VERTICES = range(7)
SIGN_TYPES = (POSITIVE, NEGATIVE, UNKNOWN)
PAIRS = list(itertools.product(VERTICES, VERTICES))
graphs = st.dictionaries(st.sampled_from([(u, v) for u, v in PAIRS if u != v]), st.sampled_from(SIGN_TYPES))


def compute_features(graph, pairs):
    edges = np.array([(u, v, sign_type) for (u, v), sign_type in graph.items()], np.int64).reshape(-1, 3)
    return SignedGraph.from_edges(*edges.T).compute_pair_features(*np.array(pairs).T)


def compute_reference(graph, u, v):
    """Delete the edge, and count the remaining edges and paths."""
    graph = {pair: sign_type for pair, sign_type in graph.items() if pair != (u, v)}

    def count_edges(end, w, sign_types):
        return np.array(
            [graph.get(pair) == sign_type for pair in ((end, w), (w, end)) for sign_type in sign_types], float
        )

    def count_paths(sign_types):
        return sum(np.outer(count_edges(u, w, sign_types), count_edges(v, w, sign_types)) for w in VERTICES).ravel() * (
            u != v
        )

    degrees = np.concatenate([sum(count_edges(end, w, SIGN_TYPES) for w in VERTICES) for end in (u, v)])
    positive, negative, triads = degrees[::3], degrees[1::3], count_paths(SIGN_TYPES[:2])
    counts = np.log1p([*degrees, *triads, triads.sum(), count_paths(SIGN_TYPES).sum()])
    ratios = [*(positive - negative) / (positive + negative + 1), *triads / (triads.sum() + 1)]
    return [*counts, *ratios, *(positive + negative == 0), *(graph.get((v, u)) == k for k in SIGN_TYPES), u == v]


@given(graphs)
def test_pair_features_match_graph_without_edge(graph):
    np.testing.assert_allclose(
        compute_features(graph, PAIRS), [compute_reference(graph, *pair) for pair in PAIRS], atol=2e-3
    )


@given(graphs, st.sampled_from(SIGN_TYPES))
def test_pair_features_ignore_sign_of_edge(graph, sign_type):
    np.testing.assert_array_equal(
        compute_features(graph | {(0, 1): sign_type}, [(0, 1)]), compute_features(graph, [(0, 1)])
    )


def test_pair_features_traverse_hub_once():
    """One traversal for each pair would take 4e10 steps, and the test would not finish."""
    graph = {(0, leaf): POSITIVE for leaf in range(1, 200_001)} | {(1, 2): NEGATIVE}
    actual = compute_features(graph, list(graph))
    assert np.flatnonzero(actual[:, 28]).tolist() == [0, 1, 200_000]  # The three sides of the one triangle.
