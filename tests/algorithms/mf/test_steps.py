"""Each kernel against a plain NumPy reference."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.graph import ITEM, USER, Observations, build_edges, encode_ids
from sparkfm.algorithms.mf.solvers.als import ALSSolver
from sparkfm.algorithms.mf.solvers.base import SolverConfig
from sparkfm.algorithms.mf.solvers.gradient_descent import GradientDescentSolver
from sparkfm.algorithms.mf.solvers.rotation import compute_rotation, rotate_stats
from sparkfm.algorithms.mf.state import SolverState, SuperstepStats
from sparkfm.algorithms.mf.steps import compute_vector_stats, run_step
from sparkfm.algorithms.mf.summary import RatingSummary
from sparkfm.kernels.mf.arrays import IS_ACTIVE, LOSS_DECREASE, SCALAR_COUNT, NeighborMessages, VertexState

USERS, ITEMS, RANK = 7, 9, 4
STATE = SolverState((SuperstepStats(vertex_count=1),) * 2)
seeds = st.integers(0, 2**32)


def create_step(solver_class, space, iteration=1, state=STATE, **config):
    return solver_class(SolverConfig(space, 10, **config)).create_step(USER, iteration, state)


class UserSuperstep:
    """A user superstep on a small random graph."""

    def __init__(self, seed, space, weighted=True):
        rng, self.space = np.random.default_rng(seed), space
        extra_pairs = rng.choice(USERS * (ITEMS - 1), 40, replace=False)
        self.user = np.concatenate([np.arange(USERS), extra_pairs % USERS]).astype(np.int32)
        self.item = np.concatenate([np.zeros(USERS), 1 + extra_pairs // USERS]).astype(np.int32)
        self.rating = rng.normal(size=len(self.user)).astype(np.float32)
        self.weight = (rng.uniform(0.2, 3, len(self.user)) if weighted else np.ones(len(self.user))).astype(np.float32)
        observations = Observations(self.rating, self.weight if weighted else None, None)
        self.edges = space.normalize_edges(build_edges(self.user, USERS, self.item, observations)[0])
        users, self.items = (
            (
                rng.normal(size=(count, space.padded_dimension)) * space.make_vector(side, 1, 1)
                + space.make_vector(side, 0, 0, 1)
            ).astype(np.float32)
            for side, count in ((USER, USERS), (ITEM, ITEMS))
        )
        self.state = VertexState(users, np.zeros_like(users), np.zeros((USERS, SCALAR_COUNT), np.float32))
        self.state.scalars[:, IS_ACTIVE] = 1
        self.trainable = space.make_vector(USER, 1, 1) > 0

    def run_step(self, step, **messages):
        return run_step(step, self.state, self.edges, NeighborMessages(self.items, **messages), thread_count=1)

    def get_edges(self, user):
        """The neighbors' trainable coordinates, the ratings less their biases, and the weights."""
        is_user_row = self.user == user
        z = self.items[self.item[is_user_row]].astype(float)
        return (
            z[:, self.trainable],
            self.rating[is_user_row] - z[:, ~self.trainable].sum(1),
            self.weight[is_user_row].astype(float),
        )

    def get_penalty(self, step, user):
        return (step.problem.penalty + step.problem.penalty_per_edge * self.get_edges(user)[2].sum())[self.trainable]

    def compute_loss(self, step, user, x):
        z, target, weight = self.get_edges(user)
        return weight @ (z @ x - target) ** 2 + self.get_penalty(step, user) @ x**2

    def compute_total_loss(self, step):
        return sum(self.compute_loss(step, user, self.state.vectors[user, self.trainable]) for user in range(USERS))


@given(seeds, st.booleans(), st.sampled_from([None, 0.05]))
def test_als_solves_the_normal_equations(seed, weighted, reg_param):
    problem = UserSuperstep(seed, FactorSpace(RANK), weighted)
    step = create_step(ALSSolver, problem.space, reg_param=reg_param)
    stats = problem.run_step(step)
    for user in range(USERS):
        z, target, weight = problem.get_edges(user)
        exact = np.linalg.solve(z.T * weight @ z + np.diag(problem.get_penalty(step, user)), z.T * weight @ target)
        np.testing.assert_allclose(problem.state.vectors[user, problem.trainable], exact, atol=2e-3)
    assert stats.error + stats.penalty_loss == pytest.approx(problem.compute_total_loss(step), rel=1e-3)


