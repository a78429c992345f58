"""The seed and epoch from which a batch's randomness is drawn."""

import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed

from fastio.batching import IndexBatch
from fastio.batching.ranks import has_process_group, resolve_ranks
from fastio.batching.settings import checked_integer
from fastio.errors import FastioWarning

_WAIT_SECONDS = 60.0
_seeds_shared: Counter[str] = Counter()


def torch_seed(generator: torch.Generator | None) -> int:
    return (generator or torch.default_generator).initial_seed()


@dataclass(frozen=True)
class SharedSeed:
    """`seed=None`: a seed that follows `torch.manual_seed` and is the same on every rank.

    Called when the first plan is needed, by which time a process group may exist.
    """

    generator: torch.Generator | None
    rank: int | None
    world_size: int | None
    loader_name: str
    """The same on all ranks, and tells this loader from most others."""

    def __call__(self) -> int:
        seed = torch_seed(self.generator)
        rank, world_size = resolve_ranks(self.rank, self.world_size)
        if world_size == 1:
            return seed
        if not has_process_group() or (rank, world_size) != resolve_ranks():
            return 0  # Nothing can tell the other ranks, and they must agree.
        # Through the store, since a collective would hang if one rank asked for a state early.
        store = torch.distributed.distributed_c10d._get_default_store()
        _seeds_shared[self.loader_name] += 1
        key = f"fastio/seed/{self.loader_name}/{_seeds_shared[self.loader_name]}"
        deadline = time.monotonic() + _WAIT_SECONDS
        while rank and not store.check([key]):
            if time.monotonic() > deadline:
                warnings.warn(
                    f"rank 0 has not used this Loader within {_WAIT_SECONDS:g} s, so all ranks "
                    f"take the seed of the first to ask; pass seed= to fix it in advance",
                    FastioWarning,
                    stacklevel=1,
                )
                break
            time.sleep(0.005)
        return int(store.compare_set(key, "", str(seed)))  # The first value stays.


class StampedBatches:
    """The batches of a caller's sampler, each with the epoch and seed that augmentation needs."""

    def __init__(
        self, batch_sampler: Any, sampler: Any, seed: int | None, generator: torch.Generator | None
    ) -> None:
        self._batch_sampler = batch_sampler
        self._samplers = (batch_sampler, getattr(batch_sampler, "sampler", sampler))
        self._seed = None if seed is None else checked_integer("seed", seed)
        self._generator = generator
        self._next_epoch = 0
        self._samplers_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = checked_integer("epoch", epoch, minimum=0)
        self._samplers_epoch = self._named_epoch()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[IndexBatch]:
        return self._stamped(iter(self._batch_sampler))

    def _stamped(self, batches: Iterator[Any]) -> Iterator[IndexBatch]:
        # Trainers tell only the sampler. One that is never told must not freeze the epoch.
        if (named := self._named_epoch()) is not None and named != self._samplers_epoch:
            self.set_epoch(named)
        epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        seed = torch_seed(self._generator) if self._seed is None else self._seed
        for rows in batches:
            yield rows if isinstance(rows, IndexBatch) else IndexBatch(rows, epoch=epoch, seed=seed)

    def _named_epoch(self) -> int | None:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._samplers)
        return next((epoch for epoch in epochs if isinstance(epoch, int)), None)
