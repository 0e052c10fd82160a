"""Coordination of writers that share a directory, using only files.

    <prefix><token>/                              a writer's private directory
    <prefix><token>.lease-<host>-<pid>         rewritten periodically while the writer runs
    <prefix><token>.lease-<host>-<pid>.lock    present while it owns or requests the lock

The lock needs only listings that show completed writes, which object stores provide too.
"""

import hashlib
import os
import random
import re
import sys
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from sparkfm.data.paths import FileSystemPath

# In seconds. The timeouts apply where a writer's process cannot be inspected, as on another host.
_RENEWAL_INTERVAL = 30
_LOCK_TIMEOUT = 600
_DIRECTORY_TIMEOUT = 24 * 3600


def generate_name(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:12]


def match_name(prefix: str, name: str) -> re.Match[str] | None:
    """Match the name of a writer's directory, lease or lock."""
    lease = r"\.lease-(?P<host>[0-9a-f]+)-(?P<pid>\d+)(?P<lock>\.lock)?"
    return re.fullmatch(rf"(?P<directory>{re.escape(prefix)}[0-9a-f]{{8,12}})({lease})?", name)


@cache
def _get_host_id() -> str:
    """Equal for processes that share process ids. Without Linux's /proc it is unique to this process."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return generate_name("")
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _has_exited(entry: re.Match[str]) -> bool:
    """Whether the writer is known to have exited."""
    if entry["host"] != _get_host_id() or sys.platform != "linux":
        return False
    try:
        os.kill(int(entry["pid"]), 0)  # Signal 0 only checks that the process exists.
        return "(zombie)" in Path(f"/proc/{entry['pid']}/status").read_text(errors="replace")
    except OSError as error:
        return isinstance(error, ProcessLookupError)


class Lease:
    """A context manager that reserves `directory` in `parent`. The caller creates and deletes it."""

    def __init__(self, parent: FileSystemPath, prefix: str) -> None:
        self._parent, self._prefix = parent, prefix
        self.directory = parent / generate_name(prefix)
        self._file = parent / f"{self.directory.name}.lease-{_get_host_id()}-{os.getpid()}"
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._run_renewal_loop, daemon=True)

    def __enter__(self) -> "Lease":
        self._file.write_bytes(b"")
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._renewer.join()
        self._file.delete()

    def _run_renewal_loop(self) -> None:
        while not self._closed.wait(_RENEWAL_INTERVAL):
            with suppress(OSError):
                self._update_lease_file()

    def _update_lease_file(self) -> None:
        if not self._file.exists():
            raise OSError(f"{self._file} expired or was deleted, so {self.directory} is invalid. Run again.")
        self._file.write_bytes(b"")

    def _list_other_entries(self) -> list[re.Match[str]]:
        entries = (match_name(self._prefix, name) for name in self._parent.list_names())
        return [entry for entry in entries if entry and entry["directory"] != self.directory.name]

    def _is_active(self, entry: re.Match[str], timeout: float) -> bool:
        """Whether the entry's lease, or else a file in its directory, changed within `timeout` seconds."""
        path, now = self._parent / entry.string.removesuffix(".lock"), self._file.get_modification_time()
        try:
            paths = [path, *(path / name for name in path.list_descendants())]
            return not _has_exited(entry) and any(now - file.get_modification_time() < timeout for file in paths)
        except FileNotFoundError:
            return not entry["host"]  # A lease was released, or a directory is being changed.

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude all other writers with the same parent and prefix."""
        lock, backoff = self._parent / f"{self._file.name}.lock", 0.01
        try:
            while True:
                self._update_lease_file()
                lock.write_bytes(b"")
                if not any(
                    entry["lock"] and self._is_active(entry, _LOCK_TIMEOUT) for entry in self._list_other_entries()
                ):
                    break
                lock.delete()
                time.sleep(random.SystemRandom().uniform(0, backoff))
                backoff = min(2 * backoff, 2.0)
            yield
        finally:
            lock.delete()

    def delete_abandoned(self, retained_names: Collection[str] = ()) -> None:
        """Delete the files of killed writers, except `retained_names`. The caller holds the lock."""
        entries = self._list_other_entries()
        leased_names = {entry["directory"] for entry in entries if entry["host"]}
        for entry in entries:
            if entry.string in leased_names or entry.string in retained_names:
                continue
            if not self._is_active(entry, _DIRECTORY_TIMEOUT):
                if not _has_exited(entry):  # It may only be suspended, and without its lease cannot commit.
                    (self._parent / entry.string).delete()
                if entry["directory"] not in retained_names:
                    (self._parent / entry["directory"]).delete()
                (self._parent / entry.string).delete()
