"""The forward pass and the SGD and SGLD updates of a factorization machine.

`sparkfm.algorithms.fm.solver` describes the objective and the layout of `state`. `rates` is a tuple of float32:
(step size, lambda0, lambda_w, lambda_v, temperature, 1 / rank). With several outputs, one for each class, the
table has the row `feature * output_count + output`.
"""

from typing import Any

import numpy as np

from sparkfm.kernels.jit import inline_compiled, kernel
from sparkfm.kernels.simd import LANES, load, prefetch_with_tail, store, sum_lanes

_DENORMAL_GUARD = np.float32(1e-10)  # Keeps decaying factors out of the subnormal range, where arithmetic is slow.
_MIN_LOG_PROBABILITY = np.float32(-20)  # Likewise for squared gradients.
NOISE_BITS = 10
_PREFETCH_DISTANCE = np.uint64(24)
_ZERO, _ONE = np.float32(0), np.float32(1)


@inline_compiled
def _get_entry_range(offsets: Any, row: int) -> Any:
    """Return unsigned bounds, so that Numba omits its check for negative indices."""
    return np.uint64(offsets[row]), np.uint64(offsets[row + 1])


@inline_compiled
def _get_table_row(feature: Any, output_count: int, output: int) -> Any:
    return np.uint64(np.uint32(feature)) * np.uint64(output_count) + np.uint64(output)


@inline_compiled
def _get_upcoming_feature(features: Any, entry: Any, count: int) -> Any:
    return features[min(np.uint64(entry) + _PREFETCH_DISTANCE, np.uint64(count - 1))]


@inline_compiled
def _compute_margin(table: Any, rows: Any, row: int, output_count: int, output: int, lanes: Any) -> Any:
    """Return y(x) of a row, and the sum of its features' factors."""
    offsets, features, values = rows
    start, stop = _get_entry_range(offsets, row)
    weight_column, intercept = LANES * len(lanes), len(table) - output_count + output
    linear = table[intercept, weight_column]
    factor_sum = load(table, intercept, lanes)  # The intercept's factors are zero.
    pairs = factor_sum
    for entry in range(start, stop):
        upcoming = _get_upcoming_feature(features, entry, len(features))
        prefetch_with_tail(table, _get_table_row(upcoming, output_count, output), lanes)
        feature = _get_table_row(features[entry], output_count, output)
        scaled = load(table, feature, lanes) * values[entry]
        linear += table[feature, weight_column] * values[entry]
        pairs = pairs + factor_sum * scaled
        factor_sum = factor_sum + scaled
    return linear + sum_lanes(pairs), factor_sum


@inline_compiled
def _compute_loss(margin: Any, label: Any, logistic: bool) -> Any:
    """Return the derivative with respect to `margin`, and the log loss or squared error."""
    if not logistic:
        return margin - label, (margin - label) * (margin - label)
    negative_margin = margin if label == _ZERO else -margin
    exp_margin = np.exp(-abs(margin))
    error = (_ONE if negative_margin > _ZERO else exp_margin) / (_ONE + exp_margin)
    return error if label == _ZERO else -error, max(negative_margin, _ZERO) + np.log(_ONE + exp_margin)


@inline_compiled
def _compute_output_gradients(
    state: Any, rows: Any, row: int, label: Any, logistic: bool, outputs: Any, lanes: Any
) -> Any:
    """Return a row's loss. Row c of `outputs` receives output c's factor sum, followed by the loss's derivative."""
    column, output_count = LANES * len(lanes), len(outputs)
    for output in range(output_count):
        margin, factor_sum = _compute_margin(state, rows, row, output_count, output, lanes)
        store(outputs, output, factor_sum)
        outputs[output, column] = margin
    if output_count == 1:
        outputs[0, column], loss = _compute_loss(outputs[0, column], label, logistic)
        return loss
    max_margin, exp_sum, label_margin = outputs[0, column], _ZERO, outputs[int(label), column]
    for output in range(output_count):
        max_margin = max(max_margin, outputs[output, column])
    for output in range(output_count):
        outputs[output, column] = np.exp(max(outputs[output, column] - max_margin, _MIN_LOG_PROBABILITY))
        exp_sum += outputs[output, column]
    for output in range(output_count):
        outputs[output, column] /= exp_sum
    outputs[int(label), column] -= _ONE
    return np.log(exp_sum) + max_margin - label_margin


