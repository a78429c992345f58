"""Takes batches to a device. For a GPU, that is on a stream of its own and one batch ahead."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch

from fastio.loader.device import devices
from fastio.loader.device.gpu import Gpu
from fastio.loader.device.pinning import PinnedMemory
from fastio.loader.result import Result, catching_errors
from fastio.pipeline import BatchFacts

Step = Callable[[Any], Any]


class Route(NamedTuple):
    device: torch.device
    lens_on_host: bool
    compute: Step | None = None
    """Follows the copy, on its stream."""
    finish: Step | None = None
    """Runs at delivery, on the caller's stream."""


def on_device(
    results: Iterator[Result], route: Route, pinned: PinnedMemory | None
) -> Iterator[Result]:
    if pinned and pinned.gpu.device.type == route.device.type:
        transfer = _GpuTransfer(route, pinned)
        return _with_gpu_current(pinned.gpu, one_ahead(results, transfer.send, transfer.receive))

    def deliver(result: Result) -> None:
        _send(result, route, lambda value: devices.sent_to(value, route.device))
        if route.finish:
            result.batch = route.finish(result.batch)

    return _each_batch(deliver, results)


def one_ahead(
    results: Iterator[Result], send: Callable[[Result], None], receive: Callable[[Result], None]
) -> Iterator[Result]:
    """Sends the next batch before it hands over this one. An error waits for its own turn."""
    received = partial(_applied, receive)
    sent = _each_batch(send, results)
    ahead = next(sent, None)
    while ahead is not None:
        if ahead.error is not None:
            yield ahead
            ahead = next(sent, None)
            continue
        [current] = catching_errors(map(received, [ahead]))
        while (ahead := next(sent, None)) and isinstance(ahead.error, KeyboardInterrupt):
            yield ahead  # Ctrl-C waits for nothing.
        yield current


def _each_batch(step: Callable[[Result], None], results: Iterator[Result]) -> Iterator[Result]:
    return catching_errors(map(partial(_applied, step), results))


def _applied(step: Callable[[Result], None], result: Result) -> Result:
    if result.batch is not None:
        step(result)
    return result


def _with_gpu_current(gpu: Gpu, results: Iterator[Result]) -> Iterator[Result]:
    """For all the work, the making of batches included, but not for the caller's step."""
    while True:
        with gpu.made_current():
            result = next(results, None)
        if result is None:
            return
        yield result


class _GpuTransfer:
    """Three things keep memory from being reused while it is in use.

    A pinned buffer is held until its copy has ended. The caller's stream waits for an event that
    follows the copy. And each tensor on the GPU, which belongs to the copy stream, is marked as
    used by the caller's, so that freeing it waits for the caller's work.
    """

    def __init__(self, route: Route, pinned: PinnedMemory) -> None:
        self._route, self._pinned, self._gpu = route, pinned, pinned.gpu
        self._workers_use_gpu = False

    def send(self, result: Result) -> None:
        gpu, sources = self._gpu, []

        def copied(value: Any) -> Any:
            if not devices.is_dense_on_host(value):
                self._workers_use_gpu |= isinstance(value, torch.Tensor) and value.is_cuda
                return value
            sources.append(gpu.pin(value))
            return gpu.start_copy(sources[-1])

        with gpu.on_copy_stream():
            try:
                _send(result, self._route, copied)
            finally:
                result.arrival = gpu.record_event()
                self._pinned.hold(sources, result.arrival)

    def receive(self, result: Result) -> None:
        route, gpu = self._route, self._gpu
        gpu.wait_in_stream(result.arrival)
        if self._workers_use_gpu:  # As when `transform` calls `.cuda()`.
            gpu.wait_for_workers()

        def adopted(value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.device == gpu.device:
                gpu.mark_used(value)
                return value
            return devices.sent_to(value, gpu.device)  # What the copy stream left alone.

        batch = devices.map_movable(result.batch, adopted, skips_lens=route.lens_on_host)
        result.batch = route.finish(batch) if route.finish else batch


def _send(result: Result, route: Route, copy: Step) -> None:
    facts, start = result.facts or BatchFacts(), perf_counter()
    batch = devices.map_movable(result.batch, copy, skips_lens=route.lens_on_host)
    seconds, copied = facts.stage_seconds, perf_counter()
    seconds["transfer"] = copied - start
    if route.compute:
        batch = route.compute(batch)
        seconds["features"] = seconds.get("features", 0.0) + perf_counter() - copied
    result.batch, result.facts = batch, facts
