"""The stopping rule for a validation loss."""

from collections.abc import Sequence


def has_stalled(losses: Sequence[float], round_count: int, tol: float = 0.0) -> bool:
    """Return whether the last `round_count` losses failed to improve on the rest by the fraction `tol`."""
    return len(losses) > round_count and not min(losses[-round_count:]) < min(losses[:-round_count]) * (1 - tol)
