"""The saved format of FM models and checkpoints. Every saved key is written out here."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.fm.checkpoint import CHUNK_VALUES, ChainCheckpoint
from sparkfm.algorithms.fm.config import ResolvedHyperparameters
from sparkfm.algorithms.fm.encoding.encoder import Encoder
from sparkfm.algorithms.fm.encoding.fields import FIELD_TYPES
from sparkfm.algorithms.fm.encoding.labels import LabelEncoding
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.solver import Hyperparameters
from sparkfm.data.arrow import to_list_array, to_matrix

Serialized = tuple[dict[str, Any], dict[str, Any]]  # JSON attributes, and tables

# Each maps a saved key to an attribute. Format 1 lacks the keys from "version" on, "classes" and "thresholds".
_SPEC_KEYS = {
    "column": "column",
    "kind": "field_type",
    "min_count": "min_count",
    "buckets": "bucket_count",
    "gain": "target_std",
    "version": "version",
    "value_type": "value_type",
    "time_zone": "time_zone",
    "has_time_zone": "has_time_zone",
    "vector_size": "vector_size",
    "has_dense_vectors": "has_dense_vectors",
    "allows_centering": "allows_centering",
}
_LABEL_KEYS = {"logistic": "logistic", "offset": "offset", "scale": "scale", "classes": "classes"}
_PREDICTOR_KEYS = {"rank": "rank", "voting": "voting", "threshold": "threshold", "thresholds": "thresholds"}
_ENGINE_KEYS = {"random": "rng_state", "states": "array_indices", "visits": "visits"}
_HYPERPARAMETER_ORDER = ("step", "lambda0", "lambda_w", "lambda_v", "temperature")
# For each column of a field's table, its saved name and type.
_FIELD_COLUMNS = {
    "key": ("key", "int64"),
    "numericKey": ("numericKey", "int64"),
    "center": ("centre", "double"),
    "scale": ("scale", "double"),
    "knot": ("knot", "double"),
    "isReference": ("silent", "bool"),
}


def serialize_encoder(encoder: Encoder) -> tuple[list[dict[str, Any]], pa.Table]:
    """All fields are saved in one table, since each table costs a Spark job."""
    tables = [field.table for field in encoder.fields]
    sizes = list(map(len, tables))
    fields = {"position": np.arange(sum(sizes)), "field": np.repeat(np.arange(len(sizes)), sizes)}
    for name, (saved_name, data_type) in _FIELD_COLUMNS.items():
        parts = [t[name].combine_chunks() if name in t.column_names else pa.nulls(len(t), data_type) for t in tables]
        fields[saved_name] = pa.concat_arrays(parts)
    return [_write_keys(spec, _SPEC_KEYS) for spec in encoder.specs], pa.table(fields)


def deserialize_encoder(saved_specs: list[dict[str, Any]], fields: pa.Table) -> Encoder:
    specs = [FieldSpec(**_read_keys(saved, _SPEC_KEYS)) for saved in saved_specs]
    fields, field_tables = fields.sort_by("position"), []
    for index, spec in enumerate(specs):
        rows, names = fields.filter(pc.field("field") == index), FIELD_TYPES[spec.field_type].get_table_columns(spec)
        field_tables.append(pa.table({name: rows[_FIELD_COLUMNS[name][0]] for name in names}))
    return Encoder.from_tables(specs, field_tables)


def serialize_predictor(predictor: FMPredictor) -> Serialized:
    """The table `draws` has a row for each feature, and a last row for the intercept."""
    specs, fields = serialize_encoder(predictor.encoder)
    attributes = _write_keys(predictor, _PREDICTOR_KEYS) | {
        "fields": specs,
        "target": _write_keys(predictor.label_encoding, _LABEL_KEYS),
        "draws": list(map(len, predictor.members)),
    }
    values = np.hstack([draw.reshape(len(draw), -1) for draws in predictor.members for draw in draws])
    draws = {"position": np.arange(len(values)), "values": to_list_array(values)}
    return attributes, {"fields": fields, "draws": pa.table(draws)}


def deserialize_predictor(attributes: dict[str, Any], tables: dict[str, pa.Table]) -> FMPredictor:
    values = to_matrix(tables["draws"].sort_by("position")["values"], -1)
    label_encoding = LabelEncoding(**_read_keys(attributes["target"], _LABEL_KEYS))
    shape = (len(values), *label_encoding.output_shape, -1)
    draws = (np.ascontiguousarray(part).reshape(shape) for part in np.hsplit(values, sum(attributes["draws"])))
    return FMPredictor(
        deserialize_encoder(attributes["fields"], tables["fields"]),
        label_encoding,
        [[next(draws) for _ in range(count)] for count in attributes["draws"]],
        **_read_keys(attributes, _PREDICTOR_KEYS),
    )


def serialize_checkpoint(checkpoint: ChainCheckpoint) -> Serialized:
    return {
        "settings": [getattr(checkpoint.resolved.hyperparameters, name) for name in _HYPERPARAMETER_ORDER],
        "passes": checkpoint.resolved.passes,
        "rank": checkpoint.resolved.rank,
        "dropsCodes": checkpoint.resolved.drops_codes,
        "history": checkpoint.history,
        "notes": _write_keys(checkpoint, _ENGINE_KEYS),
        "width": CHUNK_VALUES,
    }, {"pieces": checkpoint.chunks}


def deserialize_checkpoint(attributes: dict[str, Any], tables: dict[str, Any]) -> ChainCheckpoint:
    hyperparameters = Hyperparameters(**dict(zip(_HYPERPARAMETER_ORDER, attributes["settings"], strict=True)))
    resolved = ResolvedHyperparameters(
        hyperparameters, attributes["passes"], attributes.get("rank"), attributes.get("dropsCodes", False)
    )
    engine_state = attributes["notes"]
    return ChainCheckpoint(resolved, attributes["history"], tables["pieces"], **_read_keys(engine_state, _ENGINE_KEYS))


def _write_keys(source: object, keys: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(source, name) for key, name in keys.items()}


def _read_keys(saved: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    return {name: saved[key] for key, name in keys.items() if key in saved}
