"""Runs steps of a fixed length on a device, and measures how long it idles between them."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from fastio.loader.device.gpu import copy_stream

_WARM_UP_STEPS = 3
_MAX_SECONDS = 12.0
_CALIBRATION_CYCLES = 50_000_000


class Clock:
    """The CPU as a device. Its step sleeps, which leaves the cores to the loader."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def device_name(self) -> str:
        return "CPU"

    def occupy(self, seconds: float) -> None:
        time.sleep(seconds)

    def stall(self, seconds: float, *, copies: bool) -> None:
        """There is no stream, but the workers run ahead while the caller holds a batch."""
        self.occupy(seconds / 10)

    def mark(self) -> Any:
        return time.perf_counter()

    def wait_for(self, mark: Any) -> None:
        """Returns once the device has passed the mark."""

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(second - first)


class CudaClock(Clock):
    """Its step is a kernel that spins. `device` must be the current GPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        for _ in range(3):  # The first rounds load the kernel and raise the clock rate.
            start = self.mark()
            torch.cuda._sleep(_CALIBRATION_CYCLES)
            self.wait_for(end := self.mark())
        self._cycles_per_second = _CALIBRATION_CYCLES / self.seconds_between(start, end)

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def occupy(self, seconds: float) -> None:
        torch.cuda._sleep(round(seconds * self._cycles_per_second))

    def stall(self, seconds: float, *, copies: bool) -> None:
        with torch.cuda.stream(copy_stream(self.device) if copies else None):
            self.occupy(seconds)

    def mark(self) -> Any:
        # A wait for an event that is not `blocking` spins, which would count as the host's time.
        event = torch.cuda.Event(enable_timing=True, blocking=True)
        event.record()
        return event

    def wait_for(self, mark: Any) -> None:
        mark.synchronize()

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(first.elapsed_time(second)) / 1000


def run_steps(
    batches: Iterable[Any],
    clock: Clock,
    steps: int,
    step_seconds: float,
    cpu_seconds: Callable[[], float] = time.process_time,
) -> dict[str, Any]:
    """Times up to `steps` steps, after a warm-up. The host runs one step ahead of the device."""
    marks: list[tuple[Any, Any]] = []
    cpu_start = deadline = 0.0
    for number, _ in enumerate(batches, 1 - _WARM_UP_STEPS):
        start = clock.mark()
        clock.occupy(step_seconds)
        marks.append((start, clock.mark()))
        if len(marks) > 1:
            clock.wait_for(marks[-2][1])
        if number == 0:
            cpu_start, deadline = cpu_seconds(), time.monotonic() + _MAX_SECONDS
        elif number == steps or (number > 0 and time.monotonic() > deadline):
            break
    cpu = cpu_seconds() - cpu_start
    clock.wait_for(marks[-1][1])
    timed = marks[_WARM_UP_STEPS:]
    total = clock.seconds_between(marks[_WARM_UP_STEPS - 1][1], timed[-1][1])
    busy = sum(clock.seconds_between(*pair) for pair in timed)
    return {
        "steps": len(timed),
        "seconds_per_step": total / len(timed),
        "idle_share": max(1 - busy / total, 0.0),
        "cpu_seconds_per_step": cpu / len(timed),
    }