@inline_compiled
def _advance_rng(rng_state: np.uint64) -> np.uint64:
    return rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inline_compiled
def _compute_step(squares: Any, prior_precision: Any, pass_fraction: Any, step: Any, temperature: Any) -> Any:
    """Return a parameter's learning rate and the standard deviation of its noise.

    The prior is applied as an implicit step, which is stable for any precision. The last factor of the variance
    gives a parameter without data exactly the prior's variance.
    """
    rate = step / (np.sqrt(squares) + step * prior_precision)
    if temperature == _ZERO:
        return rate, _DENORMAL_GUARD
    return rate, np.sqrt(rate * temperature * pass_fraction * (_ONE + _ONE - rate * prior_precision))


@inline_compiled
def _update_weight(
    state: Any, feature: Any, gradient: Any, pass_fraction: Any, precision: Any, rates: Any, deviate: Any, lanes: Any
) -> None:
    weight_column = LANES * len(lanes)
    prior_precision, squares = precision * pass_fraction, state[feature, weight_column + 1] + gradient * gradient
    rate, noise_std = _compute_step(squares, prior_precision, pass_fraction, rates[0], rates[4])
    state[feature, weight_column] += noise_std * deviate - rate * (
        gradient + prior_precision * state[feature, weight_column]
    )
    state[feature, weight_column + 1] = squares


@inline_compiled
def _update_factors(
    state: Any, feature: Any, gradient: Any, pass_fraction: Any, rates: Any, deviates: Any, lanes: Any
) -> None:
    weight_column = LANES * len(lanes)
    prior_precision = rates[3] * pass_fraction
    squares = state[feature, weight_column + 2] + sum_lanes(gradient * gradient) * rates[5]
    rate, noise_std = _compute_step(squares, prior_precision, pass_fraction, rates[0], rates[4])
    store(
        state,
        feature,
        load(state, feature, lanes) * (_ONE - rate * prior_precision) - gradient * rate + deviates * noise_std,
    )
    state[feature, weight_column + 2] = squares


@inline_compiled
def _update_output(
    state: Any,
    rows: Any,
    row: int,
    output_count: int,
    output: int,
    loss_gradient: Any,
    factor_sum: Any,
    rates: Any,
    noise: Any,
    rng_state: np.uint64,
    lanes: Any,
) -> np.uint64:
    """Apply a row's step to the parameters of one output, and return the next `rng_state`."""
    offsets, features, values = rows
    start, stop = _get_entry_range(offsets, row)
    weight_column, intercept = LANES * len(lanes), len(state) - output_count + output
    for entry in range(start, stop):
        feature, value = _get_table_row(features[entry], output_count, output), values[entry]
        rng_state = _advance_rng(rng_state)
        noise_index, pass_fraction = rng_state >> np.uint64(64 - NOISE_BITS), state[feature, weight_column + 3]
        gradient = (factor_sum - load(state, feature, lanes) * value) * (loss_gradient * value)
        _update_factors(state, feature, gradient, pass_fraction, rates, load(noise, noise_index, lanes), lanes)
        deviate = noise[noise_index, weight_column]
        _update_weight(state, feature, loss_gradient * value, pass_fraction, rates[2], rates, deviate, lanes)
    rng_state = _advance_rng(rng_state)
    deviate = noise[rng_state >> np.uint64(64 - NOISE_BITS), weight_column]
    _update_weight(
        state, intercept, loss_gradient, state[intercept, weight_column + 3], rates[1], rates, deviate, lanes
    )
    return rng_state


@kernel
def train_rows(
    state: Any,
    examples: Any,
    row: int,
    row_count: int,
    logistic: bool,
    rates: Any,
    noise: Any,
    rng_state: np.uint64,
    lanes: Any,
) -> float:
    """Run `row_count` single-row steps of a model with one output from `row`, and return the summed loss."""
    (rows, labels, weights), loss = examples, 0.0
    for _ in range(row_count):
        margin, factor_sum = _compute_margin(state, rows, row, 1, 0, lanes)
        loss_gradient, row_loss = _compute_loss(margin, labels[row], logistic)
        loss_gradient *= weights[row]
        loss += row_loss * weights[row]
        rng_state = _update_output(state, rows, row, 1, 0, loss_gradient, factor_sum, rates, noise, rng_state, lanes)
        row = row + 1 if row + 1 < len(labels) else 0
    return loss


