"""Chooses who builds a Loader's batches: threads, processes or the caller."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, IterableDataset

from fastio.batching import BucketSampler
from fastio.dataset.build import BatchBuilder
from fastio.dataset.collation import Finisher, collate
from fastio.dataset.other_loaders import fetch_items
from fastio.errors import FastioWarning, SettingError
from fastio.loader.device.gpu import Gpu, made_current
from fastio.loader.device.pinning import PinnedMemory
from fastio.loader.prefetch import PrefetchSettings, Threads
from fastio.loader.processes import Processes
from fastio.loader.result import Result
from fastio.pipeline import BatchFacts

_PROCESS_OPTIONS = (
    "dataset",
    "collate_fn",
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
)
WORKER_ATTRIBUTES = frozenset(_PROCESS_OPTIONS) | {"max_prefetch_bytes", "device"}
"""Workers that were started before one of these changed must not be used again."""


def chooses_threads(
    threads: bool | None, dataset: Any, *, is_speech: bool, worker_init_fn: Any, context: Any
) -> bool:
    # These two mean nothing to threads, so asking for either is asking for processes.
    wants_processes = worker_init_fn is not None or context is not None
    if threads is None:
        return is_speech and not wants_processes
    if not isinstance(threads, bool):
        raise SettingError(f"threads is True or False, got {threads!r}; num_workers counts them")
    if threads and wants_processes:
        raise SettingError("worker_init_fn and multiprocessing_context do not apply to threads")
    if threads and isinstance(dataset, IterableDataset):
        raise SettingError("threads=True needs a map-style dataset, but this one is iterable")
    return threads


class Workers(Protocol):
    def results(self, requests: Iterable[Any], planner: BucketSampler | None) -> Iterator[Result]:
        """One for each request, in order; it can go on after raising.

        With a planner, `requests` is one of its plans.
        """

    def close(self) -> None: ...


@dataclass(frozen=True)
class Job:
    """A request to its batch. It must not hold the Loader, whose end stops the threads."""

    fetch: Callable[[Any], Any]
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    speech: BatchBuilder | None
    gpu: Gpu | None
    pinned: PinnedMemory | None
    calls_user_code: bool
    """Whether `collate_fn` does."""

    def __call__(self, request: Any, items: Any = None) -> Result:
        if self.gpu is None:
            return self._result(request, items)
        with self.gpu.made_current():
            return self._result(request, items)

    def before_its_epoch(self, request: Any) -> Result | Callable[[], Result]:
        """Does fastio's own part, and leaves whatever the program may still change."""
        assert self.speech is not None
        if self.speech.reads_label_files(request):
            return partial(self, request)
        if not self.calls_user_code:
            return self(request)
        with made_current(self.gpu):
            return partial(self, request, self.fetch(request))

    def _result(self, request: Any, items: Any) -> Result:
        items = self.fetch(request) if items is None else items
        facts = items.facts if self.speech else BatchFacts(len(request) if self.is_batched else 1)
        if not facts.rows and self.speech:
            return Result(None, facts)
        batch = self.collate_fn(items)
        if self.pinned:
            batch, facts.size_bytes = self.pinned.pin(batch)
        facts.size_bytes = facts.size_bytes or _size_bytes(batch)
        return Result(batch, facts)


@dataclass(frozen=True)
class Inline:
    """`num_workers=0`: each batch is built when it is asked for."""

    job: Job

    def results(self, requests: Iterable[Any], planner: BucketSampler | None) -> Iterator[Result]:
        return map(self.job, requests)

    def close(self) -> None:
        if self.job.speech:
            self.job.speech.release_buffers()


def start_workers(
    loader: DataLoader[Any],
    speech: BatchBuilder | None,
    collate_fn: Callable[[Any], Any],
    *,
    gpu: Gpu | None,
    pinned: PinnedMemory | None,
    threads: bool,
    max_bytes: int,
) -> Workers:
    """`collate_fn` is the Loader's, or what a back end puts in its place."""
    is_batched = loader.batch_sampler is not None
    is_fastios = collate_fn is not loader.collate_fn or _is_plain_collate(collate_fn)
    if speech and not is_batched:
        collate_fn = partial(_convert_single_item, collate_fn)
    if loader.num_workers and not threads:
        options = {name: getattr(loader, name) for name in _PROCESS_OPTIONS}
        if not getattr(loader, "in_order", True) and not isinstance(
            loader.batch_sampler, BucketSampler
        ):
            options["in_order"] = False
        return Processes({**options, "collate_fn": collate_fn}, speech, gpu)

    if loader.pin_memory and not pinned:
        warnings.warn("pin_memory has no effect without a GPU", FastioWarning, stacklevel=1)
    # Any other function takes the batch apart into copies, so pinning its buffers is no use.
    if speech and pinned and getattr(loader.collate_fn, "collate_fn", loader.collate_fn) is collate:
        speech = speech.twin(allocator=pinned.gpu.allocate_pinned)
    if speech:
        fetch: Callable[[Any], Any] = speech.fetch
    else:
        fetch = partial(fetch_items, loader.dataset, is_batched)
    job = Job(fetch, collate_fn, is_batched, speech, gpu, pinned, calls_user_code=not is_fastios)
    if not loader.num_workers:
        if loader.timeout:
            raise SettingError("timeout needs num_workers > 0")
        return Inline(job)
    settings = PrefetchSettings(
        job,
        job.before_its_epoch if speech and speech.is_frozen else None,
        speech,
        threads=loader.num_workers,
        max_batches=loader.num_workers * (loader.prefetch_factor or 1),
        max_bytes=max_bytes,
        held_bytes=pinned.bytes_being_copied if pinned else int,
        timeout_seconds=loader.timeout or None,
    )
    return Threads(settings)


def _is_plain_collate(collate_fn: Any) -> bool:
    if isinstance(collate_fn, Finisher) and collate_fn.transform is None:
        collate_fn = collate_fn.collate_fn
    return collate_fn is collate


def _convert_single_item(convert: Callable[[Any], Any], items: Any) -> Any:
    return convert(items[0])


def _size_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, Mapping):
        return sum(map(_size_bytes, value.values()))
    return sum(map(_size_bytes, value)) if isinstance(value, list | tuple) else 0
