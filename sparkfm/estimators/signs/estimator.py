"""SignPredictor."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.fm.defaults import RANK, SIGN_HYPERPARAMETERS, SIGN_TRAINING_STEPS
from sparkfm.engines.cost_model import MAX_BROADCAST_EDGES
from sparkfm.engines.signs import build_edge_table, select_group_count
from sparkfm.errors import InputError
from sparkfm.estimators.fm.columns import get_checked_name, require_column_type, select_training_rows
from sparkfm.estimators.fm.fitting import create_engine_request, fit_fm, is_sgld, validate_params
from sparkfm.estimators.params import ValidatedParam
from sparkfm.estimators.persistence import Persistent
from sparkfm.estimators.signs.features import (
    GraphFeatures,
    add_vertex_keys,
    get_edges_and_vertices,
    get_endpoint_ids,
    require_unique_vertices,
    select_vertex_attributes,
)
from sparkfm.estimators.signs.model import SignPredictorModel
from sparkfm.estimators.signs.params import SignParams
from sparkfm.spark.arrow import as_table, collect_if_small
from sparkfm.spark.compat import from_arrow, is_connect
from sparkfm.spark.frames import Table, as_frame, find_column, get_column, get_column_type
from sparkfm.spark.scratch import open_scratch_store, snapshot_frame


def get_sign_column(edges: DataFrame, name: str) -> Column:
    """Return 1, -1, or 0 for an unknown sign."""
    number = get_column(require_column_type(edges, name, "signCol")).cast("double")
    return F.coalesce(F.signum(F.nanvl(number, F.lit(0.0))), F.lit(0.0))


class SignPredictor(Estimator[SignPredictorModel], SignParams, Persistent):
    """Learns from the known signs of a directed graph's edges to predict the others.

    `fit` takes a DataFrame of edges or a GraphFrame.
    """

    vertices = ValidatedParam(object, None, "a DataFrame with `id` and the vertexCols, if fit is given no GraphFrame")

    def _fit(self, dataset: Any) -> SignPredictorModel:
        edges, vertices = get_edges_and_vertices(dataset)
        validate_params(self, edges, logistic=True)
        self._check_columns(edges)
        attributes = self._load_vertex_attributes(vertices)
        with self._create_snapshot(self._select_inputs(edges)) as snapshot:
            return self._fit_snapshot(snapshot, attributes)

    def _is_distributed(self, frame: DataFrame) -> bool:
        return create_engine_request(self, frame.sparkSession).name in ("c2c", "dataframe")

    def _collect_on_connect(self, frame: DataFrame) -> pa.Table | None:
        """Return the rows if they are few, so that a small graph needs no storage on the server."""
        is_small = (
            not self._is_distributed(frame) and frame.limit(MAX_BROADCAST_EDGES + 1).count() <= MAX_BROADCAST_EDGES
        )
        return as_table(frame) if is_small else None

    @contextmanager
    def _create_snapshot(self, frame: DataFrame) -> Iterator[DataFrame]:
        """Evaluate `frame` once. If two evaluations differed, a row's sign could leak into its features."""
        spark = frame.sparkSession
        if is_connect(spark) and (table := self._collect_on_connect(frame)) is not None:
            yield from_arrow(spark, table)
            return
        with closing(open_scratch_store(spark, self.get_scratch_config())) as store:
            snapshot = store.write_snapshot(frame)
            try:
                yield snapshot.to_frame(spark)
            finally:
                snapshot.release()

    def _select_inputs(self, edges: DataFrame) -> DataFrame:
        param_names = ("srcCol", "dstCol", "signCol", "weightCol", "validationIndicatorCol")
        inputs = [(self.get_value(param_name), param_name) for param_name in param_names if self.get_value(param_name)]
        inputs += [(name, "edgeCols") for name in self.get_value("edgeCols") or []]
        for name, param_name in inputs:
            get_column_type(edges, name, param_name)
        return edges.select(*map(get_column, dict.fromkeys(find_column(edges, name) or name for name, _ in inputs)))

    def _fit_snapshot(self, edges: DataFrame, attributes: Table | None) -> SignPredictorModel:
        sign = get_sign_column(edges, self.get_value("signCol"))
        edge_count, labeled_count, distinct_count = self._count_edges(edges, sign)
        keyed = add_vertex_keys(edges, self)
        graph = None
        if self.get_value("structure"):
            graph = self._materialize_frame(
                build_edge_table(keyed, self._mask_unusable_signs(edges, sign)), edge_count <= MAX_BROADCAST_EDGES
            )
        features = GraphFeatures(graph, select_group_count(edge_count), attributes, self.get_value("vertexCols") or [])
        rows = features.add_features(keyed.where(sign != 0))
        specs = features.build_specs(rows, self)
        rows = select_training_rows(self, rows, specs, sign)
        fit_result = fit_fm(
            self._apply_structure_defaults(labeled_count, distinct_count),
            rows,
            specs,
            self.get_value("signCol"),
            logistic=True,
        )
        model = SignPredictorModel._from_result(self, fit_result)
        model._features = features
        return model

    def _check_columns(self, edges: DataFrame) -> None:
        required_names = [
            find_column(edges, self.get_value(param_name)) or param_name
            for param_name in ("srcCol", "dstCol", "signCol")
        ]
        if len(set(required_names)) < 3:
            raise InputError("srcCol, dstCol and signCol must name three different columns.")
        edge_names = self.get_value("edgeCols") or []
        if required_names[2] in [find_column(edges, name) for name in edge_names]:
            raise InputError("edgeCols includes signCol, which would leak the label. Remove it.")
        if unknown_names := set(self.get_value("categoricalCols") or []) - {
            *edge_names,
            *(self.get_value("vertexCols") or []),
        }:
            raise InputError(f"Add categoricalCols' {', '.join(sorted(unknown_names))} to edgeCols or vertexCols.")

    def _count_edges(self, edges: DataFrame, sign: Column) -> tuple[int, int, int]:
        """Return the counts of all edges, of the labeled edges, and of the distinct labeled pairs."""
        source, target = get_endpoint_ids(edges, self)
        conditions = (F.lit(True), sign > 0, sign < 0, source.isNull() | target.isNull())
        pair_count = F.count_distinct(F.when(sign != 0, F.xxhash64(source, target)))
        counts = edges.select(*map(F.count_if, conditions), pair_count).collect()[0]
        edge_count, positive_count, negative_count, invalid_count, distinct_count = counts
        if invalid_count:
            raise InputError(
                f"{invalid_count:,} edges have an endpoint that is null or not an integer. Drop those rows."
            )
        if not (positive_count or negative_count):
            raise InputError(
                f"No edge has a known sign in {self.get_value('signCol')!r}. Set some to a positive or negative number."
            )
        if not (positive_count and negative_count):
            raise InputError(
                f"The graph has only one sign: all {positive_count + negative_count:,} known edges are "
                f"{'positive' if positive_count else 'negative'}. 0 means unknown, so encode negative edges as -1."
            )
        return edge_count, positive_count + negative_count, distinct_count

    def _mask_unusable_signs(self, edges: DataFrame, sign: Column) -> Column:
        """Return `sign`, with 0 for validation rows and rows of weight 0."""
        if name := get_checked_name(self, edges, "validationIndicatorCol"):
            sign = F.when(get_column(name), 0.0).otherwise(sign)
        if name := get_checked_name(self, edges, "weightCol"):
            sign = F.when(get_column(name) == 0, 0.0).otherwise(sign)
        return sign

    def _load_vertex_attributes(self, graph_vertices: DataFrame | None) -> Table | None:
        names, param_vertices = self.get_value("vertexCols"), self.get_value("vertices")
        if param_vertices is not None and not (names and graph_vertices is None):
            raise InputError("vertices applies only with vertexCols, and when fit is given no GraphFrame.")
        vertices: Any = graph_vertices if param_vertices is None else param_vertices
        if names and not hasattr(vertices, "sparkSession"):
            raise InputError("vertexCols needs vertices: fit a GraphFrame, or set vertices to a DataFrame.")
        if not names:
            return None
        attributes = self._materialize_frame(select_vertex_attributes(vertices, names))
        require_unique_vertices(as_frame(vertices.sparkSession, attributes))
        return attributes

    def _materialize_frame(self, frame: DataFrame, may_collect: bool = True) -> Table:
        """Copy `frame` for the model: to the driver if it is small, and otherwise to the executors or storage.

        Spark frees the executors' copy when the model is garbage collected.
        """
        collect = self._collect_on_connect if is_connect(frame.sparkSession) else collect_if_small
        table = collect(frame) if may_collect and not self._is_distributed(frame) else None
        return snapshot_frame(frame, self.get_scratch_config()) if table is None else table

    def _apply_structure_defaults(self, labeled_count: int, distinct_count: int) -> "SignPredictor":
        """Return a copy with fixed hyperparameters, since the search is invalid with structural features.

        The signs of its validation rows are in their neighbors' features. An id and a degree that excludes the edge
        then leak the sign, and the search would select the weak priors that exploit this.
        """
        if not self.get_value("structure"):
            return self
        values = SIGN_HYPERPARAMETERS | {
            "factorSize": RANK,
            "maxIter": min(40, max(4, math.ceil(SIGN_TRAINING_STEPS / labeled_count))),
        }
        for name in ("lambdaW", "lambdaV"):  # Scaled by the rows per pair, so that copies do not weaken them.
            values[name] *= labeled_count / distinct_count
        if self.get_value("factorSize") == 0:
            del values["lambdaV"]
        if not is_sgld(self):
            del values["temperature"]
        return self.copy().setParams(**{name: value for name, value in values.items() if self.get_value(name) is None})

    def _serialize_state(self) -> tuple[dict[str, Any], dict[str, Table]]:
        if self.get_value("vertices") is not None:
            raise InputError("An estimator cannot be saved with its vertices. Unset them, or fit a GraphFrame.")
        return {}, {}
