import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from sparkfm.data.hashing import hash_ids


@pytest.mark.parametrize(
    "ids",
    [
        [0, -1, 7, 2**63 - 1, -(2**63)],
        ["", "007", "ünï", *("abcdefghij" * 9)[:80].replace("a", " a").split(), *("x" * n for n in range(1, 70))],
    ],
)
def test_hash_ids_matches_spark_xxhash64(spark, ids):
    expected = [
        row[0] for row in spark.createDataFrame([(value,) for value in ids], ["id"]).select(F.xxhash64("id")).collect()
    ]
    assert hash_ids(pa.array(ids[:1] + ids)[1:]).view(np.int64).tolist() == expected
