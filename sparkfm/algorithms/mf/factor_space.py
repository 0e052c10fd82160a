"""The representation of ratings and vectors during training.

Ratings are standardized, so that one set of defaults suits any scale. Biases are coordinates:

    user = [factors..., user bias, 1]        item = [factors..., 1, item bias]

so the dot product is the prediction. Implicit feedback has no biases. Zeros pad a row to whole SIMD lanes.
"""

from dataclasses import dataclass

import numpy as np

from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.graph import USER
from sparkfm.errors import InputError
from sparkfm.kernels.mf.arrays import Edges
from sparkfm.kernels.mf.random_vectors import draw_vectors
from sparkfm.kernels.simd import allocate_aligned_zeros, pad_width


@dataclass(frozen=True)
class FactorSpace:
    rank: int
    implicit: bool = False
    nonnegative: bool = False
    mean: float = 0.0  # A rating is mean + scale * its standardized value.
    scale: float = 1.0
    min_rating: float = -np.inf
    max_rating: float = np.inf
    mean_weight: float = 1.0
    alpha: float | None = None
    weight_exponent: float = 1.0  # An edge counts (weight / mean_weight) ** weight_exponent.
    confidence_scale: float = defaults.MIN_CONFIDENCE_SCALE  # of implicit feedback without alpha

    @property
    def dimension(self) -> int:
        return self.rank if self.implicit else self.rank + 2

    @property
    def padded_dimension(self) -> int:
        return pad_width(self.dimension)

    def make_vector(self, side: int, factors: float, bias: float, constant: float = 0.0) -> np.ndarray:
        """Return a row with these values in the factors, the side's bias, and the coordinate that is 1."""
        row = np.zeros(self.padded_dimension)
        row[: self.rank] = factors
        if not self.implicit:
            row[self.rank + side], row[self.rank + 1 - side] = bias, constant
        return row

    def generate_seeds(self, side: int, seed: int, restart: int) -> np.ndarray:
        sequence = np.random.SeedSequence([seed % 2**64, restart, side])
        return sequence.generate_state(self.rank, np.uint64).view(np.int64)

    def create_random_vectors(self, side: int, id_hashes: np.ndarray, seed: int, restart: int) -> np.ndarray:
        """Return vectors that depend on the ids alone, and not on their order or partitioning."""
        vectors = allocate_aligned_zeros((len(id_hashes), self.padded_dimension))
        vectors[:] = self.make_vector(side, 0, 0, 1).astype(np.float32)
        draw_vectors(id_hashes, self.generate_seeds(side, seed, restart), defaults.INITIAL_STD, vectors)
        return np.abs(vectors, out=vectors) if self.nonnegative else vectors

    def get_lower_bound(self, side: int) -> np.ndarray:
        """Return the bound for nonnegative vectors. Each bias may cancel its half of the mean."""
        return self.make_vector(side, 0, (min(self.min_rating, 0) - self.mean) / (2 * self.scale))

    def get_affine_map(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `scales` and `offsets`, such that `features = vector * scales + offsets` in rating units."""
        mean_fraction = 0.5 if self.nonnegative else float(side == USER)
        scales = self.make_vector(side, self.scale**0.5, self.scale, 1)
        return scales[: self.dimension], self.make_vector(side, 0, mean_fraction * self.mean)[: self.dimension]

    def to_features(self, side: int, vectors: np.ndarray) -> np.ndarray:
        scales, offsets = self.get_affine_map(side)
        features = (vectors[:, : self.dimension] * scales + offsets).astype(np.float32)
        return np.maximum(features, 0) if self.nonnegative and self.min_rating >= 0 else features  # Rounding.

    def from_features(self, side: int, features: np.ndarray) -> np.ndarray:
        scales, offsets = self.get_affine_map(side)
        vectors = np.zeros((len(features), self.padded_dimension), np.float32)
        vectors[:, : self.dimension] = (features - offsets) / scales
        return vectors

    def clip_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return np.clip(predictions, self.min_rating, self.max_rating)

    def reject_outliers(self, min_rating: float, max_rating: float) -> None:
        """Raise if ratings to fold in lie far outside the range of the training ratings."""
        margin = defaults.MAX_RANGE_EXCESS * (self.max_rating - self.min_rating)
        for rating in (min_rating, max_rating):
            if margin and not self.min_rating - margin <= rating <= self.max_rating + margin:
                raise InputError(
                    f"The rating {rating:g} is far outside the training range of {self.min_rating:g} to "
                    f"{self.max_rating:g}. Drop or correct it, or convert the ratings to the model's scale."
                )

    def compute_mean_squares(self, side: int, feature_moments: np.ndarray) -> np.ndarray:
        """Return the vectors' mean squares, from the mean of `features * features'`."""
        scales, offsets = self.get_affine_map(side)
        means = feature_moments[min(self.rank + 1 - side, self.dimension - 1)]  # That coordinate is 1.
        squares = (feature_moments.diagonal() - 2 * offsets * means + offsets**2) / scales**2
        return np.pad(np.maximum(squares, 0), (0, self.padded_dimension - self.dimension))

    def normalize_edges(self, edges: Edges) -> Edges:
        """Return edges as the kernels take them: an edge's error is `weight * prediction - value`."""
        if self.implicit:
            # Every pair has a confidence of 1. An edge's weight is its confidence above that.
            counts = np.abs(edges.values)
            weights = np.sqrt(np.log2(1 + counts)) if self.alpha is None else counts
            weights *= np.float32(self.confidence_scale if self.alpha is None else self.alpha)
            return edges._replace(values=np.where(edges.values > 0, 1 + weights, np.float32(0)), weights=weights)
        values = (edges.values - np.float32(self.mean)) / np.float32(self.scale)
        if edges.weights is None:
            return edges._replace(values=values)
        weights = (edges.weights / np.float32(self.mean_weight)) ** self.weight_exponent
        weights = np.maximum(weights, np.finfo(np.float32).tiny)
        return edges._replace(values=values * weights, weights=weights)
