"""The interface of a column's type: conversion of one batch, and decisions from statistics of all batches."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
SelfConverter = TypeVar("SelfConverter", bound="Converter")


@dataclass
class Conversion:
    values: pa.Array
    #: For each problem, a mask of the rows that have it. The key completes "column 'x' ...".
    problems: dict[str, np.ndarray] = field(default_factory=dict)
    #: For each observation that `Converter.apply_statistics` needs, a mask of the rows that show it, or their number.
    observations: dict[str, np.ndarray | int] = field(default_factory=dict)


@dataclass
class Statistics:
    """The observations of a column. Those of several batches merge in any order."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add_counts(self, other: "Statistics") -> None:
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples


@dataclass(frozen=True)
class Converter:
    """Passes a column through. A subclass's fields are its decisions, so equal converters agree.

    The observations must not depend on the decisions. Then one pass over the input settles them.
    """

    def convert_values(self, values: pa.Array) -> Conversion:
        return Conversion(values)

    def apply_statistics(self: SelfConverter, counts: Counter[str]) -> SelfConverter:
        """Return the converter for a column with these observations."""
        return self

    def find_ambiguity(self, statistics: Statistics) -> str | None:
        """Return a message if the whole column leaves the meaning of some value open."""
        return None


def is_missing(texts: pa.Array) -> np.ndarray:
    found = pc.is_in(pc.ascii_lower(texts.fill_null("")), pa.array(MISSING_VALUES))
    return found.to_numpy(zero_copy_only=False)


def is_null(values: pa.Array) -> np.ndarray:
    return values.is_null().to_numpy(zero_copy_only=False)


def try_cast(values: pa.Array, value_type: pa.DataType) -> pa.Array | None:
    """Return None if any value does not convert."""
    try:
        values[:32].cast(value_type)  # A failing cast formats an error for every value.
        return values.cast(value_type)
    except pa.ArrowInvalid:
        return None


def convert_distinct(texts: pa.Array, convert: Callable[[pa.Array], Conversion]) -> Conversion:
    """Apply `convert` to each distinct text once, with "" for null: regular expressions are slow."""
    encoded = texts.fill_null("").dictionary_encode()
    result, indices = convert(encoded.dictionary), encoded.indices.to_numpy()
    return Conversion(
        result.values.take(encoded.indices),
        {name: mask[indices] for name, mask in result.problems.items() if mask.any()},
        {name: np.asarray(mask)[indices] for name, mask in result.observations.items() if np.any(mask)},
    )
