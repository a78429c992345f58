"""Plans the steps of a mix.

The batches of all its windows make one endless line, and each step takes the next for every rank.
So a run can go on from any batch with any number of ranks. An epoch is only a number of steps.
"""

import logging
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastio.batching.epoch import EpochPlan, Request, Window
from fastio.batching.mix_streams import Stream
from fastio.batching.mix_windows import Formed, Mark, Mixer, MixWindow
from fastio.batching.ordering import Floats, Ints, permutation
from fastio.batching.settings import Settings
from fastio.batching.state import Position
from fastio.batching.windows import COPY_SHIFT, ROW_MASK
from fastio.errors import SettingError

_logger = logging.getLogger("fastio")

_KEPT_WINDOWS = 3
_FEW_STEPS = 8


class Place(NamedTuple):
    """A point on the line."""

    mark: Mark
    """After the open window, if there is one."""
    window: MixWindow | None = None
    batches_done: int = 0
    """Of that window."""


class Timeline:
    """The line from one place on, under one seed and world size.

    It needs no lock, since two threads that work out the same window get the same result.
    """

    def __init__(self, mixer: Mixer, start: Place, seed: int, world_size: int) -> None:
        self.mixer, self.start, self.seed, self.world_size = mixer, start, seed, world_size
        self._windows = [start.window] if start.window else []
        self._firsts = [-start.batches_done]  # Each window's first batch, and then the next.
        self._formed: dict[int, Formed] = {}
        self._owed: tuple[int, int, Floats] | None = None

    def window(self, number: int) -> MixWindow:
        while (count := len(self._windows)) <= number:
            mark = self._windows[count - 1].end if count else self.start.mark
            window = self.mixer.window_after(mark, self.seed, self.world_size)
            self._windows[count : count + 1] = [window]
        return self._windows[number]

    def formed(self, number: int) -> Formed:
        if (formed := self._formed.get(number)) is None:
            formed = self.mixer.form(self.window(number), self.seed)
            self._formed = dict([*self._formed.items()][1 - _KEPT_WINDOWS :]) | {number: formed}
        return formed

    def first_batch(self, window: int) -> int:
        while (count := len(self._firsts)) <= window:
            batches = len(self.formed(count - 1).bounds) - 1
            self._firsts[count : count + 1] = [self._firsts[count - 1] + batches]
        return self._firsts[window]

    def find(self, batch: int) -> tuple[int, int]:
        """Its window, and its number in that."""
        while self._firsts[-1] <= batch:
            self.first_batch(len(self._firsts))
        window = bisect_right(self._firsts, batch) - 1
        return window, batch - self._firsts[window]

    def drawn(self, step: int, rank: int) -> Ints:
        first = step * self.world_size
        window, number = self.find(first)
        if self.world_size > 1 and self.window(window).is_in_order:
            # Parts that take turns would otherwise each stay with one rank.
            stream = self.seed, self.window(window).end.windows, number
            rank = int(permutation(self.world_size, "turns", *stream)[rank])
        window, number = self.find(first + rank)
        formed = self.formed(window)
        return formed.drawn[formed.places[formed.bounds[number] : formed.bounds[number + 1]]]

    def place_after(self, steps: int) -> tuple[Place, Formed | None]:
        if not steps:
            return self.start, self.formed(0) if self.start.window else None
        number, last = self.find(steps * self.world_size - 1)
        window, formed = self.window(number), self.formed(number)
        if last + 2 == len(formed.bounds):
            return Place(window.end), None
        return Place(window.end, window, last + 1), formed

    def given_after(self, steps: int) -> tuple[Floats, Floats]:
        """Each part's rows and seconds, on all ranks together."""
        place, formed = self.place_after(steps)
        totals = np.stack([place.mark.positions, place.mark.seconds])
        if formed is not None:
            # A monitor asks at every step, so only the batches since then are added up.
            first, known = int(formed.bounds[place.batches_done]), self._owed
            if known and known[0] == place.mark.windows and known[1] <= first:
                owed = known[2] - self._sums(formed, slice(known[1], first))
            else:
                owed = self._sums(formed, slice(first, None))
            self._owed = place.mark.windows, first, owed
            totals = totals - owed
        return totals[0], np.maximum(totals[1], 0)

    def _sums(self, formed: Formed, span: slice) -> Floats:
        places, count = formed.places[span], len(self.mixer.streams)
        parts, seconds = formed.parts[places], formed.measures[0, places]
        return np.stack([np.bincount(parts, None, count), np.bincount(parts, seconds, count)])


