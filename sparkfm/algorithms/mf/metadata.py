"""What a trained model stores in addition to its factor tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkfm.algorithms.mf.cold_start import AttributeModel
from sparkfm.algorithms.mf.defaults import EMBEDDING_RANK
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.state import RidgeProblem, SolverState, SuperstepStats
from sparkfm.errors import InputError

MLLIB_SOLVER = "mllib"  # of a model that MLlib trained


@dataclass(frozen=True)
class ModelMetadata:
    space: FactorSpace
    solver_name: str
    edge_count: int
    row_count: int  # before repeated pairs were merged
    cold_features: list[np.ndarray]  # for each side, those of an unknown id
    fold_in_problems: list[RidgeProblem]
    solver_state: SolverState  # from which a warm start continues
    changed_fraction: float = 0.0  # of the ratings, over the warm starts since the factors were last perturbed
    fold_in_coefficients: Sequence[np.ndarray] = ()  # for each side, of the features other than attributes
    degree_offset: float = 0.0  # of the users' embedding
    attribute_models: Sequence[AttributeModel | None] = (None, None)

    @property
    def stored_width(self) -> int:
        """The most floats in a row of a factor table."""
        return self.space.dimension + EMBEDDING_RANK * bool(len(self.fold_in_coefficients))

    def require_fold_in(self) -> None:
        if self.solver_name == MLLIB_SOLVER:
            raise InputError(
                "MLlib's saved model records neither its penalty nor implicitPrefs, which fold-in needs. "
                "Train with it as initialModel, and use the resulting model."
            )


def compute_cold_features(space: FactorSpace, side: int, stats: SuperstepStats) -> np.ndarray:
    """Return zero factors and no bias or, where factors are not centered on 0, the mean vector."""
    is_centered = not (space.implicit or space.nonnegative)
    vector = space.make_vector(side, 0, 0, 1) if is_centered else stats.vector_sum / stats.vertex_count
    return space.to_features(side, vector[None])[0]
