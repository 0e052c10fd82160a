"""The description of a field."""

from dataclasses import dataclass

ENCODING_VERSION = 2
TIME_VALUE_TYPES = ("time", "mixed")  # Those of fields that were trained on dates or timestamps.


@dataclass(frozen=True)
class FieldSpec:
    """The encoding of a column. Training sets the attributes that depend on the column's values."""

    column: str
    field_type: str  # a key of FIELD_TYPES
    min_count: int = 1  # rarer categories are pooled
    bucket_count: int = 0  # for numbers; 0 chooses from the number of rows
    target_std: float = 1.0  # to which a vector's entries are scaled
    #: 1 compares values verbatim, as format 1 models and id columns do, and ignores the attributes below.
    #: 2 converts values to a canonical form, and rejects those incompatible with training.
    version: int = 1
    #: Of the training values: "number" (booleans too), "time", "text", "mixed" for times among text, or
    #: "time_of_day" for text with values such as "09:30".
    value_type: str = "text"
    time_zone: str = "UTC"  # Times are encoded as local times in this zone.
    has_time_zone: bool = False  # whether the training times were instants, rather than local times
    vector_size: int | None = None  # the size that all training vectors declared
    has_dense_vectors: bool = False
    allows_centering: bool = True  # Centering a vector's entries adds linear terms and an intercept.