@dataclass(eq=False)
class MixPlanner:
    """Its epochs are `steps` long, and each goes on where the one before it stopped."""

    mixer: Mixer
    start: Place
    steps: int
    row_count: int
    fingerprint: Mapping[str, Any]
    first_steps: dict[int, int] = field(default_factory=lambda: {0: 0})
    """Where some epochs begin, in steps after `start`. The others follow a whole epoch."""
    _timeline: Timeline | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_timeline": None}

    @property
    def settings(self) -> Settings:
        return self.mixer.settings

    def step_count(self, rank: int, world_size: int) -> int:
        return self.steps

    def plan(self, seed: int, position: Position, rank: int, world_size: int) -> EpochPlan:
        done = steps_done(position)
        if done > self.steps:
            raise SettingError(f"cannot start after step {done}: the epoch has {self.steps} steps")
        first = self.steps_before(position) - (self.steps if position.ending else 0)
        steps = _MixSteps(self.timeline(seed, world_size), rank, first, self.steps - done)
        return EpochPlan(
            steps,
            epoch=position.epoch,
            seed=seed,
            start_step=done,
            repeated_rows=0,
            drawable_rows=sum(len(each.part) for each in self._drawn_streams()),
        )

    def steps_before(self, position: Position) -> int:
        """Since `start`."""
        known = max((epoch for epoch in self.first_steps if epoch <= position.epoch), default=None)
        done = self.steps if position.ending else steps_done(position)
        if known is not None:
            steps = self.first_steps[known] + (position.epoch - known) * self.steps + done
            if steps >= 0:
                return steps
        raise SettingError(
            f"a Mix cannot go back to step {done} of epoch {position.epoch}, since the state that "
            f"was loaded is later, in epoch {min(self.first_steps)}. Leave out set_epoch, or count "
            "the epochs from there"
        )

    def timeline(self, seed: int, world_size: int) -> Timeline:
        timeline = self._timeline
        if timeline is None or (timeline.seed, timeline.world_size) != (seed, world_size):
            timeline = self._timeline = Timeline(self.mixer, self.start, seed, world_size)
            self._log_short_pass(world_size)
        return timeline

    def drawn_rows(self) -> Ints | None:
        parts = [stream.part for stream in self._drawn_streams()]
        if sum(map(len, parts)) == self.row_count:
            return None
        return np.sort(np.concatenate([each.dataset_rows(np.arange(len(each))) for each in parts]))

    def lengths_of(self, rows: Iterable[int]) -> dict[int, float]:
        return {}

    def with_lengths(self, pairs: tuple[tuple[int, float], ...]) -> "MixPlanner":
        return self

    def _drawn_streams(self) -> list[Stream]:
        is_drawn = self.mixer.shares > 0
        if window := self.start.window:
            is_drawn |= window.end.positions > window.starts
        return [self.mixer.streams[number] for number in np.flatnonzero(is_drawn).tolist()]

    def _log_short_pass(self, world_size: int) -> None:
        name, steps = min(self.mixer.pass_steps(world_size).items(), key=lambda pair: pair[1])
        if steps < _FEW_STEPS and self.settings.bucket and not self.settings.budget.packs:
            _logger.warning(
                "the part %r of the Mix gives all its rows in about %.1f steps. Rows are sorted by "
                "length only among so many steps, so batches have much padding; lower its share, "
                "or join it to another part",
                *(name, steps),
            )


def steps_done(position: Position) -> int:
    return sum(steps for _, steps in position.progress)


class _MixSteps:
    """One rank's batches in `count` steps of the line."""

    def __init__(self, timeline: Timeline, rank: int, first: int, count: int) -> None:
        self._timeline, self._rank, self._first, self._count = timeline, rank, first, count
        self.key: Hashable = timeline, rank, first, count
        self._fetches = any(stream.fetched_bytes for stream in timeline.mixer.streams)
        self._hinted: dict[int, Ints] = {}

    def __len__(self) -> int:
        return self._count

    def row_count(self, first_step: int) -> int:
        steps = range(self._first + first_step, self._first + self._count)
        return sum(len(self._timeline.drawn(step, self._rank)) for step in steps)

    def batch(self, step: int) -> Request:
        timeline, step = self._timeline, self._first + step
        drawn = timeline.drawn(step, self._rank).tolist()
        batch = Request([row & ROW_MASK for row in drawn])
        batch.repeats = [row >> COPY_SHIFT for row in drawn]
        if self._fetches:
            window, number = timeline.find(step * timeline.world_size)
            is_late = 2 * number >= timeline.first_batch(window + 1) - timeline.first_batch(window)
            batch.windows = tuple(
                Window((id(timeline), self._rank, each), partial(self._rows_of_window, each))
                for each in range(window, window + 1 + is_late)
            )
        return batch

    def _rows_of_window(self, window: int) -> Ints:
        """Those of the steps that begin in it. Every part's storage asks for them."""
        if (rows := self._hinted.get(window)) is None:
            timeline, size = self._timeline, self._timeline.world_size
            start, stop = (-(-timeline.first_batch(each) // size) for each in (window, window + 1))
            batches = [timeline.drawn(step, self._rank) for step in range(max(start, 0), stop)]
            rows = np.concatenate([np.zeros(0, np.int64), *batches]) & ROW_MASK
            self._hinted = dict([*self._hinted.items()][-1:]) | {window: rows}
        return rows
