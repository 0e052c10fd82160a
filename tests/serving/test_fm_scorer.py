import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.algorithms.fm.encoding.encoder import Encoder, summarize_fields
from sparkfm.algorithms.fm.encoding.labels import LabelEncoding
from sparkfm.algorithms.fm.encoding.spec import FieldSpec
from sparkfm.errors import InputError
from sparkfm.serving.fm_scorer import FMScorer


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"site": "abc", "ad": "xyz"}, "'site' must be a list"),
        ({"site": ["a"], "ad": 7}, "'ad' must be a list"),
        ({"site": ["a", 7], "ad": ["x", "y"]}, "'site' cannot be read"),
        ({"site": ["a", "b"], "ad": ["x"]}, "differ in length"),
    ],
)
def test_scorer_rejects_malformed_columns(columns, message):
    specs = [FieldSpec(name, "category") for name in columns]
    encoder = Encoder.from_summaries(specs, summarize_fields(specs, pa.table({"site": ["a"], "ad": ["x"]})), 1)
    scorer = FMScorer(encoder, LabelEncoding(True, 0, 1), [[np.zeros((encoder.width + 1, 9), np.float32)]], 8)
    with pytest.raises(InputError, match=message):
        scorer.predict(columns)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-3, 3)), min_size=1, max_size=30))
def test_scorer_sums_repeated_indices_like_scipy(entries):
    random, specs = np.random.default_rng(0), [FieldSpec("x", "vector")]
    training_matrix = random.normal(size=(20, 6)) * (random.random((20, 6)) < [1, 1, 0.3, 0.3, 0.3, 0.3])
    encoder = Encoder.from_summaries(specs, summarize_fields(specs, pa.table({"x": list(training_matrix)})), 20)
    draw = random.normal(size=(encoder.width + 1, 9)).astype(np.float32)
    scorer = FMScorer(encoder, LabelEncoding(False, 0, 1), [[draw]], 8)
    indices, values = zip(*entries, strict=True)
    matrix = scipy.sparse.csr_matrix((np.array(values, float), indices, [0, len(values)]), (1, 6))
    np.testing.assert_array_equal(scorer.predict(matrix), scorer.predict(matrix.toarray()))
