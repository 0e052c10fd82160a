"""DataFrames with truncated lineage that survive the loss of an executor. Requires a classic session."""

from pyspark.sql import DataFrame, SparkSession

from sparkfm.spark import internals
from sparkfm.spark.replicated_rdd import ReplicatedRDD, translate_block_loss


class ReplicatedFrame(ReplicatedRDD):
    """A `localCheckpoint` with two replicas, also on Spark 3.5.

    It drops the plan's size estimate, which iterated joins would square until query planning stalls.
    """

    def __init__(self, frame: DataFrame, keep_lineage: bool = False) -> None:
        with translate_block_loss():
            rows, self._schema = internals.to_internal_rows(frame, keep_lineage)
        try:
            with internals.propagate_sql_config(frame.sparkSession):
                super().__init__(internals.create_union(rows), keep_lineage)
        finally:
            internals.release_rdd(rows)

    def to_frame(self, spark: SparkSession) -> DataFrame:
        """Return the rows as a DataFrame of `spark`, which may be any session of the same context."""
        return self.create_frame(lambda rows: internals.from_internal_rows(spark, rows, self._schema))
