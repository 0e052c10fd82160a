"""Generate ratings.csv, the sample that train_mf.py and recommend.py run on: python -m data.make_ratings"""

from pathlib import Path

import numpy as np

from benchmarks.synthetic import ratings

if __name__ == "__main__":
    table = ratings(24_000, 400, 300, skew=0.6, noise=0.4, rank=4).to_pandas().drop_duplicates(["user", "item"])
    first_day = 1_704_067_200  # 2024-01-01
    table["timestamp"] = first_day + np.linspace(0, 30 * 86_400 - 1, len(table)).astype(int)
    table.to_csv(Path(__file__).with_name("ratings.csv"), index=False)
