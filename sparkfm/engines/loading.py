"""Load the rows of a recommender into the driver, or onto a transport."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkfm.engines.selection import Resources, select_block_count, select_engine
from sparkfm.spark.compat import is_connect, require_classic
from sparkfm.spark.frame_transport import FrameTransport
from sparkfm.spark.parallelism import get_executor_cores
from sparkfm.spark.rdd_transport import RDDTransport
from sparkfm.spark.resources import USE_SPARK_HINT, get_driver_memory, get_max_result_size
from sparkfm.spark.scratch import ScratchConfig
from sparkfm.spark.transport import RowInput, Transport

log = logging.getLogger("sparkfm")
LoadedEngine = TypeVar("LoadedEngine")


class EngineRequest(NamedTuple):
    """The Params that select an engine."""

    name: str = "auto"
    block_count: int | None = None
    scratch: ScratchConfig = ScratchConfig()


def open_transport(spark: SparkSession, request: EngineRequest) -> Transport:
    if request.name == "blocks":
        require_classic(spark, request.name)
    if request.name == "dataframe" or is_connect(spark) or any(request.scratch):
        return FrameTransport(spark, request.scratch)
    return RDDTransport(spark)


def get_resources(spark: SparkSession) -> Resources:
    """On Spark Connect, `auto` trains in the client whenever the rows fit, and fetches them in slices."""
    if is_connect(spark):
        return Resources(get_driver_memory(spark))
    return Resources(get_driver_memory(spark), get_max_result_size(spark), get_executor_cores(spark))


def load_rows(
    rows: Any,
    request: EngineRequest,
    padded_dimension: int,
    create_local: Callable[[pa.Table, int], LoadedEngine],
    create_distributed: Callable[[Transport, RowInput, int], LoadedEngine],
) -> tuple[str, LoadedEngine]:
    """Return the name of the selected engine, and the engine, for a DataFrame or an Arrow table.

    `create_local` takes the table and the thread count. `create_distributed` also takes the block count, and its
    engine closes the transport.
    """

    def load_local(mode: str, size: float, collect: Callable[[], pa.Table], resources: Resources, hint: str) -> Any:
        is_local, reason = select_engine(mode, size, padded_dimension, 0, resources, hint)
        engine = create_local(collect(), resources.driver_threads) if is_local else None
        if vertex_count := getattr(engine, "vertex_count", 0):
            is_local, reason = select_engine(mode, size, padded_dimension, vertex_count, resources, hint)
        log.info("engine %s: %s", "local" if is_local else transport.engine_name, reason)
        return engine if is_local else None

    if isinstance(rows, pa.Table):
        return "local", load_local(
            "local", rows.nbytes, lambda: rows, Resources(get_driver_memory(None)), USE_SPARK_HINT
        )
    transport = open_transport(rows.sparkSession, request)
    with closing(transport.open_rows(rows)) as source, ExitStack() as cleanup:
        if request.name == "local" or (request.name == "auto" and not request.block_count):
            hint = f"Use engine={transport.engine_name!r}, a lower rank or a larger driver."
            resources = get_resources(transport.spark)
            if engine := load_local(request.name, source.byte_count, source.collect_table, resources, hint):
                return "local", engine
        cleanup.callback(transport.close)
        block_count = request.block_count or select_block_count(source.byte_count, get_executor_cores(transport.spark))
        engine = create_distributed(transport, source, block_count)
        cleanup.pop_all()
        return transport.engine_name, engine
