"""Engine `graphframes`: a bipartite GraphFrame, whose `aggregateMessages` sums the gradients.

Edges lead from users (`src`) to items (`dst`). No row passes through Python.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.engine import SideTables
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, SIDES, USER
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.algorithms.mf.solvers.penalties import DEGREE_BIN_COUNT
from sparkfm.algorithms.mf.state import InitialStats, SuperstepStats
from sparkfm.algorithms.mf.steps import DescentStep, Step
from sparkfm.engines.cost_model import GRAPHFRAMES_PARTITION_EDGES
from sparkfm.engines.mf import descent_columns as sql
from sparkfm.engines.mf.edge_frame import aggregate_vertices, merge_repeated_pairs, summarize_edges
from sparkfm.engines.mf.factor_tables import complete_factor_table
from sparkfm.engines.mf.state_cache import StateCache
from sparkfm.engines.mf.state_columns import initialize_vertices, to_factor_table, to_state_table
from sparkfm.spark.compat import to_arrow
from sparkfm.spark.descriptions import describe_jobs
from sparkfm.spark.frames import as_frame
from sparkfm.spark.graphframes_jar import create_graph_frame, require_jar
from sparkfm.spark.replicated_frame import ReplicatedFrame
from sparkfm.spark.replicated_rdd import translate_block_loss
from sparkfm.spark.resources import can_broadcast_values

ENDPOINT_NAMES = ("src", "dst")
_SESSION_CONFIG = {
    # A whole stage in one method is too long for the JVM to compile, and then runs five times slower.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
}


class GraphFramesEngine:
    def __init__(self, ratings: DataFrame, partition_count: int | None) -> None:
        require_jar(ratings.sparkSession)
        self._caller_session, self._spark = ratings.sparkSession, ratings.sparkSession.newSession()
        for name, value in _SESSION_CONFIG.items():
            self._spark.conf.set(name, value)
        self._cache: StateCache[ReplicatedFrame] = StateCache()
        try:
            self._load_graph(ratings, partition_count)
        except BaseException:
            self.close()
            raise

    def _cache_frame(self, frame: DataFrame) -> ReplicatedFrame:
        self._cache.graph.append(ReplicatedFrame(frame))
        return self._cache.graph[-1]

    def _load_graph(self, ratings: DataFrame, partition_count: int | None) -> None:
        snapshot = self._cache_frame(merge_repeated_pairs(ratings))
        edges, self.vertex_count = snapshot.to_frame(self._spark), 0
        self.summary = summarize_edges(edges)
        default_count = max(
            self._spark.sparkContext.defaultParallelism, self.summary.edge_count // GRAPHFRAMES_PARTITION_EDGES
        )
        self._spark.conf.set("spark.sql.shuffle.partitions", partition_count or default_count)
        # Numbered, so that a user and an item with the same id are two vertices.
        numbered = (
            aggregate_vertices(edges, side).withColumn("id", 2 * F.monotonically_increasing_id() + side)
            for side in SIDES
        )
        self._vertices = list(map(self._cache_frame, numbered))
        for vertices, name, endpoint in zip(self._vertices, SIDE_NAMES, ENDPOINT_NAMES, strict=True):
            numbers = vertices.to_frame(self._spark).selectExpr(f"key AS {name}", f"id AS {endpoint}")
            self.vertex_count += (count := numbers.count())
            edges = edges.join(self._broadcast_if_small(numbers, 8 * count), name).drop(name)
        self._edges = self._cache_frame(edges.drop("row_count").repartition("src"))
        self._cache.graph.remove(snapshot)
        snapshot.release()

    def _broadcast_if_small(self, frame: DataFrame, value_count: int | None = None) -> DataFrame:
        value_count = 2 * self.vertex_count * self._space.dimension if value_count is None else value_count
        return frame.hint("broadcast") if can_broadcast_values(self._spark, value_count) else frame

    def _get_state(self, side: int) -> DataFrame:
        return self._cache.current[side].to_frame(self._spark)

    def _select_endpoint(self, side: int, *columns: str, where: str = "true") -> DataFrame:
        """Return columns of a side's current state, with the id named as in the edges."""
        vertices = self._get_state(side).where(where).selectExpr(f"id AS {ENDPOINT_NAMES[side]}", *columns)
        return self._broadcast_if_small(vertices)

    def initialize_state(self, config: InitializationConfig, initial: SideTables | None) -> list[InitialStats]:
        self._space, stats = config.space, []
        self._cache.replace_states([], self._cache.best)
        for side in SIDES:
            old = (
                self._cache_frame(as_frame(self._caller_session, initial[side])).to_frame(self._spark)
                if initial
                else None
            )
            vertices = initialize_vertices(self._vertices[side].to_frame(self._spark), side, config, old)
            self._cache.set_state(side, ReplicatedFrame(vertices))
            bins = self._get_state(side).where("degree > 0").groupBy(F.expr("length(bin(degree)) - 1"))
            sums = np.zeros((3, DEGREE_BIN_COUNT))
            for index, *counts in bins.agg(F.count("*"), F.sum("degree"), F.sum("changed_edges")).collect():
                sums[:, index] = counts
            stats.append(InitialStats(SuperstepStats(vertex_count=int(sums[0].sum())), sums[:2], sums[2].sum()))
        return stats

    def store_features(self, space: Any, attributes: Any) -> list[np.ndarray]:
        raise NotImplementedError("Only solver='variational' has features, and this engine runs only 'gd'.")

    def _normalize_edges(self) -> DataFrame:
        """`FactorSpace.normalize_edges`."""
        space = self._space
        mean, scale, mean_weight = (
            f"float({sql.format_double(v)})" for v in (space.mean, space.scale, space.mean_weight)
        )
        weight = f"float(weight / {mean_weight})"
        normalized = f"double({weight}) AS weight", f"float((rating - {mean}) / {scale}) * {weight} AS value"
        return self._edges.to_frame(self._spark).selectExpr("src", "dst", "rating", "is_validation", *normalized)

    def build_active_graph(self, side: int, active_condition: str) -> Any:
        """Return the graph without the edges of this side's inactive vertices."""
        edges = self._normalize_edges().where("NOT is_validation")
        if active_condition != "true":
            edges = edges.join(self._select_endpoint(side, where=active_condition), ENDPOINT_NAMES[side], "semi")
        users, items = (self._get_state(index).select("id", "x", "m") for index in SIDES)
        return create_graph_frame(self._broadcast_if_small(users.union(items)), edges)

    def aggregate_gradients(self, graph: Any, step: DescentStep) -> DataFrame:
        """Return a persisted frame, which the caller unpersists."""
        message = F.expr(sql.build_message(ENDPOINT_NAMES[step.side], ENDPOINT_NAMES[1 - step.side], step))
        sums = F.expr(sql.build_message_sums(step)).alias("sums")
        return graph.aggregateMessages([sums], **{"sendToSrc" if step.side == USER else "sendToDst": [message]})

    def run_superstep(self, step: Step) -> SuperstepStats:
        assert isinstance(step, DescentStep)
        self._cache.restore_replication()
        side, receiver, sender = step.side, ENDPOINT_NAMES[step.side], ENDPOINT_NAMES[1 - step.side]
        is_active = "true" if step.activate_all or not (step.sends_only_changes or step.recompute_loss) else "is_active"
        vertices = self._get_state(side).withColumn("incoming", F.lit(0.0))
        if step.sends_only_changes:
            inactive = self._select_endpoint(side, where=f"NOT {is_active}")
            updated = self._select_endpoint(1 - side, "loss_decrease", where="loss_decrease > 0")
            edges = self._edges.to_frame(self._spark).where("NOT is_validation").join(inactive, receiver, "semi")
            incoming = (
                edges.join(updated, sender)
                .groupBy(F.col(receiver).alias("id"))
                .agg(F.sum("loss_decrease").alias("incoming"))
            )
            vertices = self._get_state(side).join(incoming, "id", "left")
        description = f"sparkfm: update the {SIDE_NAMES[side]} factors"
        with describe_jobs(self._spark.sparkContext, description), translate_block_loss():
            sums = self.aggregate_gradients(self.build_active_graph(side, is_active), step)
            try:
                self._cache.set_state(
                    side, ReplicatedFrame(sql.apply_gradient_step(vertices.join(sums, "id", "left"), step))
                )
            finally:
                sums.unpersist(blocking=True)
            stats = self._compute_vertex_stats(step)
            return stats + self._compute_errors() if side == ITEM else stats

    def _compute_vertex_stats(self, step: DescentStep) -> SuperstepStats:
        vertices = self._get_state(step.side)
        sums = ("sum(penalty_loss)", "count_if(is_updated)", "sum(if(is_updated, degree, 0))", "count_if(degree > 0)")
        penalty_loss, active_vertices, active_edges, vertex_count = vertices.selectExpr(*sums).collect()[0]
        stats = SuperstepStats(0.0, 0.0, penalty_loss, active_vertices, active_edges, penalty_loss, vertex_count)
        if not step.reports_edge_gram:
            return stats
        entries = vertices.where("degree > 0").selectExpr("x", "degree", "posexplode(x) AS (index, value)")
        products = ", ".join(f"sum(double(value) * degree * x[{k}])" for k in range(self._space.dimension))
        rows = entries.groupBy("index").agg(F.expr(f"array({products})"), F.expr("sum(double(value) * value)"))
        _, gram, squares = zip(*sorted(rows.collect()), strict=True)
        return replace(stats, edge_gram=np.array(gram), vector_squares=np.array(squares))

    def _compute_errors(self) -> SuperstepStats:
        """One dot product for each edge, where a superstep needs three sums for each coordinate."""
        edges, space = self._normalize_edges(), self._space
        for side, endpoint in enumerate(ENDPOINT_NAMES):
            edges = edges.join(self._select_endpoint(side, f"x AS {endpoint}_x"), endpoint)
        mean, scale, low, high = map(sql.format_double, (space.mean, space.scale, space.min_rating, space.max_rating))
        rating_error = f"least(greatest({mean} + {scale} * score, {low}), {high}) - rating"
        loss, error, weight = (
            edges.withColumn("score", F.expr(sql.build_edge_dot("src_x", "dst_x", range(space.dimension))))
            .selectExpr(
                "sum(if(is_validation, 0D, pow(weight * score - value, 2) / weight))",
                f"sum(if(is_validation, weight * pow({rating_error}, 2), 0D))",
                "sum(if(is_validation, weight, 0D))",
            )
            .collect()[0]
        )
        return SuperstepStats(loss_contribution=loss, validation_error=error, validation_weight=weight)

    def save_best_state(self) -> None:
        self._cache.save_best_state()

    def get_state_tables(self, best: bool) -> SideTables:
        states = self._cache.best if best else self._cache.current
        return [to_state_table(state.to_frame(self._caller_session), self._space) for state in states]

    def get_factor_tables(self) -> SideTables:
        tables = [
            complete_factor_table(to_factor_table(self._cache.best[side].to_frame(self._spark), side, self._space))
            for side in SIDES
        ]
        if can_broadcast_values(self._spark, self.vertex_count * self._space.dimension):
            return list(map(to_arrow, tables))
        return [ReplicatedFrame(table).to_frame(self._caller_session) for table in tables]

    def close(self) -> None:
        self._cache.close()
