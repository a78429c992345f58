"""Worker threads that leave a core to the training loop for as long as they keep up."""

import ctypes
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import torch

from fastio._util.threads import DaemonExecutor, run_into

T = TypeVar("T")


class ThreadPool:
    """Starts tasks in the order given. One thread may be a reserve, which works only in a hurry."""

    def __init__(self, threads: int, *, has_reserve: bool, is_urgent: bool = False) -> None:
        """`is_urgent` is for short tasks that the training loop is waiting for."""
        self._regulars = _ThreadGroup(threads - has_reserve, is_urgent)
        self._reserve = _ThreadGroup(1) if has_reserve else None
        self._tasks: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._is_hurried = True

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.append((future, task))
        self._regulars.wake(self._work)
        self._wake_reserve_if_needed()
        return future

    def set_hurry(self, is_hurried: bool) -> None:
        self._is_hurried = is_hurried
        self._wake_reserve_if_needed()

    def shut_down(self, *, wait: bool) -> None:
        """Cancels the tasks that have not started."""
        with suppress(IndexError):
            while True:
                self._tasks.pop()[0].cancel()
        for group in filter(None, [self._regulars, self._reserve]):
            group.executor.shutdown(wait=wait, cancel_futures=True)

    def _wake_reserve_if_needed(self) -> None:
        if self._is_hurried and self._reserve and self._tasks:
            self._reserve.wake(self._help)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _help(self) -> None:
        while self._is_hurried and self._run_next():
            pass

    def _run_next(self) -> bool:
        if self._regulars.executor.is_shut_down:  # The interpreter is exiting.
            return False
        try:
            entry = self._tasks.popleft()
        except IndexError:
            return False
        if entry[0].set_running_or_notify_cancel():
            run_into(*entry)
        del entry  # A task's traceback keeps this frame.
        return True


class _ThreadGroup:
    """Threads that each run one loop over the tasks whenever they are woken."""

    def __init__(self, threads: int, is_urgent: bool = False) -> None:
        self.executor = DaemonExecutor(threads, "fastio", partial(_prepare_thread, is_urgent))
        self._calls: deque[Future[None]] = deque(maxlen=threads)

    def wake(self, loop: Callable[[], None]) -> None:
        # A loop can outlast many calls, so they would pile up. One waiting per thread is enough.
        calls = self._calls
        if len(calls) != calls.maxlen or calls[0].running() or calls[0].done():
            calls.append(self.executor.submit(loop))


def _prepare_thread(is_urgent: bool) -> None:
    """Both settings apply to the calling thread alone."""
    # Otherwise a worker that is handed a batch may take the training loop's core to build it.
    with suppress(AttributeError, OSError):
        if not is_urgent:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Otherwise a torch operation in `transform` would start an OpenMP team for each worker.
    torch.get_num_threads()  # torch applies its own count at a thread's first call.
    for set_thread_count in _thread_count_setters():
        set_thread_count(1)


@cache
def _thread_count_setters() -> list[Callable[[int], Any]]:
    """Those of the libraries that torch links. `torch.set_num_threads` would affect all threads."""
    library = ctypes.CDLL(torch._C.__file__)
    names = ("omp_set_num_threads", "MKL_Set_Num_Threads_Local")
    return [getattr(library, name) for name in names if hasattr(library, name)]
