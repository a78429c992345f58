"""Worker threads that leave a core to the training loop for as long as they keep up."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def _never_preempt() -> None:
    """Otherwise a worker that is handed a batch may take the training loop's core to build it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # This thread alone.


class _Team:
    """Threads that each run one loop over the tasks whenever they are called."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads, "fastio", _never_preempt)
        self._calls: deque[Future[None]] = deque(maxlen=threads)

    def call(self, loop: Callable[[], None]) -> None:
        # A loop can outlast many calls, so they would pile up. One waiting per thread is enough.
        calls = self._calls
        if len(calls) != calls.maxlen or calls[0].running() or calls[0].done():
            calls.append(self.executor.submit(loop))


class ThreadPool:
    """Starts tasks in the order given. One thread may be a reserve, which works only in a hurry."""

    def __init__(self, threads: int, *, has_reserve: bool) -> None:
        self._regulars = _Team(threads - has_reserve)
        self._reserve = _Team(1) if has_reserve else None
        self._tasks: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._is_hurried = True

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.append((future, task))
        self._regulars.call(self._work)
        self._call_reserve_if_needed()
        return future

    def set_hurry(self, is_hurried: bool) -> None:
        self._is_hurried = is_hurried
        self._call_reserve_if_needed()

    def shut_down(self, *, wait: bool) -> None:
        """Tasks that have not started are cancelled."""
        with suppress(IndexError):
            while True:
                self._tasks.pop()[0].cancel()
        for team in filter(None, [self._regulars, self._reserve]):
            team.executor.shutdown(wait=wait, cancel_futures=True)

    def _call_reserve_if_needed(self) -> None:
        if self._is_hurried and self._reserve and self._tasks:
            self._reserve.call(self._help)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _help(self) -> None:
        while self._is_hurried and self._run_next():
            pass

    def _run_next(self) -> bool:
        try:
            future, task = self._tasks.popleft()
        except IndexError:
            return False
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
            del future  # A cycle through the traceback would keep the task's objects alive.
        return True
