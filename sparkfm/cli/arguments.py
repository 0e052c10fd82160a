"""A flag for every parameter, and a configuration file with the same names."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from sparkfm.errors import InputError
from sparkfm.estimators.params import BaseParams, ValidatedParam
from sparkfm.readers.dialect import normalize_name

#: Each entry lists alternatives: groups of flags that exclude each other.
_EXCLUSIVE_FLAGS = (
    ({"--test"}, {"--test-from"}, {"--holdout", "--holdout-by"}),
    ({"--features-col"}, {"--input-cols", "--categorical-cols"}),
)


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


#: The arguments of `add_argument` for a flag that is true alone, and also takes true or false.
BOOLEAN_FLAG: dict[str, Any] = {"type": parse_boolean, "nargs": "?", "const": True, "metavar": "true|false"}


def parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def format_flag(param_name: str) -> str:
    return "--" + re.sub(r"(?<=[a-z0-9])([A-Z])", r"-\1", param_name).lower()


def get_flag_params(params_class: type[BaseParams]) -> list[ValidatedParam]:
    return [param for param in params_class.list_params() if param.value_type is not object and not param.is_hint]


def add_param_flags(parser: argparse.ArgumentParser, params_class: type[BaseParams]) -> None:
    """Add a flag for each parameter. Unset flags stay None, so that the estimator's defaults and checks apply."""
    group = parser.add_argument_group(f"parameters of {params_class.__name__}")
    for param in get_flag_params(params_class):
        default = "" if param.default is None else f" (default: {param.default})"
        options: dict[str, Any] = {"dest": param.name, "help": (param.doc + default).replace("%", "%%")}
        if param.value_type is bool:
            options |= BOOLEAN_FLAG
        elif param.value_type is list:
            options |= {"type": parse_names, "metavar": "A,B,..."}
        else:
            options |= {"type": param.value_type, "choices": param.choices or None}
            options["metavar"] = None if param.choices else {int: "N", float: "X", str: "NAME"}[param.value_type]
        group.add_argument(format_flag(param.name), **options)


def get_param_values(options: argparse.Namespace, params_class: type[BaseParams]) -> dict[str, Any]:
    values = {param.name: getattr(options, param.name) for param in get_flag_params(params_class)}
    return {name: value for name, value in values.items() if value is not None}


def parse_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Parse `arguments`, and as further flags the entries of `--config` that they do not override."""
    config_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    config_parser.add_argument("--config")
    path = config_parser.parse_known_args(arguments)[0].config
    overridden = _find_overridden_flags({argument.partition("=")[0] for argument in arguments})
    configured = _read_config_flags(parser, path) if path else []
    return parser.parse_args([*(flag for flag in configured if flag.partition("=")[0] not in overridden), *arguments])


def _find_overridden_flags(given_flags: set[str]) -> set[str]:
    """Return `given_flags`, and the flags that they exclude."""
    overridden = set(given_flags)
    for alternatives in _EXCLUSIVE_FLAGS:
        if any(group & given_flags for group in alternatives):
            overridden.update(*(group for group in alternatives if not group & given_flags))
    return overridden


def _read_config_flags(parser: argparse.ArgumentParser, path: str) -> list[str]:
    try:
        entries = yaml.load(Path(path).read_bytes(), yaml.BaseLoader) or {}  # Every value stays text.
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the configuration {path}: {error}") from None
    if not isinstance(entries, dict):
        raise InputError(f"The configuration {path} must consist of lines like 'rank: 32'.")
    known = {normalize_name(action.option_strings[-1]): action.option_strings[-1] for action in parser._actions}
    flags = []
    for name, value in entries.items():
        if normalize_name(name) not in known:
            raise InputError(f"The configuration {path} sets {name!r}, which this job does not have. See --help.")
        if value not in ("", "null", "~"):
            flags.append(f"{known[normalize_name(name)]}={','.join(value) if isinstance(value, list) else value}")
    return flags
