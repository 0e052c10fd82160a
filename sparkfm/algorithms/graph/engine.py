"""The interface between training and an engine, which stores the events in blocks of whole users."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol


class GraphEngine(Protocol):
    """Each block starts as an Arrow table of events. `shared` is sent once to each executor."""

    block_count: int

    def map_blocks(self, function: Callable[[Any, Any], Any], shared: Any) -> None:
        """Replace each block by `function(block, shared)`."""

    def run_superstep(
        self,
        send: Callable[[Any, Any, int], Iterable[tuple[int, Any]]],
        receive: Callable[[int, list[Any], Any, int], Any],
        shared: Any,
        result_bytes: int = 0,
    ) -> list[Any]:
        """Return `receive(target, messages, shared, thread_count)` for each target with messages, in order.

        `send(block, shared, thread_count)` yields (target, message) pairs, with targets below `block_count`.
        `result_bytes` estimates the size of all results.
        """

    def collect_histories(self, entry_count: int) -> Any:
        """Return the blocks, which must be history tables, as one Arrow table or DataFrame that outlives them."""

    def close(self) -> None:
        """Release all cached data."""


def aggregate_blocks(
    engine: GraphEngine, function: Callable[[Any, Any], Any], combine: Callable[[list[Any]], Any], shared: Any = None
) -> Any:
    """Return `combine` of the results of `function(block, shared)`. One task combines them, not the driver."""
    return engine.run_superstep(
        lambda block, value, _: [(0, function(block, value))], lambda _, parts, *__: combine(parts), shared
    )[0]
