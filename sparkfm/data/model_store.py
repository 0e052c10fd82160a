"""The saved form of every model, and the protocol by which it is written and read on any file system.

    metadata/part-*         one line of JSON: class, Params, attributes, and each table's row count
    data-<token>/<table>/   Parquet

A save writes a new data directory, and commits by adding a metadata entry with the next `generation`. The
greatest (generation, data) is the model. An entry and its data are deleted only when a greater entry exists,
so neither a killed nor a concurrent save can leave the path without a complete model.
"""

import json
import logging
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from sparkfm.data.leases import Lease, generate_name, match_name
from sparkfm.data.paths import FileSystemPath, StoragePath, open_path
from sparkfm.errors import InputError

FORMAT_VERSION = 2
_DATA_PREFIX = "data-"
_PART_BYTES = 2**24
_LISTING_ATTEMPTS = 20
_MLLIB_CLASS = "org.apache.spark.ml.recommendation.ALSModel"

log = logging.getLogger("sparkfm")
Metadata = dict[str, Any]
TableType = TypeVar("TableType")
PathType = TypeVar("PathType", bound=StoragePath)


@dataclass(frozen=True)
class SerializedModel:
    """A saved model, in memory."""

    metadata: Metadata
    tables: dict[str, pa.Table]

    @property
    def class_name(self) -> str:
        """The name of the model's class."""
        return self.metadata["class"].rsplit(".", 1)[-1]

    @property
    def params(self) -> dict[str, Any]:
        return {**self.metadata["defaultParamMap"], **self.metadata["paramMap"]}

    @property
    def attributes(self) -> dict[str, Any]:
        return self.metadata["attributes"]


def _build_corruption_error(root: StoragePath, detail: str) -> InputError:
    return InputError(f"The model at {root} is damaged: {detail}. Copy it again, or delete it and save again.")


def _build_missing_error(root: StoragePath) -> InputError:
    return InputError(f"There is no saved sparkfm model at {root}. Check the path.")


def _convert_mllib_entry(entry: Any) -> Any:
    """Describe MLlib's `ALSModel` as the oldest generation. Its tables are in the root, and have no row counts."""
    if not (isinstance(entry, dict) and entry.get("class") == _MLLIB_CLASS):
        return entry
    params = entry.get("defaultParamMap", {}) | entry["paramMap"]
    return {
        "class": "sparkfm.MatrixFactorizationModel",
        "sparkfmFormat": FORMAT_VERSION,
        "uid": entry["uid"],
        "paramMap": params | {"coldStartStrategy": params.get("coldStartStrategy", "nan").lower()},
        "defaultParamMap": {},
        "attributes": {"mllibRank": entry["rank"], "width": entry["rank"]},
        "data": "",
        "tables": {"userFactors": None, "itemFactors": None},
        "generation": -1,
    }


def get_table_directory(root: PathType, metadata: Metadata, name: str) -> PathType:
    return (root / metadata["data"] if metadata["data"] else root) / name


def _read_entries(root: StoragePath) -> list[tuple[str, Metadata]]:
    """Return the name and content of each metadata entry, oldest first."""
    directory, texts = root / "metadata", {}
    for _ in range(_LISTING_ATTEMPTS):  # A concurrent save may delete an entry after it is listed.
        try:
            texts = directory.read_parts()
        except FileNotFoundError:
            continue
        if any(texts.values()) or not directory.exists():
            break
    try:
        entries = [(name, _convert_mllib_entry(json.loads(text))) for name, text in texts.items() if text.strip()]
    except json.JSONDecodeError:
        raise _build_corruption_error(root, "its metadata is truncated") from None
    for _, entry in entries:
        if isinstance(entry, dict) and "sparkfmFormat" not in entry and "class" in entry:
            raise InputError(
                f"There is no saved sparkfm model at {root}, but a {entry['class']}. Of MLlib's classes, only ALSModel "
                "can be loaded. For a stage of a PipelineModel, pass its directory below stages/."
            )
    if not all(isinstance(entry, dict) and "sparkfmFormat" in entry for _, entry in entries):
        raise _build_missing_error(root)
    version = max((entry["sparkfmFormat"] for _, entry in entries), default=0)
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model at {root} has format {version}, and this sparkfm reads up to {FORMAT_VERSION}. Upgrade sparkfm."
        )
    if not all(
        match_name(_DATA_PREFIX, str(entry.get("data"))) for _, entry in entries if entry.get("generation") != -1
    ):
        raise _build_corruption_error(root, "its metadata names no data directory")
    return sorted(entries, key=lambda entry: (entry[1]["generation"], entry[1]["data"]))


