import numpy as np
import pandas as pd

from tests.support import JIT_OPTIONS
from tests.system.processes import TRAIN_MF, read_metrics, run_command


def test_train_mf_collects_large_partition_with_small_heap(tmp_path):
    row_count, rng = 3_500_000, np.random.default_rng(0)
    ids = {name: rng.integers(3000, size=row_count) << 40 for name in ("user", "item")}
    pd.DataFrame(ids | {"rating": rng.random(row_count)}).to_parquet(tmp_path / "r.parquet", row_group_size=10**5)
    driver = ("--master", "local[1]", "--driver-memory", "480m")
    driver += ("--conf", "spark.hadoop.fs.defaultFS=file:///")  # With this setting, the job uses a session.
    flags = ("--input", tmp_path / "r.parquet", "--output", tmp_path / "out", "--max-iter", 1)
    run_command("spark-submit", *driver, TRAIN_MF, *flags, SPARK_SUBMIT_OPTS=JIT_OPTIONS)  # The default collector.
    assert (read_metrics(tmp_path / "out")["engine"], read_metrics(tmp_path / "out")["trainRows"]) == (
        "local",
        row_count,
    )
