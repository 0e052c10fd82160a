"""The encoding of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class LabelEncoding:
    """A classifier's label is `classes[y]`. A regressor's is `offset + scale * y`, where y is standardized."""

    logistic: bool
    offset: float = 0.0
    scale: float = 1.0
    classes: tuple[Any, ...] = ()  # floats or strings, in ascending order

    def __post_init__(self) -> None:
        default_classes = (self.offset, self.offset + self.scale) if self.logistic else ()  # as in format 1
        object.__setattr__(self, "classes", tuple(self.classes or map(float, default_classes)))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.classes),) if len(self.classes) > 2 else ()

    @property
    def has_text_classes(self) -> bool:
        return self.logistic and isinstance(self.classes[0], str)

    def encode_labels(self, labels: pa.ChunkedArray) -> np.ndarray:
        """Return y. It is -1 for a label that is none of `classes`."""
        if not self.logistic:
            return (labels.to_numpy() - self.offset) / self.scale
        labels = labels.cast(pa.string()) if self.has_text_classes else pc.add(labels.cast(pa.float64()), 0.0)  # -0.0
        return pc.index_in(labels, pa.array(self.classes)).fill_null(-1).to_numpy()

    def restore_labels(self, encoded: np.ndarray) -> np.ndarray:
        if not self.logistic:
            return self.offset + self.scale * encoded
        return np.array(self.classes, object if self.has_text_classes else float)[encoded]
