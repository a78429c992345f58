"""Builds batches ahead on threads, in order, within bounds, and on into the next epoch."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from sys import is_finalizing as _is_exiting
from typing import Any, NamedTuple

from fastio._util.system import usable_cores
from fastio.batching import BucketSampler
from fastio.batching.epoch import EpochPlan
from fastio.dataset.build import BatchBuilder
from fastio.loader.result import BatchTimeoutError, Result
from fastio.loader.thread_pool import ThreadPool

_END = object()


class PrefetchSettings(NamedTuple):
    build: Callable[[Any], Result]
    build_early: Callable[[Any], Result | Callable[[], Result]] | None
    """Does what may be done before a request's epoch begins, and gives the rest as a function."""
    speech: BatchBuilder | None
    threads: int
    max_batches: int
    max_bytes: int
    held_bytes: Callable[[], int]
    """What batches that have left the queue still take of `max_bytes`."""
    timeout_seconds: float | None


class _Queue:
    """Threads, and the batches that they owe, in order. Only the consumer's thread touches it."""

    def __init__(self, settings: PrefetchSettings) -> None:
        self.settings = settings
        self._cores = usable_cores()
        # Fewer threads leave a core free anyway, and more are there to wait for storage.
        self.pool = ThreadPool(settings.threads, has_reserve=1 < settings.threads == self._cores)
        # For batches begun early, as the pool may be busy. A single worker must stay the only one.
        self._finisher = self.pool
        if settings.threads > 1:
            self._finisher = ThreadPool(settings.threads, has_reserve=False, is_urgent=True)
        self.process = os.getpid()
        self.pending: deque[Future[Any]] = deque()
        self._reads_ahead = bool(settings.speech and settings.speech.reads_ahead)
        self.next_plan: Future[EpochPlan] | None = None
        self._largest_bytes: int | None = None

    def has_room(self) -> bool:
        if self._largest_bytes is None:
            affordable = self._cores  # until the first batch tells their size
        else:
            free_bytes = self.settings.max_bytes - self.settings.held_bytes()
            affordable = free_bytes // max(self._largest_bytes, 1)
        return len(self.pending) < max(min(affordable, self.settings.max_batches), 1)

    def submit(self, request: Any) -> None:
        if self._reads_ahead and self.settings.speech:
            self.settings.speech.prefetch_files(request)
        self.pending.append(self.pool.submit(partial(self.settings.build, request)))

    def submit_early(self, step: int) -> None:
        # The plan was queued first, so a thread that waits for it cannot starve it.
        build_early, plan = self.settings.build_early, self.next_plan
        assert plan is not None and build_early is not None
        self.pending.append(self.pool.submit(lambda: build_early(plan.result()[step])))

    def begin_epoch(self, plan: EpochPlan) -> None:
        """Has the batches that were begun early finished, in order."""
        early, self.pending, self.next_plan = self.pending, deque(), None
        for future in reversed(early):
            future.cancel()  # If it has not started. No thread may wait for work behind it.
        for step, future in enumerate(early):
            if future.cancelled() or (future.done() and future.exception()):
                self.submit(plan[step])
            elif future.done() and isinstance(future.result(), Result):
                self.pending.append(future)
            else:
                pool = self._finisher if future.done() else self.pool
                self.pending.append(pool.submit(partial(_finish, future)))

    def take(self) -> Result | None:
        """None if the first batch is not ready in time."""
        first, timeout = self.pending[0], self.settings.timeout_seconds
        middle = self.pending[len(self.pending) // 2]
        self.pool.set_hurry(not (first.done() and middle.done()))
        if not (first.done() or futures.wait([first], timeout).done):
            return None
        self.pending.popleft()  # Only now, since Ctrl-C may end the wait.
        if error := first.exception():
            return Result(error=error)
        result: Result = first.result()
        size_bytes = result.facts.size_bytes if result.facts else 0
        self._largest_bytes = max(self._largest_bytes or 0, size_bytes)
        return result

    def close(self, *, wait: bool = False) -> None:
        self.pending.clear()
        if _is_exiting is None or _is_exiting():  # The threads have ended, and modules are None.
            return
        if self.process == os.getpid():  # A forked child has the objects but not the threads.
            for pool in (self.pool, self._finisher):
                pool.shut_down(wait=wait)


def _finish(early: Future[Result | Callable[[], Result]]) -> Result:
    begun = early.result()
    return begun if isinstance(begun, Result) else begun()


class Threads:
    """Each pass has its own threads. One that ends whole leaves them, at work, to the next."""

    def __init__(self, settings: PrefetchSettings) -> None:
        self._settings = settings
        self._parked: _Queue | None = None
        self._running: set[_Queue] = set()

    def __del__(self) -> None:
        self.close(wait=False)

    def close(self, *, wait: bool = True) -> None:
        parked, self._parked = self._parked, None
        for queue in [*self._running, *filter(None, [parked])]:
            queue.close(wait=wait)
        self._running.clear()
        if wait and self._settings.speech:
            self._settings.speech.release_buffers()

    def results(self, requests: Iterable[Any], planner: BucketSampler | None) -> Iterator[Result]:
        # A caller's sampler cannot be asked for its next epoch without changing it.
        plan = requests if isinstance(requests, EpochPlan) and self._settings.build_early else None
        queue = self._parked_at(plan) or _Queue(self._settings)
        owed = submitted = len(queue.pending)
        todo = iter(requests if plan is None else plan.rest_after(submitted))
        next_epoch_steps = len(planner) if planner is not None and plan is not None else 0

        def top_up() -> None:
            nonlocal owed, submitted
            while queue.has_room():
                # Planning millions of rows takes seconds, so it starts well before it is needed.
                if planner and plan and queue.next_plan is None and 2 * submitted >= len(plan):
                    queue.next_plan = queue.pool.submit(partial(planner.plan, plan.epoch + 1))
                if (request := next(todo, _END)) is not _END:
                    queue.submit(request)
                    owed, submitted = owed + 1, submitted + 1
                elif queue.next_plan and len(queue.pending) - owed < next_epoch_steps:
                    queue.submit_early(len(queue.pending) - owed)
                else:
                    return

        self._running.add(queue)
        is_parked = False
        try:
            top_up()
            while owed:
                try:
                    result = queue.take()
                    owed -= result is not None
                except KeyboardInterrupt as interrupt:
                    result = Result(error=interrupt)
                top_up()
                if not owed and queue.next_plan:
                    # Before the last batch is handed over, as trainers do not ask for another.
                    self._parked_at(None)
                    self._running.remove(queue)
                    self._parked, is_parked = queue, True
                yield result or Result(error=BatchTimeoutError(self._settings.timeout_seconds))
                if owed:
                    self._require_usable(queue)
        finally:
            if not is_parked:
                self._running.discard(queue)
                queue.close()

    def _parked_at(self, plan: EpochPlan | None) -> _Queue | None:
        """The threads that have begun on this plan. Any others are stopped."""
        queue, self._parked = self._parked, None
        if queue and queue.process == os.getpid() and queue.next_plan:
            if plan is not None and queue.next_plan.result().key == plan.key:
                queue.begin_epoch(plan)
                return queue
            queue.close()
        return None

    def _require_usable(self, queue: _Queue) -> None:
        if queue.process != os.getpid():
            raise RuntimeError("a Loader's iterator cannot cross a fork; iterate the Loader anew")
        if queue not in self._running:
            raise RuntimeError("the Loader was closed while it was being iterated")
