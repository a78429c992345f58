"""Measures one loader in a fresh process, forked from one that has imported only torch."""

import contextlib
import multiprocessing
import os
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
from loaders import Batches, Entrant

_SHORTEST_TIMING_SECONDS = 1.0
_SAMPLING_SECONDS = 0.05


def _tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in _tree())


def _pss_bytes() -> int:
    total = 0
    for process in _tree():
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def _run(
    entrant: Entrant, setting: dict, batches: Batches, task_name: str, pipe: Connection
) -> None:
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    from fastio.bench.baseline import choose_task

    epoch = entrant.make(batches, choose_task(task_name), **setting)
    first_epoch = iter(epoch())
    shapes = [next(first_epoch)["mel"].shape]
    pipe.send(time.perf_counter() - start)
    shapes += [batch["mel"].shape for batch in first_epoch]
    pipe.send([list(shape) for shape in shapes])

    pipe.recv()
    # Only DALI runs ahead of an epoch's start, and it runs as far beyond its end.
    epochs, start, cpu_start = 0, time.perf_counter(), _cpu_seconds()
    while time.perf_counter() - start < _SHORTEST_TIMING_SECONDS:
        epochs += 1
        for _ in epoch():
            pass
    pipe.send(((time.perf_counter() - start) / epochs, (_cpu_seconds() - cpu_start) / epochs))


def measure(entrant: Entrant, setting: dict, batches: Batches, task_name: str) -> dict[str, Any]:
    """Memory and start-up come from the first epoch, and speed from later, undisturbed ones."""
    torch.set_num_threads(1)
    pipe, childs_pipe = multiprocessing.Pipe()
    idle_bytes = peak_bytes = _pss_bytes()
    arguments = (entrant, setting, batches, task_name, childs_pipe)
    child = multiprocessing.get_context("fork").Process(target=_run, args=arguments)
    child.start()
    childs_pipe.close()
    try:
        first_batch_seconds = pipe.recv()
        while True:
            peak_bytes = max(peak_bytes, _pss_bytes())
            if pipe.poll(_SAMPLING_SECONDS):
                break
        shapes = pipe.recv()
        pipe.send("go")
        epoch_seconds, cpu_seconds = pipe.recv()
    finally:
        for process in _tree():
            if process.pid != os.getpid():
                with contextlib.suppress(psutil.Error):
                    process.kill()
        child.join()
    return {
        "epoch_seconds": epoch_seconds,
        "cpu_seconds": cpu_seconds,
        "first_batch_seconds": first_batch_seconds,
        "peak_bytes": peak_bytes - idle_bytes,
        "shapes": shapes,
    }
