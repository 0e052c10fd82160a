"""Saving and publishing without Spark. SPARKFM_RACE_COUNT sets the number of races between processes."""

import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkfm import InputError
from sparkfm.cli.output import stage_output
from sparkfm.data import leases
from sparkfm.data.paths import LocalPath, open_path
from tests.data.writers import publish_version, read_version, rename_by_copying, run_writer, save_version

RACE_COUNT = int(os.environ.get("SPARKFM_RACE_COUNT", "6"))


@pytest.fixture(params=["save", "publish", "publish_in_place", "publish_by_copying"])
def mode(request, monkeypatch):
    if request.param == "publish_in_place":  # As on a file system without an atomic exchange.
        monkeypatch.setattr(LocalPath, "try_exchange", lambda *_: False)
    if request.param == "publish_by_copying":
        monkeypatch.setattr(LocalPath, "has_atomic_rename", False)
        monkeypatch.setattr(LocalPath, "rename", rename_by_copying)
    return request.param


def write_version(mode, path, version, overwrite=True):
    (save_version if mode == "save" else publish_version)(path, version, overwrite)


def get_model_path(mode, path):
    return path if mode == "save" else path / "model"


def assert_no_temporary_files(mode, path):
    model_path = get_model_path(mode, path)
    assert os.listdir(path.parent) == [path.name]
    assert len(os.listdir(model_path)) == 2 and len(os.listdir(model_path / "metadata")) == 1


def test_concurrent_processes_leave_complete_model(mode, tmp_path):
    context, generator, path = multiprocessing.get_context("forkserver"), random.Random(0), tmp_path / "out"
    context.set_forkserver_preload(["tests.data.writers"])
    write_version(mode, path, 0)
    for race in range(RACE_COUNT):
        barrier, stop = context.Barrier(3), context.RawValue("b", 0)
        killed_writer, surviving_writer = writers = [
            context.Process(target=run_writer, args=(mode, path, first, barrier, stop), daemon=True)
            for first in (10**6, 2 * 10**6)
        ]
        for writer in writers:
            writer.start()
        barrier.wait(120)
        deadline = time.monotonic() + generator.uniform(0.02, 0.25)
        while time.monotonic() < deadline:
            read_version(get_model_path(mode, path))
        if race % 2:
            killed_writer.kill()
        stop.value = 1
        surviving_writer.join()
        killed_writer.join()
        assert (surviving_writer.exitcode, killed_writer.exitcode) == (0, -9 if race % 2 else 0)
        version = read_version(get_model_path(mode, path))
        if mode == "publish" or (path / "metrics.json").exists():
            assert (path / "metrics.json").read_text() == str(version)
    write_version(mode, path, 1)
    assert read_version(get_model_path(mode, path)) == 1
    assert_no_temporary_files(mode, path)


def write_until_operation(mode, path, operation_count):
    """Exit without any cleanup after `operation_count` changes to the file system."""

    def add_exit_hook(operation):
        def run_operation(*arguments):
            nonlocal operation_count
            if (operation_count := operation_count - 1) < 0:
                os._exit(9)
            return operation(*arguments)

        return run_operation

    for name in ("write_bytes", "rename", "delete", "try_exchange"):
        setattr(LocalPath, name, add_exit_hook(getattr(LocalPath, name)))
    write_version(mode, path, 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("has_previous", [True, False])
def test_writer_killed_before_any_operation_can_be_retried(mode, has_previous, tmp_path):
    for operation_count in range(100):
        path = tmp_path / str(operation_count) / "out"
        if has_previous:
            write_version(mode, path, 1)
        arguments = (mode, path, operation_count)
        writer = multiprocessing.get_context("fork").Process(target=write_until_operation, args=arguments)
        writer.start()
        writer.join()
        has_model = has_previous or any(get_model_path(mode, path).glob("metadata/part-*"))
        assert not has_model or read_version(get_model_path(mode, path)) in (1, 2)
        write_version(mode, path, 3, overwrite=has_model)
        assert read_version(get_model_path(mode, path)) == 3
        assert_no_temporary_files(mode, path)
        if writer.exitcode == 0:
            break
    assert operation_count > 5 and writer.exitcode == 0


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_threads_all_succeed_only_with_overwrite(mode, overwrite, tmp_path):
    barrier, path = threading.Barrier(6), tmp_path / "out"

    def try_write(version):
        barrier.wait()
        try:
            write_version(mode, path, version, overwrite)
        except InputError as error:
            assert "already" in str(error)
            return None
        return version

    with ThreadPoolExecutor(6) as pool:
        written = set(pool.map(try_write, range(6))) - {None}
    assert len(written) == (6 if overwrite else 1) and read_version(get_model_path(mode, path)) in written
    assert_no_temporary_files(mode, path)


def test_stage_output_preserves_running_writer(tmp_path):
    with stage_output(None, str(tmp_path / "out"), "job", True) as staging:
        save_version(staging / "model", 2)
        publish_version(tmp_path / "out", 1)
    assert read_version(tmp_path / "out" / "model") == 2


def test_save_deletes_remote_writers_files_only_after_timeout(tmp_path):
    names = ["data-00000000000a", "data-00000000000a.lease-ff-1", "data-00000000000b"]
    for name in (f"{names[0]}/users/part-0", names[1], f"{names[2]}/users/part-0"):
        (open_path(tmp_path) / name).write_text("")
    save_version(tmp_path, 1)
    assert set(names) < set(os.listdir(tmp_path))
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 25 * 3600))
    save_version(tmp_path, 2)
    assert read_version(tmp_path) == 2 and len(os.listdir(tmp_path)) == 2


def test_writer_with_expired_lease_does_not_commit(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="expired"), stage_output(None, str(tmp_path / "out"), "job", True):
        monkeypatch.setattr(leases, "_DIRECTORY_TIMEOUT", 0)
        publish_version(tmp_path / "out", 1)
    assert read_version(tmp_path / "out" / "model") == 1


def test_publication_replaces_an_empty_manifest_of_a_killed_run(tmp_path):
    publish_version(tmp_path / "out", 1)
    (tmp_path / "out" / "_SPARKFM-0a1b").touch()
    publish_version(tmp_path / "out", 2)
    assert read_version(tmp_path / "out" / "model") == 2
