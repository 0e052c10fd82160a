"""Python values as rows of bytes, for the `dataframe` engine. These functions run in Spark's Python workers.

A value is split into chunks, since the JVM copies a row several times, and Parquet buffers at least 100 rows.
A keyed digest detects a missing chunk, and prevents a worker from unpickling a file that another process wrote.
"""

import hmac
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfm.errors import DataLostError

DATA_LOSS_MESSAGE = "Training state was changed or lost while the fit ran."
CHUNK_BYTES = 2**18
_CHUNKS_PER_BATCH = 32
_DIGEST_BYTES = 32
#: `key` selects the target block. A task numbers its chunks, in `position`; `size` is nonzero in a value's first one.
ROW_SCHEMA = pa.schema({"key": pa.int64(), "position": pa.int64(), "size": pa.int64(), "data": pa.binary()})


class RowCodec(NamedTuple):
    secret: bytes | None = None  # only for values that pass through storage

    def _compute_digest(self, payload: Any) -> bytes:
        return hmac.digest(self.secret, payload, "sha256") if self.secret else bytes(_DIGEST_BYTES)

    def encode_values(self, keyed_values: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
        position = 0
        for key, value in keyed_values:
            payload = pickle.dumps(value, protocol=5)
            content = pa.py_buffer(self._compute_digest(payload) + payload)
            for start in range(0, content.size, CHUNK_BYTES * _CHUNKS_PER_BATCH):
                part = content[start : start + CHUNK_BYTES * _CHUNKS_PER_BATCH]
                offsets = np.append(np.arange(0, part.size, CHUNK_BYTES), part.size).astype(np.int32)
                count = len(offsets) - 1
                sizes = np.zeros(count, np.int64)
                sizes[0] = 0 if start else content.size
                chunks = pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), part])
                columns = [np.full(count, key, np.int64), position + np.arange(count), sizes, chunks]
                yield pa.record_batch(columns, schema=ROW_SCHEMA)
                position += count

    def decode_values(self, rows: pa.Table, order: np.ndarray) -> Iterator[Any]:
        """Yield the values of the rows `order`, in which each value's chunks are adjacent and ascending."""
        sizes, chunks = rows["size"].to_numpy()[order], rows["data"]
        for indices in filter(len, np.split(order, np.flatnonzero(sizes))):
            content = memoryview(b"".join(chunks[index].as_buffer() for index in indices.tolist()))
            digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            is_complete = len(content) == rows["size"][int(indices[0])].as_py()
            if not (is_complete and hmac.compare_digest(digest, self._compute_digest(payload))):
                raise build_data_loss_error()
            yield pickle.loads(payload)


def build_data_loss_error() -> DataLostError:
    return DataLostError(
        f"{DATA_LOSS_MESSAGE} Run it again, with a scratchDir or scratchSchema that no other process cleans up."
    )
