"""Load the events into the selected engine."""

from typing import Any

from sparkfm.algorithms.graph.engine import GraphEngine
from sparkfm.engines.cost_model import GRAPH_EVENT_COST
from sparkfm.engines.graph.blocks import BlocksGraphEngine
from sparkfm.engines.graph.local import LocalGraphEngine
from sparkfm.engines.loading import EngineRequest, load_rows


def load_graph_engine(events: Any, request: EngineRequest) -> tuple[str, GraphEngine]:
    """Return the engine's name, and the engine, for a DataFrame or an Arrow table."""
    create_local: Any = LocalGraphEngine
    return load_rows(events, request, GRAPH_EVENT_COST, create_local, BlocksGraphEngine)
