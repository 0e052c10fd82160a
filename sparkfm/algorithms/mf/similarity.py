"""Item vectors whose dot product is the similarity of two items."""

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.mf.defaults import HALF_RELIABILITY_DEGREE
from sparkfm.algorithms.mf.graph import ITEM
from sparkfm.algorithms.mf.metadata import ModelMetadata
from sparkfm.data.arrow import to_list_array, to_matrix


def embed_items(items: pa.Table, metadata: ModelMetadata, user_moments: np.ndarray) -> pa.Table:
    """Return `id` and `features` for a factor table, given the users' mean `features * features'`.

    With ratings, the direction is that of the item's predictions for all users, relative to the average
    item's. It does not depend on how a seed divides the scale between the two sides. The length is below 1
    for an item with few ratings, whose direction is mostly noise.
    """
    space = metadata.space
    vectors = to_matrix(items["features"], space.dimension).astype(np.float64)
    degrees, model = items["degree"].to_numpy(), metadata.attribute_models[ITEM]
    if not space.implicit:
        eigenvalues, eigenvectors = np.linalg.eigh(user_moments)
        root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T
        centered = vectors - metadata.cold_features[ITEM]
        if model:  # What all items without ratings share would make each resemble the same unpopular items.
            deviations = vectors[degrees == 0] - space.to_features(ITEM, model.mean_vector[None])
            centered[degrees == 0] = deviations * space.make_vector(ITEM, 1, 0)[: space.dimension]
        vectors = centered @ root
    if model:  # The attributes count as the ratings that would explain as much.
        degrees = degrees + max(1, HALF_RELIABILITY_DEGREE * model.explained_fraction / (1 - model.explained_fraction))
    scale = np.sqrt(degrees / (degrees + HALF_RELIABILITY_DEGREE)) / np.maximum(np.linalg.norm(vectors, axis=1), 1e-30)
    return pa.table({"id": items["id"], "features": to_list_array((vectors * scale[:, None]).astype(np.float32))})
