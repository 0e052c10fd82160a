"""What the jobs that train on (user, item) rows share: their columns, splits and attributes."""

import argparse
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkfm import readers
from sparkfm.algorithms.mf.graph import SIDE_NAMES
from sparkfm.cli.inputs import create_id_role, log
from sparkfm.cli.training import TrainingJob
from sparkfm.data.arrow import find_indices
from sparkfm.errors import InputError
from sparkfm.estimators.graph.model import GraphRecommenderModel
from sparkfm.estimators.holdout import drop_repeats, split_at_random, split_by_time
from sparkfm.evaluation import tables
from sparkfm.evaluation.graph_overlap import describe_graph_overlap
from sparkfm.evaluation.overlap import describe_overlap
from sparkfm.readers import COLUMN_ALIASES, ColumnSpec, ColumnType, Role, TimeArgument
from sparkfm.spark.arrow import as_table
from sparkfm.spark.frames import Table


def get_id_column_type(rows: Table, name: str) -> ColumnType:
    """Return the type that reads another input's ids as those in the column `name`."""
    return ColumnType.STRING_ID if tables.is_string_column(rows, name) else ColumnType.INTEGER_ID


def _split_lists(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column with values such as `Action|Comedy` to arrays, which delimited text cannot express."""
    has_lists = pa.types.is_string(values.type) and pc.any(pc.match_substring(values, "|")).as_py()
    return pc.split_pattern_regex(values, r"\s*\|\s*") if has_lists else values


class PairTrainingJob(TrainingJob):
    """The rows' columns are named by their roles: `user`, `item`, `rating`, `time`, `weight`, `validationIndicator`.

    A subclass adds `--time-col`. If its estimator has `timeCol`, a time column is used wherever one is found.
    """

    holdout_by: str  # resolved by `split_rows`
    repeated_row_count: int  # set by `drop_repeated_rows`
    comparison_model: Any  # set by `load_comparison_model`

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--holdout-by",
            choices=("random", "time"),
            default=None if self._trains_on_times() else "random",
            help="time: the latest rows" + " (default, if there is a time column)" * self._trains_on_times(),
        )
        parser.add_argument("--until", metavar="TIME", help="use only the rows before this time")
        parser.add_argument("--test-from", metavar="TIME", help="hold out the rows from this time on")
        for role in SIDE_NAMES:
            parser.add_argument(f"--{role}-features", metavar="PATH", help=f"{role} ids; other columns are attributes")
        parser.add_argument("--compare-with", metavar="PATH", help="an earlier model to evaluate on the same test rows")
        super().add_flags(parser)

    def _trains_on_times(self) -> bool:
        return hasattr(self.estimator_class, "timeCol")

    def is_random_holdout(self) -> bool:
        return bool(self.options.holdout) and self.holdout_by == "random"

    def describe_split(self) -> str:
        options, split = self.options, super().describe_split()
        if options.test_from is not None:
            split = f"test rows from {options.test_from} on"
        elif options.holdout and self.holdout_by == "time":
            split = f"holdout of the latest {options.holdout:g} of the rows"
        return split if options.until is None else f"{split}; rows before {options.until}"

    def validate_flags(self) -> None:
        """Raise InputError for flags that contradict each other."""
        options = self.options
        if options.test_from is not None and (options.test or options.holdout):
            raise InputError("--test-from selects the test rows by itself. Leave out --test and --holdout.")
        if options.holdout_by == "time" and not options.holdout:
            raise InputError("--holdout-by needs --holdout.")
        if options.compare_with and not (options.test or options.holdout or options.test_from is not None):
            raise InputError("--compare-with needs test rows: pass --test-from, --test or --holdout.")

    def load_comparison_model(self, class_names: Collection[str]) -> None:
        path = self.options.compare_with
        self.comparison_model = self.inputs.load_model(path, "--compare-with", class_names) if path else None

    def validate_comparison(self, train: Table, test: Table, new_test: Table) -> None:
        """Raise InputError if the comparison model was trained on `new_test`, the evaluated rows of `test`."""
        model = self.comparison_model
        if isinstance(model, GraphRecommenderModel):
            overlap = describe_graph_overlap(model, new_test)
        else:
            overlap = model and describe_overlap(model, train, test, new_test, self.is_random_holdout())
        if overlap:
            raise InputError(
                f"--compare-with {self.options.compare_with} {overlap}, so its metrics would be wrong. Pass "
                "--test-from with a time after its last training row, or --test with newer rows."
            )

    def _create_roles(self, model: Any, is_rating_optional: bool, needs_time: bool) -> dict[str, Role]:
        options = self.options
        roles = {
            name: create_id_role(model, side, getattr(options, f"{name}Col"), position=side)
            for side, name in enumerate(SIDE_NAMES)
        }
        if options.ratingCol != "":
            aliases = [name for name in COLUMN_ALIASES["rating"] if name != getattr(options, "weightCol", None)]
            roles["rating"] = Role(ColumnType.NUMBER, "--rating-col", options.ratingCol, aliases, 2, is_rating_optional)
        if options.timeCol != "" or needs_time:
            roles["time"] = Role(
                ColumnType.TIME, "--time-col", options.timeCol, COLUMN_ALIASES["time"], 3, not needs_time
            )
        return roles

    def _read_training_rows(self, roles: dict[str, Role]) -> Table:
        options = self.options
        roles = roles | {name.removesuffix("Col"): role for name, role in self.create_training_roles().items()}
        has_rating_as_weight = "weight" in roles and options.weightCol == options.ratingCol
        if has_rating_as_weight:
            del roles["weight"]
        source = self.inputs.open_source(options.input, readers.get_known_names(roles))
        specs = readers.assign_roles(source, roles)
        specs = {
            key: spec
            for key, spec in specs.items()
            if key != "time" or self._trains_on_times() or not roles[key].is_optional
        }
        specs |= {"weight": specs["rating"]} if has_rating_as_weight else {}
        for key, spec in specs.items():
            if self.estimator.hasParam(f"{key}Col"):
                self.estimator.setParams(
                    **{f"{key}Col": spec.name if source.has_header_row or getattr(options, f"{key}Col") else key}
                )
        return self.inputs.read_rows(source, specs)

    def _read_test_rows(self, train: Table, roles: dict[str, Role]) -> Table:
        roles = dict(roles)
        for name in SIDE_NAMES:
            roles[name] = replace(roles[name], type=get_id_column_type(train, name))
        # The test input need not have the time column, but if it does, that is not its rating.
        source = self.inputs.open_source(self.options.test, readers.get_known_names(roles))
        if not (self.options.timeCol and readers.find_name(source.names, [self.options.timeCol], source.path)):
            roles.pop("time", None)
        specs = readers.assign_roles(source, roles)
        return self.inputs.read_rows(source, {key: spec for key, spec in specs.items() if key != "time"})

    def _split_at_time(self, rows: Table, time: TimeArgument) -> tuple[Table, Table]:
        threshold = time.convert_to_column_units(tables.compute_maximum(rows, "time") or 1e9)
        is_earlier = tables.get_values(rows, "time") < threshold
        return tables.filter_rows(rows, is_earlier), tables.filter_rows(rows, ~is_earlier)

    def split_rows(self, model: Any, is_rating_optional: bool) -> tuple[Table, Table | None]:
        """Read the training rows, any test rows, and any attributes. Ids are read as those of `model`, if any."""
        train, test = self._read_split_rows(model, is_rating_optional)
        for role, path in self._get_feature_paths().items():
            self.estimator.setParams(**{f"{role}Features": self._read_features(train, role, path)})
        return train, test

    def _read_split_rows(self, model: Any, is_rating_optional: bool) -> tuple[Table, Table | None]:
        options = self.options
        until, test_from = (
            None if text is None else TimeArgument.from_flag(flag, text, self.inputs.time_zone)
            for text, flag in ((options.until, "--until"), (options.test_from, "--test-from"))
        )
        roles = self._create_roles(model, is_rating_optional, options.holdout_by == "time" or bool(until or test_from))
        rows = self._read_training_rows(roles)
        has_times = self._trains_on_times() and "time" in rows.schema.names
        self.holdout_by = options.holdout_by or ("time" if has_times else "random")
        rows = self._split_at_time(rows, until)[0] if until else rows
        if options.test:
            return rows, self._read_test_rows(rows, roles)
        if test_from:
            return self._split_at_time(rows, test_from)
        if not options.holdout:
            return rows, None
        if self.holdout_by == "time":
            return split_by_time(rows, options.holdout, "time")
        return split_at_random(rows, options.holdout, SIDE_NAMES, self.estimator.get_value("seed"))

    def drop_repeated_rows(self, train: Table, test: Table) -> Table:
        """Return the test rows whose pair has no training row, and count the others."""
        new_test, self.repeated_row_count = test, 0
        if not self.is_random_holdout():  # A random holdout keeps the rows of a pair together.
            without_repeats, row_count = drop_repeats(test, train, SIDE_NAMES), tables.count_rows(test)
            self.repeated_row_count = row_count - tables.count_rows(without_repeats)
            if self.repeated_row_count == row_count > 0:
                raise InputError(
                    f"The (user, item) pairs of all {row_count:,} test rows also occur in the training rows, "
                    "so no row is left to test on. Remove them from --input, or use --holdout."
                )
            new_test = without_repeats if self.repeated_row_count else test
        return new_test

    def _get_feature_paths(self) -> dict[str, str]:
        return {role: path for role in SIDE_NAMES if (path := getattr(self.options, f"{role}_features"))}

    def _read_features(self, train: Table, role: str, path: str) -> pa.Table:
        flag, column = f"--{role}-features", self.estimator.get_value(f"{role}Col")
        id_names = [column, *COLUMN_ALIASES[role], "id"]
        source = self.inputs.open_source(path, id_names)
        id_name = readers.find_name(source.names, id_names, path) if source.has_names else source.names[0]
        if id_name is None:
            raise InputError(
                f"{flag} {path} has no column {column!r}. Rename its id column, one of: {', '.join(source.names)}."
            )
        specs = {name: ColumnSpec(name, ColumnType.FEATURE) for name in source.data_names if name != id_name}
        id_spec = ColumnSpec(id_name, get_id_column_type(train, role))
        features = as_table(self.inputs.read_rows(source, specs | {column: id_spec}))
        ids, train_ids = features[column], as_table(tables.group_by_key(train, [role]))[role]
        if not (matched_count := int((find_indices(train_ids, pc.unique(ids)) >= 0).sum())):
            raise InputError(
                f"No id in column {id_name!r} of {flag} {path}, such as {ids[0].as_py()!r}, is among the {role}s of "
                f"the training rows, such as {train_ids[0].as_py() if len(train_ids) else None!r}. Check both inputs."
            )
        log.info("%s has %s of the %s training %ss", flag, f"{matched_count:,}", f"{len(train_ids):,}", role)
        return pa.table({name: _split_lists(features[name]) for name in specs} | {column: ids})

    def describe_run(self) -> dict[str, Any]:
        return super().describe_run() | {f"{role}Features": path for role, path in self._get_feature_paths().items()}

    def fit_model(self, train: Table) -> Any:
        keys = [key for key in train.schema.names if self.estimator.hasParam(f"{key}Col")]
        names = {self.estimator.get_value(f"{key}Col"): key for key in keys}
        return self.estimator.fit(tables.select_columns(train, names))
