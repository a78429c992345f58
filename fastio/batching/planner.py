"""Computes an epoch's batches as a pure function of the seed, position, rank and world size."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fastio.batching.budget import full_batches
from fastio.batching.epoch import ArraySteps, EpochPlan
from fastio.batching.grouping import Grouping, choose_grouping, tightest_grouping
from fastio.batching.ordering import Floats, Ints, permutation
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches, Sharding, sharded_count
from fastio.batching.state import Position, fingerprint_of
from fastio.batching.weights import WeightedSlots
from fastio.errors import SettingError


class EpochPlanner(Protocol):
    """What a `BucketSampler` needs to know its batches. It must be thread-safe and picklable."""

    @property
    def settings(self) -> Settings: ...

    @property
    def row_count(self) -> int: ...

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        """All else that decides the batches, in JSON types. A saved state must have the same."""

    def step_count(self, rank: int, world_size: int) -> int: ...

    def plan(self, seed: int, position: Position, rank: int, world_size: int) -> EpochPlan: ...

    def drawn_rows(self) -> Ints | None:
        """The rows that an epoch may have; None for all."""

    def lengths_of(self, rows: Iterable[int]) -> dict[int, float]:
        """The first length of those rows whose length a state must keep, in case it changes."""

    def with_lengths(self, pairs: tuple[tuple[int, float], ...]) -> "EpochPlanner":
        """The planner for these rows if some, given as (row, length), had other first lengths."""


class WholePlanner:
    """Plans from the lengths of all rows, `[columns, rows]`."""

    def __init__(self, lengths: Floats, weights: Floats | None, settings: Settings) -> None:
        self.settings = settings
        self.row_count: int = lengths.shape[1]
        self.fingerprint = fingerprint_of(lengths, weights, settings)
        self._row_lengths, self._weights = lengths, weights
        self._drawable_rows = self.row_count if weights is None else int(np.count_nonzero(weights))
        self._variant: tuple[object, WholePlanner] | None = None
        self._slots = None if weights is None else WeightedSlots(lengths, weights)
        self._lengths = lengths if self._slots is None else self._slots.lengths
        self._usual_grouping = choose_grouping(self._lengths, settings)

    def step_count(self, rank: int, world_size: int) -> int:
        batch_count = self._grouping(world_size).batch_count
        if batch_size := self._size_to_keep:
            batch_count = self.row_count // batch_size
        count = sharded_count(batch_count, self.row_count, world_size, self.settings)
        return len(range(rank, count, world_size))

    def plan(self, seed: int, position: Position, rank: int, world_size: int) -> EpochPlan:
        epoch = position.epoch
        earlier, start_step = position.under(world_size)
        batches = self._batches(seed, epoch, earlier[0][0] if earlier else world_size)
        for number, (earlier_world_size, steps) in enumerate(earlier):
            sharding = self._shard(batches, earlier_world_size, steps, (seed, epoch, number))
            batches = sharding.rest_after(steps)
        sharding = self._shard(batches, world_size, start_step, (seed, epoch, len(earlier)))
        share = sharding.share_of(rank, start_step)
        rows, repeats = share.rows, None
        if self._slots is not None:
            rows, repeats = (column[share.rows] for column in self._slots.draw(seed, epoch))
        return EpochPlan(
            ArraySteps(rows, share.sizes, repeats),
            epoch=epoch,
            seed=seed,
            start_step=start_step,
            repeated_rows=sharding.repeated_rows,
            drawable_rows=self._drawable_rows,
        )

    def drawn_rows(self) -> Ints | None:
        return None if self._weights is None else np.flatnonzero(self._weights)

    def lengths_of(self, rows: Iterable[int]) -> dict[int, float]:
        if self.settings.budget.fixed_size and not self.settings.bucket:
            return {}
        return {row: self._row_lengths.item(0, row) for row in rows if row < self.row_count}

    def with_lengths(self, pairs: tuple[tuple[int, float], ...]) -> "WholePlanner":
        now = self.lengths_of(row for row, _ in pairs)
        changed = {row: length for row, length in pairs if now.get(row, length) != length}
        if not changed:
            return self
        if self._variant is None or self._variant[0] != changed:
            lengths = self._row_lengths.copy()
            lengths[0, list(changed)] = list(changed.values())
            self._variant = changed, WholePlanner(lengths, self._weights, self.settings)
        return self._variant[1]

    @property
    def _size_to_keep(self) -> int | None:
        """The batch size, if shorter batches are dropped."""
        return self.settings.budget.fixed_size if self.settings.drop_last else None

    @cached_property
    def _tightest_grouping(self) -> Grouping:
        return tightest_grouping(self._lengths, self.settings.budget)

    def _grouping(self, world_size: int) -> Grouping:
        """The usual grouping, unless only tighter packing can give equal steps without repeats."""
        usual = self._usual_grouping
        too_few_rows = usual.batch_count + -usual.batch_count % world_size > self.row_count
        if too_few_rows and self.settings.bucket and not self.settings.budget.fixed_size:
            steps = -(-usual.batch_count // world_size)
            if self._tightest_grouping.batch_count <= (steps - 1) * world_size:
                return self._tightest_grouping
        return usual

    def _batches(self, seed: int, epoch: int, world_size: int) -> Batches:
        batches = self._grouping(world_size).batches(seed, epoch)
        rows, sizes = batches.rows, batches.sizes
        if (batch_size := self._size_to_keep) and (surplus := len(rows) % batch_size):
            # The short batch holds the shortest rows, which must not be the ones to go every time.
            if self.settings.shuffle:
                rows = np.delete(rows, permutation(len(rows), "drop rows", seed, epoch)[:surplus])
            else:
                rows = rows[:-surplus]
            sizes = full_batches(len(rows), batch_size)
        return Batches(rows, sizes)

    def _shard(
        self, batches: Batches, world_size: int, steps_done: int, stream: tuple[int, ...]
    ) -> Sharding:
        sharding = Sharding(batches, world_size, self.settings, stream)
        if steps_done > sharding.step_count:
            raise SettingError(
                f"cannot start after step {steps_done}: the epoch has {sharding.step_count} steps"
            )
        return sharding
