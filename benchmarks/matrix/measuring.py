"""Measures one loader in a fresh process, forked from one that has imported only torch."""

import contextlib
import multiprocessing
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
def _forked(work: Callable[[Connection], None]) -> Iterator[Connection]:
    torch.set_num_threads(1)
    pipe, childs_pipe = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=work, args=[childs_pipe])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child.start()
    childs_pipe.close()
    try:
        yield pipe
    finally:
        for process in _descendants():
            with contextlib.suppress(psutil.Error):
                process.kill()
        child.join()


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


def best_setting(entrant: Entrant, batches: Batches, task_name: str) -> dict:
    def epoch_seconds(setting: dict) -> float:
        epoch = _make(entrant, setting, batches[:_WARM_UP_BATCHES], task_name)
        for _ in epoch():
            pass
        return _time_epochs(epoch, 0.5)["epoch_seconds"]

    if len(entrant.settings) == 1:
        return entrant.settings[0]
    with _forked(lambda pipe: pipe.send(min(entrant.settings, key=epoch_seconds))) as pipe:
        return pipe.recv()


def measure(entrant: Entrant, setting: dict, batches: Batches, task_name: str) -> dict[str, Any]:
    """Memory and start-up come from the first batches, and speed from later, undisturbed epochs."""

    def work(pipe: Connection) -> None:
        start = time.perf_counter()
        epoch = _make(entrant, setting, batches, task_name)
        shapes = []
        for batch in islice(epoch(), _WARM_UP_BATCHES):
            if not shapes:
                pipe.send(time.perf_counter() - start)
            shapes.append(list(batch["mel"].shape))
        pipe.send(shapes)
        pipe.recv()
        time.sleep(_SETTLING_SECONDS)
        pipe.send(_time_epochs(epoch, 1.0))

    idle_bytes = _pss_bytes()
    with _forked(work) as pipe:
        results = {"first_batch_seconds": pipe.recv()}
        peak_bytes = _pss_bytes()
        while not pipe.poll(_SAMPLING_SECONDS):
            peak_bytes = max(peak_bytes, _pss_bytes())
        results["shapes"] = pipe.recv()
        results["peak_bytes"] = max(peak_bytes, _pss_bytes()) - idle_bytes
        pipe.send("go")
        return {**results, **pipe.recv()}
