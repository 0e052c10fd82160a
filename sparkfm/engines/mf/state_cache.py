"""The generations that a distributed engine has stored, each released when nothing refers to it."""

from typing import Generic, TypeVar

from sparkfm.spark.transport import Generation

GenerationType = TypeVar("GenerationType", bound=Generation)


class StateCache(Generic[GenerationType]):
    def __init__(self) -> None:
        self.graph: list[GenerationType] = []  # Cached until the engine closes.
        self.current: list[GenerationType] = []  # The state of each side.
        self.best: list[GenerationType] = []

    def replace_states(self, current: list[GenerationType], best: list[GenerationType]) -> None:
        unreferenced = {*self.current, *self.best} - {*current, *best}
        self.current, self.best = current, best
        for state in unreferenced:
            state.release()

    def set_state(self, side: int, state: GenerationType) -> None:
        self.replace_states([*self.current[:side], state, *self.current[side + 1 :]], self.best)

    def save_best_state(self) -> None:
        self.replace_states(self.current, list(self.current))

    def restore_replication(self) -> None:
        for cached in {*self.graph, *self.current, *self.best}:
            cached.restore_replication()

    def close(self) -> None:
        self.replace_states([], [])
        while self.graph:
            self.graph.pop().release()
