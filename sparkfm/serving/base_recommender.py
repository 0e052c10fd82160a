"""What the recommenders in one process's memory have in common: saving, loading and the lookup of ids."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import Self

from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, USER
from sparkfm.data import model_store
from sparkfm.data.arrow import as_arrow, is_exact_int64
from sparkfm.errors import InputError

Id = int | str
Ranking = list[tuple[Id, float]]
History = Mapping[Id, float] | Iterable[Id]


def list_ids(ids: Any) -> Any:
    """Return a sequence that Arrow converts: one id, a string included, becomes a list of one."""
    if isinstance(ids, pd.DataFrame | pa.Table):
        raise InputError(f"Pass a list or one column of ids, not a {type(ids).__name__}.")
    if isinstance(ids, np.ndarray | pd.Series | pa.Array | pa.ChunkedArray):
        return ids
    return list(ids) if pd.api.types.is_list_like(ids) else [ids]


def to_ratings(ratings: Mapping[Id, float]) -> np.ndarray:
    values = pd.to_numeric(np.array(list(ratings.values()), object), errors="coerce").astype(np.float32)
    if not np.isfinite(values).all():
        raise InputError("A rating is missing, infinite or not a number. Leave that item out.")
    return values


class BaseRecommender:
    _model_class: str

    def __init__(self, serialized: model_store.SerializedModel) -> None:
        if serialized.class_name != self._model_class:
            raise InputError(f"This is a {serialized.class_name}, not a {self._model_class}. Use sparkfm.serving.load.")
        self._serialized = serialized

    def _index_ids(self, *sides: pa.Array | pa.ChunkedArray) -> None:
        self._ids = [pd.Index(ids := np.asarray(side), ids.dtype) for side in sides]
        self._item_ids = self._ids[ITEM].to_numpy()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a saved model.

        Args:
            path: Its directory, as a local path or a URI that pyarrow supports.
        """
        return cls(model_store.load_model(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model, in the format that Spark loads too.

        Args:
            path: A directory that holds no model.
        """
        model_store.save_model(self._serialized, path)

    @property
    def columns(self) -> tuple[str, str]:
        """The names of the user and item columns in training."""
        return self._serialized.params["userCol"], self._serialized.params["itemCol"]

    def _find_indices(self, side: int, ids: Iterable[Id] | Id) -> np.ndarray:
        name, known = SIDE_NAMES[side], self._ids[side]
        values = as_arrow(name, list_ids(ids)).combine_chunks()
        if len(values) == values.null_count:
            return np.full(len(values), -1, np.int32)
        is_numeric = (
            pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)
        )
        expected = "strings" if known.dtype == object else "integers"
        actual = "integers" if is_numeric else "strings" if pa.types.is_string(values.type) else values.type
        if actual != expected:
            raise InputError(
                f"The model's {name} ids are {expected}, but these are {actual}. Convert them to {expected}."
            )
        if pa.types.is_floating(values.type):
            bits = np.finfo(values.type.to_pandas_dtype()).nmant + 1
            if (largest := pc.max(pc.abs(values)).as_py()) >= 2**bits:
                raise InputError(
                    f"The {name} id {largest:.0f} is a float of 2^{bits} or more, which has lost digits. "
                    "Pass the ids as integers."
                )
        if is_numeric and not pa.types.is_integer(values.type):
            values = pc.if_else(is_exact_int64(values), values, None).cast(pa.int64())
        indices = np.full(len(values), -1, np.int32)
        is_present = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else slice(None)
        indices[is_present] = known.get_indexer(values.drop_null().to_numpy(zero_copy_only=False))
        return indices

    def _find_index(self, side: int, single_id: Id) -> int:
        if pd.api.types.is_list_like(single_id):
            raise InputError(f"Pass one {SIDE_NAMES[side]} id, not a {type(single_id).__name__}.")
        is_found = isinstance(single_id, str | int | np.integer) and single_id in self._ids[side]
        return int(self._ids[side].get_loc(single_id) if is_found else self._find_indices(side, [single_id])[0])

    def _find_pairs(self, users: Sequence[Id] | Id, items: Sequence[Id] | Id) -> Sequence[np.ndarray]:
        rows, columns = self._find_indices(USER, users), self._find_indices(ITEM, items)
        if len(rows) != len(columns) and all(map(pd.api.types.is_list_like, (users, items))):
            raise InputError(f"There are {len(rows)} users and {len(columns)} items. Pass sequences of equal length.")
        return np.broadcast_arrays(rows, columns)
