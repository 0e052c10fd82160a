from sparkfm.spark.internals import concatenate_partitions, select_partition


def test_concatenate_partitions_preserves_order(spark):
    pairs = spark.sparkContext.parallelize([(0, "a"), (1, "b"), (2, "c")], 1).partitionBy(3)
    values = [select_partition(pairs, index).map(lambda pair: pair[1]) for index in (2, 0, 1)]
    assert concatenate_partitions(values).glom().collect() == [["c", "a", "b"]]
