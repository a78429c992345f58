"""Measures one loader in a new process that has imported only torch.

Not a fork: the pages that it copied from its parent would count as the loader's memory.
"""

import contextlib
import multiprocessing
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
from loaders import Batches, Entrant, Epoch

_WARM_UP_BATCHES = 24
_TIMED_SECONDS = 1.5
_SETTLING_SECONDS = 0.2
_SAMPLING_SECONDS = 0.05


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in [psutil.Process(), *_descendants()])


def _pss_bytes() -> int:
    total = 0
    for process in [psutil.Process(), *_descendants()]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@contextlib.contextmanager
def _in_new_process(work: Callable[..., None], *arguments: Any) -> Iterator[Connection]:
    """Runs `work(pipe, *arguments)` there."""
    pipe, childs_pipe = multiprocessing.Pipe()
    descriptor = childs_pipe.fileno()
    child = subprocess.Popen([sys.executable, __file__, str(descriptor)], pass_fds=[descriptor])
    childs_pipe.close()
    try:
        pipe.send((work.__name__, arguments))
        yield pipe
    finally:
        for process in _descendants():
            with contextlib.suppress(psutil.Error):
                process.kill()
        child.wait()


def _make(entrant: Entrant, setting: dict, batches: Batches, task_name: str) -> Epoch:
    from fastio.bench.baseline import choose_task

    return entrant.make(batches, choose_task(task_name), **setting)


def _time_epochs(epoch: Epoch, shortest_seconds: float) -> dict[str, float]:
    """Only DALI runs ahead of an epoch's start, and it runs as far beyond its end."""
    epochs, cpu_start, start = 0, _cpu_seconds(), time.perf_counter()
    while (seconds := time.perf_counter() - start) < shortest_seconds:
        epochs += 1
        for _ in epoch():
            pass
    return {"epoch_seconds": seconds / epochs, "cpu_seconds": (_cpu_seconds() - cpu_start) / epochs}


def _send_best_setting(pipe: Connection, entrant: Entrant, batches: Batches, task: str) -> None:
    def epoch_seconds(setting: dict) -> float:
        epoch = _make(entrant, setting, batches[:_WARM_UP_BATCHES], task)
        for _ in epoch():
            pass
        return _time_epochs(epoch, 0.5)["epoch_seconds"]

    pipe.send(min(entrant.settings, key=epoch_seconds))


def best_setting(entrant: Entrant, batches: Batches, task_name: str) -> dict:
    if len(entrant.settings) == 1:
        return entrant.settings[0]
    with _in_new_process(_send_best_setting, entrant, batches, task_name) as pipe:
        return pipe.recv()


def _send_measures(
    pipe: Connection, entrant: Entrant, setting: dict, batches: Batches, task_name: str
) -> None:
    pipe.send("idle")
    pipe.recv()
    start = time.perf_counter()
    epoch = _make(entrant, setting, batches, task_name)
    shapes = []
    for batch in islice(epoch(), _WARM_UP_BATCHES):
        if not shapes:
            pipe.send(time.perf_counter() - start)
        shapes.append(list(batch["mel"].shape))
    pipe.send(shapes)
    pipe.recv()
    del batch
    time.sleep(_SETTLING_SECONDS)
    pipe.send(_time_epochs(epoch, _TIMED_SECONDS))


def measure(entrant: Entrant, setting: dict, batches: Batches, task_name: str) -> dict[str, Any]:
    """Memory and start-up come from the first batches, and speed from later, undisturbed epochs."""
    with _in_new_process(_send_measures, entrant, setting, batches, task_name) as pipe:
        pipe.recv()
        idle_bytes = _pss_bytes()
        pipe.send("start")
        results = {"first_batch_seconds": pipe.recv()}
        peak_bytes = _pss_bytes()
        while not pipe.poll(_SAMPLING_SECONDS):
            peak_bytes = max(peak_bytes, _pss_bytes())
        results["shapes"] = pipe.recv()
        results["peak_bytes"] = max(peak_bytes, _pss_bytes()) - idle_bytes
        pipe.send("go")
        return {**results, **pipe.recv()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    parent = Connection(int(sys.argv[1]))
    name, arguments = parent.recv()
    globals()[name](parent, *arguments)
