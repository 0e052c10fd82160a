"""The steps of every training job: read, split, fit, evaluate, and publish."""

import argparse
import time
from typing import Any

from sparkfm.cli import arguments
from sparkfm.cli.job import Job
from sparkfm.cli.session import SparkRequiredError
from sparkfm.data.paths import StoragePath, is_remote_path
from sparkfm.errors import InputError
from sparkfm.estimators.fm.params import C2C_PARAMS
from sparkfm.evaluation.tables import count_rows
from sparkfm.readers import ColumnType, Role
from sparkfm.reporting.report import Report, format_metrics
from sparkfm.spark.filesystem import open_file_system_path, requires_queries
from sparkfm.spark.frames import Table
from sparkfm.spark.resources import USE_SPARK_HINT


class TrainingJob(Job):
    """Writes `model/`, `metrics.json` and `report.html`."""

    estimator_class: Any
    estimator: Any
    spark_params: tuple[str, ...] = C2C_PARAMS  # beside `engine` and those of checkpoints and scratch data

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group()
        group.add_argument("--test", metavar="PATH", help="rows to evaluate on, which never influence training")
        group.add_argument("--holdout", type=float, metavar="FRACTION", help="fraction of the input to evaluate on")
        arguments.add_param_flags(parser, self.estimator_class)

    def create_estimator(self) -> Any:
        """Return an estimator with the flags' parameters."""
        return self.estimator_class(**arguments.get_param_values(self.options, self.estimator_class))

    def needs_session(self) -> bool:
        estimator = self.create_estimator()
        names = [
            "checkpointDir",
            "scratchDir",
            "scratchSchema",
            *self.spark_params,
            *["engine"] * (estimator.get_value("engine") != "local"),
        ]
        return super().needs_session() or any(map(estimator.is_requested, filter(estimator.hasParam, names)))

    def create_training_roles(self) -> dict[str, Role]:
        """Return the roles of the weights and the validation indicators, which test rows need not have."""
        types = {"weightCol": ColumnType.NUMBER, "validationIndicatorCol": ColumnType.BOOLEAN}
        return {
            name: Role(column_type, arguments.format_flag(name), given)
            for name, column_type in types.items()
            if (given := getattr(self.options, name, None))
        }

    def read_split(self) -> tuple[Table, Table | None]:
        """Return the training rows, and the test rows if the flags ask for any. Set the estimator's columns."""
        raise NotImplementedError

    def describe_split(self) -> str:
        """Return how the test rows were selected."""
        if self.options.test:
            return f"test input {self.options.test}"
        seed = self.estimator.get_value("seed")
        return f"random holdout of {self.options.holdout:g}, seed {seed}" if self.options.holdout else "none"

    def fit_model(self, train: Table) -> Any:
        """Return the model for the rows `train`."""
        return self.estimator.fit(train)

    def evaluate_model(self, model: Any, train: Table, test: Table | None, report: Report) -> dict[str, Any]:
        """Return the metrics of `model` on `test`, or else on `train`, and add tables and charts to `report`."""
        raise NotImplementedError

    def get_chosen_params(self, model: Any) -> dict[str, Any]:
        """Return the parameters of `model` that the fit resolved."""
        return model.chosenParams

    def write_extra_outputs(self, model: Any, output_directory: StoragePath) -> None:
        """Write any further results of `model` to `output_directory`."""

    def _qualify_path(self, path: str) -> str:
        if self.spark is None or not requires_queries(self.spark, path):
            return str(open_file_system_path(self.spark, path).resolve_links())
        return path.rstrip("/") if is_remote_path(path) else str(open_file_system_path(None, path).resolve_links())

    def _validate_checkpoint_directory(self) -> None:
        if checkpoint_directory := self.options.checkpointDir:
            inner, outer = (f"{self._qualify_path(path)}/" for path in (checkpoint_directory, self.options.output))
            if inner.startswith(outer):
                raise InputError("--checkpoint-dir lies within --output, which is replaced whole. Put it elsewhere.")

    def _resolve_params(self, model: Any) -> dict[str, Any]:
        params = {param.name: model.get_value(param.name) for param in arguments.get_flag_params(type(model))}
        params |= self.get_chosen_params(model)
        unused_names = () if params["engine"] == "c2c" else set(C2C_PARAMS) - self.get_chosen_params(model).keys()
        return {name: value for name, value in params.items() if value is not None and name not in unused_names}

    def run(self) -> None:
        self.estimator = self.create_estimator()
        with self.stage_output() as output_directory:
            self._validate_checkpoint_directory()
            train, test = self.read_split()
            if test is not None and not count_rows(test):
                raise InputError(f"There are no test rows: the split is {self.describe_split()}. Change it or omit it.")
            self.describe_phase("fit")
            start_time = time.perf_counter()
            try:
                model = self.fit_model(train)
            except InputError as error:
                if self.spark is None and USE_SPARK_HINT in str(error):  # The fit exceeds this process's memory.
                    raise SparkRequiredError from error
                raise
            fit_seconds = round(time.perf_counter() - start_time, 2)
            self.describe_phase("evaluate")
            report = Report(f"sparkfm {self.name}")
            metrics = self.evaluate_model(model, train, test, report)
            metrics |= {"badRows": self.inputs.rejected_count, "fitSeconds": fit_seconds}
            self.describe_phase("save")
            if self.spark is None:
                model.toLocal().save(str(output_directory / "model"))
            else:
                model.write().session(self.spark).overwrite().save(str(output_directory / "model"))
            self.write_extra_outputs(model, output_directory)
            run, params = self.describe_run() | {"split": self.describe_split()}, self._resolve_params(model)
            self.save_metrics(output_directory, "metrics.json", metrics | run | {"params": params})
            run |= {f"reading {number}": text for number, text in enumerate(self.inputs.descriptions, 1)}
            report.tables = {"Results": metrics, "Run": run, **report.tables, "Parameters": params}
            (output_directory / "report.html").write_text(report.render_html())
        print(format_metrics(metrics))
