"""Selects the FM engine, and moves the training rows to it."""

from contextlib import closing

import pyarrow as pa

from sparkfm.algorithms.fm.checkpoint import ChainCheckpointStore
from sparkfm.algorithms.fm.config import TrainingConfig, TrainingResult
from sparkfm.algorithms.fm.profiling import DatasetEncoding, InputProfiler
from sparkfm.engines.fm.c2c.config import C2CConfig
from sparkfm.engines.fm.c2c.engine import fit_c2c
from sparkfm.engines.fm.dataframe import fit_dataframe
from sparkfm.engines.fm.local import fit_local
from sparkfm.engines.loading import EngineRequest, get_resources, open_transport
from sparkfm.engines.selection import Resources, select_fm_engine
from sparkfm.spark import resources
from sparkfm.spark.arrow import ArrowInput
from sparkfm.spark.frames import Table, get_table_session


def run_engine(
    request: EngineRequest,
    rows: Table,
    profiler: InputProfiler,
    config: TrainingConfig,
    c2c_config: C2CConfig,
    checkpoint_store: ChainCheckpointStore | None,
) -> tuple[str, DatasetEncoding, TrainingResult]:
    """Train on the requested engine, which may be 'auto', and return its name with the results."""
    memory_bytes, name = resources.get_driver_memory(get_table_session(rows)), request.name
    if isinstance(rows, pa.Table):
        select_fm_engine("local", rows.nbytes, Resources(memory_bytes), resources.USE_SPARK_HINT)
        return "local", *fit_local(rows, profiler, config, memory_bytes, checkpoint_store)
    if name != "dataframe":
        with closing(open_transport(rows.sparkSession, request).open_rows(rows)) as source:
            distributed = "c2c" if isinstance(source, ArrowInput) else "dataframe"
            limits, hint = get_resources(rows.sparkSession), f"Use engine={distributed!r}."
            name = select_fm_engine(name, source.byte_count, limits, hint, distributed)
            if isinstance(source, ArrowInput) and name == "c2c":
                return name, *fit_c2c(source, profiler, config, c2c_config, checkpoint_store)
            table = source.collect_table() if name == "local" else None
        if table is not None:
            return name, *fit_local(table, profiler, config, memory_bytes, checkpoint_store)
    return name, *fit_dataframe(rows, request.scratch, profiler, config, c2c_config, checkpoint_store)
