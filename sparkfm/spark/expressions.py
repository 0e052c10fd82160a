"""Vector arithmetic as Spark SQL strings. Building it from Columns would cost a JVM call per term."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

_TERMS_PER_METHOD = 12


def build_sum(terms: Sequence[str]) -> str:
    """Sum `terms` as a balanced tree, since a long chain overflows the query planner's stack."""
    half = len(terms) // 2
    return f"({build_sum(terms[:half])} + {build_sum(terms[half:])})" if half else terms[0]


def build_dot_product(left: str, right: str, length: int) -> Column:
    """Unroll the dot product of two array columns, since Spark does not compile higher-order functions.

    A single expression would exceed the method size that the JVM optimizes. Spark extracts a repeated expression
    into a method, so each partial sum is added twice and the result is halved, which is exact.
    """
    terms = [f"{left}[{k}] * {right}[{k}]" for k in range(length)]
    partial_sums = [
        build_sum(terms[start : start + _TERMS_PER_METHOD]) for start in range(0, length, _TERMS_PER_METHOD)
    ]
    return F.expr(f"{build_sum([f'({partial_sum} + {partial_sum})' for partial_sum in partial_sums])} * 0.5F")
