"""`Loader`."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader

from fastio.batching import BucketSampler, EpochPlan
from fastio.batching.ranks import cores_per_rank
from fastio.batching.settings import checked_integer
from fastio.dataset.collation import finishing
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.wrappers import outline_of
from fastio.errors import SettingError
from fastio.loader.balance import Balance
from fastio.loader.device import devices, gpu, transfer
from fastio.loader.device.backends import BackendName, choose_backend
from fastio.loader.device.pinning import PinnedMemory
from fastio.loader.iterator import LoaderIterator, PassObserver, Stats, planned_pass
from fastio.loader.mix import Mix
from fastio.loader.mix.cursor import MixCursor
from fastio.loader.order import Order
from fastio.loader.packing import packing_of
from fastio.loader.result import Result
from fastio.loader.sampling import Lengths, PlanOptions, plan_batches
from fastio.loader.stamping import StampedBatches
from fastio.loader.state import load_state, save_state
from fastio.loader.workers import WORKER_ATTRIBUTES, Workers, chooses_threads, start_workers
from fastio.pipeline.outputs import ShapeOptions


class _Default(int):
    """A default, where leaving an argument out differs from giving that value."""


_ONE, _ZERO, _TWO_GIB = _Default(1), _Default(0), _Default(2 << 30)
_FIXED_OPTIONS = {"pad_values", "transform", "threads", "backend", "lens_on_host", "pack"}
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
        pack: Lays the rows' tokens end to end, as `[1, total]`, with `position_ids`. The budget on
            tokens, or on `lengths`, then bounds their sum.
        bucket: Whether to group rows by length; by default when shuffling or given a budget.
        weights: `[N]`; an epoch draws rows in proportion to them.
        balance: `"speaker"`, `"language"`, `"source"` (a ConcatDataset's members) or another
            column, for equal shares of an epoch; or `{column: shares}`, with a dict of shares or
            an exponent for the groups' sizes.
        steps: For a `Mix`, the batches that each rank gets in a pass. The next pass goes on.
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
        pack: bool = False,
        bucket: bool | None = None,
        weights: ArrayLike | None = None,
        balance: Balance | None = None,
        steps: int | None = None,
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
        if isinstance(dataset, Mix):
            dataset, shuffle = dataset.as_dataset(), shuffle is None or shuffle
        speech = SpeechView.of(dataset)
        given_sampler = sampler if batch_sampler is None else batch_sampler
        # A pack is padded as a whole, so its rows are not.
        row_shapes = replace(shapes, pad_to_tokens=None) if pack else shapes
        speech = speech and speech.for_loading(row_shapes)
        options = PlanOptions(
            max_batch_seconds=max_batch_seconds,
            lengths=lengths,
            max_batch_length=max_batch_length,
            max_batch_tokens=max_batch_tokens,
            max_batch_cost=max_batch_cost,
            bucket=bucket,
            weights=weights,
            balance=balance,
            steps=steps,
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
        packing = packing_of(speech, options, shapes, pad_values, collate_fn) if pack else None
        self._backend = choose_backend(
            backend,
            speech,
            row_shapes,
            collate_fn,
            pad_values,
            transform,
            threads=self._uses_threads,
            packing=packing,
        )

        planned, options = plan_batches(
            dataset,
            speech,
            options,
            batch_size=batch_size,
            shuffle=bool(shuffle),
            drop_last=drop_last,
            generator=generator,
            given_sampler=given_sampler,
            pack=bool(pack),
        )
        is_batched = planned is not None or batch_size is not None or batch_sampler is not None
        pads = speech is not None or lengths is not None
        if (self._backend or shapes.given() or pack) and not is_batched:
            raise SettingError(
                "a back end, pack and shaping are for batches, but batch_size is None"
            )
        newer_options: dict[str, Any] = {} if in_order else {"in_order": False}  # torch 2.6 on
        super().__init__(
            dataset if speech is None else _for_stock_loaders(speech),
            batch_size if planned is None else 1,
            shuffle if planned is None else None,
            sampler,
            batch_sampler if planned is None else planned,
            num_workers,
            finishing(
                collate_fn, pad_values, transform, is_batched=is_batched, pads=pads, packing=packing
            ),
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

        # A trainer may rebuild a loader from the attributes that are named after its arguments.
        vars(self).update(vars(options), **vars(shapes))
        self.pack = pack
        self.pad_values = pad_values
        self.transform = transform
        self.device = device
        self.lens_on_host = lens_on_host
        self.backend = backend
        self.threads = threads
        self.max_prefetch_bytes = max_prefetch_bytes
        if planned is not None:
            vars(self).update(batch_size=batch_size, drop_last=drop_last)

        fixed = {
            id(each): each for each in (dataset, self.dataset) if speech or planned is not None
        }
        self._order = Order(
            self.batch_sampler if is_batched else self.sampler,
            speech,
            [(each, outline_of(each)) for each in fixed.values()],
        )
        self._order.follow_training_rows(is_first=True)
        self._stamped: StampedBatches | None = None
        if (planner := self._order.planner) is not None:
            vars(self)["sampler"] = planner.sampler  # Tells trainers not to shard again.
        elif speech:
            self._stamped = StampedBatches(
                self.batch_sampler, self.sampler, len(dataset), seed, generator
            )
        has_seconds = planned is not None and lengths is None and options.has_budget
        self._budget = planned.settings.budget if planned is not None and has_seconds else None
        self._may_lose_steps = False
        self._stats = Stats()
        self._workers: Workers | None = None
        self._gpu: gpu.Gpu | None = None
        self._pinned: PinnedMemory | None = None
        self.observer: PassObserver | None = None
        self._skipped_steps = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        planner = self._order.planner
        results = self._unplanned_pass() if planner is None else self._planned_pass(planner)
        return LoaderIterator(results, self._stats, self._budget, self.__len__)

    def __len__(self) -> int:
        return max(super().__len__() - self._skipped_steps, 0)

    def __bool__(self) -> bool:
        """`if loader:` does not count as reading the length."""
        if (planner := self._order.planner) is None or planner.settings.drop_last:
            return len(self) > 0
        return planner.cursor.planner.row_count > 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), **dict.fromkeys(["_workers", "_pinned", "_iterator", "observer"])}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_OPTIONS and name in vars(self):
            raise SettingError(f"{name} cannot be changed once the Loader is made")
        if name == "worker_init_fn" and value is not None and self._uses_threads:
            return  # Trainers give every loader one, and would rebuild this one with processes.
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
        return save_state(self._order.planner, self._order.speech)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position."""
        load_state(self._order.planner, self._order.speech, state)
        if self._mix:  # The state may renumber speakers, and owe rows of a part that has no share.
            self._workers = None
            self._order.follow_training_rows(is_first=True)

    def stats(self) -> dict[str, Any]:
        """Totals over the batches delivered so far; docs/loader.md lists them."""
        return asdict(self._stats) | ({"parts": mix.part_totals()} if (mix := self._mix) else {})

    def close(self) -> None:
        """Stops the workers and frees spare memory. Iterating again starts them anew."""
        if self._workers:
            self._workers.close()
        self._workers = self._iterator = None
        if self._order.speech:
            self._order.speech.builder.release_buffers()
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

    @property
    def _mix(self) -> MixCursor | None:
        cursor = getattr(self._order.sampler, "cursor", None)
        return cursor if isinstance(cursor, MixCursor) else None

    def _prepare_pass(self) -> None:
        order = self._order
        order.require_same_rows()
        may_lose_steps = order.speech is not None and order.may_lose_steps
        if order.follow_training_rows() or may_lose_steps != self._may_lose_steps:
            self._workers, self._may_lose_steps = None, may_lose_steps
        # torch pins for its own workers, and starts CUDA only after it has forked them.
        builds_here = self._uses_threads or (not self._is_torchs and not self.num_workers)
        pins = devices.is_gpu(self.device) or (self.pin_memory and builds_here)
        current = gpu.gpu_for(self.device, pins=pins)
        if current != self._gpu:
            self._gpu, self._workers, self._pinned = current, None, None
        if pins and current and not self._pinned:
            self._pinned = PinnedMemory(current, self.max_prefetch_bytes)

    def _on_device(self, results: Iterator[Result]) -> Iterator[Result]:
        if self.device is None and not self._backend:
            return results
        route = transfer.Route(torch.device(self.device or "cpu"), self.lens_on_host)
        if self._backend:
            route = route._replace(compute=self._backend.compute, finish=self.transform)
        return transfer.on_device(results, route, self._pinned)

    def _planned_pass(self, planner: BucketSampler) -> Iterator[Result]:
        def prepare() -> Callable[[EpochPlan], Iterator[Result]]:
            self._prepare_pass()
            workers = self._started_workers()
            return lambda plan: self._on_device(workers.results(plan, planner))

        return planned_pass(
            planner.cursor,
            prepare,
            skipped_steps=self._skipped_steps,
            observer=self.observer,
            stats=self._stats,
            reads_files=self._order.speech is not None,
        )

    def _unplanned_pass(self) -> Iterator[Result]:
        self._prepare_pass()
        if self._is_torchs:
            with gpu.made_current(self._gpu):  # torch's pinning thread takes the current GPU.
                return self._on_device(map(Result, super().__iter__()))
        requests = iter(self._stamped or self._index_sampler)
        # DataLoader draws its workers' seed here, which decides what a sampler draws next.
        has_processes = self.num_workers and not self._uses_threads
        if not (has_processes or (self.persistent_workers and self._workers)):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        return self._on_device(self._started_workers().results(requests, None))

    @property
    def _is_torchs(self) -> bool:
        """Whether DataLoader's own iterator builds the batches."""
        return not (self._uses_threads or self._order.speech or self._order.planner is not None)

    def _started_workers(self) -> Workers:
        if self._workers is None:
            view, collate_fn = self._order.speech, self.collate_fn
            speech = None if view is None else view.builder
            if self._backend:
                speech, collate_fn = self._backend.route(collate_fn)
            self._workers = start_workers(
                self,
                speech and speech.twin(may_be_empty=self._may_lose_steps),
                collate_fn,
                gpu=self._gpu,
                pinned=self._pinned,
                threads=self._uses_threads,
                max_bytes=self.max_prefetch_bytes,
            )
        return self._workers


def _for_stock_loaders(speech: SpeechView) -> Any:
    """A dataset from which a trainer's stock DataLoader gets the same batches.

    torch's wrappers would drop the epoch and seed of a request, and a dataset knows nothing of the
    Loader's shape. So a copy of the outermost gets the builder's `fetch` as its `__getitems__`.
    """
    dataset = speech.dataset
    if dataset is not speech.parts[0] or speech.shape.given() or "__getitems__" in vars(dataset):
        dataset = copy.copy(dataset)
        dataset.__getitems__ = speech.builder_for_other_loaders.fetch
    return dataset
