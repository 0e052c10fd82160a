"""The job `recommend`."""

import argparse
from typing import Any

import pyarrow as pa

from sparkfm import readers
from sparkfm.algorithms.mf.graph import ITEM, SIDE_NAMES, SIDES, USER
from sparkfm.cli.inputs import RECOMMENDING_CLASSES, create_id_role, log
from sparkfm.cli.job import Job
from sparkfm.cli.output import write_rows
from sparkfm.cli.session import SparkRequiredError
from sparkfm.cli.table_output import validate_table, write_table
from sparkfm.data.resources import get_available_memory
from sparkfm.errors import InputError
from sparkfm.evaluation import tables
from sparkfm.evaluation.pair_scoring import add_known_flags, recommend_rows, select_vertices
from sparkfm.readers import Role
from sparkfm.reporting.report import format_metrics
from sparkfm.spark.compat import try_persist, try_unpersist
from sparkfm.spark.frames import Table

_BYTES_PER_RECOMMENDATION = 200  # at the peak of a run without Spark, with string ids


class Recommend(Job):
    """Write each user's best items, leaving out those that the user has in --input."""

    name = "recommend"

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--model", default="out/train-mf", help="a model or its job's output (default: %(default)s)"
        )
        parser.add_argument("--k", type=int, default=10, help="items for each user (default: %(default)s)")
        parser.add_argument("--users", metavar="PATH", help="only these users (default: the model's and the input's)")
        parser.add_argument("--candidates", metavar="PATH", help="only these items; with a user column, each user's")
        parser.add_argument("--user-col", metavar="NAME", help="default: the model's, or a usual name")
        parser.add_argument("--item-col", metavar="NAME", help="default: the model's, or a usual name")
        parser.add_argument("--format", default="parquet", choices=("parquet", "csv", "table"), help="of the output")

    def needs_catalog(self) -> bool:
        return self.options.format == "table" or super().needs_catalog()

    def _create_roles(self, model: Any, sides: tuple[int, ...]) -> dict[str, Role]:
        aliases = ["id"] if len(sides) == 1 else []
        given = self.options.user_col, self.options.item_col
        return {SIDE_NAMES[s]: create_id_role(model, s, given[s], aliases, index) for index, s in enumerate(sides)}

    def _read_ids(self, model: Any, path: str, sides: tuple[int, ...]) -> Table:
        """Read the ids of `sides`. A list of items may also have a user column."""
        pair_roles = self._create_roles(model, tuple(SIDES))
        known_names = [*readers.get_known_names(pair_roles), *(["id"] if len(sides) == 1 else [])]
        source = self.inputs.open_source(path, known_names, may_be_list=len(sides) == 1)
        if sides == (ITEM,):
            if readers.find_name(source.names, readers.get_known_names({"user": pair_roles["user"]}), path):
                sides = tuple(SIDES)
            elif not source.has_names and (count := len(source.stored_names)) > 1 and not self.options.item_col:
                raise InputError(
                    f"{path} has {count} columns and no header, so its rows may be (user, item) pairs or "
                    f"items with attributes. Add a header, such as {model.getUserCol()},{model.getItemCol()}."
                )
        return self.inputs.read_rows(source, readers.assign_roles(source, self._create_roles(model, sides)))

    def _read_known_ids(self, model: Any, flag: str, path: str, side: int) -> Table:
        """Read `--users` or `--candidates`, of whose ids for `side` the model must know at least one."""
        rows, name = self._read_ids(model, path, (side,)), SIDE_NAMES[side]
        ids = add_known_flags(model, tables.group_by_key(rows, [name]), (side,))
        counts = tables.sum_terms(ids, {"known": tables.get_values(ids, f"known_{name}").astype("int")})
        if not counts["known"]:
            raise InputError(
                f"The model knows none of the {counts['rows']:,} {name} ids in {flag} {path}, such as "
                f"{tables.compute_maximum(ids, name)!r}. Check --{name}-col and --model."
            )
        if counts["known"] < counts["rows"]:
            log.info("the model knows %s of the %s ids in %s", f"{counts['known']:,}", f"{counts['rows']:,}", flag)
        return rows

    def _create_lists(self) -> tuple[Any, dict[str, Any]]:
        """Return a row for each recommendation, of which there is at least one, and the metrics."""
        options = self.options
        if options.k < 1:
            raise InputError(f"--k must be at least 1, not {options.k}.")
        model = self.inputs.load_model(options.model, "--model", RECOMMENDING_CLASSES)
        history, item_count = self._read_ids(model, options.input, tuple(SIDES)), model.factors.sizes[ITEM]
        if options.users:
            users = self._read_known_ids(model, "--users", options.users, USER)
        else:
            users = tables.select_columns(history, {"user": "user"})
            users = tables.concatenate_rows(users, select_vertices(model, USER, history))
        users = tables.group_by_key(users, ["user"])
        users = users.sort_by("user") if isinstance(users, pa.Table) else users
        candidates = (
            self._read_known_ids(model, "--candidates", options.candidates, ITEM) if options.candidates else None
        )
        user_count = tables.count_rows(users)
        required_memory = user_count * min(options.k, item_count) * _BYTES_PER_RECOMMENDATION
        if self.spark is None and required_memory > get_available_memory():
            raise SparkRequiredError
        self.describe_phase("rank")
        rows = recommend_rows(model, users, options.k, history, candidates)
        if not isinstance(rows, pa.Table):
            self.cleanup.callback(try_unpersist, try_persist(rows))
        ranks = tables.get_values(rows, "rank")
        counts = tables.sum_terms(
            rows, {"served": (ranks == 1).astype("int"), "full": (ranks == options.k).astype("int")}
        )
        if not counts["rows"]:
            raise InputError(
                f"No user has an item to recommend: --input {options.input} holds every pair that is "
                "allowed. Check --input, --users and --candidates."
            )
        metrics = {
            "users": user_count,
            "servedUsers": counts["served"],
            "shortLists": counts["served"] - counts["full"],
            "coverage": tables.count_rows(tables.group_by_key(rows, ["item"])) / item_count,
            "rows": counts["rows"],
            "badRows": self.inputs.rejected_count,
        }
        names = {model.getUserCol(): "user", model.getItemCol(): "item", "score": "score", "rank": "rank"}
        if len(names) < 4:
            raise InputError(f"The id columns of --model {options.model} must not be called 'score' or 'rank'.")
        self.describe_phase("write")
        return tables.select_columns(rows, names), metrics

    def run(self) -> None:
        options = self.options
        if options.format == "table":
            assert self.spark is not None
            validate_table(self.spark, options.output, options.overwrite, self.owns_session)
            rows, metrics = self._create_lists()
            write_table(rows, options.output, self.name, options.overwrite)
        else:
            with self.stage_output() as output_directory:
                rows, metrics = self._create_lists()
                write_rows(rows, output_directory, options.format)
                self.save_metrics(output_directory, "_metrics.json", metrics | self.describe_run())
        print(format_metrics(metrics))
