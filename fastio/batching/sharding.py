"""Shards batches across ranks. Batches of neighbouring lengths make up one step."""

import heapq
from dataclasses import dataclass

import numpy as np

from fastio.batching.budget import even_batches
from fastio.batching.ordering import Ints, permutation, starts_of
from fastio.batching.settings import Settings


@dataclass(frozen=True)
class Batches:
    """Consecutive runs of `rows`."""

    rows: Ints
    sizes: Ints

    def take(self, numbers: Ints) -> "Batches":
        sizes = self.sizes[numbers]
        positions = np.repeat(starts_of(self.sizes)[numbers] - starts_of(sizes), sizes)
        positions += np.arange(len(positions))
        return Batches(self.rows[positions], sizes)

    def split(self, count: int, *, among_last: int) -> "Batches":
        """Makes `count` batches by cutting the last ones, and earlier ones only if need be."""
        extra = count - len(self.sizes)
        if extra == 0:
            return self
        spare_rows = np.cumsum(self.sizes[::-1] - 1)
        among_last = max(among_last, int(np.searchsorted(spare_rows, extra)) + 1)
        sizes = self.sizes[-among_last:].tolist()
        pieces = [1] * len(sizes)
        largest = [(-float(size), number) for number, size in enumerate(sizes)]
        heapq.heapify(largest)
        for _ in range(extra):
            number = largest[0][1]
            pieces[number] += 1
            heapq.heapreplace(largest, (-sizes[number] / pieces[number], number))
        cut = map(even_batches, sizes, pieces)
        return Batches(self.rows, np.concatenate([self.sizes[:-among_last], *cut]))


def sharded_count(batch_count: int, row_count: int, world_size: int, settings: Settings) -> int:
    """Batches on all ranks together, once they have been split, repeated or dropped."""
    if settings.drop_last:
        return batch_count - batch_count % world_size
    equal = batch_count + -batch_count % world_size
    return equal if settings.uneven == "fill" else min(equal, row_count)


class Sharding:
    """The batches of every rank at every step. `stream` seeds the order of the steps."""

    def __init__(
        self, batches: Batches, world_size: int, settings: Settings, stream: tuple[int, ...]
    ) -> None:
        batch_count, row_count = len(batches.sizes), len(batches.rows)
        count = sharded_count(batch_count, row_count, world_size, settings)
        if count < batch_count:
            order = np.arange(batch_count)
            if settings.shuffle:
                order = permutation(batch_count, "drop batches", *stream)
            batches = batches.take(np.sort(order[:count]))
        else:
            batches = batches.split(min(count, row_count), among_last=batch_count % world_size)
        self._batches = batches
        self._world_size = world_size
        self._count = count
        self.repeated_rows = count - len(batches.sizes)

        self.step_count = -(-count // world_size)
        self._steps = np.arange(self.step_count)
        if settings.shuffle:
            # Trainers look for short batches, repeats and idle ranks in the last step only.
            batch_size = settings.budget.fixed_size
            last_stays = len(batches.sizes) % world_size != 0 or (
                batch_size is not None and len(batches.rows) < count * batch_size
            )
            moving = self.step_count - last_stays
            self._steps[:moving] = permutation(moving, "steps", *stream)

    def share_of(self, rank: int, start_step: int) -> Batches:
        numbers = self._steps[start_step:] * self._world_size + rank
        numbers = numbers[numbers < self._count]
        if self.repeated_rows:
            # Every batch is down to one row; numbers past the end count back through the shortest.
            distinct = len(self._batches.sizes)
            numbers = np.where(numbers < distinct, numbers, distinct - 1 - numbers % distinct)
        return self._batches.take(numbers)

    def rest_after(self, steps: int) -> Batches:
        """What is left after so many steps, without repeats, in its order before sharding."""
        pending = np.ones(self.step_count, dtype=bool)
        pending[self._steps[:steps]] = False
        of_batch = np.repeat(pending, self._world_size)[: len(self._batches.sizes)]
        return self._batches.take(np.flatnonzero(of_batch))
