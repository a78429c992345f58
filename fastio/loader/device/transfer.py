"""Takes batches to a device. For a GPU, that is on a stream of its own and one batch ahead."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import torch

from fastio.loader.delivery import Built
from fastio.loader.device import devices
from fastio.loader.device.gpu import Event
from fastio.loader.device.pinning import PinnedMemory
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
    results: Iterator[Built], route: Route, pinned: PinnedMemory | None
) -> Iterator[Built]:
    if pinned and pinned.gpu.device.type == route.device.type:
        return _ToGpu(results, route, pinned)

    def deliver(built: Built) -> Built:
        sent = _send(built, route, lambda value: devices.sent_to(value, route.device))
        return sent._replace(batch=route.finish(sent.batch)) if route.finish else sent

    return map(deliver, results)


class OneAhead(Iterator[Built]):
    """Sends the next batch before it hands over this one. An error waits for its own turn."""

    def __init__(self, results: Iterator[Built], send: Step, receive: Step) -> None:
        self._results, self._send, self._receive = results, send, receive
        self._ahead: list[Any] = []

    def __next__(self) -> Built:
        sent = self._ahead.pop() if self._ahead else self._send(next(self._results))
        if isinstance(sent, Exception):
            try:
                raise sent
            finally:
                del sent  # Its traceback holds this frame, and a cycle would keep threads alive.
        received: Built = self._receive(sent)
        try:
            self._ahead.append(self._send(next(self._results)))
        except StopIteration:
            pass
        except Exception as error:
            self._ahead.append(error)
        return received


class _ToGpu(OneAhead):
    """Does all its work, the making of batches included, with the Loader's GPU current."""

    def __init__(self, results: Iterator[Built], route: Route, pinned: PinnedMemory) -> None:
        transfer = _GpuTransfer(route, pinned)
        super().__init__(results, transfer.send, transfer.receive)
        self._gpu = pinned.gpu

    def __next__(self) -> Built:
        with self._gpu.made_current():
            return super().__next__()


class _GpuTransfer:
    """Three things keep memory from being reused while it is in use.

    A pinned buffer is held until its copy has ended. The caller's stream waits for an event that
    follows the copy. And each tensor on the GPU, which belongs to the copy stream, is marked as
    used by the caller's, so that freeing it waits for the caller's work.
    """

    def __init__(self, route: Route, pinned: PinnedMemory) -> None:
        self._route, self._pinned, self._gpu = route, pinned, pinned.gpu
        self._workers_use_gpu = False

    def send(self, built: Built) -> tuple[Built, Event]:
        gpu, sources = self._gpu, []

        def copied(value: Any) -> Any:
            if not devices.is_dense_on_host(value):
                self._workers_use_gpu |= isinstance(value, torch.Tensor) and value.is_cuda
                return value
            sources.append(gpu.pin(value))
            return gpu.start_copy(sources[-1])

        with gpu.on_copy_stream():
            try:
                sent = _send(built, self._route, copied)
            finally:
                arrival = gpu.record_event()
                self._pinned.hold(sources, arrival)
        return sent, arrival

    def receive(self, sent: tuple[Built, Event]) -> Built:
        ((batch, facts), arrival), route, gpu = sent, self._route, self._gpu
        gpu.wait_in_stream(arrival)
        if self._workers_use_gpu:  # As when `transform` calls `.cuda()`.
            gpu.wait_for_workers()

        def adopted(value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.device == gpu.device:
                gpu.mark_used(value)
                return value
            return devices.sent_to(value, gpu.device)  # What the copy stream left alone.

        batch = devices.map_movable(batch, adopted, skips_lens=route.lens_on_host)
        return Built(route.finish(batch) if route.finish else batch, facts)


def _send(built: Built, route: Route, copy: Step) -> Built:
    facts, start = built.facts or BatchFacts(), perf_counter()
    batch = devices.map_movable(built.batch, copy, skips_lens=route.lens_on_host)
    seconds, copied = facts.stage_seconds, perf_counter()
    seconds["transfer"] = copied - start
    if route.compute:
        batch = route.compute(batch)
        seconds["features"] = seconds.get("features", 0.0) + perf_counter() - copied
    return Built(batch, facts)
