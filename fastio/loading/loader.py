"""`Loader`."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, default_collate, default_convert

from fastio._system import usable_cores
from fastio.batching import BucketSampler
from fastio.batching.ranks import local_world_size
from fastio.errors import FastioWarning, SettingError
from fastio.loading import devices
from fastio.loading.collation import Finisher, collate
from fastio.loading.items import BatchFacts
from fastio.loading.planning import Lengths, PlanOptions, make_sampler
from fastio.loading.prefetch import Built, Prefetcher, PrefetchSettings
from fastio.loading.speech_view import SpeechView
from fastio.loading.stats import Stats


class _Default(int):
    """DataLoader's default, where leaving an argument out differs from giving that value."""


_ONE, _ZERO = _Default(1), _Default(0)


class Loader(DataLoader[Any]):
    """A `DataLoader` that plans batches by length and builds speech batches in native code.

    It takes every DataLoader argument. fastio plans the batches of a `SpeechDataset` (also inside
    a `Subset` or `ConcatDataset`) and of any dataset given `lengths`. Otherwise, and with a
    `sampler` or `batch_sampler`, the order is DataLoader's.

    Args:
        batch_size: With a budget, no limit by default.
        num_workers: For speech, threads; by default this rank's share of the usable cores.
        max_batch_seconds: Budget on rows x longest clip.
        lengths: `[N]`, `[N, 2]` for source and target, or a function from an item to either.
        max_batch_length: Budget on rows x longest of `lengths`.
        max_batch_tokens: Budget on rows x longest token sequence.
        max_batch_cost: Budget on rows x longest clip x longest token sequence, for transducers.
        bucket: Whether to group similar lengths; by default when shuffling or given a budget.
        weights: `[N]`; an epoch draws rows in proportion to them.
        seed: By default that of `generator` or `torch.manual_seed`, on rank 0.
        rank, world_size: By default the process group's or the launcher's. `world_size=1` gives
            every process all the data.
        uneven: Where ranks cannot get equal step counts, `"fill"` repeats rows and `"allow"` not.
        pad_values: Padding by batch key.
        transform: Maps each finished batch, in the worker that built it.
        device: Where the tensors are delivered.
        max_prefetch_bytes: Bound on the speech batches that are built ahead.

    Example:
        >>> dataset = SpeechDataset("LJSpeech-1.1", features="vits-mel")
        >>> for batch in Loader(dataset, max_batch_seconds=200, shuffle=True):
        ...     batch["features"], batch["features_lens"]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = _ONE,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = _ZERO,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        max_batch_seconds: float | None = None,
        lengths: Lengths | None = None,
        max_batch_length: float | None = None,
        max_batch_tokens: float | None = None,
        max_batch_cost: float | None = None,
        bucket: bool | None = None,
        weights: ArrayLike | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["fill", "allow"] = "fill",
        pad_values: Mapping[str, float] | None = None,
        transform: Callable[[Any], Any] | None = None,
        device: torch.device | str | int | None = None,
        backend: Literal["native"] = "native",
        max_prefetch_bytes: int = 2 << 30,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if backend != "native":
            raise SettingError(f"backend must be 'native', got {backend!r}")
        self._speech = speech = SpeechView.of(dataset)
        self._options = options = PlanOptions(
            max_batch_seconds=max_batch_seconds,
            lengths=lengths,
            max_batch_length=max_batch_length,
            max_batch_tokens=max_batch_tokens,
            max_batch_cost=max_batch_cost,
            bucket=bucket,
            weights=weights,
            seed=seed,
            rank=rank,
            world_size=world_size,
            uneven=None if uneven == "fill" else uneven,
        )
        if isinstance(batch_size, _Default):
            batch_size = None if options.has_budget else int(batch_size)
        if isinstance(num_workers, _Default):
            num_workers = max(usable_cores() // local_world_size(), 1) if speech else 0
        # These two mean nothing to threads, so asking for either is asking for processes.
        self._uses_threads = bool(speech) and not (worker_init_fn or multiprocessing_context)

        if sampler is not None or batch_sampler is not None:
            options.refuse_all("a sampler was given")
        elif speech is None and lengths is None:
            options.refuse_all("this is not a SpeechDataset; pass lengths")
        elif batch_size is None and not options.has_budget:
            options.refuse_all("batch_size=None turns batching off")
        else:
            batch_sampler = make_sampler(
                dataset,
                speech,
                options,
                batch_size=batch_size,
                shuffle=bool(shuffle),
                drop_last=drop_last,
                generator=generator,
            )
            batch_size, shuffle, drop_last = 1, None, False
        self._planner = batch_sampler if isinstance(batch_sampler, BucketSampler) else None

        is_batched = batch_size is not None or batch_sampler is not None
        if collate_fn is None and is_batched and (speech or lengths is not None or pad_values):
            collate_fn = collate
        if pad_values and collate_fn is not collate:
            raise SettingError("pad_values is for fastio.collate; another collate_fn does its own")
        if pad_values or transform:
            default_fn = default_collate if is_batched else default_convert
            collate_fn = Finisher(collate_fn or default_fn, pad_values, transform)

        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.pad_values = pad_values
        self.transform = transform
        self.device = None if device is None else torch.device(device)
        self.backend = backend
        self.max_prefetch_bytes = max_prefetch_bytes
        self._stats = Stats()
        self._delivered = 0
        self._prefetcher: Prefetcher | None = None

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._planner:
            return self._deliver(self._planned_pass(self._planner))
        if self._uses_threads and self.batch_sampler is not None:
            index_batches = iter(self.batch_sampler)
            # DataLoader draws its workers' seed here, which decides what a sampler draws next.
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
            return self._deliver(self._sampled_pass(index_batches))
        return self._deliver(Built(batch, BatchFacts()) for batch in super().__iter__())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prefetcher": None, "_iterator": None}

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Without it, each pass moves on by one."""
        for source in (self.batch_sampler, self.sampler, self.dataset):
            if source is not None and hasattr(source, "set_epoch"):
                source.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far: small, and the same on all ranks."""
        return self._planner.state_dict(self._delivered) if self._planner else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position."""
        if self._planner:
            self._planner.load_state_dict(state)
        elif state:
            raise SettingError("this state is of planned batches, but this Loader has no plan")

    def stats(self) -> dict[str, Any]:
        """Totals over the batches delivered so far; docs/loader.md lists them."""
        return self._stats.as_dict()

    def close(self) -> None:
        """Stops the workers and frees spare memory. Iterating again starts them anew."""
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = self._iterator = None
        for part in self._speech.parts if self._speech else []:
            part.release_buffers()

    def check_worker_number_rationality(self) -> None:
        if not self._uses_threads:  # More threads than cores is how slow storage is hidden.
            super().check_worker_number_rationality()

    def _deliver(self, results: Iterator[Built]) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch, facts in results:
            if self.device is not None:
                batch = devices.moved(batch, self.device)
            self._delivered += 1
            self._stats.add(facts, time.perf_counter() - asked, self._options.is_overrun_by(facts))
            yield batch
            asked = time.perf_counter()

    def _planned_pass(self, planner: BucketSampler) -> Iterator[Built]:
        self._delivered = 0
        self._stats.repeated_rows += planner.upcoming_plan().repeated_rows
        if not self._uses_threads:
            yield from (Built(batch, BatchFacts()) for batch in super().__iter__())
        elif self.num_workers:
            yield from self._started_prefetcher().follow_plan(planner.begin_epoch(), planner)
        else:
            yield from map(self._batch_builder(), planner.begin_epoch())

    def _sampled_pass(self, index_batches: Iterator[Any]) -> Iterator[Built]:
        if self.num_workers:
            return self._started_prefetcher().follow(index_batches)
        return map(self._batch_builder(), index_batches)

    def _started_prefetcher(self) -> Prefetcher:
        if self._prefetcher is None:
            settings = PrefetchSettings(
                self._batch_builder(),
                threads=self.num_workers,
                max_batches=self.num_workers * (self.prefetch_factor or 1),
                max_bytes=self.max_prefetch_bytes,
                timeout_seconds=self.timeout or None,
            )
            self._prefetcher = Prefetcher(settings)
        return self._prefetcher

    def _batch_builder(self) -> Callable[[Any], Built]:
        # The threads must not hold the Loader, or dropping it would not stop them.
        speech = self._speech
        collate_fn: Callable[[Any], Any] = self.collate_fn
        assert speech is not None
        pin = self.pin_memory and torch.cuda.is_available()
        if self.pin_memory and not pin:
            warnings.warn("pin_memory has no effect without a GPU", FastioWarning, stacklevel=1)

        def build(indices: Any) -> Built:
            items, facts = speech.fetch(indices)
            batch = collate_fn(items)
            return Built(devices.pinned(batch) if pin else batch, facts)

        return build
