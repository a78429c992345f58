"""`fastio bench --device`: checks each route to a device, then times it under a training step."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from fastio._util.system import usable_cores
from fastio.bench import checks
from fastio.bench.baseline import StftDataset, Task, choose_task, pad_items
from fastio.bench.comparison import Workload
from fastio.bench.steps import Clock, CudaClock, run_steps
from fastio.corpus import Corpus
from fastio.dataset import SpeechDataset
from fastio.errors import MissingDependencyError, SettingError
from fastio.loader import Loader
from fastio.loader.device import devices, gpu
from fastio.loader.device.backends import BACKENDS

_MAX_BASELINE_WORKERS = 16
_SPARE_STEPS = 64
"""Both loaders are still building ahead when the timing stops."""
_TIE = 0.01
"""Routes that idle within this share of the best are ranked by their CPU time."""


def choose_device(name: str) -> torch.device:
    try:
        device = devices.checked_device(name)
    except SettingError as error:
        cause = str(error).partition("; ")[0].replace("device=", "--device ")
        raise SettingError(f"{cause}; try --device cpu") from None
    if device is None or device.type not in ("cpu", "cuda"):
        raise SettingError(f"--device is cpu, cuda or cuda:N, got {name!r}")
    found = gpu.gpu_for(device, pins=False) if device.type == "cuda" else None
    return found.device if found else torch.device("cpu")


def compare_routes(
    workload: Workload,
    generated: Corpus,
    device: torch.device,
    *,
    steps: int,
    step_seconds: float,
    note: Callable[[str], None],
) -> dict[str, Any]:
    """`generated` has the clips for the checks, since the tolerances do not hold for all audio."""
    task = workload.task
    sample = SpeechDataset(generated, features=task.features, audio=task.linear is not None)
    expected = checks.reference_batches(sample)
    batches = list(islice(cycle(workload.full_batches), steps + _SPARE_STEPS))
    routes: dict[str, dict[str, Any]] = {}
    with gpu.made_current(gpu.Gpu(device) if device.type == "cuda" else None):
        clock = CudaClock(device) if device.type == "cuda" else Clock(device)
        note("Timing DataLoader")
        baseline = _Baseline(workload.baseline, batches, device)
        timing = run_steps(baseline, clock, steps, step_seconds, baseline.cpu_seconds)
        for backend in BACKENDS:
            note(f"Checking and timing the {backend} route")
            try:
                routes[backend] = route = checks.check_route(sample, expected, task, backend, clock)
                if not route["faults"]:
                    loader = Loader(
                        workload.dataset, batch_sampler=batches, device=device, backend=backend
                    )
                    route |= run_steps(loader, clock, steps, step_seconds)
                    loader.close()
            except MissingDependencyError as error:
                routes[backend] = {"unavailable": str(error), "faults": []}
            except RuntimeError as error:  # CUDA's and DALI's. The other routes may still work.
                routes[backend] = {"faults": [f"it failed: {error}"]}
    durations = workload.dataset.padded_durations
    return {
        "device": str(device),
        "device_name": clock.device_name,
        "task": task.name,
        "cores": usable_cores(),
        "step_seconds": step_seconds,
        "batch_audio_seconds": float(np.mean([durations[rows].sum() for rows in batches])),
        "dataloader": {"workers": baseline.workers, **timing},
        "routes": routes,
        "fastest": _fastest(routes),
    }


def describe(result: dict[str, Any]) -> str:
    task: Task = choose_task(result["task"])
    lines = [
        f"{result['device']} ({result['device_name']}), {result['cores']} core(s): steps of "
        f"{result['step_seconds'] * 1000:g} ms on {result['batch_audio_seconds']:.0f} s of audio, "
        f"to {task.description}",
        "",
        f"{'':14} {'device idle':>11} {'host CPU a step':>16}  values",
    ]
    named = {f"fastio {name}": route for name, route in result["routes"].items()}
    for title, route in {"DataLoader": result["dataloader"], **named}.items():
        idle = cpu = "-"
        if "idle_share" in route:
            idle, cpu = (
                f"{route['idle_share']:.1%}",
                f"{route['cpu_seconds_per_step'] * 1000:.1f} ms",
            )
        lines.append(f"{title:14} {idle:>11} {cpu:>16}  {_verdict(route)}".rstrip())
    if result["fastest"]:
        lines += ["", f"The fastest route is backend={result['fastest']!r}."]
    return "\n".join(lines)


def _verdict(route: dict[str, Any]) -> str:
    if "unavailable" in route:
        return f"not run: {route['unavailable']}"
    if route.get("faults"):
        return f"WRONG: {route['faults'][0]}"
    if differences := route.get("largest_difference"):
        return f"right, within {max(differences.values()):.1e}"
    return ""


def _fastest(routes: dict[str, dict[str, Any]]) -> str | None:
    idle = {name: route["idle_share"] for name, route in routes.items() if "idle_share" in route}
    best = [name for name in idle if idle[name] <= min(idle.values()) + _TIE]
    return min(best, key=lambda name: routes[name]["cpu_seconds_per_step"], default=None)


class _Baseline:
    """A DataLoader that pins its batches, in a loop that moves them without blocking."""

    def __init__(
        self, dataset: StftDataset, batches: list[list[int]], device: torch.device
    ) -> None:
        self.workers = min(usable_cores(), _MAX_BASELINE_WORKERS)
        self._device = device
        self._worker_seconds: dict[int, float] = {}
        self._loader = DataLoader(
            dataset,
            batch_sampler=batches,
            collate_fn=_pad_and_report,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
        )

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for batch, process, seconds in self._loader:
            self._worker_seconds[process] = seconds
            yield {key: each.to(self._device, non_blocking=True) for key, each in batch.items()}

    def cpu_seconds(self) -> float:
        """Of this process, and of the workers up to their latest delivered batch."""
        return time.process_time() + sum(self._worker_seconds.values())


def _pad_and_report(items: Sequence[dict[str, torch.Tensor]]) -> tuple[Any, int, float]:
    return pad_items(items), os.getpid(), time.process_time()
