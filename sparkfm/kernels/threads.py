"""Run kernels on several threads.

Numba's thread pool is not used: its fallback layer aborts the process when two fits run at once, and
its OpenMP layer does not survive the fork that starts a Spark worker.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_get_controller = cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_limits: list[ExitStack] = []  # One for each active caller. Only the first has a limit to restore.


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on the calling thread, until the last concurrent caller exits.

    Its threads would compete with those of `map_in_threads`. On a busy host, they make a small `eigh` 50 times slower.
    """
    with _blas_lock:
        _blas_limits.append(ExitStack())
        if len(_blas_limits) == 1:
            _blas_limits[0].enter_context(_get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().close()


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], thread_count: int) -> list[Result]:
    """Apply `function` to each of `items`, and return the results in order."""
    items = list(items)
    if thread_count <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(thread_count, len(items))) as pool:
        return list(pool.map(function, items))


def split_row_ranges(offsets: np.ndarray, entries_per_range: int = 200_000) -> list[slice]:
    """Split the rows of a CSR matrix into at least one range, each of about `entries_per_range` entries."""
    row_count = len(offsets) - 1
    boundaries = np.searchsorted(offsets, np.arange(entries_per_range, offsets[-1], entries_per_range))
    return [
        slice(start, stop)
        for start, stop in pairwise([0, *np.unique(boundaries[boundaries < row_count]).tolist(), row_count])
    ]
