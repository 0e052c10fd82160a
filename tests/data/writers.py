"""Writers of models and job outputs in which every part contains the same version number."""

import itertools
import os

import pyarrow as pa

from sparkfm.cli.output import stage_output
from sparkfm.data import model_store
from sparkfm.data.paths import LocalPath, open_path


def save_version(root, version, overwrite=True):
    metadata = {"class": "sparkfm.Test", "sparkfmFormat": model_store.FORMAT_VERSION, "paramMap": {}}
    metadata |= {"defaultParamMap": {}, "attributes": {"version": version}}
    tables = {name: pa.table({"version": [version] * 100}) for name in ("users", "items")}
    root = root if isinstance(root, model_store.StoragePath) else open_path(root)
    model_store.write_model(root, metadata, tables, model_store.write_arrow_table, overwrite)


def publish_version(path, version, overwrite=True, spark=None):
    with stage_output(spark, str(path), "job", overwrite) as staging:
        save_version(staging / "model", version, overwrite=False)
        (staging / "metrics.json").write_text(str(version))


def read_version(path):
    """Assert that `path` contains a complete model of one version, and return that version."""
    serialized = model_store.load_model(path)
    version = serialized.attributes["version"]
    assert [table["version"].to_pylist() for table in serialized.tables.values()] == [[version] * 100] * 2
    return version


def rename_by_copying(source, target):
    """As an object store does, where only a single file appears atomically."""
    if source.is_file():
        os.makedirs(target.parent.path, exist_ok=True)
        os.rename(source.path, target.path)
    for name in reversed(source.list_names()):
        (source / name).rename(target / name)


def run_writer(mode, path, first_version, barrier, stop):
    """The body of a writer process: write new versions until `stop` is set."""
    if mode == "publish_in_place":
        LocalPath.try_exchange = lambda *_: False
    if mode == "publish_by_copying":
        LocalPath.has_atomic_rename, LocalPath.rename = False, rename_by_copying
    barrier.wait()
    for version in itertools.count(first_version):
        (save_version if mode == "save" else publish_version)(path, version)
        if stop.value:
            return
