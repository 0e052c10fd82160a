"""Engine `local`: one block in the driver's memory, on the driver's threads."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa


class LocalGraphEngine:
    block_count = 1

    def __init__(self, events: pa.Table, thread_count: int) -> None:
        self._block: Any = events
        self._thread_count = thread_count

    def map_blocks(self, function: Callable[[Any, Any], Any], shared: Any) -> None:
        self._block = function(self._block, shared)

    def run_superstep(
        self,
        send: Callable[[Any, Any, int], Iterable[tuple[int, Any]]],
        receive: Callable[[int, list[Any], Any, int], Any],
        shared: Any,
        result_bytes: int = 0,
    ) -> list[Any]:
        messages = [message for _, message in send(self._block, shared, self._thread_count)]
        return [receive(0, messages, shared, self._thread_count)]

    def collect_histories(self, entry_count: int) -> pa.Table:
        return self._block

    def close(self) -> None:
        self._block = None
