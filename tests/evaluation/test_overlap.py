from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from sparkfm.cli.inputs import InputReader
from sparkfm.evaluation.overlap import describe_overlap
from sparkfm.readers import ReadOptions
from tests.cli.support import ROOT


def test_describe_overlap_uses_degrees_of_format_1_model():
    model = InputReader(None, ReadOptions(), ExitStack()).load_model(str(ROOT / "tests/formats/1/mf"), "--model")
    users, items = model.factors.tables
    indices = np.repeat(np.arange(len(users)), users["degree"].to_numpy())
    rows = pa.table({"user": users["id"].take(indices), "item": items["id"].take(indices * 0)})
    is_first = np.diff(indices, prepend=-1) > 0
    train, test = rows.filter(pa.array(~is_first)), rows.filter(pa.array(is_first))
    assert describe_overlap(model, rows, test, test, requires_hashes=False) is None
    assert "trained on the test rows" in describe_overlap(model, train, test, test, requires_hashes=False)
    assert "format 1" in describe_overlap(model, rows, test, test, requires_hashes=True)
