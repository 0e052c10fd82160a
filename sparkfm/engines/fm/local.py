"""The `local` engine: a parallel hyperparameter search, and then one chain in the driver."""

from dataclasses import replace

import pyarrow as pa

from sparkfm.algorithms.fm.checkpoint import ChainCheckpointStore
from sparkfm.algorithms.fm.config import TrainingConfig, TrainingResult
from sparkfm.algorithms.fm.encoding.encoder import trim_summary
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.algorithms.fm.search import search_hyperparameters
from sparkfm.algorithms.fm.training import create_initial_state, run_chain
from sparkfm.data.progress import track_progress
from sparkfm.data.resources import get_thread_count
from sparkfm.spark.arrow import as_table

_STATES_IN_MEMORY = 8  # The memory of a fit with a chosen rank, with a margin, in units of its state.


def fit_local(
    table: pa.Table,
    profiler: InputProfiler,
    config: TrainingConfig,
    memory_bytes: int,
    checkpoint_store: ChainCheckpointStore | None,
) -> tuple[DatasetEncoding, TrainingResult]:
    thread_count, (train_rows, validation_rows) = get_thread_count(), profiler.split_rows(table)
    labels, summaries = profiler.compute_statistics(train_rows, validation_rows, thread_count)
    encoding = profiler.build_encoding([labels], list(map(trim_summary, profiler.specs, summaries)))
    feature_count, config = encoding.encoder.width, encoding.complete_config(config)
    config = replace(config, max_state_bytes=memory_bytes / _STATES_IN_MEMORY)
    config.require_model_memory(feature_count, config.get_draw_limit(feature_count) + 3, memory_bytes, "Training")
    train = encoding.encode_examples(train_rows, thread_count).shuffle_rows(config.seed)
    validation = encoding.encode_examples(validation_rows) if validation_rows.num_rows else None
    if checkpoint := checkpoint_store.resume_chain(encoding) if checkpoint_store else None:
        resolved, checkpoint = checkpoint.resolved, replace(checkpoint, chunks=as_table(checkpoint.chunks))
    else:
        resolved = search_hyperparameters(train, train.size, feature_count, config, thread_count)
    config = config.apply_choices(resolved)
    train = train.drop_features(config.code_features) if config.drops_codes else train
    state = create_initial_state(train, feature_count, config)
    pass_limit = resolved.get_pass_limit(config, validation is not None)
    with track_progress("pass", pass_limit, len(checkpoint.history) if checkpoint else 0) as record_pass:
        return encoding, run_chain(
            state, train, config, resolved, validation, checkpoint_store, checkpoint, record_pass
        )
