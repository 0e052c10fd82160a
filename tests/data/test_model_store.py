import json
import math
import os
from pathlib import Path

import pyarrow.fs
import pytest

from sparkfm import InputError
from sparkfm.data import model_store
from sparkfm.data.paths import ArrowPath, open_path
from tests.data.writers import read_version, save_version


def test_model_store_accepts_file_uris(tmp_path):
    path = tmp_path / "a model"
    save_version(path.as_uri(), 1)
    assert [read_version(location) for location in (path, f"file:{path}", path.as_uri())] == [1, 1, 1]


@pytest.mark.parametrize("uri", ["madeup:/Volumes/model", "madeup://bucket/model"])
def test_model_store_rejects_unknown_scheme(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="scheme 'madeup'"):
        save_version(uri, 1)
    with pytest.raises(InputError, match="scheme 'madeup'"):
        model_store.load_model(uri)
    assert not os.listdir(tmp_path)


def test_model_store_saves_through_generic_arrow_file_system(tmp_path):
    root = ArrowPath(pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem()), "bucket/model")
    for version in (1, 2):
        save_version(root, version)
    assert read_version(tmp_path / "bucket/model") == 2 and len(root.list_names()) == 2


def test_model_store_rejects_non_finite_metadata_before_writing(tmp_path):
    with pytest.raises(InputError, match="version contains NaN or infinity"):
        save_version(tmp_path / "model", math.inf)
    assert not os.listdir(tmp_path)


def test_model_store_rewrites_infinite_bounds_of_format_1_as_null(tmp_path):
    serialized = model_store.load_model(Path(__file__).parents[1] / "formats/1/mf")
    serialized.attributes["learned"]["space"]["lowest"] = -math.inf
    model_store.save_model(serialized, tmp_path)
    assert model_store.load_model(tmp_path).attributes["learned"]["space"]["lowest"] is None


@pytest.mark.parametrize("name", ["notes.txt", "metadata/notes.txt"])
def test_model_store_rejects_unrelated_directory_or_file(name, tmp_path):
    (open_path(tmp_path) / name).write_text("user data")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="other than a sparkfm model"):
            save_version(path, 1)


def test_model_store_never_deletes_outside_its_directory(tmp_path):
    save_version(tmp_path / "model", 1)
    (entry,) = tmp_path.glob("model/metadata/part-*")
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"data": ".."}))
    with pytest.raises(InputError, match="damaged"):
        save_version(tmp_path / "model", 2)
    assert entry.exists()
