"""Computes an epoch's batches as a pure function of the seed, position, rank and world size."""

from functools import cached_property

import numpy as np

from fastio.batching.budget import full_batches
from fastio.batching.epoch import EpochPlan
from fastio.batching.grouping import Grouping, choose_grouping, tightest_grouping
from fastio.batching.ordering import Floats, permutation
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches, Sharding, sharded_count
from fastio.batching.state import Position
from fastio.batching.weights import WeightedSlots
from fastio.errors import SettingError


class Planner:
    def __init__(self, lengths: Floats, weights: Floats | None, settings: Settings) -> None:
        self.settings = settings
        self.row_count: int = lengths.shape[1]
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
        return EpochPlan(
            sharding.share_of(rank, start_step),
            epoch=epoch,
            seed=seed,
            start_step=start_step,
            repeated_rows=sharding.repeated_rows,
        )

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
        if self._slots is not None:
            rows = self._slots.draw(seed, epoch)[rows]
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
