import pickle

import numpy as np
import pytest

from sparkfm.data.sparse_rows import SparseRows


@pytest.mark.parametrize(("last_value", "bytes_per_entry"), [(1.0, 4), (0.5, 8), (2.0, 8)])
def test_sparse_rows_pickle_round_trips_and_omits_unit_values(last_value, bytes_per_entry):
    values = np.append(np.ones(9999), last_value).astype(np.float32)
    rows = SparseRows(np.array([0, 10_000]), np.arange(10_000, dtype=np.int32), values)
    for sent, received in zip(rows, pickle.loads(pickle.dumps(rows)), strict=True):
        assert sent.dtype == received.dtype and (sent == received).all()
    assert len(pickle.dumps(rows)) // 10_000 == bytes_per_entry
