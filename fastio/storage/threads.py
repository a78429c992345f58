"""Runs requests side by side, on threads that never hold up the program's exit."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from fastio._util.threads import DaemonExecutor

T = TypeVar("T")
Item = TypeVar("Item")


def map_on_threads(
    function: Callable[[Item], T], items: Iterable[Item], threads: int
) -> Iterator[T]:
    """Results in order, of which only a few are made ahead of the caller."""
    executor = DaemonExecutor(threads, "fastio-requests")
    futures = (executor.submit(function, item) for item in items)
    try:
        pending = deque(islice(futures, 2 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(futures, 1))
            yield result
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
