"""GraphRecommender."""

import logging
from contextlib import closing
from dataclasses import replace
from typing import Any

from pyspark.ml import Estimator

from sparkfm.algorithms.graph.attributes import Features
from sparkfm.algorithms.graph.engine import aggregate_blocks
from sparkfm.algorithms.graph.events import EventSummary
from sparkfm.algorithms.graph.new_users import fit_user_queries
from sparkfm.algorithms.graph.serialization import deserialize_progress, serialize_progress
from sparkfm.algorithms.graph.training import GraphConfig, GraphProgress, GraphTraining
from sparkfm.algorithms.mf.graph import SIDES
from sparkfm.engines.graph.loading import load_graph_engine
from sparkfm.engines.graph.tables import GraphTables
from sparkfm.errors import InputError
from sparkfm.estimators.checkpoint import CheckpointStore, compute_checksum
from sparkfm.estimators.graph.features import collect_features
from sparkfm.estimators.graph.model import GraphRecommenderModel
from sparkfm.estimators.graph.params import GraphParams
from sparkfm.estimators.mf.input_schema import ColumnSpec, create_event_specs
from sparkfm.estimators.mf.ratings import Ratings
from sparkfm.estimators.params import ValidatedParam
from sparkfm.estimators.persistence import Persistent
from sparkfm.spark.arrow import as_table
from sparkfm.spark.compat import from_arrow
from sparkfm.spark.local_frame import LocalFrame, is_local_table
from sparkfm.spark.resources import get_driver_memory

log = logging.getLogger("sparkfm")


class GraphRecommender(Estimator[GraphRecommenderModel], GraphParams, Persistent):
    """Learns to rank items from events, and selects its own settings on validation rows.

    `fit` takes a DataFrame, or a pandas or Arrow table.
    """

    itemFeatures = ValidatedParam(
        object, None, "a DataFrame or table with the item column; the other columns are attributes"
    )
    userFeatures = ValidatedParam(
        object, None, "the same with the user column; it gives lists to the users who like no item"
    )

    def _fit(self, dataset: Any) -> GraphRecommenderModel:
        spark = None if is_local_table(dataset) else getattr(dataset, "sparkSession", None)
        source = LocalFrame(dataset) if is_local_table(dataset) else dataset
        if spark is None:
            self.reject_spark_params(["numBlocks"])
        if self.get_value("engine") == "local":
            self.reject_params(["numBlocks"], "to engine='local'")
        self.validate_checkpoint_interval()
        specs = create_event_specs(source, self, (None, None))
        events = Ratings(source, specs)
        user_features, features = (self._collect_features(side, specs[side]) for side in SIDES)
        config = GraphConfig(
            has_times=bool(self.get_value("timeCol")),
            seed=self.get_value("seed"),
            rank=self.get_value("rank"),
            neighbor_count=self.get_value("numNeighbors"),
            min_rating=self.get_value("minRating"),
            item_features=features,
            memory_bytes=get_driver_memory(spark),
        )
        checkpoints = self._open_checkpoints(events.table, features) if self.get_value("checkpointDir") else None

        def save_progress(progress: GraphProgress) -> None:
            if checkpoints and checkpoints.is_due(progress.iteration):
                attributes, table = serialize_progress(progress)
                checkpoints.save(attributes, {"items": table})

        engine_name, engine = load_graph_engine(events.table, self.create_engine_request(self.get_value("numBlocks")))
        with closing(engine):
            summary = aggregate_blocks(engine, EventSummary.from_events, EventSummary.merge_summaries)
            if not summary.is_valid:
                raise events.build_validation_error()
            if not summary.row_count:
                raise InputError("There are no events to train on. Check the input and its filters.")
            training = GraphTraining(engine, summary, config)
            if checkpoints and (saved := checkpoints.load()):
                progress = deserialize_progress(saved.attributes, as_table(saved.tables["items"]))
                log.info("resuming after iteration %d", progress.iteration)
            else:
                progress = training.create_progress()
            scorer = training.run_iterations(progress, save_progress)
            absent_ids = None
            if user_features:
                user_queries, absent_ids = fit_user_queries(engine, scorer, user_features)
                scorer = replace(scorer, user_queries=user_queries)
            tables = GraphTables.from_histories(
                training.collect_histories(), summary.user_count, scorer, summary.row_count, engine_name
            )
        tables = tables if absent_ids is None else tables.add_users(absent_ids)
        if checkpoints:
            checkpoints.clear()
        if spark is not None:
            tables.spark, tables.training_rows = spark, events.table
        return self._copyValues(GraphRecommenderModel._from_factors(tables))

    def _collect_features(self, side: int, spec: ColumnSpec) -> Features | None:
        source = self.get_value(f"{spec.role}Features")
        return None if source is None else collect_features(source, side, self.get_value(spec.param), spec.data_type)

    def _open_checkpoints(self, events: Any, features: Features | None) -> CheckpointStore:
        checksum = None
        if features is not None:
            renamed = features.table.rename_columns([f"column{index}" for index in range(features.table.num_columns)])
            checksum = compute_checksum(from_arrow(events.sparkSession, renamed))
        ignored_params = "numBlocks", "popularityPenalty", "userFeatures"
        return CheckpointStore(self, events, ignored_params, {"itemFeatures": checksum})

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        for name in ("itemFeatures", "userFeatures"):
            if self.get_value(name) is not None:
                raise InputError(f"An estimator cannot be saved with its {name}. Unset it, and set it after loading.")
        return {}, {}
