"""The one executor and the one parallel map. Neither hangs on a read from a stalled mount."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_IDLE_SECONDS = 1.0
_BUSY_SHARE = 0.05
_MAX_WAIT_SECONDS = 5.0

late_import = threading.RLock()
"""Held for an import on a worker thread. A child forked halfway through one would wait for ever."""
os.register_at_fork(
    before=late_import.acquire,
    after_in_parent=late_import.release,
    after_in_child=late_import.release,
)


class DaemonExecutor(Executor):
    """A `ThreadPoolExecutor` that gives up on stuck threads, in `shutdown` and at exit.

    Its threads also end when it is dropped.
    """

    def __init__(
        self, threads: int, name: str, initializer: Callable[[], None] | None = None
    ) -> None:
        self._max_threads, self._name = threads, name
        self._workers = _Workers(initializer)
        weakref.finalize(self, self._workers.tasks.put, None).atexit = False

    @property
    def is_shut_down(self) -> bool:
        return self._workers.is_stopped

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        workers = self._workers
        future: Future[T] = Future()
        with workers.lock:
            if workers.is_stopped:
                raise RuntimeError("cannot schedule new futures after shutdown")
            workers.tasks.put((future, partial(fn, *args, **kwargs)))
            count = len(workers.threads)
            if not workers.idle.acquire(blocking=False) and count < self._max_threads:
                name = f"{self._name}_{count}"
                thread = threading.Thread(target=workers.work, name=name, daemon=True)
                thread.start()
                workers.threads.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._workers.stop(cancel=cancel_futures)
        if wait:
            _join(self._workers.threads)


def ordered_map(
    function: Callable[[Item], T], items: Iterable[Item], threads: int, name: str, *, ahead: int = 0
) -> Generator[T, None, None]:
    """`map` on threads called `fastio-NAME`, which see the caller's context variables.

    Items are taken on the caller's thread, at most `ahead` (by default twice the threads) before
    their results are. Leaving the loop cancels those that have not begun, and waits for the rest.
    """
    executor = DaemonExecutor(threads, f"fastio-{name}")
    futures = (executor.submit(copy_context().run, function, item) for item in items)
    try:
        pending = deque(islice(futures, ahead or 2 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(futures, 1))
            yield result
    finally:
        executor.shutdown(cancel_futures=True)


def run_into(future: Future[T], task: Callable[[], T]) -> None:
    """Runs `task` and makes its result or error the future's."""
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)
        del future, task  # A cycle through the traceback would keep the task's objects alive.


class _Workers:
    """What the threads share. They must not hold the executor, or it could never be dropped."""

    def __init__(self, initializer: Callable[[], None] | None) -> None:
        self.tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []
        self.idle = threading.Semaphore(0)
        self.lock = threading.RLock()  # A finalizer may stop the workers in the middle of `submit`.
        self.is_stopped = False
        self._initializer = initializer
        _all_workers.add(self)

    def work(self) -> None:
        if self._initializer:
            self._initializer()
        while (entry := self.tasks.get()) is not None:
            if entry[0].set_running_or_notify_cancel():
                run_into(*entry)
            del entry
            if self.tasks.empty():
                self.idle.release()
        self.tasks.put(None)  # For the next thread.

    def stop(self, *, cancel: bool) -> None:
        with self.lock:
            self.is_stopped = True
        with suppress(Empty):
            while cancel:
                if entry := self.tasks.get_nowait():
                    entry[0].cancel()
        self.tasks.put(None)


def _join(threads: Iterable[threading.Thread]) -> None:
    """Waits for threads that compute, but not for those that only wait themselves."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    for thread in set(threads) - {threading.current_thread()}:
        while thread.is_alive():
            before = time.process_time()
            thread.join(_IDLE_SECONDS)
            is_idle = time.process_time() - before < _BUSY_SHARE * _IDLE_SECONDS
            if thread.is_alive() and (is_idle or time.monotonic() > deadline):
                return


def _stop_all() -> None:
    """Native code that is still running when the interpreter is torn down could crash it."""
    groups = list(_all_workers)
    for workers in groups:
        workers.stop(cancel=True)
    with suppress(KeyboardInterrupt):
        _join(thread for workers in groups for thread in workers.threads)


_all_workers: weakref.WeakSet[_Workers] = weakref.WeakSet()
atexit.register(_stop_all)
os.register_at_fork(after_in_child=_all_workers.clear)
