"""Task locality and driver traffic of C2C, from Spark's event log: python -m benchmarks.fm_cluster

There are four executors, so that two replicas of a shard do not make every executor local.
"""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

from pyspark.sql import functions as F

from benchmarks.harness import print_table, start_spark
from sparkfm import FMClassifier

WORKERS = 4
PARAMS = {"numWorkers": WORKERS, "stepSize": 0.3, "lambdaW": 1.0, "lambdaV": 5.0, "maxIter": 4}


def summarize_events(events: list[dict], group: str) -> dict[str, float]:
    """Summarize the jobs of one fit, from its first visit to its last."""
    block_locations, stages, shard_blocks, tasks = defaultdict(set), set(), {}, []
    broadcast, broadcasts = 0, []
    for event in events:
        event_type = event["Event"].removeprefix("SparkListener")
        if event_type == "BlockUpdated":
            block = event["Block Updated Info"]
            size, executor = block["Memory Size"] + block["Disk Size"], block["Block Manager ID"]["Executor ID"]
            if size:
                block_locations[block["Block ID"]].add(executor)
            broadcast += size * (executor == "driver" and "piece" in block["Block ID"])
        elif event_type == "StageSubmitted" and event["Properties"].get("spark.jobGroup.id") == group:
            stage = event["Stage Info"]
            stages.add(stage["Stage ID"])
            if event["Properties"].get("spark.job.description", "").startswith("sparkfm visit"):
                (product,) = (rdd for rdd in stage["RDD Info"] if rdd["Name"] == "CartesianRDD")
                shard_blocks[stage["Stage ID"]] = f"rdd_{product['Parent IDs'][0]}_0"
        elif event_type == "TaskEnd" and event["Stage ID"] in stages:
            shard_block = shard_blocks.get(event["Stage ID"])
            is_local = shard_block and event["Task Info"]["Executor ID"] in block_locations[shard_block]
            tasks.append((is_local, event["Task Metrics"]["Result Size"]))
            broadcasts.append(broadcast)
    visits = [index for index, (is_local, _) in enumerate(tasks) if is_local is not None]
    training_tasks = tasks[visits[0] : visits[-1] + 1]
    return {
        "visits": len(visits),
        "fraction local to the shard": sum(tasks[index][0] for index in visits) / len(visits),
        "bytes to the driver per task": sum(size for _, size in training_tasks) / len(training_tasks),
        "bytes broadcast per task": (broadcasts[visits[-1]] - broadcasts[visits[0]]) / len(training_tasks),
    }


def main(directory: Path) -> None:
    log = {
        "enabled": "true",
        "logBlockUpdates.enabled": "true",
        "compress": "false",
        "rolling.enabled": "false",
        "dir": directory.as_uri(),
    }
    spark = start_spark(
        f"local-cluster[{WORKERS},1,1024]", **{f"spark.eventLog.{name}": value for name, value in log.items()}
    )
    rows = spark.range(400_000, numPartitions=WORKERS).select(
        *(F.pmod(F.xxhash64("id", F.lit(name)), F.lit(60_000)).cast("string").alias(name) for name in "ab"),
        (F.col("id") % 2).alias("label"),
    )
    sizes = {}
    for combine in ("merge", "vote"):
        spark.sparkContext.setJobGroup(combine, combine)
        model = FMClassifier(inputCols=["a", "b"], combine=combine, **PARAMS).fit(rows)
        sizes[combine] = model.toLocal().members[0][0].nbytes
    spark.stop()
    events = [json.loads(line) for line in next(directory.glob("app-*")).read_text().splitlines()]
    print_table(
        [{"combine": name, **summarize_events(events, name), "bytes in a model": size} for name, size in sizes.items()]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
