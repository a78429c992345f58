"""Averages over some steps, for TensorBoard or any other logger."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

Callback = Callable[[dict[str, float], int], object]

_SUMMED = ("rows", "size", "padded_size", "audio_seconds", "skipped_rows")
_LATEST = (
    "resident_bytes",
    "gpu_allocated_bytes",
    "gpu_reserved_bytes",
    "gpu_peak_bytes",
    "gpu_utilization",
)


class Scalars:
    def __init__(self, callback: Callback, every_steps: int) -> None:
        self._callback = callback
        self._every_steps = every_steps
        self._steps = self._steps_sent = self._timed_steps = 0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._stage_sums: defaultdict[str, float] = defaultdict(float)
        self._latest: dict[str, float] = {}

    def add(self, step: Mapping[str, Any]) -> None:
        self._steps += 1
        if "step_seconds" in step and "wait_seconds" in step:
            self._timed_steps += 1
            self._sums["wait"] += step.get("gpu_wait_seconds", step["wait_seconds"])
            self._sums["step"] += step.get("gpu_step_seconds", step["step_seconds"])
        for name in _SUMMED:
            if name in step:
                self._sums[name] += step[name]
        for name in _LATEST:
            if name in step:
                self._latest[name] = step[name]
        for stage, seconds in step.get("stage_seconds", {}).items():
            self._stage_sums[stage] += seconds
        if self._steps - self._steps_sent >= self._every_steps:
            self.send()

    def send(self) -> None:
        if not (steps := self._steps - self._steps_sent):
            return
        sums, scalars = self._sums, dict(self._latest)
        if seconds := sums["wait"] + sums["step"]:
            scalars["wait_seconds"] = sums["wait"] / self._timed_steps
            scalars["step_seconds"] = sums["step"] / self._timed_steps
            scalars["wait_share"] = sums["wait"] / seconds
            for name in {"rows", "audio_seconds"} & sums.keys():
                scalars[f"{name}_per_second"] = sums[name] / steps * self._timed_steps / seconds
        if sums["padded_size"]:
            scalars["padding"] = 1 - sums["size"] / sums["padded_size"]
        if "skipped_rows" in sums:
            scalars["skipped_rows"] = sums["skipped_rows"]
        scalars |= {
            f"stage_seconds/{name}": each / steps for name, each in self._stage_sums.items()
        }
        self._steps_sent, self._timed_steps = self._steps, 0
        self._sums.clear()
        self._stage_sums.clear()
        self._callback({f"fastio/{name}": value for name, value in scalars.items()}, self._steps)
