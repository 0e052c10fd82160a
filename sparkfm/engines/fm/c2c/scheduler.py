"""The scheduler as an actor with one mailbox and typed messages. It never receives model parameters."""

import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from sparkfm.engines.fm.c2c.policy import ModelAssignment, Policy


class Learn(NamedTuple):
    """Scheduler to worker: start the loop."""


class Stop(NamedTuple):
    """Scheduler to worker: exit the loop."""


Inbox = SimpleQueue["Learn | ModelAssignment | Stop"]


class Register(NamedTuple):
    """Worker to scheduler: join the pool."""

    worker: int
    inbox: Inbox


class Schedule(NamedTuple):
    """Worker to scheduler: request a model."""

    worker: int


class Done(NamedTuple):
    """Worker to scheduler: the visit is complete."""

    worker: int


class Failed(NamedTuple):
    """Worker to scheduler: the visit raised an exception."""

    error: BaseException


Mailbox = SimpleQueue["Register | Schedule | Done | Failed"]


class Scheduler:
    """Answers the workers' messages according to the policy.

    `end_round` is called once for each round that all models have finished, and returns whether to continue.
    """

    def __init__(self, worker_count: int, policy: Policy, end_round: Callable[[int], bool]) -> None:
        self.mailbox: Mailbox = SimpleQueue()
        self._worker_count = worker_count
        self._policy = policy
        self._end_round = end_round
        self._inboxes: dict[int, Inbox] = {}
        self._ended_rounds = 0

    def run_rounds(self) -> None:
        """Process the mailbox until the last round ends, or raise the first worker's error."""
        while not self._policy.is_finished:
            match self.mailbox.get():
                case Register(worker, inbox):
                    self._register_worker(worker, inbox)
                case Schedule(worker):
                    self._send_assignments(self._policy.request_model(worker))
                case Done(worker):
                    self._send_assignments(self._policy.release_model(worker))
                    self._close_rounds()
                case Failed(error):
                    raise error

    def _register_worker(self, worker: int, inbox: Inbox) -> None:
        self._inboxes[worker] = inbox
        if len(self._inboxes) == self._worker_count:
            for registered in self._inboxes.values():
                registered.put(Learn())

    def _close_rounds(self) -> None:
        while self._ended_rounds < self._policy.completed_rounds:
            if not self._end_round(self._ended_rounds):
                self._policy.limit_rounds()
            self._ended_rounds += 1
            self._send_assignments(self._policy.open_round())

    def _send_assignments(self, assignments: list[ModelAssignment]) -> None:
        for assignment in assignments:
            self._inboxes[assignment.worker].put(assignment)


def run_worker(worker: int, inbox: Inbox, mailbox: Mailbox, visit: Callable[[ModelAssignment, float], None]) -> None:
    """Run a worker's loop. `visit` receives the assignment and the seconds spent waiting for it."""
    mailbox.put(Register(worker, inbox))
    if isinstance(inbox.get(), Stop):
        return
    while True:
        request_time = time.perf_counter()
        mailbox.put(Schedule(worker))
        assignment = inbox.get()
        if not isinstance(assignment, ModelAssignment):
            return
        try:
            visit(assignment, time.perf_counter() - request_time)
        except BaseException as error:
            mailbox.put(Failed(error))
            return
        mailbox.put(Done(worker))
