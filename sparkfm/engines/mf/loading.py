"""Load the ratings into the selected engine."""

from functools import partial
from typing import Any

from sparkfm.algorithms.mf.engine import Engine
from sparkfm.algorithms.mf.factor_space import FactorSpace
from sparkfm.engines.loading import EngineRequest, load_rows
from sparkfm.engines.mf.blocks import BlocksEngine
from sparkfm.engines.mf.graphframes import GraphFramesEngine
from sparkfm.engines.mf.local import LocalEngine
from sparkfm.spark.compat import require_classic


def load_engine(ratings: Any, request: EngineRequest, space: FactorSpace) -> tuple[str, Engine]:
    """Return the engine's name, and the engine, for a DataFrame or an Arrow table."""
    if request.name == "graphframes":
        require_classic(ratings.sparkSession, request.name)
        return request.name, GraphFramesEngine(ratings, request.block_count)
    create_local: Any = partial(LocalEngine, implicit=space.implicit)
    create_distributed = partial(BlocksEngine, space=space, may_split=request.block_count is None)
    return load_rows(ratings, request, space.padded_dimension, create_local, create_distributed)
