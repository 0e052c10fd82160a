"""The assignment of models to workers, as a state machine without threads, clocks or Spark."""

import random
from typing import NamedTuple

SCHEDULES = ("fcfs", "random")


class ModelAssignment(NamedTuple):
    """One visit of one worker to one model."""

    worker: int
    model: int
    round: int


class Policy:
    """The scheduling state of S workers and S models.

    Each independent model has a separate round, which ends once every worker has trained it, so no model waits for
    another. Replicas (`is_merging`) are interchangeable: a round is one visit by each worker, and `open_round` starts
    the next after the merge.

    Every event returns the assignments that it enables.
    """

    def __init__(self, worker_count: int, round_count: int, schedule: str, is_merging: bool, seed: int) -> None:
        self._worker_count = worker_count
        self._round_count = round_count
        self._is_merging = is_merging
        self._rng = random.Random(seed) if schedule == "random" else None
        self._model_rounds = [0] * worker_count
        self._open_rounds = 1 if is_merging else round_count
        self._trained_by: list[set[int]] = [set() for _ in range(worker_count)]
        self._visit_counts = [0] * worker_count
        self._idle = list(range(worker_count))  # longest idle first
        self._active: dict[int, ModelAssignment] = {}
        self._waiting: dict[int, int | None] = {}  # in order of arrival, with the randomly selected model

    @property
    def completed_rounds(self) -> int:
        """Rounds that every model has finished."""
        return min(self._model_rounds)

    @property
    def is_finished(self) -> bool:
        return self.completed_rounds >= self._round_count

    def request_model(self, worker: int) -> list[ModelAssignment]:
        """Register that `worker` waits for a model."""
        self._waiting[worker] = None
        return self._dispatch_models()

    def release_model(self, worker: int) -> list[ModelAssignment]:
        """Register that `worker` has finished its visit."""
        model = self._active.pop(worker).model
        self._visit_counts[worker] += 1
        self._trained_by[model].add(worker)
        if self._is_merging or len(self._trained_by[model]) == self._worker_count:
            self._trained_by[model].clear()
            self._model_rounds[model] += 1
        self._idle.append(model)
        return self._dispatch_models()

    def open_round(self) -> list[ModelAssignment]:
        """Allow the replicas to start their next round."""
        self._open_rounds = min(self._round_count, self._open_rounds + 1)
        return self._dispatch_models()

    def limit_rounds(self) -> None:
        """Stop training after the latest round that any model has started."""
        started_rounds = [
            completed + bool(self._trained_by[model]) for model, completed in enumerate(self._model_rounds)
        ]
        started_rounds += [assignment.round + 1 for assignment in self._active.values()]
        self._round_count = self._open_rounds = max(started_rounds)

    def _is_eligible(self, worker: int, model: int) -> bool:
        if self._model_rounds[model] >= self._open_rounds:
            return False
        if self._is_merging:
            return self._visit_counts[worker] == self._model_rounds[model]
        return worker not in self._trained_by[model]

    def _select_model(self, worker: int) -> int | None:
        idle = (model for model in self._idle if self._is_eligible(worker, model))
        if self._rng is None:
            return next(idle, None)
        selected = self._waiting[worker]
        if selected is None or not self._is_eligible(worker, selected):
            eligible = (model for model in range(self._worker_count) if self._is_eligible(worker, model))
            # A busy replica is not available again in this round, so waiting for it would deadlock.
            choices = list(idle if self._is_merging else eligible)
            selected = self._waiting[worker] = self._rng.choice(choices) if choices else None
        return selected if selected in self._idle else None

    def _dispatch_models(self) -> list[ModelAssignment]:
        assignments = []
        for worker in list(self._waiting):
            model = self._select_model(worker)
            if model is not None:
                del self._waiting[worker]
                self._idle.remove(model)
                self._active[worker] = ModelAssignment(worker, model, self._model_rounds[model])
                assignments.append(self._active[worker])
        return assignments
