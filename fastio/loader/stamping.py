"""Gives the batches of a caller's sampler the epoch and seed that augmentation draws from."""

import hashlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from fastio.batching import Request
from fastio.batching.settings import checked_integer

_SPARE_ROWS = 16


class StampedBatches:
    """A batch sampler that yields another's batches as `Request`s."""

    def __init__(
        self,
        batch_sampler: Any | None,
        sampler: Any,
        row_count: int,
        seed: int | None,
        generator: torch.Generator | None,
    ) -> None:
        """Without a `batch_sampler`, each row is a request of its own."""
        self._batch_sampler, self._sampler = batch_sampler, sampler
        self._samplers = (batch_sampler, getattr(batch_sampler, "sampler", sampler))
        self._row_count = row_count
        self._seed = None if seed is None else checked_integer("seed", seed)
        self._generator = generator
        self._next_epoch = 0
        self._samplers_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = checked_integer("epoch", epoch, minimum=0)
        self._samplers_epoch = self._named_epoch()

    def __iter__(self) -> Iterator[Request]:
        if self._batch_sampler is None:
            return self._stamped([row] for row in self._sampler)
        return self._stamped(iter(self._batch_sampler))

    def _stamped(self, batches: Iterator[Any]) -> Iterator[Request]:
        # Trainers tell only the sampler. One that is never told must not freeze the epoch.
        if (named := self._named_epoch()) is not None and named != self._samplers_epoch:
            self.set_epoch(named)
        epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        if self._seed is None:
            self._seed = _seed_from_state(self._generator or torch.default_generator)
        copies = np.zeros(self._row_count, np.uint32).data
        recent: deque[int] = deque(maxlen=_SPARE_ROWS)
        for rows in batches:
            request = rows if isinstance(rows, Request) else Request(rows)
            if "epoch" not in vars(request):  # Otherwise it is from a plan.
                request.epoch, request.seed = epoch, self._seed
                request.repeats = _count_copies(request, copies)
            request.spare_rows = list(recent)
            recent.extend(request[:1])
            yield request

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
