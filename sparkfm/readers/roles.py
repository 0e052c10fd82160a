"""Which column of an input plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sparkfm.errors import InputError
from sparkfm.readers.dialect import normalize_name
from sparkfm.readers.layout import match_regex
from sparkfm.readers.source import Source

# fmt: off
COLUMN_ALIASES = {
    "user": ("user", "userId", "uid", "customerId", "customer", "memberId", "visitorId", "reviewerId",
             "userName"),
    "item": ("item", "itemId", "iid", "movieId", "movie", "productId", "product", "artistId", "artist",
             "songId", "trackId", "bookId", "jokeId", "joke", "articleId", "businessId", "sku", "asin",
             "isbn"),
    "rating": ("rating", "score", "stars", "value", "plays", "playCount", "count", "clicks", "views",
               "weight", "bookRating"),
    "time": ("timestamp", "time", "date", "datetime", "ts", "createdAt", "eventTime"),
    "src": ("src", "source", "from", "fromNodeId", "fromId", "rater"),
    "dst": ("dst", "target", "to", "toNodeId", "toId", "destination", "ratee"),
    "sign": ("sign", "rating", "trust", "weight", "label"),
}
# fmt: on
# Seconds to nanoseconds since 1970, from 1973 on, or a date such as 20240331.
_TIME_PATTERN = r"^([1-9]\d{8,18}(\.\d*)?|[1-9](\.\d+)?[eE]\+?(0?[89]|1\d)|(19|20)\d\d[01]\d[0-3]\d)$"


class ColumnType(Enum):
    """What a column must hold. ID, TEXT and FEATURE keep a type that the format states."""

    ID = auto()  # int64 if every value is written as an integer, without leading zeros; otherwise string.
    STRING_ID = auto()  # To match a model's ids.
    INTEGER_ID = auto()
    NUMBER = auto()  # Finite float64.
    OPTIONAL_NUMBER = auto()  # Or null.
    BOOLEAN = auto()
    TIME = auto()  # float64: seconds since 1970 for dates; numbers as they are.
    TEXT = auto()
    FEATURE = auto()  # int64 or float64 if nearly every value is a number; otherwise string.


@dataclass(frozen=True)
class ColumnSpec:
    name: str  # In the input.
    type: ColumnType
    flag: str = ""  # That selects another column; for messages.


@dataclass(frozen=True)
class Role:
    type: ColumnType
    flag: str
    flag_value: str | None = None
    aliases: Sequence[str] = ()
    position: int | None = None  # In an input without a header.
    is_optional: bool = False


def get_known_names(roles: dict[str, Role]) -> list[str]:
    """Return the names by which `open_source` recognizes a header."""
    return [name for role in roles.values() for name in (*role.aliases, role.flag_value) if name]


def find_name(names: Sequence[str], candidates: Sequence[str], description: str) -> str | None:
    """Return the first of `candidates` that is in `names`, in any letter case and punctuation."""
    for candidate in candidates:
        found = [name for name in names if name == candidate]
        found = found or [name for name in names if normalize_name(name) == normalize_name(candidate)]
        if len(found) > 1:
            raise InputError(f"{description} has {len(found)} columns called {candidate!r}. Rename all but one.")
        if found:
            return found[0]
    return None


def _find_only_column(source: Source) -> str | None:
    """Return the column of a list, unless its name belongs to another role."""
    names = [name for name in source.data_names if name in source.stored_names] or source.stored_names[1:]
    aliases = [alias for role in ("user", "item", "rating", "time") for alias in COLUMN_ALIASES[role]]
    return names[0] if len(names) == 1 and not find_name(names, aliases, source.path) else None


def _has_time_values(source: Source, name: str) -> bool:
    """Return whether most sampled values of the column `name` look like times."""
    layout = source.parts[0].layout
    block = next(layout.split_blocks([source.sample]), b"").decode(errors="replace").encode()
    values = layout.parse_block(block, [name]).columns[0].cast("string")
    return bool(match_regex(values, _TIME_PATTERN).sum() > len(values) / 2)


def assign_roles(source: Source, roles: dict[str, Role]) -> dict[str, ColumnSpec]:
    """Return the column for each key of `roles`, except for the optional roles that have none.

    Roles that a flag names are assigned first, and no column is assigned twice.
    """
    assigned: dict[str, str] = {}
    for key, role in sorted(roles.items(), key=lambda entry: not entry[1].flag_value):
        available = [name for name in source.names if role.flag_value or name not in assigned.values()]
        candidates = [role.flag_value] if role.flag_value else role.aliases
        stored = [name for name in available if name in source.stored_names]
        # The files lack the columns of earlier roles that are partition directories.
        positions = [roles[other].position for other, used in assigned.items() if used not in source.stored_names]
        index = role.position and role.position - sum(p is not None and p < role.position for p in positions)
        has_positional_times = role.type is ColumnType.TIME and not (source.has_names or role.flag_value)
        name = find_name(stored, candidates, source.path)
        if name is None and not (has_positional_times and f"_c{index}" in stored):
            name = find_name(available, candidates, source.path)
        if name is None and not source.has_names and not re.fullmatch(r"_c\d+", role.flag_value or ""):
            name = f"_c{index}" if f"_c{index}" in available else None
            is_guessed = role.is_optional and role.type is ColumnType.NUMBER and not role.flag_value
            if name and is_guessed and _has_time_values(source, name):
                raise InputError(
                    f"{source.path} has no header, and the values of column {name} look like times. "
                    f"Pass --time-col {name} if they are times, or {role.flag} {name} if they are counts."
                )
        if name is None and len(roles) == 1 and not (role.flag_value or role.is_optional):
            name = _find_only_column(source)
        if name is None and (role.flag_value or not role.is_optional):
            usual = f"with a usual name ({', '.join(role.aliases[:3])})" if source.has_names else f"left for {key}"
            raise InputError(
                f"{source.path} has no column {repr(role.flag_value) if role.flag_value else usual}. "
                f"Set {role.flag} to one of: {', '.join(source.names)}."
            )
        for other in (roles[other_key] for other_key, used in assigned.items() if used == name):
            raise InputError(f"{other.flag} and {role.flag} must be distinct, but both are {name!r}.")
        if name is not None:
            assigned[key] = name
    return {key: ColumnSpec(assigned[key], role.type, role.flag) for key, role in roles.items() if key in assigned}
