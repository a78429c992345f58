"""`Loader`."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader

from fastio.batching import BucketSampler
from fastio.batching.ranks import cores_per_rank
from fastio.batching.settings import checked_integer
from fastio.dataset.collation import finishing
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.loader.balance import Balance
from fastio.loader.changes import FixedRows
from fastio.loader.delivery import Built, Delivery, Failed, raising
from fastio.loader.device import devices, gpu, transfer
from fastio.loader.device.backends import BackendName, choose_backend
from fastio.loader.device.pinning import PinnedMemory
from fastio.loader.passes import PassObserver, planned_pass
from fastio.loader.processes import ProcessPrefetcher
from fastio.loader.sampling import Lengths, PlanOptions, plan_batches
from fastio.loader.stamping import StampedBatches
from fastio.loader.state import load_state, save_state
from fastio.loader.stats import Stats
from fastio.loader.workers import WORKER_ATTRIBUTES, Workers, chooses_threads, start_workers
from fastio.pipeline.outputs import ShapeOptions


class _Default(int):
    """A default, where leaving an argument out differs from giving that value."""


_ONE, _ZERO, _TWO_GIB = _Default(1), _Default(0), _Default(2 << 30)
_FIXED_OPTIONS = {"pad_values", "transform", "threads", "backend", "lens_on_host"}
_FIXED_OPTIONS |= {*vars(PlanOptions()), *vars(ShapeOptions())}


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
        balance: `"speaker"`, `"language"`, `"source"` (a ConcatDataset's members) or another
            column, for equal shares of an epoch; or `{column: shares}`, with a dict of shares or
            an exponent for the groups' sizes.
        seed: By default rank 0 draws one from `generator`, or from torch's global generator.
        rank, world_size: By default the process group's or the launcher's. `world_size=1` gives
            every process all the data.
        uneven: Where ranks cannot get equal step counts, `"fill"` repeats rows and `"allow"` not.
        pad_values: Padding by batch key.
        transform: Maps each finished batch, in the worker that built it.
        device: Where the tensors are delivered. For a GPU they are copied one batch ahead.
        lens_on_host: Leaves the `_lens` keys on the CPU, where `ctc_loss` and packing want them.
        backend: `"torch"` or `"dali"` computes the features on `device`, and `transform` there.
        feature_dtype: `torch.float16` or `torch.bfloat16` for the features; the rest is unchanged.
        pad_to_seconds, pad_to_tokens: Pad each batch up to a multiple, so that few shapes occur.
        threads: Whether workers are threads rather than processes; by default, only for speech.
        max_prefetch_bytes: Bound on the batches that threads build ahead.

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
        balance: Balance | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["fill", "allow"] = "fill",
        pad_values: Mapping[str, float] | None = None,
        transform: Callable[[Any], Any] | None = None,
        device: torch.device | str | int | None = None,
        lens_on_host: bool = False,
        backend: BackendName = "native",
        feature_dtype: torch.dtype | None = None,
        pad_to_seconds: float | None = None,
        pad_to_tokens: int | None = None,
        threads: bool | None = None,
        max_prefetch_bytes: int = _TWO_GIB,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        device = devices.checked_device(device)
        shapes = ShapeOptions(feature_dtype, pad_to_seconds, pad_to_tokens)
        speech = SpeechView.of(dataset)
        given_sampler = sampler if batch_sampler is None else batch_sampler
        self._speech = speech = speech and speech.for_loading(shapes, given_sampler)
        options = PlanOptions(
            max_batch_seconds=max_batch_seconds,
            lengths=lengths,
            max_batch_length=max_batch_length,
            max_batch_tokens=max_batch_tokens,
            max_batch_cost=max_batch_cost,
            bucket=bucket,
            weights=weights,
            balance=balance,
            seed=seed,
            rank=rank,
            world_size=world_size,
            uneven=uneven,
        )
        self._uses_threads = chooses_threads(
            threads,
            dataset,
            is_speech=speech is not None,
            worker_init_fn=worker_init_fn,
            context=multiprocessing_context,
        )
        if not self._uses_threads and not isinstance(max_prefetch_bytes, _Default):
            raise SettingError("max_prefetch_bytes is for threads; processes have prefetch_factor")
        if isinstance(batch_size, _Default):
            batch_size = None if options.has_budget and batch_sampler is None else int(batch_size)
        if isinstance(num_workers, _Default):
            is_parallel = speech is not None or self._uses_threads
            num_workers = cores_per_rank() if is_parallel else 0
        checked_integer("max_prefetch_bytes", max_prefetch_bytes, minimum=1)
        if speech:
            speech.refuse_idle_pad_values([*(pad_values or ())])
        self._backend = choose_backend(
            backend, speech, shapes, collate_fn, pad_values, transform, threads=self._uses_threads
        )

        planned, self._options = plan_batches(
            dataset,
            speech,
            options,
            batch_size=batch_size,
            shuffle=bool(shuffle),
            drop_last=drop_last,
            generator=generator,
            given_sampler=given_sampler,
        )
        is_batched = planned is not None or batch_size is not None or batch_sampler is not None
        pads = speech is not None or lengths is not None
        if (self._backend or shapes.given()) and not is_batched:
            raise SettingError("a back end and shaping are for batches, but batch_size is None")
        newer_options: dict[str, Any] = {} if in_order else {"in_order": False}  # torch 2.6 on
        loaded = dataset
        if speech is not None:
            loaded = speech.batched_dataset() if is_batched else speech.unbatched_dataset()
        super().__init__(
            loaded,
            batch_size if planned is None else 1,
            shuffle if planned is None else None,
            sampler,
            batch_sampler if planned is None else planned,
            num_workers,
            finishing(collate_fn, pad_values, transform, is_batched=is_batched, pads=pads),
            pin_memory or devices.is_gpu(device),
            drop_last and planned is None,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **newer_options,
        )

        # Lightning rebuilds a loader from the attributes that are named after its arguments.
        vars(self).update(vars(self._options), **vars(shapes))
        self.pad_values = pad_values
        self.transform = transform
        self.device = device
        self.lens_on_host = lens_on_host
        self.backend = backend
        self.threads = threads
        self.max_prefetch_bytes = max_prefetch_bytes
        if planned is not None:
            vars(self).update(batch_size=batch_size, drop_last=drop_last)

        self._planner: BucketSampler | None = None
        self._stamped: StampedBatches | None = None
        if isinstance(self.batch_sampler, BucketSampler):
            self._planner = self.batch_sampler
            vars(self)["sampler"] = self._planner.sampler  # Tells trainers not to shard again.
        elif speech and is_batched:
            self._stamped = StampedBatches(
                self.batch_sampler, self.sampler, len(dataset), seed, generator
            )
        has_fixed_rows = speech is not None or planned is not None
        self._rows = FixedRows(dataset, self.dataset) if has_fixed_rows else FixedRows()
        self._stats = Stats()
        self._workers: Workers | None = None
        self._gpu: gpu.Gpu | None = None
        self._pinned: PinnedMemory | None = None
        self.observer: PassObserver | None = None
        self.length_was_read = False
        self._skipped_steps = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._planner is not None:
            results = raising(self._planned_pass(self._planner))
        else:
            self._prepare_pass()
            with gpu.made_current(self._gpu):  # torch's pinning thread takes the current GPU.
                built = (
                    self._threaded_pass() if self._uses_threads else map(Built, super().__iter__())
                )
            results = self._on_device(built)
        return Delivery(results, self._stats, self._options.is_overrun_by, self.__len__)

    def __len__(self) -> int:
        if self._planner is not None:
            self.length_was_read = self._planner.world_size > 1
        return max(super().__len__() - self._skipped_steps, 0)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), **dict.fromkeys(["_workers", "_pinned", "_iterator", "observer"])}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_OPTIONS and name in vars(self):
            raise SettingError(f"{name} cannot be changed once the Loader is made")
        super().__setattr__(name, devices.checked_device(value) if name == "device" else value)
        if name in WORKER_ATTRIBUTES:
            self._workers = None
        if name == "max_prefetch_bytes":
            self._pinned = None

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Without it, each pass moves on by one."""
        inner = getattr(self.batch_sampler, "sampler", None)
        sources = (self.batch_sampler, inner, self.sampler, self.dataset, self._stamped)
        for source in {id(source): source for source in sources}.values():
            if source is not None and hasattr(source, "set_epoch"):
                source.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far: small, and the same on all ranks."""
        return save_state(self._planner, self._speech)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position."""
        load_state(self._planner, self._speech, state)

    def stats(self) -> dict[str, Any]:
        """Totals over the batches delivered so far; docs/loader.md lists them."""
        return self._stats.as_dict()

    def close(self) -> None:
        """Stops the workers and frees spare memory. Iterating again starts them anew."""
        if self._workers:
            self._workers.close()
        self._workers = self._iterator = None
        if self._speech:
            self._speech.release_buffers()
        if self._backend:
            self._backend.close()
        if self._pinned:
            self._pinned.close()

    def after_steps(self, steps: int) -> "Loader":
        """A twin whose passes leave out an epoch's first steps, for trainers that resume so."""
        twin = copy.copy(self)
        twin._skipped_steps, twin.observer = steps, self.observer
        return twin

    def check_worker_number_rationality(self) -> None:
        if not self._uses_threads:  # More threads than cores is how slow storage is hidden.
            super().check_worker_number_rationality()

    def _prepare_pass(self) -> None:
        self._rows.require_unchanged()
        if self._speech and self._speech.follow_sampler():
            self._workers = self._iterator = None  # Persistent processes have the old rows.
        # torch pins for its own workers, and starts CUDA only after it has forked them.
        builds_here = self._uses_threads or (self._planner is not None and not self.num_workers)
        pins = devices.is_gpu(self.device) or (self.pin_memory and builds_here)
        current = gpu.gpu_for(self.device, pins=pins)
        if current != self._gpu:
            self._gpu, self._workers, self._pinned = current, None, None
        if pins and current and not self._pinned:
            self._pinned = PinnedMemory(current, self.max_prefetch_bytes)

    def _on_device(self, results: Iterator[Built]) -> Iterator[Built]:
        if self.device is None and not self._backend:
            return results
        route = transfer.Route(torch.device(self.device or "cpu"), self.lens_on_host)
        if self._backend:
            route = route._replace(compute=self._backend.compute, finish=self.transform)
        return transfer.on_device(results, route, self._pinned)

    def _planned_pass(self, planner: BucketSampler) -> Iterator[Built | Failed]:
        """A generator, so that a bare `iter()` starts nothing and the epoch is chosen late."""
        self._prepare_pass()
        workers = self._started_workers()
        yield from planned_pass(
            planner.cursor,
            lambda plan: self._on_device(workers.follow_plan(plan, planner)),
            skipped_steps=self._skipped_steps,
            observer=self.observer,
            stats=self._stats,
            reads_files=self._speech is not None,
        )

    def _threaded_pass(self) -> Iterator[Built]:
        index_batches = iter(self._index_sampler)
        # DataLoader draws its workers' seed here, which decides what a sampler draws next.
        if not (self.persistent_workers and self._workers):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        workers = self._started_workers()
        assert not isinstance(workers, ProcessPrefetcher)
        return workers.follow(index_batches)

    def _started_workers(self) -> Workers:
        if self._workers is None:
            speech, collate_fn = self._speech, self.collate_fn
            if self._backend:
                speech, collate_fn = self._backend.route(collate_fn)
            self._workers = start_workers(
                self,
                speech,
                collate_fn,
                gpu=self._gpu,
                pinned=self._pinned,
                threads=self._uses_threads,
                max_bytes=self.max_prefetch_bytes,
            )
        return self._workers

    @property
    def _index_sampler(self) -> Any:
        return super()._index_sampler if self._stamped is None else self._stamped
