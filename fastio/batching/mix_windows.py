"""Cuts the streams of a mix's parts into windows, and forms the batches of any one window alone.

Time is counted in seconds of the whole mix, so a row of a part with a tenth of the audio lasts ten
times its length. A window takes each part's rows up to one time, and every rank gets an equal
stretch of each part's rows.

Sorting by length would let a row of a part's next pass overtake one of this pass. So a part waits
at the end of its pass for the next window, and catches up there.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.batching.blocks import level_of, total
from fastio.batching.mix_streams import Stream
from fastio.batching.ordering import Floats, Ints, permutation, random_bits, starts_of
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches
from fastio.batching.windows import ROW_MASK

_MAX_STEPS = 256
_MIN_STEPS = 4
_MAX_ROWS = 1 << 19
"""On all ranks together, since each rank counts the batches of all."""
_MAX_WAIT_STEPS = 32
_MIN_SORTED_STEPS = 2
_SAMPLED_ROWS = 128


class Mark(NamedTuple):
    """Where the parts are between two windows. Each array has a value for each part."""

    windows: int
    """So many have been drawn."""
    positions: Ints
    seconds: Floats
    """Given so far."""
    leads: Floats
    """By how much time each is ahead of its share."""


@dataclass(frozen=True, eq=False)
class MixWindow:
    """All that decides a window's batches. Neither the shares nor the parts without rows do."""

    starts: Ints
    end: Mark
    world_size: int
    is_in_order: bool
    """Whether its rows keep the streams' order, so that it may hold several passes of a part."""
    reference_seconds: float
    saved_measures: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """By a row's place in the window, the measures that it had when the window was begun."""


class Formed(NamedTuple):
    """A window's rows, part after part, and its batches, step after step."""

    drawn: Ints
    """By their numbers in the whole mix."""
    parts: Ints
    measures: Floats
    """`[1 + columns, rows]`: the seconds of audio, and then the lengths."""
    is_guessed: NDArray[np.bool_]
    places: Ints
    """The batches' rows, by their places in the other arrays."""
    bounds: Ints
    """Each batch's start in `places`, and then the number of rows."""


