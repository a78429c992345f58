"""Builds planned batches in torch's worker processes, and on into the next epoch."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch.utils.data import DataLoader

from fastio.batching import BucketSampler, EpochPlan, IndexBatch
from fastio.loader.changes import SettingsWatch
from fastio.loader.delivery import BatchTimeoutError, Built, Failed, next_or_failure, raising
from fastio.loader.device.gpu import Gpu, made_current

_TIMED_OUT = "DataLoader timed out"


@dataclass(frozen=True)
class _CollateWithFacts:
    collate_fn: Callable[[Any], Any]

    def __call__(self, items: Any) -> Built:
        return Built(self.collate_fn(items), getattr(items, "facts", None))


@dataclass(frozen=True)
class _IgnoreCtrlC:
    """A terminal sends it to workers too, but the loop may catch it and go on."""

    worker_init_fn: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker)


class _Feed:
    """A batch sampler that goes through a plan and then, if it has a sampler, the later epochs."""

    def __init__(self, plan: EpochPlan, sampler: BucketSampler | None) -> None:
        self.plan = plan
        self.keys_ahead: deque[object] = deque()
        self._sampler = sampler

    def __iter__(self) -> Iterator[IndexBatch]:
        plan = self.plan
        self.keys_ahead.clear()
        yield from plan
        while self._sampler is not None and len(self._sampler):
            plan = self._sampler.plan(plan.epoch + 1)
            self.keys_ahead.append(plan.key)
            yield from plan


class _WorkerGroup:
    """A set of workers. They stop when it is dropped."""

    _inherited: ClassVar[list[object]] = []

    def __init__(self, feed: _Feed, options: Mapping[str, Any]) -> None:
        self._process = os.getpid()
        self.results: Iterator[Built] | None = None
        self._feed = feed
        self._may_be_stuck = False
        self._loader = DataLoader(batch_sampler=feed, **options)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._process != getpid():  # Dropping torch's iterator would stop the parent's workers.
            self._inherited.append(vars(self))

    def is_usable(self) -> bool:
        return self._process == os.getpid() and all(each.is_alive() for each in self._workers())

    def take(self) -> Built | Failed:
        assert self.results is not None
        built = next_or_failure(self.results)
        assert built is not None
        # torch's timeout has no class of its own. A worker's error starts with "Caught".
        is_late = isinstance(built, Failed) and str(built.errors[0]).startswith(_TIMED_OUT)
        self._may_be_stuck = is_late or (isinstance(built, Failed) and built.is_interrupt)
        if is_late:
            del built  # A cycle through its traceback would keep the workers alive.
            return Failed(BatchTimeoutError(self._loader.timeout))
        return built

    def leave_pass(self) -> None:
        if self._may_be_stuck and self._process == os.getpid():
            for worker in self._workers():  # torch would wait five seconds for each stuck one.
                worker.terminate()
                worker.join(1)
        self.results = None

    def _workers(self) -> Any:
        iterator = self._loader._iterator if self.results is None else self.results
        return getattr(iterator, "_workers", ())

    def turn_to(self, plan: EpochPlan) -> None:
        ahead = self._feed.keys_ahead
        if self.results is None or not ahead or ahead.popleft() != plan.key:
            self._feed.plan, self.results = plan, None
            self.results = iter(self._loader)


class ProcessPrefetcher:
    """Each pass has its own workers. One that ends whole leaves them, at work, to the next."""

    def __init__(
        self, options: Mapping[str, Any], gpu: Gpu | None, *, crosses_epochs: bool
    ) -> None:
        """`options` are DataLoader's, but for those that choose the batches."""
        self._options = {
            **options,
            "collate_fn": _CollateWithFacts(options["collate_fn"]),
            "worker_init_fn": _IgnoreCtrlC(options["worker_init_fn"]),
        }
        self._gpu, self._crosses_epochs = gpu, crosses_epochs
        self._watch = SettingsWatch(options["dataset"], options["collate_fn"])
        self._parked: _WorkerGroup | None = None

    def close(self) -> None:
        self._parked = None

    def follow_plan(self, plan: EpochPlan, sampler: BucketSampler) -> Iterator[Built]:
        return raising(self._follow_plan(plan, sampler))

    def _follow_plan(self, plan: EpochPlan, sampler: BucketSampler) -> Iterator[Built | Failed]:
        if self._watch.begin_epoch():  # The workers have copies of what has changed.
            self._parked = None
        group, self._parked = self._parked, None
        if group is None or not group.is_usable():
            group = _WorkerGroup(
                _Feed(plan, sampler if self._crosses_epochs else None), self._options
            )
        with made_current(self._gpu):  # torch's pinning thread takes the current GPU.
            group.turn_to(plan)
        handed_on = has_failed = False
        try:
            for step in range(len(plan)):
                while isinstance(built := group.take(), Failed) and built.is_timeout:
                    yield built
                if isinstance(built, Failed) and built.is_interrupt:
                    raise built.errors.pop()  # It may have left torch's iterator in any state.
                has_failed |= isinstance(built, Failed)
                if step + 1 == len(plan) and self._crosses_epochs and not has_failed:
                    # Before the last batch is handed over, as trainers do not ask for another.
                    self._parked, handed_on = group, True
                    del group
                yield built
        finally:
            if not handed_on:
                group.leave_pass()
                if self._options["persistent_workers"]:
                    self._parked = group
