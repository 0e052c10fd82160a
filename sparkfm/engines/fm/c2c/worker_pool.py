"""A driver thread pool that submits Spark jobs, and cancels all of them on the first exception."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from concurrent.futures import Future, as_completed
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from pyspark import InheritableThread

from sparkfm.engines.fm.c2c.policy import ModelAssignment
from sparkfm.engines.fm.c2c.scheduler import Inbox, Scheduler, Stop, run_worker

if TYPE_CHECKING:  # pyspark-client has no RDD API.
    from pyspark import SparkContext

Result = TypeVar("Result")


class WorkerPool:
    def __init__(self, context: SparkContext, size: int) -> None:
        self._context, self._size = context, size

    def map_workers(self, job: Callable[[int], Result]) -> list[Result]:
        """Run `job` for all workers concurrently, and return the results."""

        return self._run_threads(job, lambda futures: [future.result() for future in as_completed(futures)])

    def run_scheduler(self, scheduler: Scheduler, visit: Callable[[ModelAssignment, float], None]) -> None:
        """Run the workers' loops in the pool, and the scheduler in the calling thread."""
        inboxes: list[Inbox] = [SimpleQueue() for _ in range(self._size)]

        def run_and_stop_workers(_: list[Future[None]]) -> None:
            try:
                scheduler.run_rounds()
            finally:
                for inbox in inboxes:
                    inbox.put(Stop())

        self._run_threads(
            lambda worker: run_worker(worker, inboxes[worker], scheduler.mailbox, visit), run_and_stop_workers
        )

    def _run_threads(
        self, job: Callable[[int], Result], supervise: Callable[[list[Future[Result]]], object]
    ) -> list[Result]:
        tag = f"sparkfm-c2c-{uuid.uuid4().hex}"
        futures: list[Future[Result]] = [Future() for _ in range(self._size)]

        def run_job(worker: int) -> None:
            try:
                self._context.addJobTag(tag)
                futures[worker].set_result(job(worker))
            except BaseException as error:
                futures[worker].set_exception(error)

        # These threads inherit the caller's job group and tags, so the caller can cancel the fit.
        threads = [InheritableThread(target=run_job, args=(worker,), name=tag) for worker in range(self._size)]
        for thread in threads:
            thread.start()
        try:
            supervise(futures)
        except BaseException:
            for thread in threads:
                while thread.is_alive():  # The thread may start another job right after a cancellation.
                    self._context.cancelJobsWithTag(tag)
                    thread.join(0.1)
            raise
        for thread in threads:
            thread.join()
        return [future.result() for future in futures]
