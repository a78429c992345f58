"""Where a sampler is in training: its seed, the next epoch and the passes in progress."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fastio._util.first_use import announce_use
from fastio.batching.epoch import EpochPlan
from fastio.batching.planner import EpochPlanner
from fastio.batching.ranks import check_ranks, has_process_group, job_size, resolve_ranks
from fastio.batching.settings import checked_integer
from fastio.batching.state import Position, check_fingerprint, read_state, write_state
from fastio.errors import SettingError

_MAX_PEEKS = 10
"""In a row. Later ones count, or a loop of nothing but peeks would never leave its first batch."""


class _Upcoming(NamedTuple):
    """What decides where the next pass starts."""

    epoch: int
    is_named: bool = False
    loaded: Position | None = None


@dataclass(eq=False)
class Pass:
    """The position of one iterator."""

    start: Position
    world_size: int
    batch_count: int
    outer: "Pass | None"
    """The pass in whose loop this one began."""
    upcoming_before: _Upcoming
    position_before: Position
    delivered: int = 0
    left_out: int = 0
    """How many of those had no good row, and so were not a step of training."""
    is_peek: bool = True
    """True until a second batch is asked for, as after `next(iter(loader))`."""
    is_open: bool = True
    is_exhausted: bool = False
    is_undone: bool = False
    is_prefetched: bool = False
    """Whether its batches go to a loader that takes them before training does."""
    dropped_inner_passes: int = 0

    @property
    def is_running(self) -> bool:
        return self.is_open and self.delivered < self.batch_count

    def position(self, delivered: int | None = None) -> Position:
        """After the batches that it has given, or after the caller's count of them."""
        count = self.delivered if delivered is None else delivered
        if delivered is None and self.world_size > 1 and not self.is_exhausted:
            count -= self.left_out  # The other ranks are only this far.
        if count > self.batch_count:
            raise SettingError(
                f"batches_delivered={count}, but this pass has {self.batch_count} batches"
            )
        if count < self.batch_count:
            return self.start.after(count, self.world_size)
        if delivered is None and self.is_exhausted:
            return Position(self.start.epoch + 1)
        is_in_loop = delivered is None and self.is_open
        return Position(self.start.epoch, ending="in loop" if is_in_loop else "left")


