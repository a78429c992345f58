"""`BucketSampler`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastio._util.callers import calls_from
from fastio.batching.budget import Budget
from fastio.batching.cursor import Cursor
from fastio.batching.epoch import EpochPlan, Request
from fastio.batching.ordering import Floats
from fastio.batching.packs import PackBudget
from fastio.batching.planner import EpochPlanner, WholePlanner
from fastio.batching.settings import (
    Settings,
    checked_integer,
    checked_lengths,
    checked_limit,
    checked_weights,
)
from fastio.batching.state import Position
from fastio.errors import FastioWarning, SettingError

if TYPE_CHECKING:
    from fastio.batching.row_sampler import RowSampler

Sampler = TypeVar("Sampler", bound="BucketSampler")


class BucketSampler:
    """Plans batches of similar lengths, and shards them across ranks.

    Args:
        lengths: `[N]`, or `[N, 2]` for source and target, in any unit. Buckets follow both
            columns, so pass only the first if padding the second costs nothing.
        max_batch_length: Limit on rows x longest first length.
        batch_size: Limit on rows. Without a budget, all batches are full but the last.
        shuffle: New batches, in a new order, in every epoch.
        seed: An integer, the same on all ranks, or a function that is called for it when the
            first plan or state is needed, and again if a process group starts after that.
        rank, world_size: By default those of torch.distributed, else the launcher's, looked up
            at each use. `world_size=1` turns sharding off.
        max_batch_tokens: Limit on rows x longest second length (the only length, for `[N]`).
        max_batch_cost: Limit on rows x longest first x longest second length.
        pack: The limit on the last column of lengths bounds its sum, for batches without padding.
        bucket: Whether to group rows by length; by default, when shuffling or given a budget.
        drop_last: Leave out the rows that do not fill a batch on every rank. Not with a budget.
        uneven: If splitting batches cannot give all ranks the same number of steps, `"fill"`
            repeats the fewest rows and `"allow"` leaves the last ranks a step short.
        weights: `[N]`. An epoch then draws N rows, each in proportion to its weight.

    Example:
        >>> sampler = BucketSampler([9.0, 2.0, 8.5, 2.5], max_batch_length=20, shuffle=False)
        >>> list(sampler)
        [[0, 2], [3, 1]]
    """

    def __init__(
        self,
        lengths: ArrayLike,
        *,
        max_batch_length: float | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int | Callable[[], int] = 0,
        rank: int | None = None,
        world_size: int | None = None,
        max_batch_tokens: float | None = None,
        max_batch_cost: float | None = None,
        pack: bool = False,
        bucket: bool | None = None,
        drop_last: bool = False,
        uneven: str = "fill",
        weights: ArrayLike | None = None,
    ) -> None:
        if batch_size is not None:
            batch_size = checked_integer("batch_size", batch_size, minimum=1)
        budget = Budget(
            batch_size=batch_size,
            max_batch_length=checked_limit("max_batch_length", max_batch_length),
            max_batch_tokens=checked_limit("max_batch_tokens", max_batch_tokens),
            max_batch_cost=checked_limit("max_batch_cost", max_batch_cost),
        )
        columns = checked_lengths(lengths, budget)
        if pack:
            budget = _on_sums(budget, len(columns))
        if bucket is None:
            bucket = (shuffle and not pack) or not budget.fixed_size
        settings = Settings(
            budget=budget,
            shuffle=bool(shuffle),
            bucket=bool(bucket),
            drop_last=bool(drop_last),
            uneven=uneven,
        )
        if weights is not None:
            weights = checked_weights(weights, columns.shape[1], settings)
        warn_of_long_rows(columns, weights, budget)
        self.cursor = Cursor(WholePlanner(columns, weights, settings), seed, rank, world_size)

    @classmethod
    def from_planner(
        cls: type[Sampler],
        planner: EpochPlanner,
        *,
        seed: int | Callable[[], int] = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Sampler:
        """A sampler whose batches come from another kind of planner."""
        return cls.from_cursor(Cursor(planner, seed, rank, world_size))

    @classmethod
    def from_cursor(cls: type[Sampler], cursor: Cursor) -> Sampler:
        sampler = cls.__new__(cls)
        sampler.cursor = cursor
        return sampler

    @property
    def rank(self) -> int:
        return self.cursor.ranks()[0]

    @property
    def world_size(self) -> int:
        return self.cursor.ranks()[1]

    @property
    def seed(self) -> int:
        return self.cursor.seed

    @property
    def settings(self) -> Settings:
        return self.cursor.planner.settings

    @property
    def shuffle(self) -> bool:
        return self.settings.shuffle

    @property
    def batch_size(self) -> int | None:
        """The size of every batch but the last, or None if they vary."""
        planner, world_size = self.cursor.planner, self.world_size
        size = planner.settings.budget.fixed_size
        if size is None or planner.settings.drop_last or size == 1:
            return size
        # With fewer rows than ranks left for the last step, an earlier batch is split for them.
        borrows = 0 < planner.row_count % (size * world_size) < world_size
        return None if borrows else size

    @cached_property
    def sampler(self) -> "RowSampler":
        """A DistributedSampler whose `set_epoch` is this sampler's. Trainers look for one."""
        from fastio.batching.row_sampler import RowSampler

        planner = self.cursor.planner
        return RowSampler(self, row_count=planner.row_count, drop_last=planner.settings.drop_last)

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, unless `set_epoch` or a state has named another since."""
        return self.cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Otherwise each pass moves on by one."""
        self.cursor.set_epoch(epoch)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self.cursor.length()

    def __iter__(self) -> Iterator[Request]:
        cursor = self.cursor
        plan, this_pass = cursor.begin()
        this_pass.is_prefetched = any(calls_from("torch.utils.data.dataloader", "_try_put_index"))
        try:
            for request in plan:
                cursor.deliver(this_pass)
                yield request
                cursor.commit(this_pass)
            cursor.commit(this_pass)
            this_pass.is_exhausted = True
        finally:
            cursor.end(this_pass)

    def plan(self, epoch: int, *, start_step: int = 0) -> EpochPlan:
        """This rank's batches in any epoch. It is thread-safe and leaves the position alone."""
        start = Position(checked_integer("epoch", epoch, minimum=0))
        steps = checked_integer("start_step", start_step, minimum=0)
        return self.cursor.plan_from(start.after(steps, self.world_size))

    def upcoming_plan(self) -> EpochPlan:
        """What `begin_epoch` would return now."""
        return self.cursor.plan_from(self.cursor.upcoming_start())

    def begin_epoch(self) -> EpochPlan:
        """Starts a pass and gives its batches. Iteration does this at its first `next`."""
        plan, this_pass = self.cursor.begin()
        self.cursor.commit(this_pass)
        self.cursor.end(this_pass)
        return plan

    def state_dict(self, batches_delivered: int | None = None) -> dict[str, Any]:
        """The position, as a small dict of JSON types that is the same on all ranks.

        Args:
            batches_delivered: How many batches of the latest pass training has had. The default
                is the number yielded, and is refused under a DataLoader that has workers.
        """
        if batches_delivered is not None:
            batches_delivered = checked_integer("batches_delivered", batches_delivered, minimum=0)
        return self.cursor.state_dict(batches_delivered)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Adopts the saved seed, and makes the next pass go on from the saved position."""
        self.cursor.load_state_dict(state)


def _on_sums(budget: Budget, column_count: int) -> Budget:
    if budget.max_batch_cost:
        raise SettingError("max_batch_cost is for padded tokens; with pack, use max_batch_tokens")
    limits = vars(budget)
    if column_count == 1 and (most := budget.max_batch_length):
        most = min(most, budget.max_batch_tokens or most)
        limits = limits | {"max_batch_length": None, "max_batch_tokens": most}
    return PackBudget(**limits) if limits["max_batch_tokens"] else budget


def warn_of_long_rows(lengths: Floats, weights: Floats | None, budget: Budget) -> None:
    too_long = budget.exceeded_by(1, lengths[0], lengths[-1])
    rows = np.flatnonzero(too_long if weights is None else too_long & (weights > 0))
    if len(rows):
        example = " x ".join(f"{length:g}" for length in lengths[:, rows[0]])
        warnings.warn(
            f"{len(rows)} row(s) exceed the batch budget by themselves, first row {rows[0]} with "
            f"length {example}. Each goes alone in a batch; filter them out or raise the budget.",
            FastioWarning,
            stacklevel=3,
        )