@kernel
def train_multiclass_rows(
    state: Any,
    examples: Any,
    row: int,
    row_count: int,
    logistic: bool,
    rates: Any,
    noise: Any,
    rng_state: np.uint64,
    lanes: Any,
    outputs: Any,
) -> float:
    """Run single-row steps of a model with several outputs. `outputs` is a buffer with a row for each."""
    (rows, labels, weights), loss = examples, 0.0
    for _ in range(row_count):
        loss += _compute_output_gradients(state, rows, row, labels[row], logistic, outputs, lanes) * weights[row]
        for output in range(len(outputs)):
            gradient, factor_sum = outputs[output, LANES * len(lanes)] * weights[row], load(outputs, output, lanes)
            rng_state = _update_output(
                state, rows, row, len(outputs), output, gradient, factor_sum, rates, noise, rng_state, lanes
            )
        row = row + 1 if row + 1 < len(labels) else 0
    return loss


@kernel
def train_batches(
    state: Any,
    examples: Any,
    row: int,
    row_count: int,
    logistic: bool,
    rates: Any,
    noise: Any,
    rng_state: np.uint64,
    lanes: Any,
    outputs: Any,
    batch_size: int,
    gradient_sums: Any,
    touched: Any,
) -> float:
    """Run minibatch steps. `gradient_sums` accumulates each touched table row's gradient and row count."""
    (rows, labels, weights), output_count, loss = examples, len(outputs), 0.0
    offsets, features, values = rows
    weight_column, first_intercept = LANES * len(lanes), len(state) - output_count
    for batch_start in range(0, row_count, batch_size):
        for output in range(output_count):
            touched[output] = first_intercept + output
        touched_count = output_count
        for _ in range(min(batch_size, row_count - batch_start)):
            start, stop = _get_entry_range(offsets, row)
            loss += _compute_output_gradients(state, rows, row, labels[row], logistic, outputs, lanes) * weights[row]
            for output in range(output_count):
                loss_gradient, factor_sum = outputs[output, weight_column] * weights[row], load(outputs, output, lanes)
                for entry in range(start, stop):
                    upcoming = _get_upcoming_feature(features, entry, len(features))
                    prefetch_with_tail(gradient_sums, _get_table_row(upcoming, output_count, output), lanes)
                    feature, value = _get_table_row(features[entry], output_count, output), values[entry]
                    touched[touched_count] = feature
                    touched_count += gradient_sums[feature, weight_column + 1] == _ZERO
                    gradient = (factor_sum - load(state, feature, lanes) * value) * (loss_gradient * value)
                    store(gradient_sums, feature, load(gradient_sums, feature, lanes) + gradient)
                    gradient_sums[feature, weight_column] += loss_gradient * value
                    gradient_sums[feature, weight_column + 1] += _ONE
                gradient_sums[first_intercept + output, weight_column] += loss_gradient
                gradient_sums[first_intercept + output, weight_column + 1] += _ONE
            row = row + 1 if row + 1 < len(labels) else 0
        for index in range(touched_count):
            upcoming, updated = _get_upcoming_feature(touched, index, touched_count), touched[index]
            prefetch_with_tail(state, upcoming, lanes)
            prefetch_with_tail(gradient_sums, upcoming, lanes)
            rng_state = _advance_rng(rng_state)
            noise_index = rng_state >> np.uint64(64 - NOISE_BITS)
            pass_fraction = state[updated, weight_column + 3] * gradient_sums[updated, weight_column + 1]
            precision = rates[2] if updated < first_intercept else rates[1]
            weight_gradient, deviate = gradient_sums[updated, weight_column], noise[noise_index, weight_column]
            _update_weight(state, updated, weight_gradient, pass_fraction, precision, rates, deviate, lanes)
            if updated < first_intercept:
                gradient, deviates = load(gradient_sums, updated, lanes), load(noise, noise_index, lanes)
                _update_factors(state, updated, gradient, pass_fraction, rates, deviates, lanes)
            for column in range(weight_column + 2):
                gradient_sums[updated, column] = _ZERO
    return loss


@kernel
def compute_row_margins(table: Any, rows: Any, output_count: int, lanes: Any) -> np.ndarray:
    result = np.empty((len(rows[0]) - 1, output_count), np.float64)
    for row in range(len(result)):
        for output in range(output_count):
            result[row, output] = _compute_margin(table, rows, row, output_count, output, lanes)[0]
    return result
