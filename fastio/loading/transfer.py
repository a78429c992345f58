"""Takes batches to a device. For a GPU, that is on a side stream and one batch ahead."""

import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import torch

from fastio.loading import devices
from fastio.loading.delivery import Built
from fastio.pipeline import BatchFacts

Step = Callable[[Any], Any]


def on_device(
    results: Iterator[Built],
    device: torch.device | str,
    compute: Step | None = None,
    finish: Step | None = None,
) -> Iterator[Built]:
    """`compute` follows the copy, on its stream. `finish` runs on the caller's, at delivery."""
    device = devices.with_index(torch.device(device))
    route = (_CudaRoute if device.type == "cuda" else _Route)(device, compute, finish)
    if device.type == "cuda":
        return OneAhead(results, route.send, route.receive)
    return map(route.receive, map(route.send, results))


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


class _Sent(NamedTuple):
    batch: Any
    facts: BatchFacts
    arrival: Any
    """A CUDA event, if there is one to wait for."""


class _Route:
    def __init__(self, device: torch.device, compute: Step | None, finish: Step | None) -> None:
        self._device, self._compute, self._finish = device, compute, finish

    def send(self, built: Built) -> _Sent:
        facts = built.facts or BatchFacts()
        batch = _timed(facts, "transfer", self._copied, built.batch)
        if self._compute:
            batch = _timed(facts, "features", self._compute, batch)
        return _Sent(batch, facts, None)

    def receive(self, sent: _Sent) -> Built:
        return Built(self._finish(sent.batch) if self._finish else sent.batch, sent.facts)

    def _copied(self, batch: Any) -> Any:
        return devices.moved(batch, self._device)


class _CudaRoute(_Route):
    """Three things keep memory from being reused while it is in use.

    torch returns a pinned buffer to its pool only once the copies from it have ended. The
    caller's stream waits for an event that follows the copy. And each tensor, which belongs to the
    side stream, is marked as used by the caller's, so that freeing it waits for the caller's work.
    That mark does nothing to DALI's memory, which DALI frees only after a wait for the device.
    """

    def send(self, built: Built) -> _Sent:
        stream = side_stream(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            return super().send(built)._replace(arrival=stream.record_event())

    def receive(self, sent: _Sent) -> Built:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(sent.arrival)

        def adopt(value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.device == self._device:
                if value.layout == torch.strided:
                    value.record_stream(stream)
                return value
            return devices.sent_to(value, self._device)  # What the side stream left alone.

        return super().receive(sent._replace(batch=devices.map_movable(sent.batch, adopt)))

    def _copied(self, batch: Any) -> Any:
        def copied(value: Any) -> Any:
            if not devices.is_dense_on_host(value):
                return value
            # Pinning costs nothing if a worker has done it.
            return value.pin_memory().to(self._device, non_blocking=True)

        return devices.map_movable(batch, copied)


@functools.cache
def side_stream(device: torch.device) -> Any:
    """One for all loaders, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)


def _timed(facts: BatchFacts, stage: str, step: Step, batch: Any) -> Any:
    start = perf_counter()
    batch = step(batch)
    facts.stage_seconds[stage] = facts.stage_seconds.get(stage, 0.0) + perf_counter() - start
    return batch
