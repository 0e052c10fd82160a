"""Messages from items to their users, and back to the users' other items."""

import numpy as np

from sparkfm.kernels.jit import kernel

#: What `sum_cooccurrences` sums for a pair of items, over the sessions that have both.
CHANNELS = INVERSE_LENGTH, INVERSE_ROOT_LENGTH, FORWARD, BACKWARD = 0, 1, 2, 3
_BIN_SHIFT = 32 + 19  # A rank's bin is the exponent and the first four mantissa bits of its key.


@kernel
def propagate_vectors(offsets: np.ndarray, items: np.ndarray, vectors: np.ndarray, sums: np.ndarray) -> None:
    """Add each user's mean item vector to the `sums` of those items: `sums += X' Du^-1 X vectors`."""
    width = vectors.shape[1]
    mean = vectors[0].copy()
    for user in range(len(offsets) - 1):
        first, last = offsets[user], offsets[user + 1]
        scale = np.float32(1 / max(last - first, 1))
        for k in range(width):
            mean[k] = 0
        for entry in range(first, last):
            item = np.uint32(items[entry])
            for k in range(width):
                mean[k] += scale * vectors[item, k]
        for entry in range(first, last):
            item = np.uint32(items[entry])
            for k in range(width):
                sums[item, k] += mean[k]


@kernel
def sum_cooccurrences(
    sessions: tuple[np.ndarray, np.ndarray],
    occurrences: tuple[np.ndarray, np.ndarray, np.ndarray],
    window: int,
    item_scales: np.ndarray,
    output_offsets: np.ndarray,
    neighbors: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write each source item's strongest neighbors in descending order, and their channels. Other slots are kept.

    `sessions` is (offsets, items). `occurrences` is (offsets, session, entry), with a row for each source item.
    An item at most `window` entries after or before the source adds 1 / distance to FORWARD or BACKWARD.
    """
    (session_offsets, items), (offsets, session_indices, entries) = sessions, occurrences
    # The sums are stored in order of first occurrence, so that only `indices` is accessed at random.
    sums, touched = np.zeros((len(item_scales), 4)), np.zeros(len(item_scales), np.int32)
    indices, ranks = np.full(len(item_scales), -1, np.int32), np.zeros(len(item_scales), np.int64)
    key, histogram = np.zeros(1, np.float32), np.zeros(2 ** (63 - _BIN_SHIFT), np.int32)
    key_bits = key.view(np.int32)
    for source in range(len(offsets) - 1):
        count = 0
        for occurrence in range(offsets[source], offsets[source + 1]):
            session, position = session_indices[occurrence], entries[occurrence]
            first, last = session_offsets[session], session_offsets[session + 1]
            inverse_length, inverse_root = 1 / (last - first), 1 / np.sqrt(last - first)
            for entry in range(np.uint64(first), np.uint64(last)):
                item = np.uint32(items[entry])
                stored = indices[item]
                row = np.uint32(count if stored < 0 else stored)
                indices[item], touched[row] = row, item
                count += stored < 0
                sums[row, INVERSE_LENGTH] += inverse_length
                sums[row, INVERSE_ROOT_LENGTH] += inverse_root
            for entry in range(max(first, position - window), min(last, position + window + 1)):
                if entry != position:
                    sums[indices[items[entry]], FORWARD if entry > position else BACKWARD] += 1 / abs(entry - position)
            sums[indices[items[position]], INVERSE_ROOT_LENGTH] = 0  # An item is not its own neighbor.
        # Rounding to float32 makes ties independent of the order of the sums. The lower index wins them.
        highest_bin, lowest_bin = 0, len(histogram)
        for index in range(count):
            total = sums[index, INVERSE_ROOT_LENGTH] + 0.3 * sums[index, FORWARD] + 0.15 * sums[index, BACKWARD]
            key[0] = total * item_scales[np.uint32(touched[index])]
            ranks[index] = (np.int64(key_bits[0]) << 32) + (2**31 - touched[index])
            rank_bin = ranks[index] >> _BIN_SHIFT
            histogram[rank_bin] += 1
            highest_bin, lowest_bin = max(highest_bin, rank_bin), min(lowest_bin, rank_bin if rank_bin else lowest_bin)
        slot, size = output_offsets[source], min(output_offsets[source + 1] - output_offsets[source], count - 1)
        threshold_bin, selected_count = highest_bin + 1, 0
        while selected_count < size:
            threshold_bin -= 1
            selected_count += histogram[threshold_bin]
        histogram[lowest_bin : highest_bin + 1], histogram[0], selected_count = 0, 0, 0
        for index in range(count):
            rank = ranks[index]
            ranks[selected_count] = -rank
            selected_count += rank >> _BIN_SHIFT >= threshold_bin
        ranks[:selected_count].sort()
        for index in range(size):
            neighbors[slot + index] = neighbor = 2**31 - (-ranks[index] & 0xFFFFFFFF)
            for channel in range(values.shape[1]):
                values[slot + index, channel] = sums[indices[neighbor], channel]
        for index in range(count):
            indices[np.uint32(touched[index])] = -1
        sums[:count] = 0


@kernel
def regress_on_neighbors(
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    diagonal: np.ndarray,
    targets: tuple[int, int],
    max_size: int,
    sweep_count: int,
    coefficients: np.ndarray,
) -> None:
    """Solve a nonnegative ridge regression of each target item on its first `max_size` neighbors.

    `graph` is (offsets, neighbors, values): the Gram matrix without `diagonal`, which includes the penalty. A pair
    in neither item's list counts 0. A neighbor's coefficient is written to its entry for the target, if it has one.
    """
    offsets, neighbors, values = graph
    indices, entries = np.full(len(diagonal), max_size, np.uint8), np.empty(max_size, np.int64)
    gram = np.empty((max_size, max_size + 1), np.float32)  # The last column receives the items that are not regressors.
    residuals, solution = np.empty(max_size, np.float32), np.empty(max_size, np.float32)
    for target in range(targets[0], targets[1]):
        first = offsets[target]
        size = min(max_size, offsets[target + 1] - first)
        for row in range(size):
            indices[neighbors[first + row]] = row
            residuals[row], solution[row], entries[row] = values[first + row], 0, -1
        gram[:size] = 0
        for row in range(size):
            source = neighbors[first + row]
            for entry in range(np.uint64(offsets[source]), np.uint64(offsets[source + 1])):
                gram[row, indices[np.uint32(neighbors[entry])]] = values[entry]
                if neighbors[entry] == target:
                    entries[row] = entry
            gram[row, row] = diagonal[source]
        for row in range(size):
            for column in range(row):
                gram[row, column] = gram[column, row] = max(gram[row, column], gram[column, row])
        for _ in range(sweep_count):  # Coordinate descent.
            for row in range(size):
                step = max(-solution[row], residuals[row] / gram[row, row])
                solution[row] += step
                for column in range(size if step else 0):
                    residuals[column] -= step * gram[row, column]
        for row in range(size):
            indices[neighbors[first + row]] = max_size
            if entries[row] >= 0:
                coefficients[entries[row]] = solution[row]
