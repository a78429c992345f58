"""Builds batches ahead on threads, in order, within bounds, and on into the next epoch."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from sys import is_finalizing as _is_exiting
from typing import Any, NamedTuple

from fastio._util.system import usable_cores
from fastio.batching import BucketSampler
from fastio.batching.epoch import EpochPlan
from fastio.loader.changes import SettingsWatch
from fastio.loader.delivery import BatchTimeoutError, Built, Failed, raising
from fastio.loader.thread_pool import ThreadPool

_END = object()


class PrefetchSettings(NamedTuple):
    build: Callable[[Any], Built]
    threads: int
    max_batches: int
    max_bytes: int
    held_bytes: Callable[[], int]
    """What batches that have left the queue still take of `max_bytes`."""
    timeout_seconds: float | None
    watch: SettingsWatch | None
    """None if the next epoch must not be read early."""
    announce: Callable[[Any], None] | None


class _Queue:
    """Threads, and the batches that they owe, in order. Only the consumer's thread touches it."""

    def __init__(self, settings: PrefetchSettings) -> None:
        self.settings = settings
        self._cores = usable_cores()
        # Fewer threads leave a core free anyway, and more are there to wait for storage.
        self.pool = ThreadPool(settings.threads, has_reserve=1 < settings.threads == self._cores)
        self.process = os.getpid()
        self.pending: deque[Future[Built]] = deque()
        self.next_plan: Future[EpochPlan] | None = None
        self._largest_bytes: int | None = None

    def has_room(self) -> bool:
        if self._largest_bytes is None:
            affordable = self._cores  # until the first batch tells their size
        else:
            free_bytes = self.settings.max_bytes - self.settings.held_bytes()
            affordable = free_bytes // max(self._largest_bytes, 1)
        return len(self.pending) < max(min(affordable, self.settings.max_batches), 1)

    def submit(self, indices: Any) -> None:
        if self.settings.announce:
            self.settings.announce(indices)
        self.pending.append(self.pool.submit(partial(self.settings.build, indices)))

    def submit_from_next_plan(self, step: int) -> None:
        # The plan was queued first, so a thread that waits for it cannot starve it.
        build, watch, plan = self.settings.build, self.settings.watch, self.next_plan
        assert plan is not None and watch is not None

        def build_early() -> Built:
            indices = plan.result()[step]
            watch.check()
            built = build(indices)
            watch.check()
            return built

        self.pending.append(self.pool.submit(build_early))

    def take(self) -> Built | Failed:
        first, timeout = self.pending[0], self.settings.timeout_seconds
        middle = self.pending[len(self.pending) // 2]
        self.pool.set_hurry(not (first.done() and middle.done()))
        if not (first.done() or futures.wait([first], timeout).done):
            return Failed(BatchTimeoutError(timeout))
        self.pending.popleft()  # Only now, since Ctrl-C may end the wait.
        if error := first.exception():
            return Failed(error)
        built = first.result()
        size_bytes = built.facts.size_bytes if built.facts else 0
        self._largest_bytes = max(self._largest_bytes or 0, size_bytes)
        return built

    def close(self, *, wait: bool = False) -> None:
        self.pending.clear()
        if _is_exiting is None or _is_exiting():  # The threads have ended, and modules are None.
            return
        if self.process == os.getpid():  # A forked child has the objects but not the threads.
            self.pool.shut_down(wait=wait)


class Prefetcher:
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

    def discard_speculation(self) -> None:
        parked, self._parked = self._parked, None
        if parked:
            parked.close()

    def follow(self, index_batches: Iterator[Any]) -> Iterator[Built]:
        """For a caller's sampler, whose next epoch cannot be drawn early without changing it."""
        return raising(self._follow(index_batches))

    def follow_plan(self, plan: EpochPlan, sampler: BucketSampler) -> Iterator[Built]:
        return raising(self._follow_plan(plan, sampler))

    def _follow(self, index_batches: Iterator[Any]) -> Iterator[Built | Failed]:
        queue = _Queue(self._settings)

        def top_up() -> None:
            while queue.has_room() and (indices := next(index_batches, _END)) is not _END:
                queue.submit(indices)

        self._running.add(queue)
        try:
            top_up()
            while queue.pending:
                try:
                    built = queue.take()
                except KeyboardInterrupt as interrupt:
                    built = Failed(interrupt)
                top_up()
                yield built
                self._require_usable(queue)
        finally:
            self._running.discard(queue)
            queue.close()

    def _follow_plan(self, plan: EpochPlan, sampler: BucketSampler) -> Iterator[Built | Failed]:
        queue = self._unpark(plan)
        steps, next_epoch_steps = len(plan), len(sampler) if self._settings.watch else 0

        def top_up(taken: int) -> None:
            while queue.has_room():
                step = taken + len(queue.pending)
                # Planning millions of rows takes seconds, so it starts well before it is needed.
                if next_epoch_steps and queue.next_plan is None and 2 * step >= steps:
                    queue.next_plan = queue.pool.submit(partial(sampler.plan, plan.epoch + 1))
                if step < steps:
                    queue.submit(plan[step])
                elif step < steps + next_epoch_steps:
                    queue.submit_from_next_plan(step - steps)
                else:
                    return

        self._running.add(queue)
        handed_on = False
        try:
            for step in range(steps):
                self._require_usable(queue)
                top_up(step)
                while isinstance(built := queue.take(), Failed) and built.is_timeout:
                    yield built
                    self._require_usable(queue)
                top_up(step + 1)
                if step + 1 == steps and next_epoch_steps:
                    # Before the last batch is handed over, as trainers do not ask for another.
                    self.discard_speculation()
                    self._running.remove(queue)
                    self._parked, handed_on = queue, True
                yield built
        finally:
            if not handed_on:
                self._running.discard(queue)
                queue.close()

    def _unpark(self, plan: EpochPlan) -> _Queue:
        if self._settings.watch and self._settings.watch.begin_epoch():
            self.discard_speculation()
        queue, self._parked = self._parked, None
        if queue and queue.process == os.getpid() and queue.next_plan:
            if queue.next_plan.result().key == plan.key:
                queue.next_plan = None
                return queue
            queue.close()
        return _Queue(self._settings)

    def _require_usable(self, queue: _Queue) -> None:
        if queue.process != os.getpid():
            raise RuntimeError("a Loader's iterator cannot cross a fork; iterate the Loader anew")
        if queue not in self._running:
            raise RuntimeError("the Loader was closed while it was being iterated")