@given(seeds)
def test_variational_matches_the_mean_field_update(seed):
    problem, noise = UserSuperstep(seed, FactorSpace(RANK)), 0.4
    prior = problem.space.make_vector(USER, 0, 0.3)
    step = create_step(ALSSolver, problem.space)
    step = replace(step, noise_variance=noise, problem=step.problem._replace(prior=prior))
    variances = np.random.default_rng(seed).uniform(size=problem.items.shape) * problem.space.make_vector(ITEM, 1, 1)
    stats, expected_error = problem.run_step(step, variances=variances.astype(np.float32)), 0
    for user in range(USERS):
        (z, target, weight), penalty = problem.get_edges(user), problem.get_penalty(step, user)
        neighbor_variance = weight @ variances[problem.item[problem.user == user]]
        matrix = z.T * weight @ z + np.diag(neighbor_variance[problem.trainable] + penalty)
        mean, variance = (
            np.linalg.solve(matrix, z.T * weight @ target + penalty * prior[problem.trainable]),
            noise / np.diag(matrix),
        )
        np.testing.assert_allclose(problem.state.vectors[user, problem.trainable], mean, atol=1e-3)
        np.testing.assert_allclose(problem.state.solver_vectors[user, problem.trainable], variance, rtol=1e-4)
        expected_error += weight @ (z @ mean - target) ** 2 + variance @ (weight @ z**2)
        expected_error += (
            neighbor_variance[problem.trainable] @ (mean**2 + variance) + neighbor_variance[~problem.trainable].sum()
        )
    assert stats.error == pytest.approx(expected_error, rel=1e-3)


@given(seeds)
def test_ridge_step_over_relaxes_and_reports_its_loss(seed):
    exact, longer = UserSuperstep(seed, FactorSpace(RANK)), UserSuperstep(seed, FactorSpace(RANK))
    step, start = create_step(ALSSolver, exact.space), exact.state.vectors.copy()
    exact.run_step(step)
    stats = longer.run_step(replace(step, relaxation_factor=1.4))
    np.testing.assert_allclose(longer.state.vectors - start, 1.4 * (exact.state.vectors - start), atol=1e-5)
    assert stats.error + stats.penalty_loss == pytest.approx(longer.compute_total_loss(step), rel=1e-3)


@given(seeds)
def test_rotation_finds_the_principal_axes_and_changes_no_prediction(seed):
    rng, space, count = np.random.default_rng(seed), FactorSpace(RANK), 202
    mixing, sides = np.linalg.qr(rng.normal(size=(RANK, RANK)))[0], []
    for side in (USER, ITEM):
        vectors = rng.normal(size=(count, space.padded_dimension)) * space.make_vector(side, 1, 1)
        vectors[:, :RANK] = vectors[:, :RANK] * [1, 2, 4, 8] @ mixing
        vectors = (vectors + space.make_vector(side, 0, 0, 1)).astype(np.float32)
        sides.append(VertexState(vectors, rng.random(vectors.shape, np.float32), None))
    stats = [compute_vector_stats(side, np.ones(count), gram=True, variances=True) for side in sides]
    rotation = compute_rotation(stats, RANK)
    step = replace(create_step(ALSSolver, space), noise_variance=1.0, message_rotation=rotation)
    users, items = map(step.create_messages, sides)
    before = sides[USER].vectors @ sides[ITEM].vectors.T
    np.testing.assert_allclose(users.vectors @ items.vectors.T, before, atol=1e-3)
    np.testing.assert_array_equal(users.vectors[:, RANK:], sides[USER].vectors[:, RANK:])
    singular_values = np.linalg.svd(np.vstack([side.vectors[:, :RANK] for side in sides]), compute_uv=False)
    norms = np.linalg.norm(np.vstack([users.vectors, items.vectors])[:, :RANK], axis=0)
    np.testing.assert_allclose(norms, singular_values, rtol=1e-3)
    recomputed = compute_vector_stats(VertexState(users.vectors, users.variances, None), np.ones(count), variances=True)
    for name in ("vector_sum", "vector_squares", "variance_sum"):
        np.testing.assert_allclose(
            getattr(rotate_stats(stats[USER], rotation), name), getattr(recomputed, name), 1e-4, 1e-3
        )


@given(seeds)
def test_implicit_matches_the_dense_problem(seed):
    """Negative values are confident dislikes."""
    problem = UserSuperstep(seed, FactorSpace(RANK, implicit=True, alpha=2.0), weighted=False)
    items = problem.items.astype(float)
    step = create_step(
        ALSSolver, problem.space, 1, SolverState((SuperstepStats(gram=items.T @ items),) * 2), reg_param=0.1
    )
    step = replace(step, max_steps=None)
    problem.run_step(step)
    counts = np.zeros((USERS, ITEMS))
    np.add.at(counts, (problem.user, problem.item), problem.rating)
    for user, row in enumerate(counts):
        z, confidence = items[:, :RANK], 1 + 2 * np.abs(row)
        matrix = z.T * confidence @ z + 0.1 * (row > 0).sum() * np.eye(RANK)
        exact = np.linalg.solve(matrix, z.T * confidence @ (row > 0))
        np.testing.assert_allclose(problem.state.vectors[user, :RANK], exact, atol=2e-3)


@given(seeds)
def test_nonnegative_reaches_the_constrained_optimum(seed):
    problem = UserSuperstep(seed, FactorSpace(RANK, nonnegative=True, min_rating=0.0))
    step = create_step(ALSSolver, problem.space)
    problem.run_step(step)
    for user in range(USERS):
        (z, target, weight), x = problem.get_edges(user), problem.state.vectors[user, problem.trainable]
        gradient = z.T * weight @ (z @ x - target) + problem.get_penalty(step, user) * x
        assert (x >= 0).all()
        np.testing.assert_allclose(np.where(x > 0, gradient, np.minimum(gradient, 0)), 0, atol=2e-2)


