"""The random key of each row of a batch: a hash of the seed, the epoch and the row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch

from fastio._core import random_bits
from fastio.augment.draws import epoch_key
from fastio.batching import IndexBatch
from fastio.dataset.references import Groups, Numbers

Spares = range | Numbers

_REPEAT_STREAM = -4


class Request(NamedTuple):
    """What the rows that are asked for draw from."""

    epoch_key: int
    repeats: Sequence[int] | None
    """For each row, how many times it has come before in this epoch."""
    first_number: int = 0
    """Of the dataset's rows, among those of a `ConcatDataset`."""
    groups: Groups | None = None
    """Where references are drawn from, if not from the whole dataset."""
    spares: Spares | None = None
    """The same for the substitute of a bad row."""

    @classmethod
    def of(cls, indices: Sequence[int], *, is_random: bool) -> "Request":
        """Indices that carry no epoch get new numbers each time, from torch's generator."""
        if isinstance(indices, IndexBatch):
            return cls(epoch_key(indices.seed, indices.epoch), indices.repeats)
        if request := _current.get():
            return request if len(indices) == 1 else request._replace(repeats=None)
        if not is_random:
            return cls(0, None)
        seed = int(torch.randint(2**62, (), device="cpu"))
        return cls(epoch_key(seed, 0), count_repeats(indices))

    def random_keys(self, rows: Sequence[int]) -> list[int]:
        keys = [random_bits(self.epoch_key, self.first_number + row) for row in rows]
        for position, repeat in enumerate(self.repeats or ()):
            if repeat:
                keys[position] = random_bits(random_bits(keys[position], _REPEAT_STREAM), repeat)
        return keys

    def of_position(self, position: int) -> "Request":
        return self._replace(repeats=self.repeats and [self.repeats[position]])


_current: ContextVar[Request | None] = ContextVar("request", default=None)


@contextmanager
def drawing_from(request: Request) -> Iterator[None]:
    """Makes `dataset[i]` use this request's seed and epoch inside the `with` block."""
    token = _current.set(request)
    try:
        yield
    finally:
        _current.reset(token)


def spares_among(row_count: int) -> Spares:
    """The rows that may stand in for a bad one, in the current request."""
    request = _current.get()
    return range(row_count) if request is None or request.spares is None else request.spares


def count_repeats(numbers: Sequence[int]) -> list[int]:
    """How many times each has come before it."""
    seen: Counter[int] = Counter()
    repeats = []
    for number in map(int, numbers):
        repeats.append(seen[number])
        seen[number] += 1
    return repeats
