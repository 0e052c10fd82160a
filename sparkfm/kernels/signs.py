"""Triad counts in a signed graph.

At each of its endpoints, an edge has one of six *types*: outgoing or incoming, times positive, negative or unknown.
"""

import numpy as np

from sparkfm.kernels.jit import kernel

POSITIVE, NEGATIVE, UNKNOWN, INCOMING = 0, 1, 2, 3  # An incoming edge's type is INCOMING plus that of its sign.
TYPE_COUNT = 6


@kernel
def count_triads(
    offsets: np.ndarray,
    neighbors: np.ndarray,
    types: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    is_source_hub: np.ndarray,
    type_masks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's two-edge paths, by the edge types at its source and its target, and its direct edges.

    The *hub* is the endpoint of higher degree. `type_masks` is zero on entry and on return. In between, it has a bit
    for each type of edge between a vertex and the hub.
    """
    triads = np.zeros((len(sources), TYPE_COUNT, TYPE_COUNT), np.int32)
    direct_edges = np.zeros((len(sources), TYPE_COUNT), np.int32)
    current_hub = np.int64(-1)
    for pair in range(len(sources)):
        source_first = is_source_hub[pair]
        hub, other = (sources[pair], targets[pair]) if source_first else (targets[pair], sources[pair])
        if hub != current_hub:
            if current_hub >= 0:
                type_masks[neighbors[offsets[current_hub] : offsets[current_hub + 1]]] = 0
            current_hub = hub
            for edge in range(offsets[hub], offsets[hub + 1]):
                type_masks[neighbors[edge]] |= 1 << types[edge]
        for hub_type in range(TYPE_COUNT):
            source_type = hub_type if source_first else (hub_type + INCOMING) % TYPE_COUNT
            direct_edges[pair, source_type] = type_masks[other] >> hub_type & 1
        if hub == other:  # A self-loop closes no triad.
            continue
        for edge in range(offsets[other], offsets[other + 1]):
            type_mask = type_masks[neighbors[edge]]
            if type_mask:
                for hub_type in range(TYPE_COUNT):
                    first, second = (
                        (hub_type, np.int64(types[edge])) if source_first else (np.int64(types[edge]), hub_type)
                    )
                    triads[pair, first, second] += type_mask >> hub_type & 1
    if current_hub >= 0:
        type_masks[neighbors[offsets[current_hub] : offsets[current_hub + 1]]] = 0
    return triads, direct_edges
