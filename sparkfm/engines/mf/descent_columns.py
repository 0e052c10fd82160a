"""The vertex program of `gd` as Spark SQL. A test compares it with `kernels.mf.descent`.

Expressions for edges are unrolled, one term for each coordinate, so that Spark compiles them. Those for
vertices use higher-order functions, which keeps the plan small. `x` is a vertex's vector and `m` its
momentum. An edge's error is `weight * prediction - value`.
"""

from collections.abc import Iterable

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.steps import DescentStep
from sparkfm.kernels.mf.descent import MIN_CURVATURE, SAFE_STEP_SIZE
from sparkfm.spark.expressions import build_sum


def format_double(value: float) -> str:
    return f"{float(value)!r}D"


def format_array(values: Iterable[float]) -> str:
    return f"array({', '.join(map(format_double, values))})"


def build_edge_dot(left: str, right: str, coordinates: Iterable[int]) -> str:
    return build_sum([f"double({left}[{k}]) * {right}[{k}]" for k in coordinates])


def _build_total(vector: str) -> str:
    return f"aggregate({vector}, 0D, (total, term) -> total + term)"


def _build_dot(left: str, right: str) -> str:
    return _build_total(f"zip_with({left}, {right}, (a, b) -> double(a) * b)")


def build_message(receiver: str, sender: str, step: DescentStep) -> str:
    """Return the message of an edge: the neighbor's vector, and the three numbers that scale it."""
    trainable = np.flatnonzero(step.space.make_vector(step.side, 1, 1))
    prediction = build_edge_dot(f"{receiver}.x", f"{sender}.x", range(step.space.dimension))
    return f"""struct(
        {sender}.x AS z,
        edge.weight * {prediction} - edge.value AS error,
        edge.weight * {build_edge_dot(f"{receiver}.m", f"{sender}.x", trainable)} AS projection,
        edge.weight * {build_sum([f"abs(double({sender}.x[{k}]))" for k in trainable])} AS magnitude)"""


def build_message_sums(step: DescentStep) -> str:
    """Return the gradient, the Hessian times the momentum, and the bound on the curvature."""
    terms = {
        "gradient": "MSG.z[{}] * MSG.error",
        "product": "MSG.z[{}] * MSG.projection",
        "bound": "abs(MSG.z[{}]) * MSG.magnitude",
    }
    mask, arrays = step.space.make_vector(step.side, 1, 1)[: step.space.dimension], []
    for name, term in terms.items():
        coordinates = [f"sum({term.format(k)})" if is_trainable else "0D" for k, is_trainable in enumerate(mask)]
        arrays.append(f"array({', '.join(coordinates)}) AS {name}")
    return f"struct({', '.join(arrays)})"


def apply_gradient_step(vertices: DataFrame, step: DescentStep) -> DataFrame:
    """`vertices` has `sums`, null if inactive, and `incoming`: the neighbors' loss decreases."""
    fixed, per_edge = (format_array(values[: step.space.dimension].astype(np.float32)) for values in step.problem[:2])
    epsilon, tol = format_double(MIN_CURVATURE), format_double(step.vertex_tol)
    ratio = f"{_build_dot('gradient', 'm')} / greatest({_build_dot('m', 'product')}, {epsilon})"
    bound = f"(sums.bound[k] + penalty[k] + {epsilon})"
    change = f"m[k] * beta - (g + product[k] * beta) * {format_double(step.step_size)} / {bound}"
    stages = [
        {"penalty": f"zip_with({fixed}, {per_edge}, (fixed, per_edge) -> fixed + per_edge * total_weight)"},
        {
            "gradient": "transform(sums.gradient, (g, k) -> g + penalty[k] * x[k])",
            "product": "transform(sums.product, (h, k) -> h + penalty[k] * m[k])",
        },
        {"beta": f"least(greatest({format_double(-min(step.step_size, SAFE_STEP_SIZE))} * {ratio}, 0D), 1D)"},
        {"step": f"transform(gradient, (g, k) -> {change})", "is_updated": "sums IS NOT NULL"},
        {
            "x": "if(is_updated, zip_with(x, step, (a, b) -> float(a + b)), x)",
            "m": "if(is_updated, CAST(step AS array<float>), m)",
            "loss_decrease": f"float(if(is_updated, abs({_build_dot('gradient', 'step')}) / degree, 0D))",
            "neighbor_change": "float(if(is_updated, 0D, neighbor_change + coalesce(incoming / degree, 0D)))",
        },
        {
            "is_active": f"if(is_updated, loss_decrease >= {tol}, neighbor_change > {tol})",
            "penalty_loss": _build_total("zip_with(penalty, x, (p, a) -> p * a * a)"),
        },
    ]
    for stage in stages:
        vertices = vertices.withColumns({name: F.expr(text) for name, text in stage.items()})
    return vertices.drop("sums", "incoming", "penalty", "gradient", "product", "beta", "step")
