import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.fm import merging
from sparkfm.algorithms.fm.solver import (
    WEIGHT,
    WEIGHT_SQUARES,
    Hyperparameters,
    Objective,
    compute_margins,
    compute_mean_loss,
    create_state,
    extract_draw,
    train_steps,
)
from sparkfm.data.sparse_rows import concatenate_rows, partition_examples, stack_columns
from tests.algorithms.fm import reference

SGD = Hyperparameters(step=0.3, lambda0=0.5, lambda_w=2.0, lambda_v=3.0, temperature=0.0)


def make_problem(seed, rank, rows=6, features=5, logistic=True):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(rows, features)).astype(np.float32) * (random.random((rows, features)) < 0.6)
    labels = random.integers(2, size=rows) if logistic else random.normal(size=rows)
    examples = reference.make_examples(matrix, labels, random.uniform(0.5, 2, rows))
    state = create_state((matrix != 0).sum(axis=0), rows, 0.4, Objective(logistic, rank), seed)
    state[:-1, :rank] = random.normal(scale=0.5, size=(features, rank))
    state[:, WEIGHT] = random.normal(size=features + 1)
    return matrix.astype(float), examples, state


@given(st.integers(0, 1000), st.sampled_from([0, 3, 8, 11]))
def test_compute_margins_matches_pairwise_sum(seed, rank):
    matrix, examples, state = make_problem(seed, rank)
    expected = [reference.compute_margin(x, *reference.get_parameters(state, rank)) for x in matrix]
    np.testing.assert_allclose(compute_margins(extract_draw(state), examples.rows), expected, atol=1e-4)


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.parametrize(("rank", "batch_size"), [(0, 1), (3, 1), (3, 4), (8, 6)])
def test_train_steps_match_finite_differences(logistic, rank, batch_size):
    matrix, examples, state = make_problem(1, rank, logistic=logistic)
    objective, expected = Objective(logistic, rank, batch_size), state.copy()
    for start in range(0, len(matrix), batch_size):
        batch = slice(start, start + batch_size)
        expected = reference.apply_sgd_step(
            expected, objective, SGD, matrix[batch], examples.labels[batch], examples.weights[batch]
        )
    train_steps(state, examples, objective, SGD, examples.size, seed=0)
    np.testing.assert_allclose(state, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_sgld_samples_exact_posterior_at_temperature_one(batch_size):
    """Bayesian linear regression, with one common feature and two rarer ones."""
    random, rows = np.random.default_rng(0), 60
    matrix = random.normal(size=(rows, 3)) * (random.random((rows, 3)) < [1, 0.4, 0.1])
    labels = matrix @ [1, -1, 2] + 0.5 + random.normal(size=rows)
    design = np.column_stack([matrix, np.ones(rows)])
    covariance = np.linalg.inv(design.T @ design + np.diag([4, 4, 4, 2]))
    mean, std = covariance @ design.T @ labels, np.sqrt(np.diag(covariance))

    objective, hyperparameters = (Objective(False, 0, batch_size), Hyperparameters(2.0, 2.0, 4.0, 1.0, temperature=1.0))
    state = create_state((matrix != 0).sum(axis=0), rows, 0.0, objective, 0)
    examples, draws = reference.make_examples(matrix, labels), []
    for _ in range(5000):
        train_steps(state, examples, objective, hyperparameters, 40 * rows, random, int(random.integers(rows)))
        draws.append(state[:, WEIGHT].copy())
    np.testing.assert_array_less(np.abs(np.mean(draws[1000:], axis=0) - mean), 0.12 * std)
    np.testing.assert_allclose(np.var(draws[1000:], axis=0), std**2, rtol=0.15)


def test_sgld_samples_prior_of_unconstrained_factors():
    examples, objective = reference.make_examples(np.eye(2000)), Objective(False, 3)
    state = create_state(np.ones(2000), 2000, 0.0, objective, 0)
    train_steps(state, examples, objective, SGD._replace(temperature=1.0), 20 * 2000, seed=0)
    assert state[:-1, :3].var() == pytest.approx(1 / SGD.lambda_v, rel=0.06)
    assert not state[:, 3:8].any()


def test_train_steps_stay_finite_for_large_margins():
    _, examples, state = make_problem(0, 3)
    state[:, WEIGHT] *= 1e6
    loss = train_steps(state, examples, Objective(True, 3), SGD, 60, seed=0)
    assert np.isfinite([loss, compute_mean_loss([state], examples, True), *state.ravel()]).all()


def merge_replicas(state, replicas, occurrences):
    parts = [merging.compute_contribution(state, replica, occurrences, SGD, (1.0, 1.0)) for replica in replicas]
    return merging.merge_contributions(state, sum(parts), SGD, (1.0, 1.0))


def test_merge_of_one_replica_is_identity():
    matrix, examples, state = make_problem(0, 3)
    replica = state.copy()
    train_steps(replica, examples, Objective(True, 3), SGD, 6, seed=0)
    occurrences = np.append((matrix != 0).sum(axis=0), 6)
    np.testing.assert_allclose(merge_replicas(state, [replica], occurrences), replica, atol=1e-5)


def test_merge_sums_small_steps_and_averages_converged_steps():
    state = create_state(np.array([1e6, 1e6]), 10**6, 0.5, Objective(True, 3), 0)
    replica = state.copy()
    replica[:2, WEIGHT] += 1
    replica[:2, WEIGHT_SQUARES] += [1e-4, 1e4]
    assert merge_replicas(state, [replica] * 4, np.ones(3))[:2, WEIGHT] == pytest.approx([4, 1], rel=0.01)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_shuffle_and_partition_preserve_rows(seed, shard_count):
    matrix, examples, _ = make_problem(seed, 0, rows=20)

    def sort_rows(actual):
        return sorted(map(tuple, np.column_stack([reference.to_dense(actual.rows, 5), actual.labels, actual.weights])))

    assert sort_rows(concatenate_rows(partition_examples(examples, shard_count, seed))) == sort_rows(examples)
    assert sort_rows(examples.shuffle_rows(seed)) == sort_rows(examples)
    backwards = examples.take_rows(np.arange(20)[::-1].copy())
    np.testing.assert_array_equal(backwards.shuffle_rows(seed).weights, examples.shuffle_rows(seed).weights)
    joined = stack_columns([examples.rows, backwards.rows], [5, 5])
    np.testing.assert_array_equal(reference.to_dense(joined, 10), np.hstack([matrix, matrix[::-1]]))


def test_partition_examples_balances_equal_rows():
    assert [shard.size for shard in partition_examples(reference.make_examples(np.ones((12, 2))), 4, 0)] == [3, 3, 3, 3]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_multiclass_steps_match_softmax_gradient(batch_size):
    matrix, examples, _ = make_problem(1, 3)
    examples = examples._replace(labels=np.arange(6, dtype=np.float32) % 3)
    state = np.stack([make_problem(seed, 3)[2] for seed in range(3)], axis=1)
    expected = state.astype(float)
    for start in range(0, 6, batch_size):
        x, labels, weights = (values[start : start + batch_size] for values in (matrix, *examples[1:]))
        margins = np.array(
            [
                [
                    reference.compute_margin(row, *reference.get_parameters(expected[:, output], 3))
                    for output in range(3)
                ]
                for row in x
            ]
        )
        gradients = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True) - np.eye(3)[labels.astype(int)]
        for output in range(3):  # Squared error has this gradient at the label `margin - gradient`.
            targets = (margins - gradients)[:, output]
            expected[:, output] = reference.apply_sgd_step(
                expected[:, output], Objective(False, 3), SGD, x, targets, weights
            )
    train_steps(state, examples, Objective(True, 3, batch_size, (3,)), SGD, 6, seed=0)
    np.testing.assert_allclose(state, expected, rtol=1e-3, atol=1e-4)
