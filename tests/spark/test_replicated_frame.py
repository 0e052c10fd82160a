from sparkfm.spark.replicated_frame import ReplicatedFrame


def test_replicated_frame_task_size_does_not_grow_with_lineage(spark):
    """Otherwise a long fit ends by overflowing the stack."""
    current, sizes = ReplicatedFrame(spark.range(10)), []
    for _ in range(4):
        previous, current = current, ReplicatedFrame(current.to_frame(spark).selectExpr("id + 1 AS id"))
        previous.release()
        sizes.append(len(spark._jvm.org.apache.spark.util.Utils.serialize(current.rdd._jrdd.rdd())))
    assert sorted(row.id for row in current.to_frame(spark).collect()) == list(range(4, 14))
    current.release()
    assert sizes[-1] < 1.05 * sizes[0]
