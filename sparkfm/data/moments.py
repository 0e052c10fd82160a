"""A weighted mean and variance that can be summed across partitions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Moments:
    weight: float = 0.0
    mean: float = 0.0
    squared_deviations: float = 0.0  # From the mean, which avoids cancellation for large values.

    def __add__(self, other: "Moments") -> "Moments":
        weight, difference = self.weight + other.weight, other.mean - self.mean
        fraction = other.weight / weight if weight else 0.0
        between_groups = difference**2 * self.weight * fraction
        squared_deviations = self.squared_deviations + other.squared_deviations + between_groups
        return Moments(weight, self.mean + difference * fraction, squared_deviations)

    @property
    def std(self) -> float:
        return float((self.squared_deviations / self.weight) ** 0.5)
