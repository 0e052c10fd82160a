"""NumPy reference implementations of the FM kernels, on dense float64 arrays."""

import numpy as np
import scipy.sparse

from sparkfm.algorithms.fm.solver import FACTOR_SQUARES, INVERSE_FREQUENCY, WEIGHT, WEIGHT_SQUARES
from sparkfm.data.sparse_rows import LabeledRows, SparseRows


def make_examples(matrix, labels=None, weights=None):
    sparse = scipy.sparse.csr_matrix(matrix)
    rows = SparseRows(sparse.indptr.astype(np.int64), sparse.indices.astype(np.int32), sparse.data.astype(np.float32))
    labels = np.zeros(rows.size) if labels is None else labels
    weights = np.ones(rows.size) if weights is None else weights
    return LabeledRows(rows, np.asarray(labels, np.float32), np.asarray(weights, np.float32))


def to_dense(rows, width):
    return scipy.sparse.csr_matrix((rows.values, rows.features, rows.offsets), (rows.size, width)).toarray()


def get_parameters(state, rank):
    """Intercept, weights and factors."""
    state = state.astype(float)
    return state[-1, WEIGHT], state[:-1, WEIGHT], state[:-1, :rank]


def compute_margin(x, intercept, weights, factors):
    pairs = sum(factors[i] @ factors[j] * x[i] * x[j] for j in range(len(x)) for i in range(j))
    return intercept + weights @ x + pairs


def compute_loss(y, label, logistic):
    return np.logaddexp(0, y) - label * y if logistic else (y - label) ** 2 / 2


def compute_numerical_gradient(state, rank, matrix, labels, weights, logistic):
    """The gradient of the rows' summed loss with respect to every cell of a state."""

    def compute_total_loss(perturbed):
        margins = np.array([compute_margin(x, *get_parameters(perturbed, rank)) for x in matrix])
        return weights @ compute_loss(margins, labels, logistic)

    gradient = np.zeros(state.shape)
    for cell in np.ndindex(state.shape):
        perturbation = np.zeros(state.shape)
        perturbation[cell] = 1e-5
        gradient[cell] = (compute_total_loss(state + perturbation) - compute_total_loss(state - perturbation)) / 2e-5
    return gradient


def apply_sgd_step(state, objective, hyperparameters, matrix, labels, weights):
    """One minibatch, with its gradient by finite differences."""
    rank, result = objective.rank, state.astype(float)
    gradient = compute_numerical_gradient(result, rank, matrix, labels, weights, objective.logistic)
    pass_fractions = np.append((matrix != 0).sum(axis=0), len(matrix)) * state[:, INVERSE_FREQUENCY]
    weight_precisions = np.append(np.full(len(state) - 1, hyperparameters.lambda_w), hyperparameters.lambda0)
    for columns, squares, precision in (
        ([WEIGHT], WEIGHT_SQUARES, weight_precisions),
        (list(range(rank)), FACTOR_SQUARES, hyperparameters.lambda_v),
    ):
        if columns:
            result[:, squares] += (gradient[:, columns] ** 2).mean(axis=1)
            rate = (hyperparameters.step / np.sqrt(result[:, squares]))[:, None]
            prior_precision = (precision * pass_fractions)[:, None]
            result[:, columns] = (result[:, columns] - rate * gradient[:, columns]) / (1 + rate * prior_precision)
    return result
