"""Chooses who builds a Loader's batches: threads, processes or the caller."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from fastio.batching import BucketSampler, EpochPlan
from fastio.dataset.collation import collate
from fastio.dataset.speech_view import SpeechView
from fastio.errors import FastioWarning, SettingError
from fastio.loader.changes import SettingsWatch
from fastio.loader.delivery import Built
from fastio.loader.device.gpu import Gpu, made_current
from fastio.loader.device.pinning import PinnedMemory
from fastio.loader.prefetch import Prefetcher, PrefetchSettings
from fastio.loader.processes import ProcessPrefetcher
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
    # Lightning gives every loader this function, to seed any worker processes.
    if getattr(getattr(worker_init_fn, "func", None), "__name__", "") == "pl_worker_init_function":
        worker_init_fn = None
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


@dataclass(frozen=True)
class Builder:
    """Indices to a batch. It must not hold the Loader, or dropping that would not stop threads."""

    dataset: Any
    speech: SpeechView | None
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    gpu: Gpu | None
    pinned: PinnedMemory | None

    def __call__(self, indices: Any) -> Built:
        with made_current(self.gpu):
            items = self._fetch(indices)
            batch = self.collate_fn(items)
            facts = getattr(items, "facts", None) if self.speech else None
            if facts is None:
                rows = len(indices) if self.is_batched else 1
                facts = BatchFacts(rows=rows, size_bytes=_size_bytes(batch))
            if self.pinned:
                batch, facts.size_bytes = self.pinned.pin(batch)
        return Built(batch, facts)

    def _fetch(self, indices: Any) -> Any:
        if not self.is_batched:
            return self.dataset[indices]
        if self.speech:
            return self.speech.fetch(indices)
        if fetch_all := getattr(self.dataset, "__getitems__", None):
            return fetch_all(indices)
        return [self.dataset[index] for index in indices]


@dataclass(frozen=True)
class Inline:
    """`num_workers=0`: each batch is built when it is asked for."""

    build: Builder

    def follow(self, index_batches: Iterator[Any]) -> Iterator[Built]:
        return map(self.build, index_batches)

    def follow_plan(self, plan: EpochPlan, sampler: BucketSampler) -> Iterator[Built]:
        return map(self.build, plan)

    def close(self) -> None:
        """Nothing runs between batches."""


Workers = Inline | Prefetcher | ProcessPrefetcher


def start_workers(
    loader: DataLoader[Any],
    speech: SpeechView | None,
    collate_fn: Callable[[Any], Any],
    *,
    gpu: Gpu | None,
    pinned: PinnedMemory | None,
    threads: bool,
    max_bytes: int,
) -> Workers:
    # These datasets may give other items in the next epoch, so it must not be read early.
    crosses_epochs = not (
        hasattr(loader.dataset, "set_epoch") or (speech and speech.makes_own_items)
    )
    if loader.num_workers and not threads:
        options = {name: getattr(loader, name) for name in _PROCESS_OPTIONS}
        return ProcessPrefetcher(options, gpu, crosses_epochs=crosses_epochs)

    if loader.pin_memory and not pinned:
        warnings.warn("pin_memory has no effect without a GPU", FastioWarning, stacklevel=1)
    is_batched = loader.batch_sampler is not None
    if speech and pinned and is_batched and _keeps_buffers(loader.collate_fn):
        speech = speech.with_sources(speech.sources, allocator=pinned.gpu.allocate_pinned)
    build = Builder(loader.dataset, speech, collate_fn, is_batched, gpu, pinned)
    if not loader.num_workers:
        if loader.timeout:
            raise SettingError("timeout needs num_workers > 0")
        return Inline(build)
    settings = PrefetchSettings(
        build,
        threads=loader.num_workers,
        max_batches=loader.num_workers * (loader.prefetch_factor or 1),
        max_bytes=max_bytes,
        held_bytes=pinned.bytes_being_copied if pinned else int,
        timeout_seconds=loader.timeout or None,
        watch=SettingsWatch(loader.dataset, collate_fn) if crosses_epochs else None,
        announce=speech.announce if speech and is_batched and speech.reads_ahead else None,
    )
    return Prefetcher(settings)


def _keeps_buffers(collate_fn: Any) -> bool:
    """Any other function takes the batch apart into copies, so pinning its buffers is no use."""
    return getattr(collate_fn, "collate_fn", collate_fn) is collate


def _size_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, Mapping):
        return sum(map(_size_bytes, value.values()))
    return sum(map(_size_bytes, value)) if isinstance(value, list | tuple) else 0
