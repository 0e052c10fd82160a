"""Items without training events, which get vectors from their attributes, or from their users in folded-in events."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.attributes import predict_vectors
from sparkfm.algorithms.graph.histories import Histories
from sparkfm.algorithms.graph.scorer import GraphScorer
from sparkfm.data.arrow import to_list_array, to_matrix

_MIN_CONTENT_SCALE = 0.3  # Bounds the gain if few items share an attribute. Two equal rows of attributes give 1.


def _select_gains(scorer: GraphScorer, known: np.ndarray, sample: Histories) -> tuple[float, float]:
    """Return the gains of a new item's vector and content term that best rank a fifth of the `known` items."""
    assert scorer.attributes is not None
    simulated = known[:: max(5, len(known) // defaults.SIMULATED_NEW_ITEMS)]
    if not (len(others := np.setdiff1d(known, simulated)) and sample.user_count):
        return defaults.NEW_ITEM_GAIN / 2, 0.0
    liked = sample.take_users(np.arange(min(defaults.SIMULATED_USERS, sample.user_count))).select_liked()
    offsets, items, weights = matrix = scorer.compute_weights(liked.filter_entries(~np.isin(liked.items, simulated)))
    shape, attributes = (liked.user_count, len(scorer.item_ids)), scorer.attributes[simulated]
    vectors = predict_vectors(scorer.attributes[others], scorer.vectors[others], attributes)
    spectral = scorer.compute_queries(matrix, scorer.gains) @ vectors.T
    profiles = sparse.csr_matrix((weights[:, :2].sum(1), items, offsets), shape) @ scorer.attributes
    content = (profiles @ attributes.T).toarray()
    scale = np.abs(spectral).max(1).mean() / max(content.max(1).mean(), _MIN_CONTENT_SCALE)
    is_liked = sparse.csr_matrix((np.ones(len(liked.items), bool), liked.items, liked.offsets), shape)
    is_liked, length = is_liked[:, simulated].toarray(), min(20, len(simulated))
    discounts = 1 / np.log2(np.arange(length) + 2)
    ideal_gains = np.cumsum(discounts)[np.clip(is_liked.sum(1), 1, length) - 1]

    def compute_ndcg(share: float) -> float:
        best = np.argsort((share - 1) * spectral - share * scale * content, 1)[:, :length]
        return (np.take_along_axis(is_liked, best, 1) @ discounts / ideal_gains).sum()

    share = max(defaults.CONTENT_SHARES, key=compute_ndcg)
    return defaults.NEW_ITEM_GAIN * (1 - share), float(defaults.NEW_ITEM_GAIN * share * scale)


def score_by_attributes(scorer: GraphScorer, sample: Histories) -> GraphScorer:
    """Give the items without events predicted vectors, in place, and a content term of the same scale."""
    assert scorer.attributes is not None
    is_new, is_liked = scorer.is_new, scorer.degrees > 0
    is_described = is_liked & (scorer.attributes.getnnz(1) > 0)
    known = np.flatnonzero(is_described if is_described.any() else is_liked)
    vector_gain, content_gain = _select_gains(scorer, known, sample)
    vectors = predict_vectors(scorer.attributes[known], scorer.vectors[known], scorer.attributes[is_new])
    scorer.vectors[is_new] = vector_gain * vectors
    scorer.degrees[is_new] = scorer.degrees[is_liked].mean()
    scorer.source_scales[is_new] = np.median(scorer.source_scales[is_liked], 0)
    return replace(scorer, content_gains=(scorer.content_gains[0], content_gain))


def sum_folded_items(scorer: GraphScorer, users: pa.Table, _: int) -> pa.Table:
    """Return partial sums, `degree` and `vector`, for each liked item. Its `index` counts from the first folded-in."""
    (offsets, items, *__), trained_count = Histories.from_table(users).select_liked(), scorer.trained_item_count
    shape = len(users), max(trained_count, items.max(initial=0) + 1)
    likes = sparse.csr_matrix((np.ones(len(items), np.float32), items, offsets), shape)
    trained, folded = likes[:, :trained_count], likes[:, trained_count:].T.tocsr()
    indices = np.flatnonzero(degrees := folded.getnnz(1))
    means = trained.multiply(1 / np.maximum(trained.getnnz(1), 1)[:, None])
    means = means.multiply(1 / np.maximum(scorer.degrees[:trained_count], 1))  # A vector grows with its degree.
    vectors = (folded[indices] @ means).astype(np.float32) @ scorer.vectors[:trained_count]
    return pa.table({"index": indices, "degree": degrees[indices].astype("f4"), "vector": to_list_array(vectors)})


def replace_folded_items(scorer: GraphScorer, item_ids: pa.Array, sums: pa.Table) -> GraphScorer:
    """Return a scorer for `item_ids`, which start with those of `scorer`. `sums` is from `sum_folded_items`."""
    trained_count, rank, indices = scorer.trained_item_count, scorer.vectors.shape[1], sums["index"].to_numpy()
    folded_count = len(item_ids) - trained_count
    vectors = np.zeros((folded_count, rank), np.float32)
    np.add.at(vectors, indices, to_matrix(sums["vector"], rank))

    def replace_rows(values: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
        trained_rows = values[: len(values) - scorer.folded_item_count]
        return np.concatenate([trained_rows, np.full((folded_count, *values.shape[1:]), fill, values.dtype)])

    offsets, neighbors, values = scorer.neighbors
    if (attributes := scorer.attributes) is not None:
        empty_rows = sparse.csr_matrix((folded_count, attributes.shape[1]))
        attributes = sparse.vstack([attributes[:trained_count], empty_rows], "csr", np.float32)
    return replace(
        scorer,
        item_ids=item_ids,
        degrees=replace_rows(scorer.degrees, np.bincount(indices, sums["degree"].to_numpy(), folded_count)),
        is_new=replace_rows(scorer.is_new, False),
        trends=replace_rows(scorer.trends, 1),
        popularity=replace_rows(scorer.popularity, 0),
        vectors=replace_rows(scorer.vectors, vectors),
        source_scales=replace_rows(scorer.source_scales, np.median(scorer.source_scales[:trained_count], 0)),
        neighbors=(replace_rows(offsets, offsets[-1]), neighbors, values),
        components=None if scorer.components is None else replace_rows(scorer.components, -1),
        attributes=attributes,
        groups={name: replace_rows(groups, -1) for name, groups in scorer.groups.items()},
        folded_item_count=folded_count,
    )
