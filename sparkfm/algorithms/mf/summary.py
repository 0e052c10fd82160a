"""Statistics of the ratings, which are summed across blocks."""

from dataclasses import dataclass, field

import numpy as np

from sparkfm.data.moments import Moments
from sparkfm.data.outliers import ValueHistogram
from sparkfm.kernels.mf.arrays import Edges
from sparkfm.kernels.mf.csr import compute_moments


@dataclass(frozen=True)
class RatingSummary:
    """Statistics of the training edges, unless a field says otherwise. An invalid row makes the mean NaN."""

    edge_count: int = 0
    moments: Moments = field(default_factory=Moments)
    min_rating: float = np.inf
    max_rating: float = -np.inf
    validation_count: int = 0  # edges
    row_count: int = 0  # before repeated pairs were merged
    histogram: ValueHistogram = field(default_factory=ValueHistogram)  # includes the validation edges
    weight_histogram: ValueHistogram = field(default_factory=ValueHistogram)  # empty without weights
    user_count: int = 0  # includes those with only validation edges

    @classmethod
    def from_edges(cls, train: Edges, validation: Edges | None, row_count: int) -> "RatingSummary":
        validation_values = np.empty(0, np.float32) if validation is None else validation.values
        if np.isnan(validation_values).any():
            return cls(1, Moments(1.0, np.nan))
        return cls(
            len(train.values),
            Moments(*compute_moments(train.values, train.weights)) if len(train.values) else Moments(),
            float(train.values.min(initial=np.inf)),
            float(train.values.max(initial=-np.inf)),
            len(validation_values),
            row_count,
            ValueHistogram.from_values(train.values) + ValueHistogram.from_values(validation_values),
            ValueHistogram() if train.weights is None else ValueHistogram.from_values(train.weights),
            len(train.offsets) - 1,
        )

    def __add__(self, other: "RatingSummary") -> "RatingSummary":
        return RatingSummary(
            self.edge_count + other.edge_count,
            self.moments + other.moments,
            min(self.min_rating, other.min_rating),
            max(self.max_rating, other.max_rating),
            self.validation_count + other.validation_count,
            self.row_count + other.row_count,
            self.histogram + other.histogram,
            self.weight_histogram + other.weight_histogram,
            self.user_count + other.user_count,
        )