class Mixer:
    """`streams` are in the order of their parts' names."""

    def __init__(
        self,
        streams: Sequence[Stream],
        settings: Settings,
        max_window_bytes: int,
        reference_seconds: float,
    ) -> None:
        self.streams, self.settings = streams, settings
        self._reference_seconds = reference_seconds
        self.shares = np.array([stream.part.share for stream in streams])
        self._active: list[int] = np.flatnonzero(self.shares).tolist()
        rates = [self._rates(streams[number]) for number in self._active]
        batches, rows, fetched_bytes = (math.fsum(column) for column in zip(*rates, strict=True))
        self._batch_seconds, self._batch_rows = 1 / batches, rows / batches
        self._affordable_steps = max_window_bytes * batches / max(fetched_bytes, 1e-9)

    def pass_steps(self, world_size: int) -> dict[str, float]:
        """About how many steps a pass of each part lasts."""
        parts = (self.streams[number].part for number in self._active)
        step = self._batch_seconds * world_size
        return {part.name: part.total_seconds / part.share / step for part in parts}

    def window_after(self, mark: Mark, seed: int, world_size: int) -> MixWindow:
        step, size = self._batch_seconds * world_size, self.settings.budget.fixed_size
        unit = size * world_size if size else 1
        most = min(_MAX_STEPS, self._affordable_steps, _MAX_ROWS / self._batch_rows / world_size)
        most = max(most, _MIN_STEPS)
        wait_steps = min(_MAX_WAIT_STEPS, *self.pass_steps(world_size).values())
        is_in_order = wait_steps < _MIN_SORTED_STEPS
        horizon = step * (min(most, _MAX_WAIT_STEPS) if is_in_order else most)
        while True:
            wait = None if is_in_order else wait_steps * step
            counts, seconds = self._taken(mark, seed, horizon, wait, unit)
            if counts.sum() >= world_size:
                break
            # The end of a pass has left less than a step.
            horizon, is_in_order = (2 * horizon if is_in_order else step), True
        leads = np.zeros(len(counts))
        active = self._active
        leads[active] = mark.leads[active] + seconds[active] / self.shares[active] - total(seconds)
        end = Mark(mark.windows + 1, mark.positions + counts, mark.seconds + seconds, leads)
        return MixWindow(mark.positions, end, world_size, is_in_order, self._reference_seconds)

    def form(self, window: MixWindow, seed: int) -> Formed:
        counts = window.end.positions - window.starts
        pieces = [self._measured(window, seed, part) for part in np.flatnonzero(counts).tolist()]
        drawn, measures, is_guessed = (np.hstack(each) for each in zip(*pieces, strict=True))
        for place, saved in window.saved_measures.items():
            measures[:, place], is_guessed[place] = saved, True
        stream = seed, window.end.windows
        order = _interleaved(measures[0], counts[counts > 0], stream)
        if window.is_in_order:
            batches = Batches(order, self.settings.budget.cut(measures[1:, order]))
        else:
            batches = self._dealt(order, measures[1:], window.world_size, stream)
        parts = np.repeat(np.arange(len(counts)), counts)
        bounds = np.append(0, np.cumsum(batches.sizes))
        return Formed(drawn, parts, measures, is_guessed, batches.rows, bounds)

    def _rates(self, stream: Stream) -> tuple[float, float, float]:
        """The batches, rows and fetched bytes that a part adds to a second of the mix."""
        part = stream.part
        sample = np.arange(0, len(part), 1 + len(part) // _SAMPLED_ROWS)
        lengths = part.lengths(sample, self._reference_seconds)
        batches = total(self.settings.budget.shares(lengths[0], lengths[-1]))
        amounts = (batches * len(part) / len(sample), len(part), stream.fetched_bytes)
        first, second, third = (each * part.share / part.total_seconds for each in amounts)
        return first, second, third

    def _taken(
        self, mark: Mark, seed: int, horizon: float, wait: float | None, unit: int
    ) -> tuple[Ints, Floats]:
        """Each part's rows and seconds, up to `horizon` or to `wait` after the first end of a pass.

        The rows of all are a multiple of `unit`.
        """
        upcoming = []
        for number in self._active:
            sums, times = self._upcoming(number, mark, seed, horizon, waits=wait is not None)
            if wait is not None and times[-1] <= horizon:
                horizon = min(horizon, times[-1] + wait)
            upcoming.append((sums, times))
        due = [times[times <= horizon] for _, times in upcoming]
        parts = np.repeat(self._active, list(map(len, due)))
        if surplus := len(parts) % unit:
            parts = parts[np.argsort(np.concatenate(due), kind="stable")[:-surplus]]
        counts, seconds = np.bincount(parts, minlength=len(self.shares)), np.zeros(len(self.shares))
        for number, (sums, _) in zip(self._active, upcoming, strict=True):
            seconds[number] = sums[counts[number] - 1] if counts[number] else 0
        return counts, seconds

    def _upcoming(
        self, number: int, mark: Mark, seed: int, horizon: float, *, waits: bool
    ) -> tuple[Floats, Floats]:
        """The running sum of a part's next seconds, and the time of each row's middle."""
        stream, start, lead = self.streams[number], int(mark.positions[number]), mark.leads[number]
        part = stream.part
        most = len(part) - start % len(part) if waits else math.inf
        expected = max(horizon - lead, 0) * part.share * len(part) / part.total_seconds
        count = int(1.2 * expected) + 16
        while True:
            count = int(min(count, most))
            seconds = stream.seconds(stream.drawn(seed, start, start + count))
            sums = np.cumsum(seconds)
            times = lead + (sums - seconds / 2) / part.share
            if times[-1] > horizon or count == most:
                return sums, times
            count *= 2

    def _measured(
        self, window: MixWindow, seed: int, number: int
    ) -> tuple[Ints, Floats, NDArray[np.bool_]]:
        stream = self.streams[number]
        drawn = stream.drawn(seed, int(window.starts[number]), int(window.end.positions[number]))
        part, rows = stream.part, drawn & ROW_MASK
        seconds = part.seconds(rows)
        is_guessed = np.isnan(seconds)
        seconds = stream.seconds(rows) if is_guessed.any() else seconds
        measures = np.vstack([seconds, part.lengths(rows, window.reference_seconds)])
        return drawn & ~ROW_MASK | part.dataset_rows(rows), measures, is_guessed

    def _dealt(
        self, order: Ints, lengths: Floats, world_size: int, stream: tuple[int, int]
    ) -> Batches:
        """Gives each rank a stretch of `order`, in as many batches as the fullest stretch needs."""
        budget, bucket = self.settings.budget, self.settings.bucket
        costs = budget.shares(lengths[0, order], lengths[-1, order])
        sums = np.cumsum(costs)
        owners = ((sums - costs / 2) * (world_size / sums[-1])).astype(np.int64)
        shuffled = permutation(len(order), "window", *stream)
        order, owners = order[shuffled], owners[shuffled]
        scale = total(lengths[0]) / (total(lengths[-1]) or 1)
        levels = level_of(lengths[:, order], scale) * (bucket and not budget.has_sums)
        order = order[np.lexsort([-levels, owners])]
        stretches = np.split(order, np.cumsum(np.bincount(owners))[:-1])
        packed = [
            Batches(*budget.group(lengths, rows, may_reorder=bucket))
            for rows in stretches
            if len(rows)
        ]
        order = np.concatenate([each.rows for each in packed])
        count = max(len(each.sizes) for each in packed)
        packed = [
            each.split(min(count, len(each.rows)), among_last=len(each.sizes)) for each in packed
        ]
        # One order for all ranks, so that the batches of a step are alike in length.
        steps = permutation(count, "steps", *stream) * len(packed)
        ranks = permutation(len(packed), "ranks", *stream).tolist()
        turns = [steps[: len(each.sizes)] + rank for each, rank in zip(packed, ranks, strict=True)]
        sizes = np.concatenate([each.sizes for each in packed])
        return Batches(order, sizes).take(np.argsort(np.concatenate(turns)))


def _interleaved(seconds: Floats, counts: Ints, stream: tuple[int, int]) -> Ints:
    """Merges the parts' runs, so that any stretch has the same shares as the whole."""
    sums, firsts = np.cumsum(seconds), starts_of(counts)
    before = sums[firsts] - seconds[firsts]
    totals = sums[firsts + counts - 1] - before
    # A random point in each row gives a part of few rows the same chance on every rank.
    points = sums - seconds * (random_bits(len(sums), "points", *stream) / 2**64)
    fractions = (points - np.repeat(before, counts)) / np.repeat(totals, counts)
    return np.argsort(fractions, kind="stable")
