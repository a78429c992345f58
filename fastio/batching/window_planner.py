"""Plans that follow the storage: a rank reads a few windows' blocks at a time, each block once."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastio.batching.blocks import Blocks, Reordered, RowFacts
from fastio.batching.epoch import EpochPlan, Request, Window
from fastio.batching.ordering import Floats, Ints, starts_of
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches, sharded_count
from fastio.batching.state import Position
from fastio.batching.windows import COPY_SHIFT, ROW_MASK, Layout, Line
from fastio.errors import SettingError

MAX_WINDOW_ROWS = 1 << 15
_MIN_WINDOW_BLOCKS = 4


class WindowPlanner:
    """Plans an epoch window by window, so that each shard is read once.

    Under a budget, `settings.bucket` must be true. `order` has the rows as they lie in storage, if
    that is not by their numbers.
    """

    def __init__(
        self, facts: RowFacts, settings: Settings, max_window_bytes: int, order: Ints | None = None
    ) -> None:
        self.settings, self.row_count = settings, len(facts)
        stored = facts if order is None else Reordered(facts, order)
        self.blocks = blocks = Blocks.of(stored, settings.budget)
        self._order = order
        sizes = np.diff(blocks.bounds)
        self._drawable_rows = int(
            (sizes if blocks.draws is None else sizes[blocks.draws > 0]).sum()
        )
        affordable = max_window_bytes * self.row_count // max(blocks.size_bytes, 1)
        fewest = -(-_MIN_WINDOW_BLOCKS * self.row_count // len(blocks.costs))
        self.window_rows = max(min(affordable, MAX_WINDOW_ROWS), fewest)
        self._layouts: dict[int, Layout] = {}

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        blocks = self.blocks
        return {
            "rows": self.row_count,
            "lengths": blocks.digest(blocks.levels, blocks.capacities),
            "weights": None if blocks.draws is None else blocks.digest(blocks.draws),
            "blocks": blocks.digest(blocks.bounds),
            "window_rows": self.window_rows,
            **self.settings.by_name(),
        }

    @property
    def longest(self) -> Floats:
        """The greatest length in each column."""
        return self.blocks.longest

    def drawn_rows(self) -> Ints | None:
        if self.blocks.draws is None:
            return None
        rows = np.flatnonzero(np.repeat(self.blocks.draws > 0, np.diff(self.blocks.bounds)))
        return rows if self._order is None else np.sort(self._order[rows])

    def lengths_of(self, rows: Iterable[int]) -> dict[int, float]:
        return {}

    def with_lengths(self, pairs: tuple[tuple[int, float], ...]) -> "WindowPlanner":
        return self

    def step_count(self, rank: int, world_size: int) -> int:
        batch_count = self._batch_count(world_size)
        count = sharded_count(batch_count, self.row_count, world_size, self.settings)
        return len(range(rank, count, world_size))

    def plan(self, seed: int, position: Position, rank: int, world_size: int) -> EpochPlan:
        earlier, start_step = position.under(world_size)
        layout, line = self._laid_out(
            earlier[0][0] if earlier else world_size, seed, position.epoch
        )
        epoch = _Epoch(line, layout, self.settings, self._order)
        left = [range(layout.firsts[-1])]
        last_batches: int | None = layout.last_batches
        for size, steps in (*earlier, (world_size, start_step)):
            shares, repeats = epoch.share_out(left, size, last_batches)
            if steps > (step_count := _count(shares[0])):
                raise SettingError(
                    f"cannot start after step {steps}: the epoch has {step_count} steps"
                )
            shares, last_batches = [_cut(share, steps, step_count) for share in shares], None
            pieces = (piece for share in shares for piece in share if piece.start not in repeats)
            left = sorted(pieces, key=lambda piece: piece.start)
        key = (id(self), position.epoch, seed, position.progress, rank, world_size)
        return EpochPlan(
            _WindowSteps(epoch, shares[rank], key),
            epoch=position.epoch,
            seed=seed,
            start_step=start_step,
            repeated_rows=line.repeated_rows + len(repeats),
            drawable_rows=self._drawable_rows,
        )

    def _batch_count(self, world_size: int) -> int:
        return int(self._layout(world_size).firsts[-1])

    def _laid_out(self, world_size: int, seed: int, epoch: int) -> tuple[Layout, Line]:
        layout = self._layout(world_size)
        return layout, Line(self.blocks, layout, self.settings, seed, epoch)

    def _layout(self, world_size: int) -> Layout:
        if world_size not in self._layouts:
            layout = Layout.of(self.blocks, self.settings, self.window_rows, world_size)
            self._layouts[world_size] = layout
        return self._layouts[world_size]


class _Epoch:
    """Batches by their numbers: first the windows', and then those that splitting has made."""

    def __init__(self, line: Line, layout: Layout, settings: Settings, order: Ints | None) -> None:
        self.firsts: list[int] = layout.firsts.tolist()
        self._line, self._settings, self._order = line, settings, order
        self._can_split = layout.batch_size != 1
        self._made: list[Ints] = []
        self._formed: dict[int, list[Ints]] = {}

    def window_of(self, number: int) -> int:
        """One past the last window, for a batch that splitting has made."""
        return bisect_right(self.firsts, number) - 1

    def rows(self, number: int) -> Ints:
        window = self.window_of(number)
        batches = self._made if number >= self.firsts[-1] else self._formed.get(window)
        if batches is None:
            formed = self._line.batches(window)
            rows = formed.rows
            if self._order is not None:
                rows = rows & ~ROW_MASK | self._order[rows & ROW_MASK]
            batches = np.split(rows, starts_of(formed.sizes)[1:])
            self._formed = dict([*self._formed.items()][-2:]) | {window: batches}
        return batches[number - self.firsts[window]]

    def row_count(self, numbers: range) -> int:
        """Of batches in one window."""
        window = self.window_of(numbers.start)
        if self.firsts[window : window + 2] == [numbers.start, numbers.stop]:
            return int(self._line.row_counts[window])
        return sum(len(self.rows(number)) for number in numbers)

    def share_out(
        self, left: list[range], world_size: int, last: int | None
    ) -> tuple[list[list[range]], range]:
        """Each rank's batches, and those among them that repeat a row.

        A rank gets one stretch, so that few windows are shared. The `last` batches, which do not
        go round, are split until they do.
        """
        count = _count(left)
        last = count % world_size if last is None else last
        if self._settings.drop_last:
            count, last = count - last, 0
        while True:
            tail = [self.rows(n) for piece in _cut(left, count - last, count) for n in piece]
            row_count = sum(map(len, tail))
            if row_count >= last + -last % world_size or last == count or not self._can_split:
                break
            last += world_size
        steps = (count - last) // world_size
        shares = _split(left, [rank * steps for rank in range(world_size + 1)])
        if not tail:
            return shares, range(0)
        wanted = sharded_count(last, row_count, world_size, self._settings)
        whole = Batches(np.concatenate(tail), np.array(list(map(len, tail))))
        split = whole.split(min(wanted, row_count), among_last=last)
        tail = np.split(split.rows, starts_of(split.sizes)[1:])
        first = self.firsts[-1] + len(self._made)
        self._made += [tail[number % len(tail)] for number in range(wanted)]
        for number in range(wanted):
            shares[number % world_size].append(range(first + number, first + number + 1))
        return shares, range(first + len(tail), first + wanted)


