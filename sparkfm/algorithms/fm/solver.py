"""A second-order factorization machine, trained by sparse AdaGrad steps, with Langevin noise for SGLD.

The model (Rendle, "Factorization Machines", ICDM 2010) and the objective are

    y(x) = w0 + sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j
    L = sum_rows weight * loss(y(x), label) + (lambda0 w0^2 + lambda_w |w|^2 + lambda_v |V|^2) / 2

where the loss is the log loss or half the squared error. SGD minimizes L, with one AdaGrad rate for a feature's
weight and one for its factors (Duchi, Hazan and Singer, JMLR 2011). SGLD samples from exp(-L / temperature)
(Welling and Teh, "Bayesian Learning via Stochastic Gradient Langevin Dynamics", ICML 2011). A step updates only
the features of its rows, so a feature that occurs in n rows gets 1/n of its prior and noise variance each time.

A *state* has one float32 row for each feature, and a last row for the intercept:

    | factors, zero-padded | weight | squared gradient sums of the weight, of the factors | 1 / row frequency |

A *draw* is a copy of the first two parts. With more than two classes, each has its own y(x), the loss is the log loss
of their softmax, and states and draws have the shape (features + 1, classes, width).
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from sparkfm.algorithms.fm import defaults
from sparkfm.data.sparse_rows import LabeledRows, SparseRows
from sparkfm.kernels import fm
from sparkfm.kernels.simd import LANES, get_lanes, pad_width

WEIGHT, WEIGHT_SQUARES, FACTOR_SQUARES, INVERSE_FREQUENCY = -4, -3, -2, -1
_MAX_ABS_LOGIT = 30.0  # No probability is exactly 0 or 1.


class Hyperparameters(NamedTuple):
    """The step size, the priors' precisions and the temperature, which is 0 for SGD."""

    step: float
    lambda0: float
    lambda_w: float
    lambda_v: float
    temperature: float


class Objective(NamedTuple):
    """The loss and the model size. Labels are class indices if `logistic`, and otherwise standardized."""

    logistic: bool
    rank: int
    batch_size: int = 1
    output_shape: tuple[int, ...] = ()  # (class count,) for more than two classes
    initial_std: float | None = None  # of each factor

    @property
    def state_row_shape(self) -> tuple[int, ...]:
        """The shape of a feature's part of a state."""
        return *self.output_shape, get_state_width(self.rank)


def get_state_width(rank: int) -> int:
    return pad_width(max(rank, 1)) + 4


def create_state(counts: np.ndarray, row_count: int, mean_label: Any, objective: Objective, seed: int) -> np.ndarray:
    """Return a random initial state. Feature i occurs in `counts[i]` of `row_count` rows.

    `mean_label` has `objective.output_shape`: for several outputs it is the fraction of each class.
    """
    state = np.zeros((len(counts) + 1, *objective.state_row_shape), np.float32)
    factors, by_feature = state[:-1, ..., : objective.rank], (-1, *[1] * (state.ndim - 1))
    uniform = np.random.default_rng(seed).random(factors.shape, np.float32) - np.float32(0.5)
    std = objective.initial_std or defaults.INITIAL_STD / np.sqrt(max(1.0, counts.sum() / row_count))
    # A feature that is in no row stays at its prior's mean.
    factors[:] = uniform * np.where(counts > 0, std * np.sqrt(12), 0).astype(np.float32).reshape(by_feature)
    reference = 1 / state.shape[1] if objective.output_shape else 1 - mean_label
    state[-1, ..., WEIGHT] = np.log((mean_label + 1e-6) / (reference + 1e-6)) if objective.logistic else mean_label
    state[..., WEIGHT_SQUARES] = defaults.INITIAL_WEIGHT_SQUARES
    state[..., FACTOR_SQUARES] = defaults.INITIAL_FACTOR_SQUARES
    state[..., INVERSE_FREQUENCY:] = 1 / np.maximum(np.append(counts, row_count), 1).reshape(by_feature)
    return state


def compute_mean_label(examples: LabeledRows, objective: Objective) -> Any:
    """Return the weighted mean label, or for several outputs the fraction of each class."""
    if not objective.output_shape:
        return float(np.average(examples.labels, weights=examples.weights))
    weights = np.bincount(examples.labels.astype(int), examples.weights, *objective.output_shape)
    return weights / weights.sum()


