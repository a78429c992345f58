"""Gives the batches of a caller's sampler the epoch and seed that augmentation draws from."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from fastio.batching import IndexBatch
from fastio.batching.settings import checked_integer


class StampedBatches:
    """A batch sampler that yields another's batches as `IndexBatch`es."""

    def __init__(
        self,
        batch_sampler: Any,
        sampler: Any,
        row_count: int,
        seed: int | None,
        generator: torch.Generator | None,
    ) -> None:
        self._batch_sampler = batch_sampler
        self._samplers = (batch_sampler, getattr(batch_sampler, "sampler", sampler))
        self._row_count = row_count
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
        if self._seed is None:
            self._seed = _seed_from_state(self._generator or torch.default_generator)
        copies = np.zeros(self._row_count, np.uint32).data
        for rows in batches:
            if not isinstance(rows, IndexBatch):
                rows = IndexBatch(rows, epoch=epoch, seed=self._seed)
                rows.repeats = _count_copies(rows, copies)
            yield rows

    def _named_epoch(self) -> int | None:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._samplers)
        return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def _seed_from_state(generator: torch.Generator) -> int:
    """Drawing would change the sampler's order. Every DataLoader pass moves the state on anyway."""
    digest = hashlib.sha256(generator.get_state().numpy().data).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def _count_copies(rows: list[int], copies: memoryview) -> list[int] | None:
    """How often each row has come before in this epoch, as under a WeightedRandomSampler."""
    repeats = []
    try:
        for row in rows:
            repeats.append(copies[row])
            copies[row] += 1
    except (IndexError, TypeError):  # The dataset reports these.
        return None
    return repeats if any(repeats) else None
