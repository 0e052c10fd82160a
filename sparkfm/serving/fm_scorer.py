"""Scoring with a factorization machine, without Spark."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.encoding.encoder import combine_chunks
from sparkfm.algorithms.fm.predictor import FMPredictor
from sparkfm.algorithms.fm.serialization import deserialize_predictor, serialize_predictor
from sparkfm.data import model_store
from sparkfm.data.arrow import as_arrow, get_column_by_index, get_column_names, resolve_column_name, to_list_array
from sparkfm.data.sparse_rows import SparseRows
from sparkfm.errors import InputError

_SCALAR_TYPES = {float: pa.float64(), bool: pa.bool_(), type(None): pa.null(), str: pa.string()}  # Inferring is slow.
FM_MODEL_CLASSES = ("FMClassifierModel", "FMRegressorModel")


@dataclass(frozen=True)
class FMScorer(FMPredictor):
    """Scores a pandas DataFrame, an Arrow table or a dict of columns, named as in training.

    A vector is a list of numbers, or a dict of `indices` and `values`. A model of one vector column
    also takes a NumPy or SciPy matrix.
    """

    #: The Params and the history, which are saved with the predictor.
    _extra_state: model_store.SerializedModel | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> FMScorer:
        """Load a saved `FMClassifierModel` or `FMRegressorModel`.

        Args:
            path: The model's directory.
        """
        serialized = model_store.load_model(path)
        if serialized.class_name not in FM_MODEL_CLASSES:
            raise InputError(f"{path} contains a {serialized.class_name}, not an {' or '.join(FM_MODEL_CLASSES)}.")
        return cls.from_serialized(serialized)

    @classmethod
    def from_serialized(cls, serialized: model_store.SerializedModel) -> FMScorer:
        """Create a scorer from `serialized`, the contents of a saved model."""
        extra_tables = {name: table for name, table in serialized.tables.items() if name not in ("fields", "draws")}
        predictor = deserialize_predictor(serialized.attributes, serialized.tables)
        return cls(**vars(predictor), _extra_state=replace(serialized, tables=extra_tables))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model in a format that Spark can also load.

        Args:
            path: A directory that does not exist yet.
        """
        assert self._extra_state is not None
        attributes, tables = serialize_predictor(self)
        metadata = self._extra_state.metadata | {"attributes": self._extra_state.attributes | attributes}
        model_store.save_model(model_store.SerializedModel(metadata, tables | self._extra_state.tables), path)

    def predict(self, data: Any) -> np.ndarray:
        """Return each row's label, in the encoding of the training labels.

        Args:
            data: A table, a dict of columns, or a matrix for a model of one vector column.
        """
        return self.score_rows(self._encode_data(data)).labels

    def probability(self, data: Any) -> np.ndarray:
        """Return each row's probability of the second of two `classes`, or for more a matrix with a column for each.

        Args:
            data: As for `predict`.
        """
        if not self.label_encoding.logistic:
            raise InputError("A regression model has no probabilities. Call predict.")
        return self.score_rows(self._encode_data(data)).outputs

    def standard_deviation(self, data: Any) -> np.ndarray:
        """Return each row's standard deviation over the draws of an sgld model, as in `predictionStdCol`.

        Args:
            data: As for `predict`.
        """
        self.require_draws("standard_deviation")
        return np.asarray(self.score_rows(self._encode_data(data), includes_std=True).stds)

    @property
    def classes(self) -> list[Any]:
        """A classifier's labels, as floats or strings, in ascending order."""
        return list(self.label_encoding.classes)

    def _encode_data(self, data: Any) -> SparseRows:
        if isinstance(data, np.ndarray) or hasattr(data, "tocsr"):
            if [spec.field_type for spec in self.encoder.specs] != ["vector"] or data.ndim != 2:
                raise InputError(f"data must be a table or a dict with the columns {', '.join(self.columns)}.")
            return self.encoder.encode_rows(pa.table({self.columns[0]: _to_vectors(data)}))
        arrays, names = (
            {},
            None if isinstance(data, dict) and data.keys() >= set(self.columns) else get_column_names(data),
        )
        for name in self.columns:
            values = data[name] if names is None else self._find_column(data, names, name)
            if type(values) is list and len(values) == 1 and type(values[0]) in _SCALAR_TYPES:  # a served row
                arrays[name] = pa.array(values, _SCALAR_TYPES[type(values[0])], from_pandas=True)
            else:
                is_matrix = isinstance(values, np.ndarray) and values.ndim == 2
                arrays[name] = combine_chunks(_to_vectors(values) if is_matrix else as_arrow(name, values))
        if len(set(map(len, arrays.values()))) > 1:
            raise InputError(f"The columns {', '.join(arrays)} differ in length. Each needs one value for every row.")
        return self.encoder.encode_columns(arrays)

    def _find_column(self, data: Any, names: list[str], name: str) -> Any:
        if (resolved_name := resolve_column_name(names, name)) is None:
            raise InputError(f"There is no column {name!r}. The model reads {', '.join(self.columns)}.")
        return get_column_by_index(data, names.index(resolved_name))


def _to_vectors(matrix: Any) -> pa.Array:
    if isinstance(matrix, np.ndarray):
        return to_list_array(matrix)
    rows = matrix.tocsr()
    lists = [pa.LargeListArray.from_arrays(rows.indptr, entries) for entries in (rows.indices, rows.data)]
    sizes = pa.array(np.full(rows.shape[0], rows.shape[1]))
    return pa.StructArray.from_arrays([sizes, *lists], ["size", "indices", "values"])