class _WindowSteps:
    """One rank's steps, as runs of batches that each lie in one window."""

    def __init__(self, epoch: _Epoch, share: list[range], key: Hashable) -> None:
        self.key = key
        self._epoch = epoch
        self._runs = [run for piece in share for run in _by_window(piece, epoch)]
        self._first_steps = [0, *accumulate(map(len, self._runs))]

    def __len__(self) -> int:
        return self._first_steps[-1]

    def row_count(self, first_step: int) -> int:
        return sum(map(self._epoch.row_count, _cut(self._runs, first_step, len(self))))

    def batch(self, step: int) -> Request:
        run = bisect_right(self._first_steps, step) - 1
        done = step - self._first_steps[run]
        drawn = self._epoch.rows(self._runs[run][done]).tolist()
        batch = Request(drawn)
        if max(drawn) > ROW_MASK:
            batch[:] = [row & ROW_MASK for row in drawn]
            batch.repeats = [row >> COPY_SHIFT for row in drawn]
        ahead = run + 1 + (2 * done >= len(self._runs[run]))
        batch.windows = tuple(
            Window((self.key, number), partial(self._rows_of_run, number))
            for number in range(run, min(ahead, len(self._runs)))
        )
        return batch

    def _rows_of_run(self, run: int) -> Ints:
        drawn: Ints = np.concatenate(list(map(self._epoch.rows, self._runs[run])))
        return drawn & ROW_MASK


def _by_window(piece: range, epoch: _Epoch) -> Iterator[range]:
    inner = epoch.firsts[epoch.window_of(piece.start) + 1 : epoch.window_of(piece[-1]) + 1]
    return filter(None, map(range, [piece.start, *inner], [*inner, piece.stop]))


def _count(pieces: list[range]) -> int:
    return sum(map(len, pieces))


def _cut(pieces: list[range], start: int, stop: int) -> list[range]:
    """What a slice of all their numbers would hold."""
    return _split(pieces, [start, stop])[0]


def _split(pieces: list[range], bounds: list[int]) -> list[list[range]]:
    """The slices from each of the rising `bounds` to the next."""
    firsts, slices = [0, *accumulate(map(len, pieces))], []
    for start, stop in pairwise(bounds):
        touched = range(
            bisect_right(firsts, start) - 1, min(bisect_right(firsts, stop), len(pieces))
        )
        cut = (pieces[n][max(start - firsts[n], 0) : stop - firsts[n]] for n in touched)
        slices.append(list(filter(None, cut)))
    return slices
