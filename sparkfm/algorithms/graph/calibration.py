"""The weights of the score's terms, fitted to the validation entries.

The loss is the softmax cross-entropy of each user's validation items among the user's candidates, with the logits
`sharpness * (asinh(score / epsilon) + log(boost))`. So it depends on ratios of scores, and not on a user's scale.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.histories import Histories, to_offsets
from sparkfm.algorithms.graph.scorer import GraphScorer, ListFilter
from sparkfm.data.resources import get_thread_count
from sparkfm.kernels.graph.scoring import Sparse
from sparkfm.kernels.mf.arrays import get_row_indices
from sparkfm.kernels.threads import map_in_threads

_DEFAULT_SHARPNESS = 1.5
_BOOST_PENALTY = 10.0  # Keeps the exponents finite when few users have validation entries.
_MAX_HALVINGS = 5
_CHUNK_ENTRIES = 2**18


class TermWeights(NamedTuple):
    bands: np.ndarray  # for each profile and band
    neighbors: np.ndarray  # for each profile and neighbor channel: a constant, and a factor of the relative degree
    typical_degree: float
    content: float
    boost_exponents: np.ndarray  # of the degree, and then of each trend


def compute_band_offsets(basis_offsets: np.ndarray) -> np.ndarray:
    ends = defaults.FIRST_BAND_SIZE * 2 ** np.arange(16)
    inner = [first + ends[ends < 0.8 * (last - first)] for first, last in pairwise(basis_offsets)]
    return np.unique(np.concatenate([basis_offsets, *inner]))


def compute_relative_degrees(degrees: np.ndarray, typical_degree: float) -> np.ndarray:
    """Return a value from -1 for a rare item to 1 for a popular one."""
    return ((degrees + 1 - typical_degree) / (degrees + 1 + typical_degree)).astype(np.float32)


def _find_candidates(scorer: GraphScorer, histories: Histories) -> np.ndarray:
    """Return each user's best items by each basis, and by the neighbors, without repeats and padded with -1."""
    offsets, neighbors, values = scorer.neighbors
    profile_count, totals = len(scorer.half_lives), np.ones(len(values), np.float32) @ values
    combined = np.repeat((values @ (1 / (totals + np.float32(1e-30))))[:, None], profile_count, 1)
    no_neighbors = np.zeros_like(offsets), neighbors, combined
    first, second, end = scorer.basis_offsets
    candidates = np.empty((histories.user_count, 0), np.int32)
    for start, stop, links in (
        (0, 0, (offsets, neighbors, combined)),
        (second, min(end, second + defaults.CANDIDATE_RANK), no_neighbors),
        (first, second, no_neighbors),
    ):
        term = replace(
            scorer,
            vectors=np.ascontiguousarray(scorer.vectors[:, start:stop]),
            basis_offsets=np.clip(scorer.basis_offsets, start, stop) - start,
            gains=np.ones((profile_count, stop - start), np.float32),
            neighbors=links,
            attributes=None,
            popularity=np.zeros_like(scorer.popularity),
        )
        is_found = candidates >= 0
        list_filter = ListFilter(excluded=(to_offsets(is_found.sum(1)), candidates[is_found]))
        best, _ = term.rank_items(histories, defaults.CANDIDATES_PER_TERM, list_filter, None, get_thread_count())
        candidates = np.hstack([candidates, best])
    return candidates