def read_metadata(root: StoragePath) -> Metadata | None:
    """Return the metadata of the model at `root`, or None."""
    entries = _read_entries(root)
    return entries[-1][1] if entries else None


def find_model_root(root: PathType) -> PathType:
    """Return the `model` directory of `root` if that is a job's output directory, and otherwise `root`."""
    nested: Any = root / "model"
    return nested if not (root / "metadata").exists() and (nested / "metadata").exists() else root


def read_model(
    root: StoragePath, read_table: Callable[[Metadata, str], tuple[TableType, int]]
) -> tuple[Metadata, dict[str, TableType]]:
    """Read one complete model, starting again if a concurrent save replaces it.

    `read_table(metadata, name)` returns a table and its row count, and raises `OSError` for unreadable files.
    """
    metadata = read_metadata(root)
    while metadata is not None:
        tables = {}
        try:
            for name, expected_count in metadata["tables"].items():
                tables[name], row_count = read_table(metadata, name)
                if expected_count not in (None, row_count):
                    raise OSError(f"{name} has {row_count:,} of its {expected_count:,} rows")
            return metadata, tables
        except OSError as error:
            failed, metadata = metadata, read_metadata(root)
            if metadata is not None and metadata["data"] == failed["data"]:
                raise _build_corruption_error(root, str(error)) from error
    if (root / "metadata").list_names():
        raise _build_corruption_error(root, "its metadata is empty")
    raise _build_missing_error(root)


def load_model(path: str | os.PathLike[str]) -> SerializedModel:
    """Read a model from a local directory, or from a URI that pyarrow supports."""
    root = find_model_root(open_path(path))

    def read_table(metadata: Metadata, name: str) -> tuple[pa.Table, int]:
        directory = get_table_directory(root, metadata, name)
        parts = [(directory / part).path for part in directory.list_names() if part.startswith("part-")]
        if not parts:
            raise OSError(f"{name} has no files")
        try:
            table = pyarrow.dataset.dataset(parts, filesystem=root.file_system).to_table()
        except (pa.ArrowInvalid, OSError) as error:
            raise OSError(f"a file of {name} cannot be read ({error})") from error
        return table, table.num_rows

    return SerializedModel(*read_model(root, read_table))


