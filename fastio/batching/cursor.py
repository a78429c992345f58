"""Where a sampler is in training: its seed, the next epoch and the pass in progress."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastio._util.first_use import announce_use
from fastio.batching.epoch import EpochPlan
from fastio.batching.planner import EpochPlanner, Planner
from fastio.batching.ranks import check_ranks, has_process_group, resolve_ranks
from fastio.batching.settings import checked_integer
from fastio.batching.state import Position, check_fingerprint, read_state, write_state
from fastio.errors import SettingError


@dataclass
class Pass:
    """One iteration over a sampler. Whoever hands its batches to training keeps the counts."""

    start: Position
    world_size: int
    batch_count: int
    is_resumed: bool
    earlier_looks: int
    """How many passes from the same start came just before this one, and were only looks."""
    first_step: int
    """The step that this pass gives first. The others follow in their order."""
    delivered: int = 0
    was_left: bool = False
    is_look: bool = True
    """True until a second batch is asked for, as after `next(iter(loader))`."""

    @property
    def is_over(self) -> bool:
        return self.was_left or self.delivered == self.batch_count

    def position_after(self, batches: int) -> Position:
        if batches > self.batch_count:
            raise SettingError(
                f"batches_delivered={batches}, but this pass has {self.batch_count} batches"
            )
        if batches == self.batch_count:
            return Position(self.start.epoch + 1)
        # A position names the first steps. One that was given ahead of its turn will come again.
        return self.start.after(batches - (0 < batches <= self.first_step), self.world_size)


class Cursor:
    """Chooses the batches of each pass.

    A pass moves on by one epoch, unless it is only a look and that would lose rows: when other
    ranks may not have looked, or when it began at a loaded state. The next pass then covers the
    same batches again. It starts with a new one, so that a loop of looks makes progress.

    Args:
        seed: An integer or a function that gives one. If the function has a `mark_used` method,
            that is called whenever a pass proves to be more than a look.
    """

    def __init__(
        self,
        planner: EpochPlanner,
        seed: int | Callable[[], int],
        rank: int | None,
        world_size: int | None,
    ) -> None:
        announce_use()
        check_ranks(rank, world_size)
        self.planner = planner
        self.given_ranks = (rank, world_size)
        self.guessed_rows: Sequence[int] = ()
        """Rows whose lengths could not be measured, and so change when their files are repaired."""
        self.failed_rows: Sequence[int] = ()
        """The latest batch that could not be built. Its lengths may change likewise."""
        self._seed_source = seed if callable(seed) else None
        self._seed = None if callable(seed) else checked_integer("seed", seed)
        self._mark_seed_used: Callable[[], None] | None = getattr(seed, "mark_used", None)
        self._next_epoch = 0
        self._is_epoch_named = False
        self._loaded: Position | None = None
        self._latest: Pass | None = None
        self._counted: Pass | None = None  # The latest, unless an epoch has been named since.
        self._cached_plan: tuple[object, EpochPlan] | None = None
        self.make_locks()

    def __getstate__(self) -> dict[str, Any]:
        dropped = ["_cached_plan", "_seed_lock", "_plan_lock"]
        if self._seed is not None:  # Copies agree on it already.
            dropped += ["_seed_source", "_mark_seed_used"]
        return {**vars(self), **dict.fromkeys(dropped)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        announce_use()  # This may be a new process.
        vars(self).update(attributes)
        self.make_locks()

    def make_locks(self) -> None:
        self._seed_lock, self._plan_lock = threading.Lock(), threading.Lock()
        _cursors.add(self)

    def replace_planner(self, planner: EpochPlanner) -> None:
        with self._plan_lock:
            self.planner, self._cached_plan = planner, None

    def ranks(self) -> tuple[int, int]:
        return resolve_ranks(*self.given_ranks)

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
    def epoch(self) -> int:
        return self._next_epoch if self._counted is None else self._counted.start.epoch

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = checked_integer("epoch", epoch, minimum=0)
        self._is_epoch_named = True
        # Some trainers name an epoch just after starting it; that pass goes on being counted.
        counted = self._counted
        if counted and (counted.start.epoch != epoch or counted.is_over):
            self._counted = None

    def plan_from(self, start: Position) -> EpochPlan:
        arguments = (self.seed, start, *self.ranks())
        with self._plan_lock:
            if self._cached_plan is None or self._cached_plan[0] != arguments:
                self._cached_plan = (arguments, self._planner_at(start).plan(*arguments))
            return self._cached_plan[1]

    def upcoming(self, skipped_steps: int = 0) -> tuple[EpochPlan, Pass]:
        """The next pass and its batches, without starting it."""
        world_size = self.ranks()[1]
        start, is_resumed, looks = self._upcoming_start()
        if skipped_steps:
            start = replace(start, progress=()).after(skipped_steps, world_size)
        plan = self.plan_from(start)
        # A resumed run must go on exactly, so the first look at it leaves the order alone.
        first_step = max(min(looks - is_resumed, len(plan) - 1), 0)
        this_pass = Pass(start, world_size, len(plan), is_resumed, looks, first_step)
        return plan.with_first(first_step) if first_step else plan, this_pass

    def begin(self, skipped_steps: int = 0) -> tuple[EpochPlan, Pass]:
        plan, this_pass = self.upcoming(skipped_steps)
        self._latest = self._counted = this_pass
        self._next_epoch, self._is_epoch_named = this_pass.start.epoch + 1, False
        self._loaded = None
        return plan, this_pass

    def commit(self, this_pass: Pass) -> None:
        """Notes that the pass is more than a look."""
        if this_pass.is_look and self._mark_seed_used:
            self._mark_seed_used()
        this_pass.is_look = False

    def state_dict(self, batches_delivered: int | None = None) -> dict[str, Any]:
        if self._counted is None:
            position = self._upcoming_start()[0]
        else:
            done = self._counted.delivered if batches_delivered is None else batches_delivered
            position = self._counted.position_after(done)
        planner, provisional = self._planner_at(position), {}
        if isinstance(planner, Planner):
            earlier_rows = (row for row, _ in position.saved_lengths)
            provisional = planner.lengths_of({*self.guessed_rows, *self.failed_rows, *earlier_rows})
        return write_state(self.seed, position, planner.fingerprint, provisional)

    def checked_state(self, state: Mapping[str, Any]) -> tuple[int, Position]:
        """The seed and position in `state`, if it was saved with these lengths and settings."""
        seed, position = read_state(state)
        planner = self._planner_at(position)
        check_fingerprint(state, planner.fingerprint)
        if planner is self.planner or not position.progress:
            position = replace(position, saved_lengths=())
        return seed, position

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        seed, self._loaded = self.checked_state(state)
        with self._seed_lock:
            self._seed, self._seed_source, self._mark_seed_used = seed, None, None
        self._next_epoch = self._loaded.epoch
        self._latest = self._counted = None

    def _planner_at(self, position: Position) -> EpochPlanner:
        if position.saved_lengths and isinstance(self.planner, Planner):
            return self.planner.with_lengths(position.saved_lengths)
        return self.planner

    def _upcoming_start(self) -> tuple[Position, bool, int]:
        """Where the next pass starts, whether that was loaded, and the looks taken from there."""
        latest, epoch = self._latest, self._next_epoch
        if self._loaded and self._loaded.epoch == epoch:
            return self._loaded, True, 0
        if latest and latest.is_look and self._is_epoch_named:
            if latest.is_resumed and latest.start.epoch == epoch:
                return latest.start, True, 0
        elif latest and latest.is_look and (latest.is_resumed or self.ranks()[1] > 1):
            has_unseen_batch = latest.first_step + 1 < latest.batch_count
            if has_unseen_batch or not latest.earlier_looks:
                return latest.start, latest.is_resumed, latest.earlier_looks + 1
        return Position(epoch), False, 0


_cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()


def _unlock_cursors() -> None:
    """A thread may be planning the next epoch at a fork, and the child does not get that thread."""
    for cursor in list(_cursors):
        cursor.make_locks()


os.register_at_fork(after_in_child=_unlock_cursors)
