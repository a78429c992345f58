"""Turns the moments of a training loop into lines of the log."""

import hashlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from fastio._util.system import usable_cores
from fastio.batching.ranks import local_world_size, resolve_ranks
from fastio.diagnose.host import OwnUsage, WorkerUsage, host_memory
from fastio.diagnose.log import LogWriter, check_writable, path_of_rank
from fastio.diagnose.recording import gpu
from fastio.diagnose.recording.batches import Padded, count_rows, find_padded, first_id
from fastio.diagnose.recording.loaders import StatsReader, describe_loader
from fastio.diagnose.recording.scalars import Scalars

Sizes = Callable[[Any], tuple[float, float]]
_Step = tuple[dict[str, Any], Padded | None]

_SAMPLE_SECONDS = 0.1
_FLUSH_SECONDS = 1.0
_FLUSH_STEPS = 1000
_PARTS_SECONDS = 60.0
_NOTABLE_WAIT_SECONDS = 0.05

# A loop may make a new monitor for every epoch, so runs and passes are numbered by the process.
_PROCESS_SALT = os.urandom(8)
_pass_numbers = itertools.count()


@dataclass(frozen=True, kw_only=True)
class Options:
    log: Path
    scalars: Scalars | None = None
    sizes: Sizes | None = None
    memory_limit_bytes: int | None = None
    reset_peak_memory: bool = False


def run_id(description: dict[str, Any]) -> str:
    # Under a budget, a stock DataLoader's number of steps may change with the epoch.
    settings = {**description, "epoch_steps": None, "process": os.getpid()}
    return hashlib.blake2b(repr(settings).encode(), digest_size=4, salt=_PROCESS_SALT).hexdigest()


