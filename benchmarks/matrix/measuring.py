"""Measures each loader in a process of its own, which starts with only torch imported.

Not a fork: the pages that it copied from its parent would count as the loader's memory.
"""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import torch
from loaders import Entrant, Epoch
from workloads import Batches

_TIMED_SECONDS = 0.6
_SETTLING_SECONDS = 0.1  # for batches that are built ahead
_SAMPLING_SECONDS = 0.05
# Mapped libraries are left out, since their share depends on what else is running.
_OWN_MEMORY = re.compile(r"^Pss_(?:Anon|Shmem): +(\d+) kB", re.M)


def _family(pid: int | None = None) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


class LoaderProcess:
    """It stays idle between calls, so that several can take turns."""

    def __init__(self) -> None:
        self._pipe, childs_pipe = multiprocessing.Pipe()
        descriptor = childs_pipe.fileno()
        self._child = subprocess.Popen(
            [sys.executable, __file__, str(descriptor)], pass_fds=[descriptor]
        )
        childs_pipe.close()

    def wait_until_idle(self) -> None:
        self._pipe.recv()

    def start(self, entrant: Entrant, batches: Batches, task_name: str) -> dict[str, Any]:
        """The first epoch gives memory and start-up. Later ones choose the fastest setting."""
        idle_bytes = peak_bytes = self._memory_bytes()
        self._pipe.send((entrant, batches, task_name))
        first_batch_seconds = self._pipe.recv()
        while not self._pipe.poll(_SAMPLING_SECONDS):
            peak_bytes = max(peak_bytes, self._memory_bytes())
        shapes = self._pipe.recv()
        peak_bytes = max(peak_bytes, self._memory_bytes())
        setting, run = self._go_on()
        return {
            "first_batch_seconds": first_batch_seconds,
            "peak_bytes": peak_bytes - idle_bytes,
            "shapes": shapes,
            "setting": setting,
            "runs": [run],
        }

    def run(self) -> dict[str, float]:
        return self._go_on()

    def close(self) -> None:
        for process in _family(self._child.pid):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._child.wait()

    def _go_on(self) -> Any:
        self._pipe.send("go")
        answer = self._pipe.recv()
        time.sleep(_SETTLING_SECONDS)
        return answer

    def _memory_bytes(self) -> int:
        total = 0
        for process in _family(self._child.pid):
            with contextlib.suppress(OSError):
                summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total += 1024 * sum(map(int, _OWN_MEMORY.findall(summary)))
        return total


def _time_epochs(epoch: Epoch, runs_ahead: bool) -> dict[str, float]:
    """A loader that builds batches ahead of an epoch's start would get them for free after a
    pause, so one that does is first given an untimed epoch."""
    family = _family()

    def counters() -> dict[str, float]:
        return {
            "cpu_seconds": sum(sum(process.cpu_times()[:2]) for process in family),
            "read_bytes": sum(process.io_counters().read_chars for process in family),
            "epoch_seconds": time.perf_counter(),
        }

    for _ in epoch() if runs_ahead else []:
        pass
    epochs, before = 0, counters()
    while time.perf_counter() - before["epoch_seconds"] < _TIMED_SECONDS:
        epochs += 1
        for _ in epoch():
            pass
    return {key: (value - before[key]) / epochs for key, value in counters().items()}


def _serve(pipe: Connection) -> None:
    pipe.send("idle")
    entrant, batches, task_name = pipe.recv()
    start = time.perf_counter()
    from fastio.bench.baseline import choose_task

    task, shapes = choose_task(task_name), []
    epoch = entrant.make(batches, task, **entrant.settings[0])
    for batch in epoch():
        if not shapes:
            pipe.send(time.perf_counter() - start)
        shapes.append(list(batch["mel"].shape))
    del batch
    pipe.send(shapes)
    pipe.recv()

    trials = [(_time_epochs(epoch, entrant.runs_ahead), entrant.settings[0], epoch)]
    for setting in entrant.settings[1:]:
        epoch = entrant.make(batches, task, **setting)
        for _ in epoch():
            pass
        trials.append((_time_epochs(epoch, entrant.runs_ahead), setting, epoch))
    run, setting, epoch = min(trials, key=lambda trial: trial[0]["epoch_seconds"])
    pipe.send((setting, run))
    while pipe.recv():
        pipe.send(_time_epochs(epoch, entrant.runs_ahead))


if __name__ == "__main__":
    # libmpg123 complains after every seek. Python's own errors still get through.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    _serve(Connection(int(sys.argv[1])))
