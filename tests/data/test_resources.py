import subprocess
import sys

import pytest

from sparkfm.data import resources


@pytest.mark.parametrize(
    ("membership", "directory", "names"),
    [
        ("0::/pod/driver", "pod", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu:/a\n4:memory:/docker/1",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file"),
        ),
    ],
)
def test_available_memory_is_cgroup_limit_minus_usage(tmp_path, monkeypatch, membership, directory, names):
    for path in (tmp_path / "pod" / "driver", tmp_path / "memory"):
        path.mkdir(parents=True)
    (tmp_path / "pod" / "driver" / "memory.max").write_text("max\n")
    (tmp_path / "membership").write_text(membership)
    for name, text in ((names[0], "1000\n"), (names[1], "900\n"), ("memory.stat", f"shmem 50\n{names[2]} 200\n")):
        (tmp_path / directory / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert resources.get_available_memory() == 300


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_fit_beyond_address_space_limit_raises_input_error():
    program = """
import resource, numpy, pandas, psutil
from sparkfm import MatrixFactorization
ids = numpy.arange(10**6)
rows = pandas.DataFrame({"user": ids, "item": ids, "rating": ids % 5})
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, -1))
MatrixFactorization(rank=256).fit(rows)"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "InputError" in error.splitlines()[-1] and "of memory" in error
