"""Detection of isolated extreme values, such as a missing-value code of 99 among ratings of 1 to 5.

Squared error lets a few of them dominate a fit. A heavy tail is not an outlier: its extremes are spread
out, so the required gap grows with the spread of the largest regular values.
"""

from dataclasses import dataclass, field

import numpy as np

from sparkfm.errors import InputError
from sparkfm.kernels.counting import count_groups

_MAX_OUTLIER_FRACTION = 0.05
_MIN_VARIANCE_RATIO = 0.05  # Outliers with less of the regular values' sum of squares do not harm a fit.
_MIN_STANDARD_SCORE = 10.0
_MIN_GAP_RATIO, _MAX_GAP_RATIO = 4.0, 100.0  # of distances from the median, across the gap
_TAIL_SIZE = 30  # values; under a Pareto tail, under 1 in 100 samples then have a false gap
_MIN_SCALE_LEVELS = 5  # distinct regular values; with fewer, a distant value may be one more level
_FEW_LEVELS_GAP_RATIO = 20.0
# A bounded scale has this many times as many values just inside its end as in the gap. A power law has about 1.
_MIN_EDGE_RATIO = 20
_MIN_EDGE_COUNT = 100


@dataclass(frozen=True, eq=False)
class ValueHistogram:
    """Counts of values that are truncated to 8 significant bits. Histograms of partitions add up."""

    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_values(cls, values: np.ndarray) -> "ValueHistogram":
        if values.dtype != np.float32:
            values = np.clip(values, -3e38, 3e38).astype(np.float32)
        counts = np.zeros(2**16, np.int64)
        count_groups(np.require(values, requirements=["C", "W"]).view(np.uint16)[1::2], counts)
        bins = np.flatnonzero(counts)
        return cls((bins.astype(np.uint32) << 16).view(np.float32).astype(np.float64), counts[bins])

    def __add__(self, other: "ValueHistogram") -> "ValueHistogram":
        values, bins = np.unique(np.append(self.values, other.values), return_inverse=True)
        return ValueHistogram(values, np.bincount(bins, np.append(self.counts, other.counts)).astype(np.int64))


def _find_outlier_bins(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the indices of the bins beyond the innermost qualifying gap, the farthest first."""
    row_count, ascending = counts.sum(), np.argsort(values)
    median = values[ascending[np.searchsorted(np.cumsum(counts[ascending]), row_count / 2)]]
    order = np.argsort(-np.abs(values - median), kind="stable")
    distances, counts = np.abs(values[order] - median), counts[order]
    counts_before, squares_before = (np.append(0, np.cumsum(terms)) for terms in (counts, counts * distances**2))
    # Each bin is tried as the end of the regular values. The outliers are the bins before `ends`.
    ends, edge_ends = (np.searchsorted(-distances, -ratio * distances) for ratio in (_MIN_GAP_RATIO, 0.75))
    outlier_counts, beyond_counts = counts_before[ends], counts_before[np.searchsorted(-distances, -distances)]
    regular_squares, level_counts = np.cumsum((counts * distances**2)[::-1])[::-1], np.arange(len(order), 0, -1)
    edge_counts, nearest = counts_before[edge_ends] - beyond_counts, distances[ends - 1]
    is_bounded = edge_counts >= np.maximum(_MIN_EDGE_RATIO * (beyond_counts - outlier_counts), _MIN_EDGE_COUNT)
    is_bounded &= 2 * outlier_counts >= beyond_counts  # Otherwise the values beyond it are a decaying tail.
    tail_ends = np.searchsorted(
        counts_before, outlier_counts + np.minimum(_TAIL_SIZE, (row_count - outlier_counts) / 2)
    )
    # Under a power law, gaps shrink with their rank, so a group of outliers needs a smaller one.
    tail_ratios = (distances / np.maximum(distances[tail_ends - 1], 1e-50)) ** (
        2 / np.maximum(outlier_counts, 1) ** 0.5
    )
    is_isolated = (beyond_counts == outlier_counts) & (
        nearest > distances * np.minimum(_MIN_GAP_RATIO * tail_ratios, _MAX_GAP_RATIO)
    )
    is_scale = level_counts >= _MIN_SCALE_LEVELS
    qualifies = (
        (distances > 0)
        & np.where(is_scale, is_bounded | is_isolated, is_isolated & (nearest > _FEW_LEVELS_GAP_RATIO * distances))
        & (
            (beyond_counts <= _MAX_OUTLIER_FRACTION * row_count)
            | (is_scale & (ends == 1) & (beyond_counts == outlier_counts))
        )
        & (nearest**2 * (row_count - beyond_counts) > _MIN_STANDARD_SCORE**2 * regular_squares)
        & (squares_before[ends] > _MIN_VARIANCE_RATIO * regular_squares)
    )
    return order[: ends[qualifies].max(initial=0)]


def reject_outliers(histogram: ValueHistogram, column_name: str, min_value: float, max_value: float) -> None:
    """Raise an InputError if isolated extreme values would dominate the squared error.

    `min_value` and `max_value` are the column's exact extremes, for the message.
    """
    values, counts = histogram.values, histogram.counts
    if len(values) and len(bins := _find_outlier_bins(values, counts)):
        regular = np.delete(values, bins)
        extreme = max_value if values[bins[0]] > regular.max() else min_value
        raise InputError(
            f"Column {column_name!r} has {counts[bins].sum():,} outlier(s), such as {extreme:g}, while its "
            f"other {counts.sum() - counts[bins].sum():,} values lie between about {regular.min():.3g} and "
            f"{regular.max():.3g}. They would dominate the squared error. Drop or correct those rows, or if "
            "the values are real, cap them or train on their logarithm."
        )
