"""The `c2c` engine: profiles the rows, partitions them into shards, and trains on the shards."""

from contextlib import closing
from dataclasses import replace

from sparkfm.algorithms.fm.checkpoint import ChainCheckpointStore
from sparkfm.algorithms.fm.config import TrainingConfig, TrainingResult
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.engines.fm.c2c.block_store import BlockStore
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.c2c.loading import load_shards, partition_rows
from sparkfm.engines.fm.c2c.training import C2CTrainer
from sparkfm.engines.fm.profiling import profile_input
from sparkfm.spark.arrow import ArrowInput
from sparkfm.spark.rdd_transport import RDDTransport
from sparkfm.spark.replicated_rdd import translate_block_loss


def fit_c2c(
    source: ArrowInput,
    profiler: InputProfiler,
    config: TrainingConfig,
    c2c_config: C2CConfig,
    checkpoint_store: ChainCheckpointStore | None,
) -> tuple[DatasetEncoding, TrainingResult]:
    """`checkpoint_store` requires `c2c_config.is_merging`."""
    spark, core_count = source.spark, source.spark.sparkContext.defaultParallelism
    worker_count = c2c_config.resolve_worker_count(core_count, source.byte_count)
    encoding = profile_input(RDDTransport(spark), source, profiler, min(worker_count, core_count))
    labels, feature_count = encoding.labels, encoding.encoder.width
    c2c_config = replace(c2c_config, worker_count=(worker_count := min(worker_count, labels.row_count)))
    config = c2c_config.resolve_batch_size(encoding.complete_config(config), labels.row_count)
    config = c2c_config.limit_model_size(spark, config, feature_count)
    checkpoint = checkpoint_store.resume_chain(encoding, worker_count) if checkpoint_store else None
    with closing(BlockStore(spark.sparkContext)) as blocks, translate_block_loss():
        partitioned = partition_rows(source.to_table_rdd(), profiler, encoding, worker_count, config.seed)
        shards = load_shards(blocks, partitioned, feature_count, labels, config.seed)
        source.close()
        return encoding, C2CTrainer(
            spark, blocks, shards, config, c2c_config, checkpoint_store, checkpoint
        ).run_rounds()
