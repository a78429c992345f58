"""CUDA's own view of a training loop."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

_MAX_STEPS_IN_FLIGHT = 1024


def active_cuda() -> Any:
    """`torch.cuda` if the program uses its current device. Watching must not start a context."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return None
    return cuda if cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["peak"] else None


def made_current(device: Any) -> AbstractContextManager[Any]:
    """Makes a loader's `device` current, if that is a GPU and CUDA has been started."""
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized() and getattr(device, "type", None) == "cuda":
        guard: AbstractContextManager[Any] = cuda.device(device)
        return guard
    return nullcontext()


class _Flight(NamedTuple):
    step: Any
    asked: Any
    arrived: Any
    done: Any


class Timeline(Generic[T]):
    """Times steps with events in the stream, and reads them once the GPU has passed them.

    The host runs ahead of the GPU, so its own clock counts waits that cost nothing, as the GPU was
    still busy. In the stream, the time from one step's end to the next one's start is true idling.
    """

    def __init__(self, cuda: Any, device: Any) -> None:
        self._cuda, self._device = cuda, device
        self._flights: deque[_Flight] = deque()
        self._asked = self._arrived = self._mark()

    def batch_asked(self) -> None:
        self._asked = self._mark()

    def batch_arrived(self) -> None:
        self._arrived = self._mark()

    def step_done(self, step: T) -> None:
        done = self._mark()
        self._flights.append(_Flight(step, self._asked, self._arrived, done))
        self._asked = done

    def finished(self, *, wait: bool) -> Iterator[tuple[T, float, float]]:
        """Each step that the GPU has finished, with its seconds of idling and of work."""
        while self._flights:
            step, asked, arrived, done = self._flights[0]
            if wait or len(self._flights) > _MAX_STEPS_IN_FLIGHT:
                done.synchronize()
            elif not done.query():
                return
            self._flights.popleft()
            yield step, asked.elapsed_time(arrived) / 1000, arrived.elapsed_time(done) / 1000

    def _mark(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        with made_current(self._device):
            event.record()
        return event


class Gauges:
    """Readings of the current GPU."""

    def __init__(self, cuda: Any, *, reset_peak: bool) -> None:
        self._cuda = cuda
        self._reset_peak = reset_peak
        self._has_nvml = True
        # Retries from before, such as the budget finder's, say nothing about these steps.
        self._retries: int = cuda.memory_stats_as_nested_dict().get("num_alloc_retries", 0)

    def allocator(self) -> dict[str, float]:
        stats = self._cuda.memory_stats_as_nested_dict()
        if self._reset_peak:
            self._cuda.reset_peak_memory_stats()
        retries, self._retries = self._retries, stats.get("num_alloc_retries", 0)
        return {
            "gpu_allocated_bytes": stats["allocated_bytes"]["all"]["current"],
            "gpu_reserved_bytes": stats["reserved_bytes"]["all"]["current"],
            "gpu_peak_bytes": stats["allocated_bytes"]["all"]["peak"],
            "gpu_alloc_retries": max(self._retries - retries, 0),
        }

    def device(self) -> dict[str, float]:
        """The slower questions, which go to the driver."""
        free_bytes, _ = self._cuda.mem_get_info()
        readings = {"gpu_limit_bytes": free_bytes + self._cuda.memory_reserved()}
        if self._has_nvml:
            try:
                readings["gpu_utilization"] = self._cuda.utilization() / 100
            except Exception:  # NVML's errors have no other base. The verdict notes the gap.
                self._has_nvml = False
        return readings