@given(seeds)
def test_gradient_step_follows_finite_differences(seed):
    problem = UserSuperstep(seed, FactorSpace(RANK))
    step, before = create_step(GradientDescentSolver, problem.space, 1), problem.state.vectors.astype(float)
    problem.run_step(step)
    for user in range(USERS):
        x, (z, _, weight) = before[user, problem.trainable], problem.get_edges(user)
        perturbations = 1e-4 * np.eye(len(x))
        half_gradient = [
            (problem.compute_loss(step, user, x + d) - problem.compute_loss(step, user, x - d)) / 4e-4
            for d in perturbations
        ]
        bound = weight * np.abs(z).sum(1) @ np.abs(z) + problem.get_penalty(step, user)
        np.testing.assert_allclose(
            problem.state.vectors[user, problem.trainable], x - 1.9 * np.array(half_gradient) / bound, atol=1e-4
        )


@given(seeds, st.sampled_from([0.0, 0.05]))
def test_gradient_steps_never_raise_the_loss_and_track_it_exactly(seed, vertex_tol):
    problem, last = UserSuperstep(seed, FactorSpace(RANK)), np.inf
    for iteration in range(1, 9):
        step = create_step(GradientDescentSolver, problem.space, iteration, vertex_tol=vertex_tol)
        stats = problem.run_step(step, loss_decreases=np.zeros(ITEMS, np.float32) if step.sends_only_changes else None)
        assert stats.loss_contribution == pytest.approx(problem.compute_total_loss(step), rel=1e-4)
        assert stats.loss_contribution <= last * (1 + 1e-6)
        last = stats.loss_contribution


def test_inactive_vertex_is_activated_only_by_its_neighbors():
    problem = UserSuperstep(0, FactorSpace(RANK))
    step = create_step(GradientDescentSolver, problem.space, 3, vertex_tol=0.01)
    problem.state.scalars[:, IS_ACTIVE] = 0
    before, moved = problem.state.vectors.copy(), np.zeros(ITEMS, np.float32)
    moved[3] = 1
    assert problem.run_step(step, loss_decreases=moved).active_edges == 0
    assert (problem.state.vectors == before).all() and not problem.state.scalars[:, LOSS_DECREASE].any()
    activated = set(np.flatnonzero(problem.state.scalars[:, IS_ACTIVE]))
    assert activated == set(problem.user[problem.item == 3]) and len(activated) < USERS


ROW = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(-5, 5), st.integers(1, 4), st.booleans())


@given(st.lists(ROW, min_size=1), st.booleans())
def test_build_edges_merges_each_pair_into_one_edge(rows, implicit):
    table = pd.DataFrame(rows, columns=["user", "item", "rating", "weight", "is_validation"])
    observations = Observations(
        *table[["rating", "weight"]].to_numpy("f4").T.copy(), table["is_validation"].to_numpy("i4")
    )
    edge_sets = build_edges(table["user"].to_numpy("i4"), 4, table["item"].to_numpy("i4"), observations, implicit)
    expected = {}
    for pair, group in table.groupby(["user", "item"]):
        value = group["rating"] @ group["weight"] / (1 if implicit else group["weight"].sum())
        weight = 1 if implicit else np.average(group["weight"], weights=group["weight"])
        expected[(*pair, group["is_validation"].any())] = pytest.approx((value, weight), abs=1e-5)
    actual = [
        ((user, edges.neighbors[index], is_validation), (edges.values[index], 1 if implicit else edges.weights[index]))
        for is_validation, edges in enumerate(edge_sets)
        for index, user in enumerate(edges.get_source_indices())
    ]
    assert len(actual) == len(expected) and dict(actual) == expected


@given(st.lists(st.integers(-5, 5), min_size=2), st.data())
def test_summary_adds_up_across_blocks(ratings, data):
    def summarize_ratings(values):
        indices, observations = (np.arange(len(values), dtype="i4"), Observations(np.float32(values), None, None))
        return RatingSummary.from_edges(*build_edges(indices, len(values), indices, observations), len(values))

    split = data.draw(st.integers(1, len(ratings) - 1))
    summary = RatingSummary() + summarize_ratings(ratings[:split]) + summarize_ratings(ratings[split:])
    assert (summary.moments.mean, summary.moments.std) == pytest.approx((np.mean(ratings), np.std(ratings)))
    assert dict(zip(summary.histogram.values, summary.histogram.counts, strict=True)) == Counter(ratings)


@given(st.lists(st.integers(0, 9) | st.sampled_from([-1, 2**40]), min_size=1, max_size=30), st.booleans())
def test_ids_are_numbered_in_ascending_order(ids, small):
    ids = [value % 10 for value in ids] if small else ids
    distinct, codes = encode_ids(pa.chunked_array([ids[:3], [], ids[3:]], pa.int64()))
    expected = np.unique(ids, return_inverse=True)
    assert (distinct.to_pylist(), list(codes)) == (list(expected[0]), list(expected[1]))
