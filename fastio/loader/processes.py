"""Builds batches in torch's worker processes."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any, ClassVar

from torch.utils.data import DataLoader, get_worker_info

from fastio.batching import BucketSampler
from fastio.dataset.build import BatchBuilder
from fastio.loader.device.gpu import Gpu, made_current
from fastio.loader.result import BatchTimeoutError, Result, catching_errors

_TIMED_OUT = "DataLoader timed out"


@dataclass(frozen=True)
class _CollateWithFacts:
    collate_fn: Callable[[Any], Any]

    def __call__(self, items: Any) -> tuple[Any, Any]:
        facts = getattr(items, "facts", None)
        return self.collate_fn(items) if facts is None or facts.rows else None, facts


@dataclass(frozen=True)
class _StartWorker:
    speech: BatchBuilder | None
    worker_init_fn: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        # A terminal sends Ctrl-C to workers too, but the loop may catch it and go on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if self.speech and (info := get_worker_info()):
            vars(info.dataset)["__getitems__"] = self.speech.fetch  # In this process's copy.
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker)


class _Feed:
    """The batch sampler of all the passes that one set of workers makes."""

    requests: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.requests)


class _WorkerGroup:
    """A set of workers. They stop when it is dropped."""

    _inherited: ClassVar[list[object]] = []

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._process = os.getpid()
        self._batches: Any = None
        self._feed = _Feed()
        self._loader = DataLoader(batch_sampler=self._feed, **options)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._process != getpid():  # Dropping torch's iterator would stop the parent's workers.
            self._inherited.append(vars(self))

    def is_usable(self) -> bool:
        return self._process == os.getpid() and all(each.is_alive() for each in self._workers())

    def begin_pass(self, requests: Iterable[Any]) -> Iterator[Result]:
        self._feed.requests = requests
        self._batches = iter(self._loader)
        return catching_errors(starmap(Result, self._batches))

    def end_pass(self, *, may_be_stuck: bool) -> None:
        if self._process != os.getpid():
            return
        for worker in self._workers() if may_be_stuck else ():
            worker.terminate()  # torch would wait five seconds for each stuck one.
            worker.join(1)
        self._batches = None

    def _workers(self) -> Any:
        iterator = self._loader._iterator if self._batches is None else self._batches
        return getattr(iterator, "_workers", ())


class Processes:
    """As under DataLoader, each pass has new workers unless they are `persistent_workers`."""

    def __init__(
        self, options: Mapping[str, Any], speech: BatchBuilder | None, gpu: Gpu | None
    ) -> None:
        """`options` are DataLoader's, but for those that choose the batches."""
        self._options = {
            **options,
            "collate_fn": _CollateWithFacts(options["collate_fn"]),
            "worker_init_fn": _StartWorker(speech, options["worker_init_fn"]),
        }
        self._gpu = gpu
        self._idle: _WorkerGroup | None = None

    def close(self) -> None:
        self._idle = None

    def results(self, requests: Iterable[Any], planner: BucketSampler | None) -> Iterator[Result]:
        group, self._idle = self._idle, None
        if group is None or not group.is_usable():
            group = _WorkerGroup(self._options)
        with made_current(self._gpu):  # torch's pinning thread takes the current GPU.
            results = group.begin_pass(requests)
        may_be_stuck = False
        try:
            for result in results:
                # torch's timeout has no class of its own. A worker's error starts with "Caught".
                if is_late := str(result.error).startswith(_TIMED_OUT):
                    result.error = BatchTimeoutError(self._options["timeout"])
                may_be_stuck = is_late or isinstance(result.error, KeyboardInterrupt)
                yield result
        finally:
            del results
            group.end_pass(may_be_stuck=may_be_stuck)
            if self._options["persistent_workers"]:
                self._idle = group
