import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.mf.top_k import TopKIndex


@given(
    st.integers(0, 2**32), st.integers(0, 200), st.integers(1, 140), st.integers(1, 220), st.sampled_from([0, 0.3, 1])
)
def test_search_equals_a_stable_sort(seed, items, queries, k, share_seen):
    rng = np.random.default_rng(seed)
    # Small integers, so that there are many exact ties.
    vectors, wanted = (rng.integers(-2, 3, (count, 3)).astype(np.float32) for count in (items, queries))
    seen = rng.random((queries, items)) < share_seen
    offsets = np.concatenate([[0], np.cumsum(seen.sum(1))])
    best, scores = TopKIndex(vectors).find_top_k(
        wanted, offsets, np.nonzero(seen)[1].astype(np.int32), k, thread_count=2
    )
    for query, exact in enumerate(wanted @ vectors.T):
        expected = [item for item in np.argsort(-exact, kind="stable") if not seen[query, item]][:k]
        assert best[query][best[query] >= 0].tolist() == expected
        assert scores[query, : len(expected)].tolist() == exact[expected].tolist()