def extract_draw(state: np.ndarray) -> np.ndarray:
    return state[..., :WEIGHT_SQUARES].copy()


def train_steps(
    state: np.ndarray,
    examples: LabeledRows,
    objective: Objective,
    hyperparameters: Hyperparameters,
    row_count: int,
    seed: Any,
    first_row: int = 0,
) -> float:
    """Update `state` on `row_count` rows, cyclically from `first_row`, and return their summed loss."""
    if row_count == 0 or examples.size == 0:
        return 0.0
    table = state.reshape(-1, state.shape[-1])
    arguments = (
        table,
        (tuple(examples.rows), examples.labels, examples.weights),
        first_row % examples.size,
        row_count,
        objective.logistic,
        tuple(np.array([*hyperparameters, 1 / max(objective.rank, 1)], np.float32)),
        _build_noise_table(objective.rank),
        np.uint64(np.random.default_rng(seed).integers(2**63)),
        get_lanes(table.shape[1] - 4),
    )
    if objective.batch_size == 1 and not objective.output_shape:
        return fm.train_rows(*arguments)
    outputs = np.zeros((len(table) // len(state), table.shape[1]), np.float32)
    if objective.batch_size == 1:
        return fm.train_multiclass_rows(*arguments, outputs)
    # Allocated by NumPy, which requests huge pages, unlike Numba.
    buffers = np.zeros((len(table), table.shape[1] - 2), np.float32), np.empty(len(table) + 1, np.int32)
    return fm.train_batches(*arguments, outputs, objective.batch_size, *buffers)


def compute_margins(parameters: np.ndarray, rows: SparseRows) -> np.ndarray:
    """Return y(x) for each row, and for each class if there are several outputs. `parameters` is a draw or a state."""
    _, *output_shape, width = parameters.shape
    table, lanes = parameters.reshape(-1, width), get_lanes(width // LANES * LANES)
    return fm.compute_row_margins(table, tuple(rows), math.prod(output_shape), lanes).reshape(-1, *output_shape)


def compute_probabilities(margins: np.ndarray) -> np.ndarray:
    """Return the sigmoid of a vector, or the softmax of each row of a matrix."""
    if margins.ndim == 1:
        return 1 / (1 + np.exp(-np.minimum(np.maximum(margins, -_MAX_ABS_LOGIT), _MAX_ABS_LOGIT)))
    exponentials = np.exp(np.maximum(margins - margins.max(axis=1, keepdims=True), -_MAX_ABS_LOGIT))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def average_draws(draws: Sequence[np.ndarray]) -> np.ndarray:
    return sum(draws[1:], draws[0]) / np.float32(len(draws))


def predict_draws(draws: Sequence[np.ndarray], rows: SparseRows, logistic: bool) -> np.ndarray:
    """Return for each draw and row the expected label, the probability of class 1, or those of all classes."""
    margins = (compute_margins(draw, rows) for draw in draws)
    return np.array(list(map(compute_probabilities, margins) if logistic else margins))


def predict_rows(draws: Sequence[np.ndarray], rows: SparseRows, logistic: bool) -> np.ndarray:
    """Return the mean of `predict_draws` over the draws."""
    return reduce(np.add, (predict_draws([draw], rows, logistic)[0] for draw in draws)) / len(draws)


def compute_mean_loss(draws: Sequence[np.ndarray], examples: LabeledRows, logistic: bool) -> float:
    """Return the weighted mean of the log loss or the squared error."""
    outputs = predict_rows(draws, examples.rows, logistic)
    if outputs.ndim == 2:
        losses = -np.log(outputs[np.arange(examples.size), examples.labels.astype(int)])
    else:
        errors = np.abs(outputs - examples.labels)
        losses = -np.log1p(-errors) if logistic else errors**2
    return float(np.average(losses, weights=examples.weights))


@lru_cache(maxsize=4)
def _build_noise_table(rank: int) -> np.ndarray:
    """Return normal deviates for a feature's factors and weight. A lookup is much faster than sampling.

    Their mean is exactly 0 and their variance exactly 1, so that reuse adds no drift.
    """
    shape = (2 ** (fm.NOISE_BITS - 1), get_state_width(rank) - 3)
    deviates = np.random.default_rng(0).standard_normal(shape, np.float32)
    deviates /= np.sqrt((deviates**2).mean(axis=0))
    deviates[:, rank:-1] = 0
    return np.concatenate([deviates, -deviates])