class Cursor:
    """Chooses the batches of each pass. A pass moves on by one epoch, even if it is left early.

    Two kinds change nothing once they are dropped: a peek, and a pass inside another's loop.

    Args:
        seed: An integer or a function that gives one. If the function has a `mark_used` method,
            that is called whenever a pass proves to be more than a peek.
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
        self.measured_world_sizes: set[int] = set()
        """Those under which the program has read the length."""
        self.guessed_rows: Sequence[int] = ()
        """Rows whose lengths could not be measured, and so change when their files are repaired."""
        self.failed_rows: Sequence[int] = ()
        """The latest batch that could not be built. Its lengths may change likewise."""
        self._seed_source = seed if callable(seed) else None
        self._seed = None if callable(seed) else checked_integer("seed", seed)
        self._mark_seed_used: Callable[[], None] | None = getattr(seed, "mark_used", None)
        self._upcoming = _Upcoming(0)
        self._open: list[Pass] = []  # Oldest first, and only since an epoch was last named.
        self._followed: Pass | None = None  # The pass whose position a state holds.
        self._peeks = 0
        self._cached_plan: tuple[object, EpochPlan] | None = None
        self.make_locks()

    def __getstate__(self) -> dict[str, Any]:
        dropped = ["_cached_plan", "_seed_lock", "_plan_lock"]
        if self._seed is not None:  # Copies agree on it already.
            dropped += ["_seed_source", "_mark_seed_used"]
        return {**vars(self), **dict.fromkeys(dropped), "_open": []}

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

    def length(self) -> int:
        """This rank's steps in a whole epoch, for the program to rely on."""
        # All ranks have as many, so it need not be known yet which rank this is.
        is_alike = self.given_ranks == (None, None) and self.planner.settings.uneven == "fill"
        rank, world_size = (0, job_size()) if is_alike else self.ranks()
        self.measured_world_sizes.add(world_size)
        return self.planner.step_count(rank, world_size)

    def require_same_length(self) -> None:
        """A schedule sized from a stale length is wrong, and may differ between the ranks."""
        world_size = self.ranks()[1]
        if earlier := self.measured_world_sizes - {world_size}:
            raise SettingError(
                f"len(loader) was read when {min(earlier)} rank(s) shared the rows, and now "
                f"{world_size} do, so whatever was sized from it is wrong. Read it only once the "
                "processes have started and the trainer has the loader, or pass rank and world_size"
            )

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
        return self._followed.start.epoch if self._followed else self._upcoming.epoch

    def set_epoch(self, epoch: int) -> None:
        epoch = checked_integer("epoch", epoch, minimum=0)
        self._upcoming = _Upcoming(epoch, True, self._upcoming.loaded)
        # Some trainers name an epoch just after starting it; that pass goes on being counted.
        if not ((running := self._running()) and running.start.epoch == epoch):
            self._open, self._followed = [], None

    def plan_from(self, start: Position) -> EpochPlan:
        arguments = (self.seed, start, *self.ranks())
        with self._plan_lock:
            if self._cached_plan is None or self._cached_plan[0] != arguments:
                plan = self.planner.with_lengths(start.saved_lengths).plan(*arguments)
                self._cached_plan = arguments, plan.rest_after(len(plan)) if start.ending else plan
            return self._cached_plan[1]

    def upcoming_start(self) -> Position:
        epoch, is_named, loaded = self._upcoming
        if loaded and loaded.epoch == epoch:
            return loaded
        outer = None if is_named else self._running()
        if outer and outer.is_peek and outer.world_size > 1:
            return outer.start  # One rank alone may have peeked, and kept its iterator.
        # Each peek inside a loop shows another batch.
        return Position(epoch + outer.dropped_inner_passes if outer else epoch)

    def begin(self, skipped_steps: int = 0) -> tuple[EpochPlan, Pass]:
        """Starts the next pass. Its iterator calls `deliver`, `commit` and `end`."""
        start, world_size = self.upcoming_start(), self.ranks()[1]
        if skipped_steps:
            start = replace(start, progress=(), ending=None).after(skipped_steps, world_size)
        plan = self.plan_from(start)
        outer, before = self._running(), self._position()
        this_pass = Pass(start, world_size, len(plan), outer, self._upcoming, before)
        self._open.append(this_pass)
        self._followed = outer or this_pass
        # The rest of an epoch stays owed until `commit`, so a peek that is kept cannot use it up.
        if not start.progress:
            self._upcoming = _Upcoming(start.epoch + 1)
        return plan, this_pass

    def deliver(self, this_pass: Pass) -> None:
        this_pass.delivered += 1
        if not this_pass.is_peek and this_pass in self._open:
            self._followed = this_pass

    def commit(self, this_pass: Pass) -> None:
        """Notes that the pass is more than a peek."""
        if not this_pass.is_peek:
            return
        this_pass.is_peek, self._peeks = False, 0
        self._use_up(this_pass)
        if self._mark_seed_used:
            self._mark_seed_used()

    def end(self, this_pass: Pass) -> None:
        """Notes that the pass's iterator is exhausted or dropped."""
        outer, this_pass.outer, this_pass.is_open = this_pass.outer, None, False
        if this_pass not in self._open:
            return
        if outer and outer.is_running:
            is_whole = not this_pass.is_peek and this_pass.delivered == this_pass.batch_count
            # An outer pass that is only a peek may be an iterator that was kept and forgotten.
            this_pass.is_undone = not (is_whole and outer.is_peek)
            outer.dropped_inner_passes += this_pass.is_undone
            self._followed = outer if this_pass.is_undone else this_pass
        elif this_pass.is_peek:
            self._peeks += 1
            this_pass.is_undone = self._peeks <= _MAX_PEEKS
        if not this_pass.is_undone:
            self._use_up(this_pass)
            # A later pass has taken effect, so dropping an earlier one can no longer undo it.
            for earlier in self._open[: self._open.index(this_pass)]:
                earlier.upcoming_before = self._upcoming
        elif this_pass is self._open[-1]:
            self._upcoming = this_pass.upcoming_before
        self._open.remove(this_pass)

    def require_known_position(self, batches_delivered: int | None) -> None:
        if batches_delivered is None and self._followed and self._followed.is_prefetched:
            raise SettingError(
                "a DataLoader's workers take this sampler's batches before training does, so it "
                "cannot count them. Pass state_dict(batches_delivered=step + 1), or use "
                "fastio.Loader and save its state_dict()"
            )

    def state_dict(self, batches_delivered: int | None = None) -> dict[str, Any]:
        self.require_known_position(batches_delivered)
        position = self._position(batches_delivered)
        planner = self.planner.with_lengths(position.saved_lengths)
        earlier_rows = (row for row, _ in position.saved_lengths)
        provisional = planner.lengths_of({*self.guessed_rows, *self.failed_rows, *earlier_rows})
        return write_state(self.seed, position, planner.fingerprint, provisional)

    def checked_state(self, state: Mapping[str, Any]) -> tuple[int, Position]:
        """The seed and position in `state`, if it was saved with these lengths and settings."""
        seed, position = read_state(state)
        planner = self.planner.with_lengths(position.saved_lengths)
        check_fingerprint(state, planner.fingerprint)
        if planner is self.planner or not position.progress:
            position = replace(position, saved_lengths=())
        return seed, position

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        seed, loaded = self.checked_state(state)
        with self._seed_lock:
            self._seed, self._seed_source, self._mark_seed_used = seed, None, None
        self._upcoming = _Upcoming(loaded.epoch + (loaded.ending == "left"), False, loaded)
        self._open, self._followed, self._peeks = [], None, 0

    def _running(self) -> Pass | None:
        followed = self._followed
        return followed if followed and followed.is_running and followed in self._open else None

    def _use_up(self, this_pass: Pass) -> None:
        start = this_pass.start
        if start.progress and this_pass in self._open and self._upcoming.epoch == start.epoch:
            self._upcoming = _Upcoming(start.epoch + 1)

    def _position(self, delivered: int | None = None) -> Position:
        followed, (_, is_named, loaded) = self._followed, self._upcoming
        if followed is None:
            return loaded if loaded and not is_named else self.upcoming_start()
        # Trainers name each epoch, and may stop after its first step.
        if followed.is_undone and delivered is None and not followed.upcoming_before.is_named:
            return followed.position_before
        return followed.position(delivered)


_cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()


def _unlock_cursors() -> None:
    """A thread may be planning the next epoch at a fork, and the child does not get that thread."""
    for cursor in list(_cursors):
        cursor.make_locks()


os.register_at_fork(after_in_child=_unlock_cursors)
