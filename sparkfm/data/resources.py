"""The cores and memory that this process may use."""

import sys
from contextlib import suppress
from pathlib import Path

import loky
import numba
import psutil

from sparkfm.errors import InputError, format_size

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: For version 2 and 1: the files of the limit and the usage, and the prefix of the totals in `memory.stat`.
_CGROUP_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def get_thread_count() -> int:
    """Return the number of usable cores, within CPU affinity, cgroup quotas and `NUMBA_NUM_THREADS`."""
    return min(loky.cpu_count(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _list_cgroup_directories(root: Path, membership_file: Path) -> set[Path]:
    """Return the directories of this process's memory cgroups and of their ancestors, in version 1 and 2."""
    directories = set()
    for line in membership_file.read_text().splitlines() if membership_file.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            relative = Path(path.lstrip("/"))
            directories |= {root / ("memory" if controllers else "") / name for name in (relative, *relative.parents)}
    return directories


def _get_cgroup_free_memory(directory: Path) -> int | None:
    """Return the limit minus the usage, without the page cache that the kernel reclaims. None if unlimited."""
    for limit_name, usage_name, prefix in _CGROUP_FILES:
        with suppress(OSError, ValueError):  # The limit may be "max".
            limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
            statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
            cached = sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
            return limit - usage + cached
    return None


def _list_free_address_space() -> list[int]:
    """Return what `ulimit -v` and `ulimit -d` leave. Only Linux enforces them."""
    if sys.platform != "linux":
        return []
    process = psutil.Process()
    usage = process.memory_info()
    limits = ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data))
    return [limit - used for name, used in limits if (limit := process.rlimit(name)[0]) != psutil.RLIM_INFINITY]


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within the limits of its host, container and shell."""
    in_cgroups = map(_get_cgroup_free_memory, _list_cgroup_directories(_CGROUP_ROOT, _CGROUP_MEMBERSHIP))
    sizes = [psutil.virtual_memory().available, *in_cgroups, *_list_free_address_space()]
    return max(0, min(size for size in sizes if size is not None))


def require_memory(required: float, available: float, description: str, hint: str) -> None:
    if required > available:
        raise InputError(
            f"{description} needs {format_size(required)} of memory, and {format_size(available)} is available. {hint}"
        )
