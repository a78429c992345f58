"""Memory and CPU time, from Linux's /proc and /sys. Elsewhere they are unknown."""

import multiprocessing
import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastio._util.system import memory_limits

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class ProcFile:
    """Numbers that are read in every step, where opening the file would cost the most."""

    def __init__(self, path: str) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def number(self, position: int) -> int:
        """0 if it is unknown."""
        if self._descriptor is None:
            return 0
        try:
            return int(os.pread(self._descriptor, 128, 0).split()[position])
        except OSError:  # The thread that it describes has ended.
            return 0


class OwnUsage:
    """This process's memory, and the time that the calling thread has wanted a CPU."""

    def __init__(self, *, all_threads: bool) -> None:
        self._memory = ProcFile("/proc/self/statm")
        self._scheduling = ProcFile("/proc/thread-self/schedstat")
        self._cpu_seconds = time.process_time if all_threads else time.thread_time

    def resident_bytes(self) -> int:
        return self._memory.number(1) * _PAGE_BYTES

    def busy_seconds(self) -> float:
        # Time in the run queue counts, or work on a crowded machine would look like waiting.
        return self._cpu_seconds() + self._scheduling.number(1) * 1e-9


class WorkerUsage:
    """How much of the time a loader's processes or threads were on a CPU or queued for one."""

    def __init__(self, workers: int, *, are_threads: bool) -> None:
        self._workers, self._are_threads = workers, are_threads
        self._seconds, self._time = self._busy_seconds(), time.perf_counter()

    def share_since_last(self) -> float | None:
        before, elapsed = self._seconds, time.perf_counter() - self._time
        self._seconds, self._time = self._busy_seconds(), time.perf_counter()
        if not self._seconds:
            return None
        busy = sum(seconds - before.get(task, 0) for task, seconds in self._seconds.items())
        return min(busy / (self._workers * elapsed), 1.0)

    def _busy_seconds(self) -> dict[int | None, float]:
        if self._are_threads:  # A Loader's pool names them so.
            tasks = [t.native_id for t in threading.enumerate() if t.name.startswith("fastio_")]
        else:
            tasks = [child.pid for child in multiprocessing.active_children()]
        seconds = {}
        for task in tasks:
            with suppress(OSError), open(f"/proc/{task}/schedstat", "rb", buffering=0) as file:
                if nanoseconds := sum(map(int, file.read(128).split()[:2])):
                    seconds[task] = nanoseconds * 1e-9
        return seconds


class Memory(NamedTuple):
    used_bytes: int
    """Without the page cache, which the kernel gives back when it must."""
    limit_bytes: int


def host_memory() -> Memory | None:
    """Of the machine or of a control group around this process, whichever has the least left."""
    found = []
    with suppress(OSError, KeyError):
        kilobytes = _named_numbers(Path("/proc/meminfo"))
        total = kilobytes["MemTotal:"]
        found.append(Memory((total - kilobytes["MemAvailable:"]) << 10, total << 10))
    for folder, limit_bytes in _limited_groups():
        with suppress(OSError):
            sizes = _named_numbers(folder / "memory.stat")
            names = ("anon", "shmem") if "anon" in sizes else ("total_rss", "total_shmem")
            found.append(Memory(sum(sizes.get(name, 0) for name in names), limit_bytes))
    return min(found, key=lambda each: each.limit_bytes - each.used_bytes, default=None)


def peak_resident_bytes() -> int | None:
    with suppress(OSError, KeyError):
        return _named_numbers(Path("/proc/self/status"))["VmHWM:"] << 10
    return None


def reset_peak_resident_bytes() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


@cache
def _limited_groups() -> list[tuple[Path, int]]:
    return list(memory_limits())


def _named_numbers(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
