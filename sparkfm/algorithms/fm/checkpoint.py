"""The state from which either engine resumes an interrupted fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sparkfm.algorithms.fm.config import ResolvedHyperparameters
from sparkfm.algorithms.fm.profiling import DatasetEncoding

CHUNK_VALUES = 4096  # Spark reads thousands of rows in a batch, so each must be small.
CHUNK_SCHEMA = pa.schema([("array", pa.int64()), ("start", pa.int64()), ("values", pa.binary())])
_TABLE_VALUES = 1024 * CHUNK_VALUES


@dataclass(frozen=True)
class ChainCheckpoint:
    resolved: ResolvedHyperparameters
    history: list[dict[str, float]]
    chunks: Any  # an Arrow table or a DataFrame of CHUNK_SCHEMA, with the state and the retained draws
    rng_state: Any = None  # `local` only
    array_indices: Sequence[int] = ()  # the distributed engines only, like `visits`
    visits: Sequence[dict[str, Any]] = ()


class ChainCheckpointStore(Protocol):
    def resume_chain(self, encoding: DatasetEncoding, worker_count: int | None = None) -> ChainCheckpoint | None:
        """Return the checkpoint of an interrupted run of the same fit. `worker_count` is None for `local`."""

    def is_due(self, iteration_count: int, /) -> bool: ...

    def save_chain(self, checkpoint: ChainCheckpoint) -> None: ...


def split_into_chunks(array_index: int, array: np.ndarray, first_row: int = 0) -> Iterator[pa.Table]:
    """Yield a state or a draw, or its rows from `first_row` on, as tables of CHUNK_SCHEMA."""
    values = array.ravel()
    for first in range(0, len(values), _TABLE_VALUES):
        starts = range(first, min(first + _TABLE_VALUES, len(values)), CHUNK_VALUES)
        blobs = [values[start : start + CHUNK_VALUES].tobytes() for start in starts]
        yield pa.table(
            [[array_index] * len(starts), np.array(starts) + first_row * array[:1].size, blobs], schema=CHUNK_SCHEMA
        )


def join_chunks(chunks: Iterable[tuple[int, bytes]], shape: tuple[int, ...]) -> np.ndarray:
    """Return an array from the `start` and `values` of its chunks, in any order. `shape` lacks the last axis."""
    joined = bytearray().join(values for _, values in sorted(chunks))
    return np.frombuffer(joined, np.float32).reshape(*shape, -1)
