"""The progress of a fit: a bar in a terminal or a notebook, and log lines elsewhere."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("sparkfm")
_BAR_DELAY_SECONDS = 1  # A shorter fit shows no bar.


def _is_interactive() -> bool:
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    # CrossValidator fits in several threads, whose bars would overwrite each other.
    return (is_terminal or "ipykernel" in sys.modules) and threading.current_thread() is threading.main_thread()


@contextmanager
def track_progress(unit: str, total: int | None, completed: int = 0) -> Iterator[Callable[[str], None]]:
    """Yield a function that records one more `unit`, of at most `total`, with a status such as the loss."""
    if _is_interactive():
        from tqdm.auto import tqdm  # Imported here, because a batch job has no use for it.

        with tqdm(desc="sparkfm", unit=unit, total=total, initial=completed, delay=_BAR_DELAY_SECONDS) as bar:

            def update_bar(status: str) -> None:
                bar.set_postfix_str(status, refresh=False)
                bar.update()

            yield update_bar
        return

    def log_status(status: str) -> None:
        nonlocal completed
        completed += 1
        log.info("%s %d  %s", unit, completed, status)

    yield log_status