def write_arrow_table(table: pa.Table, directory: StoragePath) -> int:
    """Write at least one file, each small enough to pass to a JVM, and return the row count."""
    assert isinstance(directory, FileSystemPath)
    part_rows = max(1, _PART_BYTES * table.num_rows // max(table.nbytes, 1))
    for index, start in enumerate(range(0, max(table.num_rows, 1), part_rows)):
        sink = pa.BufferOutputStream()
        pyarrow.parquet.write_table(
            table.slice(start, part_rows),
            sink,
            use_dictionary=False,
            use_compliant_nested_type=True,
            store_schema=False,
        )
        (directory / f"part-{index:05}.parquet").write_bytes(sink.getvalue().to_pybytes())
    return table.num_rows


def _require_replaceable(root: StoragePath, overwrite: bool) -> None:
    """Reject other content in `root`, except dot files, `_` files and the files of uncommitted saves."""
    names = [name for name in root.list_names() if name != "metadata" and not match_name(_DATA_PREFIX, name)]
    names += [name for name in (root / "metadata").list_names() if not name.startswith("part-")]
    has_other_files = any(not name.startswith((".", "_")) for name in names)
    has_other_files |= isinstance(root, FileSystemPath) and root.is_file()
    has_model = read_metadata(root) is not None
    if has_other_files and not has_model:
        raise InputError(
            f"{root} already exists and contains something other than a sparkfm model. Choose another path."
        )
    if has_model and not overwrite:
        raise InputError(
            f"{root} already exists. Save to a new directory, or replace the model with "
            "write().overwrite().save(path) on a Spark model."
        )


def _require_strict_json(metadata: Metadata) -> None:
    for section in ("paramMap", "defaultParamMap", "attributes"):
        for name, value in metadata[section].items():
            try:
                json.dumps(value, allow_nan=False)
            except ValueError:
                raise InputError(
                    f"Cannot save {metadata['class']}: {name} contains NaN or infinity ({value!r:.200}). "
                    "Fit it again with finite parameters."
                ) from None


def _commit_metadata(root: StoragePath, metadata: Metadata, temporary_path: StoragePath) -> None:
    previous = read_metadata(root)
    text = json.dumps(metadata | {"generation": previous["generation"] + 1 if previous else 0})
    (root / "metadata" / f"part-{metadata['data']}.txt").write_atomically(text + "\n", temporary_path)


def _delete_superseded(root: StoragePath, retained_names: Collection[str] = ()) -> str:
    """Delete all generations but the greatest and `retained_names`, and return the name of its data directory."""
    *superseded, (_, current) = _read_entries(root)
    for name, metadata in superseded:
        if metadata["data"] in retained_names:
            continue
        if not metadata["data"]:
            for table_name in metadata["tables"]:
                (root / table_name).delete()
        elif metadata["data"] != current["data"]:
            (root / metadata["data"]).delete()  # First, so that the next save finishes an interrupted delete.
        (root / "metadata" / name).delete()
    return current["data"]


def write_model(
    root: StoragePath,
    metadata: Metadata,
    tables: Mapping[str, TableType],
    write_table: Callable[[TableType, StoragePath], int],
    overwrite: bool,
    retained_names: Collection[str] = (),
) -> None:
    """Save a model. `write_table(table, directory)` returns the number of rows that it wrote.

    The data directories `retained_names` are still being read, and are left for a later save to delete.
    """
    _require_strict_json(metadata)
    _require_replaceable(root, overwrite)
    lease = Lease(root, _DATA_PREFIX) if isinstance(root, FileSystemPath) else None
    data = lease.directory if lease else root / generate_name(_DATA_PREFIX)
    with lease or nullcontext(), ExitStack() as rollback:
        rollback.callback(data.delete)
        row_counts = {name: write_table(table, data / name) for name, table in tables.items()}
        with lease.hold_lock() if lease else nullcontext():
            if not overwrite:
                _require_replaceable(root, overwrite)
            rollback.pop_all()  # A commit that raises may still have taken effect.
            _commit_metadata(root, metadata | {"data": data.name, "tables": row_counts}, data / "_metadata")
            try:
                current_name = _delete_superseded(root, retained_names)
                if lease:
                    lease.delete_abandoned([current_name, *retained_names])
            except OSError as error:
                log.warning("The model is saved, but outdated files remain in %s: %s", root, error)


def move_model(source: FileSystemPath, target: FileSystemPath) -> None:
    """Replace all of `target`, which contains a complete model throughout. The caller excludes other writers."""
    metadata = read_metadata(source)
    assert metadata is not None
    try:
        read_metadata(target)
    except InputError:
        target.delete()  # It contains no readable model.
    (source / metadata["data"]).rename(target / metadata["data"])
    _commit_metadata(target, metadata, source / "_metadata")
    _delete_superseded(target)
    for name in set(target.list_names()) - {"metadata", metadata["data"]}:
        (target / name).delete()


def save_model(serialized: SerializedModel, path: str | os.PathLike[str]) -> None:
    """Write a model to a directory that contains none."""
    metadata = serialized.metadata
    if metadata["sparkfmFormat"] == 1:  # It has infinite clipping bounds, which are null from format 2 on.
        attributes = json.loads(json.dumps(serialized.attributes), parse_constant=lambda _: None)
        metadata = metadata | {"attributes": attributes, "sparkfmFormat": FORMAT_VERSION}
    write_model(open_path(path), metadata, serialized.tables, write_arrow_table, overwrite=False)
