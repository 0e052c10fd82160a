"""A saved model as an MLflow pyfunc, which needs neither Spark nor pickle. Install `sparkfm[mlflow]`."""

import os
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Object, Property, Schema

from sparkfm import serving
from sparkfm.data import model_store
from sparkfm.data.paths import LocalPath, open_path
from sparkfm.errors import InputError

_REQUIREMENTS = (
    "lazy-loader",
    "loky",
    "numba",
    "numpy",
    "pandas",
    "psutil",
    "pyarrow",
    "scipy",
    "threadpoolctl",
    "typing-extensions",
)
_DEFAULT_K = 10


def _build_signature(model: Any) -> ModelSignature:
    """The model converts and validates the inputs' types itself. MLflow would reject integers for a double."""
    if isinstance(model, serving.FMScorer):
        inputs = [ColSpec(AnyType(), name) for name in model.columns]
        labels = model.label_encoding
        outputs = [ColSpec("string" if labels.has_text_classes else "double", "prediction")]
        if labels.logistic:
            outputs.append(ColSpec(Array(DataType.double) if labels.output_shape else "double", "probability"))
    else:
        user, item = model.columns
        inputs = [ColSpec(AnyType(), user), ColSpec(AnyType(), item, False), ColSpec(AnyType(), "k", False)]
        item_type = "string" if isinstance(model._item_ids[0], str) else "long"
        entry = Object([Property(item, item_type), Property("rating", "double")])
        outputs = [ColSpec("double", "prediction", False), ColSpec(Array(entry), "recommendations", False)]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]))


def _list_requirements(requirements: str | Iterable[str]) -> list[str]:
    """MLflow takes a list, or the path of a requirements file."""
    return [f"-r {requirements}"] if isinstance(requirements, str) else list(requirements)


def _build_flavor_options(saved: str | os.PathLike[str], options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with the defaults. MLflow takes only one of the three options that list requirements."""
    root = model_store.find_model_root(open_path(saved))  # A job's other files may hold rows of its input.
    if not isinstance(root, LocalPath):
        raise InputError(f"saved must be a local directory, not {saved}. Copy the model to one.")
    model = serving.load(saved)  # Fail now, rather than at deployment, if the model cannot be served.
    options = {name: value for name, value in options.items() if value is not None}
    if not options.keys() & {"pip_requirements", "conda_env"}:
        extra = _list_requirements(options.pop("extra_pip_requirements", []))
        extra_names = {re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in extra}
        pinned = [f"{name}=={version(name)}" for name in _REQUIREMENTS if name not in extra_names]
        options["pip_requirements"] = pinned + extra
    # The package is bundled, since it is on no index.
    code_paths = [str(Path(__file__).parents[1]), *options.pop("code_paths", [])]
    fixed = {"loader_module": __name__, "data_path": root.path, "code_paths": code_paths}
    return {"signature": _build_signature(model)} | options | fixed


def save_model(saved: str | os.PathLike[str], path: str | os.PathLike[str], **options: Any) -> None:
    """Save a sparkfm model as an MLflow pyfunc model.

    Args:
        saved: The local directory of the sparkfm model.
        path: The directory of the MLflow model.
        **options: Passed to `mlflow.pyfunc.save_model`. The signature and the requirements have defaults.
    """
    mlflow.pyfunc.save_model(os.fspath(path), **_build_flavor_options(saved, options))


def log_model(saved: str | os.PathLike[str], name: str = "model", **options: Any) -> Any:
    """Log a sparkfm model as a pyfunc model of the active MLflow run.

    Args:
        saved: The local directory of the sparkfm model.
        name: The artifact's name.
        **options: Passed to `mlflow.pyfunc.log_model`, such as `registered_model_name`.
    """
    return mlflow.pyfunc.log_model(name, **_build_flavor_options(saved, options))


class _PyFunc:
    def __init__(self, path: str) -> None:
        self._model = serving.load(path)

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return predictions, or the top `k` items of each user if `rows` has no item column."""
        model = self._model
        if isinstance(model, serving.FMScorer):
            extra = {"probability": model.probability(rows).tolist()} if model.label_encoding.logistic else {}
            return pd.DataFrame({"prediction": model.predict(rows), **extra}, rows.index)
        user, item = model.columns
        if user not in rows:
            raise InputError(f"There is no column {user!r}. Add it, and for predictions also {item!r}.")
        if item in rows:
            return pd.DataFrame({"prediction": model.predict(rows[user], rows[item])}, rows.index)
        # If some rows omit `k`, pandas stores the other values as floats.
        requested_lengths = rows["k"].convert_dtypes() if "k" in rows else [_DEFAULT_K] * len(rows)
        lengths = [_DEFAULT_K if pd.isna(k) else k for k in requested_lengths]
        lists = [model.recommend(user_id, k) for user_id, k in zip(rows[user], lengths, strict=True)]
        entries = [[{item: item_id, "rating": score} for item_id, score in ranking] for ranking in lists]
        return pd.DataFrame({"recommendations": entries}, rows.index)


def _load_pyfunc(path: str) -> _PyFunc:
    return _PyFunc(path)
