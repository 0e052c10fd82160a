"""The vertex state of `graphframes`, to and from the tables that `Shard` reads and writes."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfm.algorithms.mf.defaults import INITIAL_STD
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.algorithms.mf.shard import InitializationConfig
from sparkfm.engines.mf.descent_columns import format_array, format_double
from sparkfm.kernels.mf.arrays import IS_ACTIVE, LOSS_DECREASE, NEIGHBOR_CHANGE, SCALAR_COUNT
from sparkfm.kernels.mf.random_vectors import HASH_SUM_MEAN, HASH_SUM_STD

_HISTORY_COLUMNS = ("degree", "ratingSum", "minNeighborHash")
_SCALAR_COLUMNS = {IS_ACTIVE: "is_active", LOSS_DECREASE: "loss_decrease", NEIGHBOR_CHANGE: "neighbor_change"}


def _build_random_vector(side: int, config: InitializationConfig, key: str, constant: float) -> str:
    space, seeds = config.space, config.space.generate_seeds(side, config.seed, config.restart)
    parts = " + ".join(f"(shiftrightunsigned(bits, {shift}) & 65535)" for shift in (0, 16, 32, 48))
    hashes = f"transform(array({', '.join(f'{seed}L' for seed in seeds)}), seed -> xxhash64({key}, seed))"
    scale = format_double(INITIAL_STD / HASH_SUM_STD)
    factors = f"transform({hashes}, bits -> ({parts} - {format_double(HASH_SUM_MEAN)}) * {scale})"
    biases = space.make_vector(side, 0, 0, constant)[space.rank : space.dimension]
    return f"concat({factors}, {format_array(biases)})"


def _build_checkpoint_state(space: FactorSpace) -> dict[str, str]:
    width = space.padded_dimension
    vectors = {name: f"slice(old.state, {1 + index * width}, {space.dimension})" for index, name in enumerate("xm")}
    return vectors | {name: f"old.state[{2 * width + index}]" for index, name in _SCALAR_COLUMNS.items()}


def _build_warm_state(side: int, config: InitializationConfig, key: str) -> dict[str, str]:
    scales, offsets = map(format_array, config.space.get_affine_map(side))
    vector = f"transform(old.features, (value, k) -> (value - {offsets}[k]) / {scales}[k])"
    is_changed = "old.degree != degree OR abs(old.ratingSum - ratingSum) > 1e-9D * abs(ratingSum)"
    if config.perturbs_factors:
        vector, is_changed = (
            f"zip_with({vector}, {_build_random_vector(side, config, key, 0)}, (a, b) -> a + b)",
            "true",
        )
    added, mean, scale = ("(degree - old.degree)", format_double(config.space.mean), format_double(config.space.scale))
    replaced = f"least(pow((ratingSum - old.ratingSum - {added} * {mean}) / {scale}, 2) / 2, degree)"
    return {"x": vector, "is_active": f"double({is_changed})", "changed_edges": f"greatest(abs({added}), {replaced})"}


def initialize_vertices(
    vertices: DataFrame, side: int, config: InitializationConfig, initial: DataFrame | None
) -> DataFrame:
    """`Shard.initialize_state`, for the result of `aggregate_vertices`."""
    space, key = config.space, "key" if dict(vertices.dtypes)["key"] == "string" else "bigint(key)"
    state = {"x": _build_random_vector(side, config, key, 1), "m": f"array_repeat(0D, {space.dimension})"}
    state |= {"is_active": "1D", "loss_decrease": "0D", "neighbor_change": "0D", "changed_edges": "double(degree)"}
    if initial is not None:
        old = initial.select(F.col("id").alias("key"), F.struct(initial.drop("id").columns).alias("old"))
        vertices = vertices.join(old, "key", "left")
        known = _build_checkpoint_state(space) if "state" in initial.columns else _build_warm_state(side, config, key)
        state |= {name: f"coalesce({value}, {state[name]})" for name, value in known.items()}
    cold = format_array(space.make_vector(side, 0, 0, 1)[: space.dimension])
    return vertices.selectExpr(
        *("id", "key", *_HISTORY_COLUMNS),
        f"total_weight / {format_double(space.mean_weight)} AS total_weight",
        f"CAST(if(degree > 0, {state['x']}, {cold}) AS array<float>) AS x",
        f"CAST({state['m']} AS array<float>) AS m",
        f"{state['is_active']} > 0 AS is_active",
        *(f"float({state[name]}) AS {name}" for name in ("loss_decrease", "neighbor_change", "changed_edges")),
    )


def to_state_table(vertices: DataFrame, space: FactorSpace) -> DataFrame:
    padding = f"array_repeat(0D, {space.padded_dimension - space.dimension})"
    scalars = ", ".join(f"double({_SCALAR_COLUMNS.get(index, 0)})" for index in range(SCALAR_COUNT))
    state = f"CAST(concat(x, {padding}, m, {padding}, array({scalars})) AS array<float>) AS state"
    return vertices.selectExpr("key AS id", state)


def to_factor_table(vertices: DataFrame, side: int, space: FactorSpace) -> DataFrame:
    scales, offsets = map(format_array, space.get_affine_map(side))
    features = f"transform(x, (value, k) -> float(value * {scales}[k] + {offsets}[k])) AS features"
    return vertices.where("degree > 0").selectExpr("key AS id", features, *_HISTORY_COLUMNS)
