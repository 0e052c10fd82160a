"""Training checkpoints in the format of a saved model, so that each is written atomically."""

import json
from collections.abc import Collection
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkfm.errors import InputError
from sparkfm.estimators.params import BaseParams
from sparkfm.estimators.persistence import Persistent, read_metadata
from sparkfm.spark.frames import Table

# These change where a fit runs or what `transform` adds, but not the trained model.
_IGNORED_PARAMS = ("checkpointDir", "checkpointInterval", "engine", "predictionCol", "scratchDir", "scratchSchema")
_NON_FINITE = "nonFiniteFloat"


def _decode_non_finite(attributes: dict[str, Any]) -> dict[str, Any]:
    def decode_object(entry: dict[str, Any]) -> Any:
        return float(entry[_NON_FINITE]) if _NON_FINITE in entry else entry

    return json.loads(json.dumps(attributes), object_hook=decode_object)


class TrainingCheckpoint(Persistent):
    _accepts_frames = True
    _copies_loaded_frames = False  # An engine copies the state when it resumes.

    def __init__(self, attributes: dict[str, Any] | None = None, tables: dict[str, Table] | None = None) -> None:
        super().__init__()
        self.attributes, self.tables = attributes or {}, tables or {}

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        # JSON has no NaN or infinity, and a history without validation rows contains NaN.
        text = json.dumps(self.attributes)
        return json.loads(text, parse_constant=lambda constant: {_NON_FINITE: constant}), self.tables

    def _deserialize_state(self, attributes: dict[str, Any], tables: dict[str, Any], spark: SparkSession) -> None:
        self.attributes, self.tables = _decode_non_finite(attributes), tables


class CheckpointStore:
    """The checkpoint in `checkpointDir`.

    The fingerprint of a fit consists of a checksum of `rows`, its Params except `ignored_params`, and `fields`.
    """

    def __init__(
        self, params: BaseParams, rows: DataFrame, ignored_params: Collection[str], fields: dict[str, Any]
    ) -> None:
        self._spark, self._path = rows.sparkSession, params.get_value("checkpointDir")
        self._interval = params.get_value("checkpointInterval")
        previous = read_metadata(self._spark, self._path)
        if previous and previous["class"] != "sparkfm.TrainingCheckpoint":
            raise InputError(
                f"checkpointDir={self._path!r} contains a saved {previous['class']}. Choose another directory."
            )
        if previous is None:
            self.clear()  # Fail before training if the directory is not writable.
        self._fingerprint: dict[str, Any] = {}
        #: The fingerprint of the interrupted fit, or an empty dict.
        self.saved_fingerprint = _decode_non_finite(previous["attributes"].get("identity", {}) if previous else {})
        param_values = {
            param.name: params.get_value(param.name)
            for param in params.list_params()
            if param.value_type is not object
            and not param.is_hint
            and param.name not in (*_IGNORED_PARAMS, *ignored_params)
        }
        self.extend_fingerprint(param_values | fields | {"the data": compute_checksum(rows)})

    def extend_fingerprint(self, fields: dict[str, Any]) -> None:
        """Add `fields` to the fingerprint, and raise InputError if the saved checkpoint differs in them."""
        self._fingerprint |= fields
        changed = [name for name in fields if fields[name] != self.saved_fingerprint.get(name)]
        if self.saved_fingerprint and changed:
            raise InputError(
                f"The checkpoint in {self._path} belongs to another fit: {', '.join(changed)} changed. "
                "Delete that directory to restart, or set another checkpointDir."
            )

    def is_due(self, iteration_count: int) -> bool:
        return self._interval > 0 and iteration_count % self._interval == 0

    def load(self) -> TrainingCheckpoint | None:
        if not self.saved_fingerprint:
            return None
        checkpoint = TrainingCheckpoint.read().session(self._spark).load(self._path)
        # A concurrent fit with the same checkpointDir may have replaced it since the fingerprints were compared.
        return checkpoint if checkpoint.attributes.get("identity") == self.saved_fingerprint else None

    def save(self, attributes: dict[str, Any], tables: dict[str, Table]) -> None:
        self._write_checkpoint(TrainingCheckpoint({"identity": self._fingerprint, **attributes}, tables))

    def clear(self) -> None:
        """Write an empty checkpoint, which any fit may replace."""
        self._write_checkpoint(TrainingCheckpoint())

    def _write_checkpoint(self, checkpoint: TrainingCheckpoint) -> None:
        checkpoint.write().session(self._spark).overwrite().save(self._path)


def compute_checksum(rows: DataFrame) -> str:
    """Sum the hashes of `rows`. `xxhash64` skips nulls, so null indicators are hashed too."""
    hashes = F.xxhash64(*rows.columns, *map(F.isnull, rows.columns))
    return str(rows.select(F.sum(hashes.cast("decimal(38,0)"))).collect()[0][0])
