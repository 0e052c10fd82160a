"""Quality by workers and solver: python -m benchmarks.fm_workers [criteo epinions covertype]"""

import sys

from benchmarks.fm_data import NAMES, Files, compute_metrics
from benchmarks.harness import print_table, start_spark
from sparkfm import FMClassifier

METHODS = {
    "1 worker": {"numWorkers": 1},
    "8 workers, merge": {"numWorkers": 8},
    "1 worker, sgld": {"numWorkers": 1, "solver": "sgld"},
    "4 workers, sgld, fcfs, vote": {"numWorkers": 4, "solver": "sgld", "combine": "vote"},
}

if __name__ == "__main__":
    spark = start_spark()
    for name in sys.argv[1:] or NAMES:
        (train, test), rows = Files.from_name(name).load_frames(spark), []
        for method, params in METHODS.items():
            model = FMClassifier(**params).fit(train)
            passes = model.history.passes.iloc[-1] * len(model.toLocal().members)
            rows.append({name: method, **compute_metrics(model.transform(test)), "visits of each row": passes})
        print_table(rows)
        spark.catalog.clearCache()
