"""Threads that wait for storage. Unlike an executor's, they never hold up the program's exit."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_IDLE_SECONDS = 2.0


class Threads:
    """Runs tasks in the order given. Threads start when there is work, and end soon after it."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._tasks.put((future, task))
            self._unfinished += 1
            is_short = self._threads < min(self._unfinished, self._count)
            self._threads += is_short
        if is_short:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        return future

    def map(self, function: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """Results in order, of which only a few are made ahead of the caller."""
        futures = (self.submit(partial(function, item)) for item in items)
        pending = deque(islice(futures, 2 * self._count))
        try:
            while pending:
                result = pending.popleft().result()
                pending.extend(islice(futures, 1))
                yield result
        finally:
            for future in pending:
                future.cancel()

    def _work(self) -> None:
        while True:
            try:
                _run(*self._tasks.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._tasks.empty():
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


def _run(future: Future[T], task: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
