"""The interface through which the distributed engines run tasks on numbered blocks, and exchange messages."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession


class RowInput(Protocol):
    """The rows of a DataFrame, in the form that the transport which opened them reads."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def byte_count(self) -> int: ...

    def collect_table(self) -> pa.Table: ...

    def close(self) -> None: ...


class Generation(Protocol):
    """One stored value for each block."""

    def restore_replication(self) -> None: ...

    def release(self) -> None: ...


class Stage(NamedTuple):
    """The inputs of one task for each block."""

    block_count: int
    generations: Sequence[Generation] = ()
    messages: Any = None  # from `send_rows` or `send_messages`


class BlockInput(NamedTuple):
    index: int  # type: ignore[assignment]
    values: list[Any]  # one for each of the stage's generations
    messages: list[Any]  # in any order


Messages = Iterable[tuple[int, Any]]  # (target block, message)


class Transport(Protocol):
    engine_name: str
    spark: SparkSession

    def open_rows(self, frame: DataFrame) -> RowInput: ...

    def send_rows(self, rows: Any, send: Callable[[pa.Table], Messages]) -> Any:
        """Return the unevaluated messages of `send`, for each slice of the `RowInput` `rows`."""

    def send_messages(self, stage: Stage, send: Callable[[BlockInput], Messages], is_cheap: bool = False) -> Any:
        """Return the unevaluated messages of `send`, for each block.

        With `is_cheap`, `send` only selects from the stage's one generation, so each receiver may run it again.
        """

    def store_results(
        self, stage: Stage, task: Callable[[BlockInput], tuple[Any, Any]]
    ) -> tuple[Generation, list[Any]]:
        """Store each task's first result, and return the second ones, which must be small, in block order."""

    def collect_results(self, stage: Stage, task: Callable[[BlockInput], Any], byte_count: int = 0) -> list[Any]:
        """Return the tasks' results in block order. `byte_count` estimates their total size."""

    def create_frame(
        self, stage: Stage, task: Callable[[BlockInput], pa.Table], schema: pa.Schema, outlives_stage: bool
    ) -> DataFrame:
        """Return the rows of the tasks' tables. With `outlives_stage` they are copied, and otherwise unevaluated."""

    def describe_jobs(self, description: str) -> AbstractContextManager[None]: ...

    def close(self) -> None:
        """Delete the generations in storage."""