class EpochRecorder:
    """One pass over a loader. It is made as the pass begins, and records nothing before a batch.

    `batch_arrived` and `step_done` alternate. The time that these take counts as neither waiting
    nor the step.
    """

    def __init__(self, loader: Any, options: Options) -> None:
        self._options = options
        self._loader = described = describe_loader(loader)
        self._names = {"run": run_id(described), "pass": next(_pass_numbers)}
        self._stats = StatsReader(loader) if described["is_fastio"] else None
        # Other kinds of loader may do their work on threads of their own.
        self._usage = OwnUsage(all_threads=not described["is_dataloader"])
        workers = min(described["workers"] or 0, described["epoch_steps"] or 1 << 30)
        are_threads = described["uses_threads"]
        self._workers = WorkerUsage(workers, are_threads=are_threads) if workers else None
        self._device = getattr(loader, "device", None)
        self._writer: LogWriter | None = None
        self._timeline: gpu.Timeline[_Step] | None = None
        self._gauges: gpu.Gauges | None = None
        self._step: _Step | None = None
        self._unflushed_steps = 0
        self._parts_logged = -_PARTS_SECONDS
        self._started = time.time()
        self._sampled = self._flushed = self._arrived = perf_counter()
        self._waited = self._waited_busy = self._untimed_by_gpu = 0.0
        self._is_wait_known = True
        self._watch_gpu()
        self._asked_busy, self._asked = self._usage.busy_seconds(), perf_counter()

    def pause(self) -> None:
        """What follows, up to `resume`, is not a wait for data."""
        self._waited += perf_counter() - self._asked
        self._waited_busy += self._usage.busy_seconds() - self._asked_busy
        self._untimed_by_gpu = self._waited

    def resume(self) -> None:
        if self._timeline:
            self._timeline.batch_asked()
        self._asked_busy, self._asked = self._usage.busy_seconds(), perf_counter()

    def forget_wait(self) -> None:
        """The present wait holds other work, whose length is not known."""
        self._is_wait_known = False

    def batch_arrived(self, batch: Any) -> None:
        waited = self._waited + perf_counter() - self._asked
        step: dict[str, Any] = {"type": "step", **self._names}
        if self._is_wait_known:
            step["wait_seconds"] = round(waited, 6)
            busy = self._waited_busy + self._usage.busy_seconds() - self._asked_busy
            step["busy"] = round(min(busy / max(waited, 1e-9), 1.0), 2)
        if self._untimed_by_gpu and self._timeline:
            step["gpu_wait_seconds"] = self._untimed_by_gpu
        self._waited = self._waited_busy = self._untimed_by_gpu = 0.0
        self._is_wait_known = True
        if waited > _NOTABLE_WAIT_SECONDS and (name := first_id(batch)):
            step["first_id"] = name
        self._step = step, self._measure(batch, step)
        if self._writer is None:
            self._open_log()
        if self._timeline:
            self._timeline.batch_arrived()
        self._arrived = perf_counter()

    def step_done(self) -> None:
        now = perf_counter()
        if self._step is not None:
            self._step[0]["step_seconds"] = round(now - self._arrived, 6)
            self._finish_step(now)
        self._asked_busy, self._asked = self._usage.busy_seconds(), perf_counter()

    def end(self, *, is_exhausted: bool) -> None:
        """`is_exhausted` says that the wait since the last step went in ending the loader."""
        if self._writer is None:
            return
        now = perf_counter()
        closing_seconds = now - self._asked if is_exhausted else 0.0
        if self._step is not None:  # The loop was left in this step, at a moment not known.
            self._finish_step(now)
        self._write_finished(wait=True)
        times = {"ended": time.time(), "closing_seconds": round(closing_seconds, 6)}
        self._log_parts()
        self._writer.add({"type": "epoch", **self._names, **times})
        self.flush()
        self._writer = None
        if self._options.scalars:
            self._options.scalars.send()

    def flush(self) -> None:
        if self._writer:
            if perf_counter() - self._parts_logged >= _PARTS_SECONDS:
                self._log_parts()
            self._writer.flush()
        self._unflushed_steps, self._flushed = 0, perf_counter()

    def _log_parts(self) -> None:
        if self._writer and self._stats and self._stats.parts:
            self._writer.add({"type": "mix", **self._names, "parts": self._stats.parts})
            self._parts_logged = perf_counter()

    def _open_log(self) -> None:
        rank, world_size = resolve_ranks()
        path = path_of_rank(self._options.log, rank)
        if rank:
            check_writable(path)
        self._writer = LogWriter(path)
        place = {"rank": rank, "world_size": world_size, "cores": usable_cores()}
        place["local_ranks"] = local_world_size()
        # Every pass repeats it, so that a log that was moved aside starts whole again.
        self._writer.open_run({**self._names, "started": self._started, **place, **self._loader})
        self._sampled = self._flushed = -_FLUSH_SECONDS

    def _watch_gpu(self) -> None:
        with gpu.made_current(self._device):
            if cuda := gpu.active_cuda():
                self._timeline = gpu.Timeline(cuda, self._device)
                self._gauges = gpu.Gauges(cuda, reset_peak=self._options.reset_peak_memory)

    def _measure(self, batch: Any, step: dict[str, Any]) -> Padded | None:
        if self._stats:
            self._stats.add_changes(step)
        if "rows" not in step and (rows := count_rows(batch)):
            step["rows"] = rows
        if self._options.sizes:
            step["size"], step["padded_size"] = map(float, self._options.sizes(batch))
        return None if "size" in step else find_padded(batch)

    def _finish_step(self, now: float) -> None:
        assert self._step is not None
        step, self._step = self._step, None
        is_flush_due = now - self._flushed >= _FLUSH_SECONDS
        if self._timeline:
            self._timeline.step_done(step)
        self._read_gauges(step[0], now, with_slow_ones=is_flush_due)
        if self._timeline:
            self._write_finished(wait=False)
        else:
            self._write(*step)
            self._watch_gpu()
        if is_flush_due or self._unflushed_steps >= _FLUSH_STEPS:
            self.flush()

    def _read_gauges(self, step: dict[str, Any], now: float, *, with_slow_ones: bool) -> None:
        if resident_bytes := self._usage.resident_bytes():
            step["resident_bytes"] = resident_bytes
        is_due = with_slow_ones or now - self._sampled >= _SAMPLE_SECONDS
        if self._gauges and (is_due or self._options.reset_peak_memory):
            with gpu.made_current(self._device):
                step |= self._gauges.allocator()
        if is_due:
            self._sampled = now
            if self._workers and (share := self._workers.share_since_last()) is not None:
                step["workers_busy"] = round(share, 2)
        if limit_bytes := self._options.memory_limit_bytes:
            step["host_used_bytes"], step["host_limit_bytes"] = resident_bytes, limit_bytes
        elif with_slow_ones and (memory := host_memory()):
            step["host_used_bytes"], step["host_limit_bytes"] = memory
        if with_slow_ones and self._gauges:
            with gpu.made_current(self._device):
                step |= self._gauges.device()

    def _write_finished(self, *, wait: bool) -> None:
        if self._timeline is None:
            return
        for (step, padded), idle_seconds, work_seconds in self._timeline.finished(wait=wait):
            if "wait_seconds" in step:
                step["gpu_wait_seconds"] = round(step.get("gpu_wait_seconds", 0) + idle_seconds, 6)
            else:
                step.pop("gpu_wait_seconds", None)
            if "step_seconds" in step:
                step["gpu_step_seconds"] = round(work_seconds, 6)
            self._write(step, padded)

    def _write(self, step: dict[str, Any], padded: Padded | None) -> None:
        assert self._writer is not None
        if padded and (sizes := padded.sizes()):
            step["size"], step["padded_size"] = sizes
        self._writer.add(step)
        self._unflushed_steps += 1
        if self._options.scalars:
            self._options.scalars.add(step)
