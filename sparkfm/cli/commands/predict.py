"""The job `predict`."""

import argparse
from dataclasses import replace
from typing import Any

from sparkfm import readers
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.cli.fm_training import create_model_feature_specs, find_index_base
from sparkfm.cli.inputs import MODEL_CLASSES, create_id_role
from sparkfm.cli.job import Job
from sparkfm.cli.output import write_rows
from sparkfm.errors import InputError
from sparkfm.estimators.signs.features import add_vertex_keys
from sparkfm.evaluation import fm_metrics, pair_scoring, tables
from sparkfm.evaluation.fm_metrics import PREDICTION, PROBABILITY
from sparkfm.readers import COLUMN_ALIASES, ColumnSpec, ColumnType, Role, Source
from sparkfm.reporting.report import format_metrics
from sparkfm.spark.frames import Table

_INPUT_PREFIX = "_sparkfm_input"


class Predict(Job):
    """Write the rows of --input with the predictions of a saved model."""

    name = "predict"

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--model", default="out/train-mf", help="a model or its job's output (default: %(default)s)"
        )
        for name in ("user", "item", "src", "dst"):
            parser.add_argument(f"--{name}-col", metavar="NAME", help="default: the model's, or a usual name")
        parser.add_argument("--prediction-col", metavar="NAME", help="column to add (default: the model's)")
        parser.add_argument("--probability-col", metavar="NAME", help="column that a classifier adds too")
        parser.add_argument("--format", default="parquet", choices=("parquet", "csv"), help="of the output")

    def _create_id_roles(self, model: Any) -> dict[str, Role]:
        """Return the roles of the model's id columns, by the names under which it is given them."""
        given = {name: getattr(self.options, f"{name}_col") for name in ("user", "item", "src", "dst", "probability")}
        for name, value in given.items():
            if value is not None and not model.hasParam(f"{name}Col"):
                raise InputError(f"--{name}-col does not apply to a {type(model).__name__}. Leave it out.")
        if model.hasParam("userCol"):
            return {
                name: create_id_role(model, side, given[name], position=side) for side, name in enumerate(SIDE_NAMES)
            }
        roles = {}
        for position, name in enumerate(("src", "dst") if model.hasParam("srcCol") else ()):
            key = model.get_value(f"{name}Col")
            roles[key] = Role(ColumnType.ID, f"--{name}-col", given[name], (key, *COLUMN_ALIASES[name]), position)
        return roles

    def _open_input(self, model: Any) -> tuple[Source, dict[str, ColumnSpec]]:
        """Return the source, and its column for each one that the model reads."""
        roles = self._create_id_roles(model)
        features: list[str] = []
        if model.hasParam("srcCol"):
            features = model.get_value("edgeCols") or []
        elif not roles:
            features = model.toLocal().columns
        source = self.inputs.open_source(self.options.input, [*readers.get_known_names(roles), *features])
        specs = readers.assign_roles(source, roles)
        if features:
            specs |= create_model_feature_specs(source, model, f"--model {self.options.model}", features)
        return source, specs

    def _get_output_names(self, model: Any, source: Source) -> dict[str, str]:
        names: dict[str, str] = {}
        for name, key in (("probability", PROBABILITY), ("prediction", PREDICTION)):
            if model.hasParam(f"{name}Col"):
                output_name = getattr(self.options, f"{name}_col") or model.get_value(f"{name}Col") or name
                if output_name.lower() in map(str.lower, [*source.names, *names]):
                    raise InputError(f"The output would have two columns {output_name!r}. Set --{name}-col.")
                names[output_name] = key
        return names

    def _score_pairs(self, model: Any, rows: Table) -> tuple[Table, dict[str, float]]:
        """Every row is kept: with `coldStartStrategy` `drop`, an unknown id gives NaN."""
        flagged = pair_scoring.add_known_flags(model, rows)
        terms = {name: tables.get_values(flagged, f"known_{name}").astype("int") for name in SIDE_NAMES}
        counts = tables.sum_terms(flagged, terms)
        drops_rows = model.hasParam("coldStartStrategy") and model.get_value("coldStartStrategy") == "drop"
        params = {"coldStartStrategy": "nan"} if drops_rows else {}
        unseen = {name: 1 - counts[name] / counts["rows"] for name in SIDE_NAMES}
        return pair_scoring.add_predictions(model, rows, PREDICTION, **params), unseen

    def _score_features(self, model: Any, rows: Any) -> tuple[Table, dict[str, float]]:
        scored, encoded, names = fm_metrics.add_predictions(model, rows), rows, {}
        if model.hasParam("srcCol"):
            encoded = add_vertex_keys(rows, model)
            names = dict(zip(encoded.columns[-2:], map(model.get_value, ("srcCol", "dstCol")), strict=True))
        unseen = fm_metrics.compute_unseen_fractions(fm_metrics.get_fields(model), encoded)
        return scored, {names.get(name, name): fraction for name, fraction in unseen.items()}

    def run(self) -> None:
        with self.stage_output() as output_directory:
            model = self.inputs.load_model(self.options.model, "--model", MODEL_CLASSES)
            source, specs = self._open_input(model)
            if source.layout.format in ("libsvm", "libffm") and self.options.index_base is None:
                source.options = replace(
                    source.options, index_base=find_index_base(self.inputs, source, self.options.model, "--model")
                )
            output_names = self._get_output_names(model, source)
            # CSV repeats the input's text. Parquet has the model's columns with the types that they were read as.
            input_names = {spec.name: key for key, spec in specs.items() if self.options.format == "parquet"}
            input_names = {n: input_names.get(n, f"{_INPUT_PREFIX}{i}") for i, n in enumerate(source.names)}
            copies = {key: ColumnSpec(name, ColumnType.TEXT) for name, key in input_names.items() if key not in specs}
            rows = self.inputs.read_rows(source, specs | copies)
            self.describe_phase("score")
            scored, unseen = (self._score_pairs if model.hasParam("userCol") else self._score_features)(model, rows)
            write_rows(tables.select_columns(scored, input_names | output_names), output_directory, self.options.format)
            unseen = {specs[key].name: fraction for key, fraction in unseen.items()}
            counts = {"rows": tables.count_rows(rows), "badRows": self.inputs.rejected_count}
            self.save_metrics(output_directory, "_metrics.json", counts | {"unseen": unseen} | self.describe_run())
        print(format_metrics(counts | {f"unseen in {name}": f"{fraction:.2%}" for name, fraction in unseen.items()}))
