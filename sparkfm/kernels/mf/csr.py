"""Construction of, and reductions over, edges in compressed sparse row form."""

import numpy as np

from sparkfm.kernels.counting import count_groups
from sparkfm.kernels.jit import kernel
from sparkfm.kernels.simd import prefetch

_PREFETCH_DISTANCE = 24  # rows


@kernel
def _scatter_values(
    groups: np.ndarray, cursors: np.ndarray, values: np.ndarray, output: np.ndarray, output_rows: np.ndarray
) -> None:
    """`output_rows` is `output` as a matrix of floats, as `prefetch` takes it."""
    last = len(groups) - 1
    for row in range(len(groups)):
        prefetch(output_rows, cursors[np.uint32(groups[min(row + _PREFETCH_DISTANCE, last)])], (0,))
        group = np.uint32(groups[row])
        output[np.uint64(cursors[group])] = values[row]
        cursors[group] += 1


def sort_by_group(groups: np.ndarray, group_count: int, *columns: np.ndarray | None) -> list:
    """Stable counting sort. Return the groups' offsets, then each 32-bit column (or None) in group order."""
    offsets = np.zeros(group_count + 1, np.int64)
    count_groups(groups, offsets[1:])
    np.cumsum(offsets, out=offsets)
    outputs = [None if column is None else np.empty_like(column) for column in columns]
    for column, output in zip(columns, outputs, strict=True):
        if column is not None and output is not None:
            _scatter_values(
                groups,
                offsets.copy(),
                column.view(np.int32),
                output.view(np.int32),
                output.view(np.float32).reshape(-1, 1),
            )
    return [offsets, *outputs]


@kernel
def merge_repeated_edges(
    offsets: np.ndarray,
    neighbors: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None,
    is_validation: np.ndarray | None,
    implicit: bool,
    last_indices: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Compact the arrays in place. `sums` is scratch space with a row for each edge of one vertex."""
    edge_count, start = 0, 0
    for vertex in range(len(offsets) - 1):
        first, stop = edge_count, offsets[vertex + 1]
        for slot in range(stop - start):
            for column in range(sums.shape[1]):
                sums[slot, column] = 0
        for edge in range(np.uint64(start), np.uint64(stop)):
            neighbor = np.uint32(neighbors[edge])
            is_new = last_indices[neighbor] < first
            index = edge_count if is_new else last_indices[neighbor]
            last_indices[neighbor], neighbors[np.uint64(index)] = index, neighbor
            edge_count += is_new
            weight, row = 1.0 if weights is None else np.float64(weights[edge]), np.uint64(index - first)
            sums[row, 0] += weight * values[edge]
            sums[row, 1] += weight
            if weights is not None:
                sums[row, 2] += weight * weight
            if is_validation is not None:
                is_validation[index] = is_validation[edge] | (0 if is_new else is_validation[index])
        for index in range(first, edge_count):
            row = np.uint64(index - first)
            values[np.uint64(index)] = sums[row, 0] if implicit else sums[row, 0] / sums[row, 1]
            if weights is not None:
                weights[index] = sums[row, 2] / sums[row, 1]
        offsets[vertex + 1], start = edge_count, stop


@kernel
def _lower_minima(offsets: np.ndarray, neighbors: np.ndarray, neighbor_values: np.ndarray, minima: np.ndarray) -> None:
    for vertex in range(len(minima)):
        minimum = minima[vertex]
        for edge in range(np.uint64(offsets[vertex]), np.uint64(offsets[vertex + 1])):
            value = neighbor_values[np.uint32(neighbors[edge])]
            minimum = value if value < minimum else minimum
        minima[vertex] = minimum


def find_min_by_vertex(offsets: np.ndarray, neighbors: np.ndarray, neighbor_values: np.ndarray) -> np.ndarray:
    minima = np.full(len(offsets) - 1, np.iinfo(np.int64).max)  # An allocation in a kernel is slow to compile.
    _lower_minima(offsets, neighbors, neighbor_values, minima)
    return minima


@kernel
def _add_values(offsets: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for vertex in range(len(sums)):
        total = 0.0
        for edge in range(np.uint64(offsets[vertex]), np.uint64(offsets[vertex + 1])):
            total += values[edge]
        sums[vertex] = total


def sum_by_vertex(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.empty(len(offsets) - 1)
    _add_values(offsets, values, sums)
    return sums


@kernel
def compute_moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, float]:
    """Return the total weight, the mean, and the sum of squared deviations."""
    total_weight, total, squared_deviations = 0.0, 0.0, 0.0
    for row in range(len(values)):
        weight = 1.0 if weights is None else np.float64(weights[row])
        total_weight += weight
        total += weight * values[row]
    mean = total / total_weight
    for row in range(len(values)):
        squared_deviations += (1.0 if weights is None else weights[row]) * (values[row] - mean) ** 2
    return total_weight, mean, squared_deviations


@kernel
def predict_edges(offsets: np.ndarray, neighbors: np.ndarray, vectors: np.ndarray, table: np.ndarray) -> np.ndarray:
    predictions = np.zeros(len(neighbors), np.float32)
    for vertex in range(len(offsets) - 1):
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            x, z, product = vectors[vertex], table[neighbors[edge]], np.float32(0)
            for k in range(len(x)):
                product += x[k] * z[k]
            predictions[edge] = product
    return predictions
