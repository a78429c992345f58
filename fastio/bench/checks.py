"""Checks a route to a device against the CPU's values."""

from typing import Any

import torch

from fastio.bench.baseline import Task
from fastio.bench.steps import Clock
from fastio.dataset import SpeechDataset
from fastio.loader import Loader
from fastio.loader.device.backends import BackendName

STALLS = ("none", "copies", "steps")
"""Which stream is held up while the host runs on. Memory that is reused too early then shows."""

_ROWS = 4
_STALL_SECONDS = 0.5
# As docs/gpu.md states them.
_LOG_TOLERANCE, _LINEAR_TOLERANCE = 1e-2, 1e-4

Batch = dict[str, Any]


def reference_batches(dataset: SpeechDataset) -> list[Batch]:
    return list(Loader(dataset, _ROWS, world_size=1))


def check_route(
    dataset: SpeechDataset, expected: list[Batch], task: Task, backend: BackendName, clock: Clock
) -> dict[str, Any]:
    """The largest difference under each stall, and a sentence for each wrong value."""
    loader = Loader(dataset, _ROWS, world_size=1, device=clock.device, backend=backend)
    differences, faults = {}, []
    try:
        # The first pass also warms the allocators, whose fresh blocks would wait for the device.
        for stall in STALLS:
            found = _pass_with_stall(loader, stall, clock)
            differences[stall], fault = _compare(found, expected, task, backend, clock.device)
            if fault:
                faults.append(fault if stall == "none" else f"with the {stall} stalled, {fault}")
    finally:
        loader.close()
    return {"largest_difference": differences, "faults": faults}


def _pass_with_stall(loader: Loader, stall: str, clock: Clock) -> list[Batch]:
    found: list[Batch] = []
    for batch in loader:
        if not found and stall != "none":
            clock.stall(_STALL_SECONDS, copies=stall == "copies")
        # The clones stand for a step that reads the batch, which is then dropped.
        found.append({key: each.clone() for key, each in batch.items() if torch.is_tensor(each)})
    return found


def _compare(
    found: list[Batch], expected: list[Batch], task: Task, backend: str, device: torch.device
) -> tuple[float | None, str | None]:
    if len(found) != len(expected):
        return None, f"it gave {len(found)} batches, not {len(expected)}"
    largest = 0.0
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for key, values in theirs.items():
            if not torch.is_tensor(values):
                continue
            where, got = f"{key!r} of batch {number}", ours.get(key)
            form = (values.shape, values.dtype, device)
            if got is None or (got.shape, got.dtype, got.device) != form:
                return None, f"{where} is missing, or has another shape, type or device"
            difference, tolerance = float((got.cpu() - values).abs().max()), 0.0
            if backend != "native" and (features := task.features.get(key)):
                tolerance = (
                    _LOG_TOLERANCE if features.log else _LINEAR_TOLERANCE * float(values.max())
                )
            if not difference <= tolerance:
                return None, f"{where} differs from the CPU's by {difference:g}"
            largest = max(largest, difference)
    return largest, None
