"""Scoring and recommending from a saved model, without Spark or Java."""

import os

from sparkfm.data import model_store
from sparkfm.errors import InputError
from sparkfm.serving.fm_scorer import FM_MODEL_CLASSES, FMScorer
from sparkfm.serving.graph_recommender import LocalGraphRecommender
from sparkfm.serving.recommender import Recommender

__all__ = ["FMScorer", "LocalGraphRecommender", "Recommender", "load"]


def load(path: str | os.PathLike[str]) -> Recommender | LocalGraphRecommender | FMScorer:
    """Load a saved model as a `Recommender`, a `LocalGraphRecommender` or an `FMScorer`, according to its class.

    Args:
        path: The model's directory: a local path, or a URI that pyarrow supports.
    """
    serialized = model_store.load_model(path)
    if serialized.class_name == "MatrixFactorizationModel":
        return Recommender(serialized)
    if serialized.class_name == "GraphRecommenderModel":
        return LocalGraphRecommender(serialized)
    if serialized.class_name in FM_MODEL_CLASSES:
        return FMScorer.from_serialized(serialized)
    raise InputError(f"{path} contains a {serialized.class_name}, which runs only on Spark. Load it with that class.")
