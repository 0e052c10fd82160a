"""The job `train-mf`."""

import argparse
from typing import Any

from sparkfm.algorithms.mf.graph import SIDES
from sparkfm.algorithms.mf.solvers.registry import SOLVERS
from sparkfm.cli.inputs import log
from sparkfm.cli.pair_training import PairTrainingJob
from sparkfm.errors import InputError
from sparkfm.estimators.mf.c2c import C2C_ONLY_PARAMS
from sparkfm.estimators.mf.estimator import MatrixFactorization
from sparkfm.estimators.mf.solver_config import require_feasible_rank
from sparkfm.evaluation.mf_metrics import evaluate_mf
from sparkfm.evaluation.overlap import describe_overlap
from sparkfm.reporting.report import Report
from sparkfm.spark.frames import Table
from sparkfm.spark.graphframes_jar import add_jar


class TrainMF(PairTrainingJob):
    """Train a matrix factorization model on ratings, or with --implicit-prefs on events."""

    name = "train-mf"
    estimator_class = MatrixFactorization
    spark_params = ("numBlocks", *C2C_ONLY_PARAMS)

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--time-col", dest="timeCol", metavar="NAME", help="column of times")
        parser.add_argument("--initial-model", metavar="PATH", help="an earlier model to start from")
        super().add_flags(parser)

    def read_split(self) -> tuple[Table, Table | None]:
        self.validate_flags()
        self._load_models()
        train, test = self.split_rows(self.estimator.get_value("initialModel"), bool(self.options.implicitPrefs))
        return train, None if test is None else self._validate_test_rows(train, test)

    def validate_flags(self) -> None:
        super().validate_flags()
        require_feasible_rank(self.estimator.get_value("rank"))

    def _load_models(self) -> None:
        options = self.options
        if self.spark and options.engine == "graphframes":
            add_jar(self.spark)
        path = options.initial_model
        initial_model = self.inputs.load_model(path, "--initial-model") if path else None
        self.load_comparison_model(["MatrixFactorizationModel"])
        if self.comparison_model and self.comparison_model.get_value("implicitPrefs") and not options.implicitPrefs:
            raise InputError(
                f"--compare-with {options.compare_with} was trained with --implicit-prefs, so it predicts no "
                "ratings and has no RMSE. Compare with a model of ratings, or pass --implicit-prefs."
            )
        self.estimator.setParams(initialModel=initial_model)

    def _validate_test_rows(self, train: Table, test: Table) -> Table:
        """Return the test rows to evaluate on, given that no model may have been trained on their pairs."""
        options = self.options
        self.validate_comparison(train, test, new_test := self.drop_repeated_rows(train, test))
        model = self.estimator.get_value("initialModel")
        if model and (overlap := describe_overlap(model, train, test, new_test, False)):
            # A cold fit converges to the same model, without the information about the test rows.
            log.warning("--initial-model %s %s, so this fit does not use it", options.initial_model, overlap)
            self.estimator.setParams(initialModel=None)
        # The ranking metrics leave out the training pairs by themselves.
        return test if options.implicitPrefs else new_test

    def get_chosen_params(self, model: Any) -> dict[str, Any]:
        factors = model.factors
        chosen = {"engine": factors.engine_name, "solver": factors.metadata.solver_name}
        chosen["rank"] = factors.metadata.space.rank
        if entry := SOLVERS.get(factors.metadata.solver_name):
            tol = entry.implicit_tol if factors.metadata.space.implicit else entry.tol
            defaults = {"maxIter": entry.max_iter, "tol": tol, "vertexTol": entry.vertex_tol}
            chosen |= {name: value for name, value in defaults.items() if model.get_value(name) is None}
        return chosen

    def evaluate_model(self, model: Any, train: Table, test: Table | None, report: Report) -> dict[str, Any]:
        evaluation, factors = evaluate_mf(model, train, test, self.comparison_model), model.factors
        pair_count, space = factors.metadata.edge_count, factors.metadata.space
        user_count, item_count = (factors.sizes[side] for side in SIDES)
        rating_facts = {"mean rating": space.mean, "minimum": space.min_rating, "maximum": space.max_rating}
        report.tables["Data"] = {
            "ratings per user": pair_count / user_count,
            "ratings per item": pair_count / item_count,
            "fraction of all pairs": pair_count / (user_count * item_count),
            **({} if space.implicit else rating_facts),
        }
        report.add_sample_lists(evaluation.sample_lists)
        report.add_calibration(evaluation.calibration, test is not None)
        report.add_mf_history(model.history, factors.visits)
        metrics = evaluation.metrics | ({} if test is None else {"repeatedTestRows": self.repeated_row_count})
        metrics |= {"trainRows": factors.metadata.row_count, "trainPairs": pair_count}
        metrics |= {"users": user_count, "items": item_count, "engine": factors.engine_name}
        metrics |= {"solver": factors.metadata.solver_name, "iterations": len(factors.history)}
        if self.options.initial_model:
            metrics["warmStart"] = self.estimator.get_value("initialModel") is not None
        return metrics
