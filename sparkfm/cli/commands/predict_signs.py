"""The job `predict-signs`."""

import argparse
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm import readers
from sparkfm.cli.arguments import format_flag
from sparkfm.cli.fm_training import FMTrainingJob
from sparkfm.cli.output import write_rows
from sparkfm.data.paths import StoragePath
from sparkfm.errors import InputError
from sparkfm.estimators.holdout import split_at_random
from sparkfm.estimators.signs.estimator import SignPredictor, get_sign_column
from sparkfm.evaluation.fm_metrics import PREDICTION, PROBABILITY, add_predictions, evaluate_fm_classifier
from sparkfm.readers import COLUMN_ALIASES, ColumnSpec, ColumnType, Role, Source
from sparkfm.reporting.report import Report
from sparkfm.spark.frames import get_column

_EDGE_COLUMN_TYPES = {"src": ColumnType.ID, "dst": ColumnType.ID, "sign": ColumnType.OPTIONAL_NUMBER}
_VERTEX_ID_ALIASES = ("id", "vertex", "node", "nodeId")


class PredictSigns(FMTrainingJob):
    """Learn from the known signs of a graph's edges, and write a probability and a sign for each other edge.

    A sign of 0, or none, is unknown. Without a header, the columns are source, target and sign.
    """

    name = "predict-signs"
    estimator_class = SignPredictor

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--vertices", metavar="PATH", help="a table of `id` and the --vertex-cols")
        parser.add_argument("--format", default="parquet", choices=("parquet", "csv"), help="of the predictions")
        super().add_flags(parser)

    def needs_session(self) -> bool:
        return True

    def _open_edges(self, path: str, extra_roles: dict[str, Role]) -> tuple[Source, dict[str, ColumnSpec]]:
        """Return the source, and its column for each parameter."""
        roles = {
            f"{name}Col": Role(
                column_type, format_flag(f"{name}Col"), getattr(self.options, f"{name}Col"), COLUMN_ALIASES[name], index
            )
            for index, (name, column_type) in enumerate(_EDGE_COLUMN_TYPES.items())
        } | extra_roles
        source = self.inputs.open_source(path, readers.get_known_names(roles))
        return source, readers.assign_roles(source, roles)

    def _rename_specs(self, specs: dict[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        return {self.estimator.get_value(param_name): spec for param_name, spec in specs.items()}

    def _read_vertices(self) -> Any:
        if bool(self.options.vertices) != bool(self.options.vertexCols):
            raise InputError("--vertices and --vertex-cols require each other. Pass both, or neither.")
        if not self.options.vertices:
            return None
        source = self.inputs.open_source(self.options.vertices, [*_VERTEX_ID_ALIASES, *self.options.vertexCols])
        names = self.resolve_names(source, "vertexCols")
        self.estimator.setParams(vertexCols=names)
        id_name = readers.find_name(source.names, _VERTEX_ID_ALIASES, source.path) if source.has_names else "_c0"
        if id_name is None:
            raise InputError(
                f"--vertices {source.path} has no column 'id', only {', '.join(source.names)}. Rename one."
            )
        return self.read_training_rows(source, {"id": ColumnSpec(id_name, ColumnType.ID)}, names)

    def read_split(self) -> tuple[DataFrame, DataFrame | None]:
        options, estimator = self.options, self.estimator
        source, specs = self._open_edges(options.input, self.create_training_roles())
        for param_name, spec in specs.items():
            has_default_name = not source.has_header_row and param_name.removesuffix("Col") in _EDGE_COLUMN_TYPES
            estimator.setParams(**{param_name: None if has_default_name else spec.name})
        features = self.resolve_names(source, "edgeCols")
        estimator.setParams(edgeCols=features or None, vertices=self._read_vertices())
        edges: Any = self.read_training_rows(source, self._rename_specs(specs), features)
        sign_name, id_names = estimator.get_value("signCol"), [estimator.get_value(n) for n in ("srcCol", "dstCol")]
        is_known = get_sign_column(edges, sign_name) != 0
        self._unknown_edges = edges.where(~is_known)
        if options.test:
            source, specs = self._open_edges(options.test, {})
            test: Any = self.read_test_rows(source, self._rename_specs(specs), features, edges)
            # The input may have the signs of test edges too, which must not be trained on.
            pairs = test.where(is_known).select(*map(get_column, id_names)).distinct().toDF("_test_src", "_test_dst")
            is_equal = [
                get_column(name).cast("string") == F.col(key).cast("string")  # 7 and "7" are one vertex.
                for name, key in zip(id_names, pairs.columns, strict=True)
            ]
            masked_sign = F.when(F.col("_test_src").isNull(), get_column(sign_name)).otherwise(0.0)
            train = edges.join(pairs, is_equal, "left").withColumn(sign_name, masked_sign).drop(*pairs.columns)
            return train, test.where(is_known)
        if not options.holdout:
            return edges, None
        train, test = split_at_random(edges, options.holdout, id_names, estimator.get_value("seed"))
        # Only the signs are masked. The test edges stay in the graph, as those of unknown sign do.
        return train.union(test.withColumn(sign_name, F.lit(0.0))), test.where(is_known)

    def evaluate_model(self, model: Any, train: Any, test: Any, report: Report) -> dict[str, Any]:
        sign_name = model.get_value("signCol")
        sign = get_sign_column(train, sign_name)
        positive_count, negative_count = train.select(F.count_if(sign > 0), F.count_if(sign < 0)).collect()[0]
        self._unknown_count, known_count = self._unknown_edges.count(), positive_count + negative_count
        report.tables["Data"] = {"positive edges": positive_count, "negative edges": negative_count}
        metrics = {}
        if test is not None:
            fractions = np.array([known_count - positive_count, positive_count]) / known_count
            evaluation = evaluate_fm_classifier(model, test.withColumn(sign_name, sign), sign_name, fractions)
            report.add_calibration(evaluation.calibration, has_test_rows=True)
            metrics = evaluation.metrics
        return (
            metrics
            | {"trainRows": known_count, "unknownEdges": self._unknown_count}
            | self.describe_model(model, report)
        )

    def write_extra_outputs(self, model: Any, output_directory: StoragePath) -> None:
        # With `limit(0)` Spark writes the schema, and skips the graph's shuffles.
        rows: Any = add_predictions(model, self._unknown_edges if self._unknown_count else self._unknown_edges.limit(0))
        names = dict.fromkeys(
            [model.get_value("srcCol"), model.get_value("dstCol"), *(model.get_value("edgeCols") or [])]
        )
        probability = F.col(PROBABILITY).alias(model.get_value("probabilityCol"))
        sign = F.col(PREDICTION).cast("int").alias(model.get_value("signCol"))
        rows = rows.select(*map(get_column, names), probability, sign)
        write_rows(rows, output_directory / "predictions", self.options.format)
