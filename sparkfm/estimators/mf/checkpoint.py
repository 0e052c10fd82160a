"""Checkpoints of the training loop."""

import logging

from pyspark.sql import DataFrame

from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.algorithms.mf.serialization import deserialize_progress, serialize_progress
from sparkfm.algorithms.mf.training import FitConfig
from sparkfm.algorithms.mf.training_loop import TrainingLoop, TrainingProgress
from sparkfm.estimators.checkpoint import CheckpointStore, compute_checksum
from sparkfm.estimators.params import BaseParams
from sparkfm.spark.frames import as_frame

log = logging.getLogger("sparkfm")
_CURRENT_TABLES, _BEST_TABLES = ("users", "items"), ("bestUsers", "bestItems")


class MFCheckpointStore(CheckpointStore):
    def __init__(self, params: BaseParams, ratings: DataFrame, config: FitConfig) -> None:
        initial = params.get_value("initialModel")
        extra_fields = {"solver": config.solver_name, "initialModel": None if initial is None else initial.uid}
        extra_fields["the units of regParam"] = "ratings" if config.is_penalty_in_rating_units else None
        for name, table in zip(SIDE_NAMES, config.attributes, strict=True):
            rows = as_frame(ratings.sparkSession, table.rows) if table else None
            extra_fields[f"{name}Features"] = rows and compute_checksum(
                rows.toDF(*map("c{}".format, range(len(rows.columns))))
            )
        super().__init__(params, ratings, ("numBlocks", "coldStartStrategy"), extra_fields)
        #: False when a checkpoint of format 1 resumes, since that fit had no features.
        self.allows_features = not self.saved_fingerprint or "userFeatures" in self.saved_fingerprint

    def restore_progress(self, loop: TrainingLoop) -> TrainingProgress:
        saved, summary = self.load(), loop.engine.summary
        if saved is None:
            return TrainingProgress()
        progress = deserialize_progress(saved.attributes["progress"], summary.edge_count, summary.row_count)
        best_tables = [saved.tables[name] for name in _BEST_TABLES] if progress.best_row else None
        loop.restore_state(progress, [saved.tables[name] for name in _CURRENT_TABLES], best_tables)
        log.info("resuming after iteration %d", progress.iteration)
        return progress

    def save_if_due(self, loop: TrainingLoop, progress: TrainingProgress) -> None:
        if not self.is_due(progress.iteration):
            return
        tables = dict(zip(_CURRENT_TABLES, loop.engine.get_state_tables(best=False), strict=True))
        if progress.best_row:
            tables |= zip(_BEST_TABLES, loop.engine.get_state_tables(best=True), strict=True)
        width = 2 * loop.initialization.space.padded_dimension
        self.save({"progress": serialize_progress(progress), "width": width}, tables)
