"""A parallel map for Python code that holds the GIL."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_function: Callable[[Any], Any]


def forked_map(
    function: Callable[[Item], T], items: Sequence[Item], processes: int
) -> Generator[T, None, None]:
    """`map` in forked processes, which inherit `function`, so that it need not be picklable.

    Raises `BrokenProcessPool` if one of them dies.
    """
    processes = min(processes, len(items))
    if processes < 2 or multiprocessing.current_process().daemon:  # A daemon may have no children.
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (function,))
    try:
        yield from pool.map(_call, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, without a traceback.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for threads that the fork did not copy.


def _call(item: Any) -> Any:
    return _function(item)
