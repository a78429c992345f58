"""The batch sampler: a planner, and the position in training."""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastio.batching.budget import Budget
from fastio.batching.epoch import EpochPlan, IndexBatch
from fastio.batching.ordering import Floats
from fastio.batching.passes import Pass
from fastio.batching.planner import Planner
from fastio.batching.ranks import check_ranks, has_process_group, resolve_ranks
from fastio.batching.settings import (
    Settings,
    checked_integer,
    checked_lengths,
    checked_limit,
    checked_weights,
)
from fastio.batching.state import Position, fingerprint_of, read_state, write_state
from fastio.errors import FastioWarning

if TYPE_CHECKING:
    from fastio.batching.row_sampler import RowSampler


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
        bucket: Whether to group similar lengths; by default, when shuffling or given a budget.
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
        settings = Settings(
            budget=budget,
            shuffle=bool(shuffle),
            bucket=bool((shuffle or not budget.fixed_size) if bucket is None else bucket),
            drop_last=bool(drop_last),
            uneven=uneven,
        )
        check_ranks(rank, world_size)
        self._given_ranks = (rank, world_size)
        self._seed_source = seed if callable(seed) else None
        self._seed = None if callable(seed) else checked_integer("seed", seed)
        columns = checked_lengths(lengths, budget)
        if weights is not None:
            weights = checked_weights(weights, columns.shape[1], settings)
        _warn_of_long_rows(columns, weights, budget)
        self._fingerprint = fingerprint_of(columns, weights, settings)
        self._planner = Planner(columns, weights, settings)

        self._next_epoch = 0
        self._loaded: Position | None = None
        self._pass: Pass | None = None
        self._cached_plan: tuple[object, EpochPlan] | None = None
        self._make_locks()

    def __getstate__(self) -> dict[str, Any]:
        dropped = ["_cached_plan", "_seed_lock", "_plan_lock"]
        if self._seed is not None:  # Copies agree on it already.
            dropped.append("_seed_source")
        return {**vars(self), **dict.fromkeys(dropped)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._make_locks()

    @property
    def rank(self) -> int:
        return resolve_ranks(*self._given_ranks)[0]

    @property
    def world_size(self) -> int:
        return resolve_ranks(*self._given_ranks)[1]

    @property
    def seed(self) -> int:
        with self._seed_lock:
            # Ranks can agree on a seed only once they have a process group.
            if self._seed_source and (self._seed is None or has_process_group()):
                self._seed = checked_integer("seed", self._seed_source())
                self._seed_source = None if has_process_group() else self._seed_source
            assert self._seed is not None
            return self._seed

    @property
    def shuffle(self) -> bool:
        return self._planner.settings.shuffle

    @property
    def batch_size(self) -> int | None:
        """The size of every batch but the last, or None if they vary."""
        size, world_size = self._planner.settings.budget.fixed_size, self.world_size
        if size is None or self._planner.settings.drop_last or size == 1:
            return size
        # With fewer rows than ranks left for the last step, an earlier batch is split for them.
        borrows = 0 < self._planner.row_count % (size * world_size) < world_size
        return None if borrows else size

    @cached_property
    def sampler(self) -> "RowSampler":
        """A DistributedSampler whose `set_epoch` is this sampler's. Trainers look for one."""
        from fastio.batching.row_sampler import RowSampler

        planner = self._planner
        return RowSampler(self, row_count=planner.row_count, drop_last=planner.settings.drop_last)

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, unless `set_epoch` or a state has named another since."""
        return self._next_epoch if self._pass is None else self._pass.start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Otherwise each pass moves on by one."""
        self._next_epoch = checked_integer("epoch", epoch, minimum=0)
        # Some trainers name an epoch just after starting it; that pass goes on being counted.
        latest = self._pass
        if latest and (latest.start.epoch != epoch or latest.is_over):
            self._pass = None

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._planner.step_count(*resolve_ranks(*self._given_ranks))

    def __iter__(self) -> Iterator[IndexBatch]:
        plan, this_pass = self._begin()
        try:
            for batch in plan:
                this_pass.delivered += 1
                yield batch
        finally:
            this_pass.was_left = True

    def plan(self, epoch: int, *, start_step: int = 0) -> EpochPlan:
        """This rank's batches in any epoch. It is thread-safe and leaves the position alone."""
        start = Position(checked_integer("epoch", epoch, minimum=0))
        steps = checked_integer("start_step", start_step, minimum=0)
        return self._plan_from(start.after(steps, self.world_size))

    def upcoming_plan(self) -> EpochPlan:
        """What `begin_epoch` would return now."""
        return self._plan_from(self._upcoming_position())

    def begin_epoch(self) -> EpochPlan:
        """Starts a pass and gives its batches. Iteration does this at its first `next`."""
        return self._begin()[0]

    def state_dict(self, batches_delivered: int | None = None) -> dict[str, Any]:
        """The position, as a small dict of JSON types that is the same on all ranks.

        Args:
            batches_delivered: How many batches of the latest pass training has had. The default,
                the number yielded, is too high if something prefetches from the sampler.
        """
        if batches_delivered is not None:
            batches_delivered = checked_integer("batches_delivered", batches_delivered, minimum=0)
        if self._pass is None:
            position = self._upcoming_position()
        else:
            done = self._pass.delivered if batches_delivered is None else batches_delivered
            position = self._pass.position_after(done)
        return write_state(self.seed, position, self._fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Adopts the saved seed, and makes the next pass go on from the saved position."""
        seed, self._loaded = self._read_state(state)
        with self._seed_lock:
            self._seed, self._seed_source = seed, None
        self._next_epoch = self._loaded.epoch
        self._pass = None

    def _make_locks(self) -> None:
        self._seed_lock, self._plan_lock = threading.Lock(), threading.Lock()
        _samplers[id(self)] = self

    def _read_state(self, state: Mapping[str, Any]) -> tuple[int, Position]:
        return read_state(state, self._fingerprint)

    def _upcoming_position(self) -> Position:
        loaded, epoch = self._loaded, self._next_epoch
        return loaded if loaded and loaded.epoch == epoch else Position(epoch)

    def _begin(self, skipped_steps: int = 0) -> tuple[EpochPlan, Pass]:
        """Starts a pass. `Loader` calls this too, and counts the batches as it delivers them."""
        start = self._upcoming_position()
        if skipped_steps:
            start = Position(start.epoch).after(skipped_steps, self.world_size)
        plan = self._plan_from(start)
        self._pass = Pass(start, self.world_size, len(plan))
        self._next_epoch = start.epoch + 1
        self._loaded = None
        return plan, self._pass

    def _plan_from(self, start: Position) -> EpochPlan:
        arguments = (self.seed, start, *resolve_ranks(*self._given_ranks))
        with self._plan_lock:
            if self._cached_plan is None or self._cached_plan[0] != arguments:
                self._cached_plan = (arguments, self._planner.plan(*arguments))
            return self._cached_plan[1]


_samplers: weakref.WeakValueDictionary[int, BucketSampler] = weakref.WeakValueDictionary()


def _unlock_samplers() -> None:
    """A thread may be planning the next epoch at a fork, and the child does not get that thread."""
    for sampler in list(_samplers.values()):
        sampler._make_locks()


os.register_at_fork(after_in_child=_unlock_samplers)


def _warn_of_long_rows(lengths: Floats, weights: Floats | None, budget: Budget) -> None:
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
