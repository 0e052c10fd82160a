"""Rotation of both sides' factors onto their principal axes, which changes no prediction.

`variational` learns a penalty for each coordinate, so it separates signal from noise only once they lie in
different coordinates. Without a rotation that takes dozens of iterations.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparkfm.algorithms.mf.state import SuperstepStats

_ITERATION_COUNT = 24
_EIGENVALUE_SHIFT = 1e-3  # fraction of the mean eigenvalue; smaller ones count as equal


def compute_rotation(stats: Sequence[SuperstepStats], rank: int) -> np.ndarray:
    """Return an orthogonal matrix that is the identity on the biases.

    Exact eigenvectors of nearly equal eigenvalues are sensitive to rounding, so engines would disagree. A
    fixed number of orthogonal iterations leaves such pairs unrotated.
    """
    moments = np.add(*(side.gram / side.vertex_count for side in stats))
    factor_moments, axes, rotation = moments[:rank, :rank], np.eye(rank), np.eye(len(moments))
    factor_moments = factor_moments + axes * (_EIGENVALUE_SHIFT * factor_moments.trace() / rank + 1e-12)
    for _ in range(_ITERATION_COUNT):
        axes, triangle = np.linalg.qr(factor_moments @ axes)
        axes *= np.sign(triangle.diagonal())
    rotation[:rank, :rank] = axes
    return rotation


def rotate_stats(stats: SuperstepStats, rotation: np.ndarray) -> SuperstepStats:
    """Return the moments that determine a side's prior, as they will be after the rotation."""
    return replace(
        stats,
        vector_sum=stats.vector_sum @ rotation,
        vector_squares=((stats.gram @ rotation) * rotation).sum(0),
        variance_sum=stats.variance_sum @ rotation**2,
        feature_products=stats.feature_products @ rotation if np.ndim(stats.feature_products) else 0,
    )