def _compute_terms(scorer: GraphScorer, histories: Histories, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's value for each candidate, and each term's group, whose sum has one scale."""
    is_found, profile_count = candidates >= 0, len(scorer.half_lives)
    pairs, band_offsets = (
        (to_offsets(is_found.sum(1)), candidates[is_found]),
        compute_band_offsets(scorer.basis_offsets),
    )
    offsets, items, weights = matrix = scorer.compute_weights(histories)

    def compute_part(profile: int) -> np.ndarray:
        if profile == profile_count:
            return scorer.compute_neighbor_terms(matrix, pairs).reshape(len(pairs[1]), profile_count * channel_count)
        queries = scorer.compute_queries((offsets, items, weights[:, [profile]]), scorer.gains[:1])
        return scorer.compute_band_terms(queries, pairs, band_offsets)

    channel_count = scorer.neighbors[2].shape[1]
    parts = map_in_threads(compute_part, range(profile_count + 1), get_thread_count())
    values = np.column_stack([*parts, scorer.compute_content_term(matrix, pairs)])
    terms = np.zeros((*candidates.shape, values.shape[1]), np.float32)
    terms[is_found] = values
    bases = band_offsets[:-1] >= scorer.basis_offsets[1]
    profiles = np.maximum(np.arange(profile_count), 1)[:, None]  # The first two sum to the uniform profile.
    neighbor_groups = 2 * profile_count + profiles * channel_count + np.arange(channel_count)
    return terms, np.concatenate([(2 * profiles + bases).ravel(), neighbor_groups.ravel(), [neighbor_groups.max() + 1]])


def _minimize_loss(
    terms: np.ndarray,
    log_boosts: np.ndarray,
    targets: np.ndarray,
    is_found: np.ndarray,
    initial: np.ndarray,
    band_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of `terms` and of `log_boosts`, by projected Fisher scoring with step halving.

    The first `band_count` weights stay nonnegative, since refitting may move signal into a band that had only noise.
    """
    term_count, target_sums = len(initial), targets.sum(1, keepdims=True)
    start = np.concatenate([initial, np.zeros(log_boosts.shape[2]), [_DEFAULT_SHARPNESS]])
    lower_bounds = np.where(np.arange(len(start)) < band_count, 0, -np.inf)
    penalties = np.full(len(start), _BOOST_PENALTY)
    penalties[:term_count] = max(1, defaults.WEIGHT_PENALTY * len(targets)) / initial.max() ** 2

    def multiply_features(features: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (features.reshape(-1, len(values)) @ values.astype(np.float32)).reshape(targets.shape)

    def evaluate_loss(values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        scores = multiply_features(terms, values[:term_count])
        log_scores = np.arcsinh(scores / epsilon) + multiply_features(log_boosts, values[term_count:-1])
        logits = np.where(is_found, np.float32(values[-1]) * log_scores, np.float32(-1e4))
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        loss = penalties @ (values - start) ** 2 / 2 - (targets * logits).sum(dtype=np.float64)
        return loss, scores, log_scores, np.exp(logits)

    epsilon = 0.1 * np.abs(multiply_features(terms, initial)).mean(1, keepdims=True) + np.float32(1e-6)
    values, state, jacobian = start, evaluate_loss(start), np.empty((*targets.shape, len(start)), np.float32)
    for _ in range(defaults.FISHER_ITERATIONS):
        loss, scores, log_scores, probabilities = state
        roots = np.sqrt(probabilities * target_sums) + np.float32(1e-15)
        scaled = np.float32(values[-1]) * roots
        np.multiply(terms, (scaled / np.hypot(scores, epsilon))[..., None], out=jacobian[..., :term_count])
        jacobian[..., term_count:-1], jacobian[..., -1] = log_boosts * scaled[..., None], log_scores * roots
        rows, means = jacobian.reshape(-1, len(start)), (np.sqrt(probabilities)[:, None] @ jacobian)[:, 0]
        gradient = (roots - targets / roots).ravel() @ rows + penalties * (values - start)
        hessian, is_free = (
            np.diag(penalties) + rows.T @ rows - means.T @ means,
            (values > lower_bounds) | (gradient < 0),
        )
        step = np.zeros(len(start))
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        for halvings in range(_MAX_HALVINGS):
            proposal = np.maximum(values - step / 2**halvings, lower_bounds)
            if (trial := evaluate_loss(proposal))[0] < loss:
                values, state = proposal, trial
                break
        else:
            break
    return values[:term_count], values[term_count:-1]


def fit_term_weights(
    scorer: GraphScorer, log_boosts: np.ndarray, training: Histories, validation: Histories
) -> TermWeights:
    """`scorer` has gains of 1, and a column of neighbor values for each channel."""
    candidates, item_count = _find_candidates(scorer, training), len(scorer.item_ids)
    codes = np.arange(len(candidates))[:, None] * item_count + candidates
    is_hit = np.isin(codes, get_row_indices(validation.offsets).astype(np.int64) * item_count + validation.items)
    is_hit &= candidates >= 0
    has_hits = is_hit.any(1)
    users = np.flatnonzero(has_hits) if has_hits.any() else np.arange(len(candidates))
    terms, groups = _compute_terms(scorer, training.take_users(users), candidates[users])
    profile_count = len(scorer.half_lives)
    band_count = int((groups < 2 * profile_count).sum())
    membership = (groups[:, None] == np.unique(groups)).astype(np.float32)
    group_sums = terms[:: len(terms) // 500 + 1] @ membership
    maxima = np.abs(group_sums).max(1, initial=0).sum(0) / max(1, len(group_sums))
    scales = membership @ (1 / np.where(maxima > 1e-6, maxima, 1)).astype(np.float32)
    terms *= scales
    degrees, channel_count = scorer.degrees[candidates[users]], scorer.neighbors[2].shape[1]
    typical_degree = float(np.exp(np.log1p(degrees[candidates[users] >= 0]).sum() / max(1, degrees.size)))
    # One more term for each channel, which all profiles share, lets its weight depend on the candidate's degree.
    channel_means = np.zeros((len(groups), channel_count), np.float32)
    channel_means[band_count:-1] = np.tile(np.eye(channel_count), (profile_count, 1)) / (profile_count - 1)
    terms = np.dstack([terms, terms @ channel_means * compute_relative_degrees(degrees, typical_degree)[..., None]])
    weights = np.append(np.full(len(groups), 1 / len(maxima)), np.zeros(channel_count))
    exponents = np.zeros(log_boosts.shape[1])
    if has_hits.any():
        # As in NDCG, a user's items share about one unit of weight.
        ideal_gains = np.cumsum(1 / np.log2(np.arange(2, 22)))[np.minimum(np.diff(validation.offsets)[users], 20) - 1]
        targets = (is_hit[users] / ideal_gains[:, None]).astype(np.float32)
        weights, exponents = _minimize_loss(
            terms, log_boosts[candidates[users]], targets, candidates[users] >= 0, weights, band_count
        )
    constants, factors = weights[: len(groups)] * scales, channel_means @ weights[len(groups) :] * scales
    neighbors = np.stack([constants, factors])[:, band_count:-1].reshape(2, profile_count, -1)
    bands = constants[:band_count].reshape(profile_count, -1)
    return TermWeights(bands, neighbors, typical_degree, max(0.0, constants[-1]), exponents)


def combine_channels(graph: Sparse, degrees: np.ndarray, weights: TermWeights) -> Sparse:
    """Return the neighbors with a value for each profile, from those with a value for each channel."""
    (offsets, neighbors, values), (constants, factors) = graph, weights.neighbors.astype(np.float32)
    relative_degrees = compute_relative_degrees(degrees, weights.typical_degree)
    combined = values @ factors.T
    combined *= relative_degrees[neighbors, None]
    for first in range(0, len(values), _CHUNK_ENTRIES):
        combined[first : first + _CHUNK_ENTRIES] += values[first : first + _CHUNK_ENTRIES] @ constants.T
    return offsets, neighbors, combined
