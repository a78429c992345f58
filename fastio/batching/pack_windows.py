"""Plans packs window by window.

How many packs a window needs depends on the lengths that meet in it, so no count is safe without
a look at the rows. The count comes from trial epochs instead. Each epoch is then packed once
before it begins, and draws its order again if it needs more.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastio.batching.blocks import Placement, Reordered, RowFacts, total
from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats, Ints, permutation, random_bits
from fastio.batching.packs import trial_count, with_spares
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches
from fastio.batching.window_planner import WindowPlanner
from fastio.batching.windows import ROW_MASK, Layout, Line

Stream = tuple[int, int]
"""A seed and an epoch."""

_MAX_ATTEMPTS = 20
_ATTEMPTS_WITHOUT_SHARING = 3
_STEP_ROWS = 1 << 18
_SMALLEST_SHARE = 2.0**-16
_MANY_PACKS = Budget(
    batch_size=None, max_batch_length=1024, max_batch_tokens=None, max_batch_cost=None
)
"""On shares of a pack. It holds so many rows that their costs follow their shares closely."""


@dataclass(frozen=True)
class _Shares:
    """The `RowFacts` whose one length is the share of a pack that each row takes."""

    facts: RowFacts
    budget: Budget

    def __len__(self) -> int:
        return len(self.facts)

    def lengths(self, rows: Ints) -> Floats:
        lengths = self.facts.lengths(rows)
        return np.maximum(self.budget.shares(lengths[0], lengths[-1]), _SMALLEST_SHARE)[None]

    def placement(self, rows: Ints) -> Placement:
        return self.facts.placement(rows)

    def weights(self, rows: Ints) -> Floats | None:
        return self.facts.weights(rows)


class _PackedLine(Line):
    """Its layout only cuts the windows. `counts` has the packs of each, once they are known."""

    def __init__(self, planner: "PackWindowPlanner", world_size: int, stream: Stream) -> None:
        blocks = planner.blocks
        per_rank = -(-planner.row_count // (planner.window_rows * world_size))
        cost = blocks.costs.sum() if blocks.draws is None else total(blocks.draws * blocks.costs)
        layout = Layout(np.zeros(per_rank * world_size + 1, np.int64), per_rank, None, int(cost), 0)
        super().__init__(blocks, layout, planner.settings, *stream)
        self._facts = planner.stored_facts
        self.counts: Ints | None = None

    def batches(self, window: int) -> Batches:
        assert self.counts is not None
        count, packs = int(self.counts[window]), self._packs(window)
        packs = packs.split(count, among_last=count - len(packs.sizes))
        if not self._settings.shuffle:
            return packs
        return packs.take(permutation(count, "steps", *self._stream, window))

    def fewest_packs(self) -> Ints:
        """For each window."""
        windows = enumerate(self.row_counts.tolist())
        return np.array([rows and len(self._packs(window).sizes) for window, rows in windows])

    def _packs(self, window: int) -> Batches:
        rows = self._rows(*self._edges[window : window + 2].tolist())
        order = np.arange(len(rows))
        if self._settings.shuffle:
            order = permutation(len(rows), "window", *self._stream, window)
        lengths = self._facts.lengths(rows & ROW_MASK)
        order, sizes = self._settings.budget.group(lengths, order, may_reorder=True)
        return Batches(rows[order], sizes)


class PackWindowPlanner(WindowPlanner):
    """A `WindowPlanner` for a `PackBudget`."""

    def __init__(
        self, facts: RowFacts, settings: Settings, max_window_bytes: int, order: Ints | None = None
    ) -> None:
        shares = _Shares(facts, settings.budget)
        super().__init__(shares, replace(settings, budget=_MANY_PACKS), max_window_bytes, order)
        self.settings = settings
        self.stored_facts = facts if order is None else Reordered(facts, order)
        self._trial_counts: dict[int, Ints] = {}
        self._epochs: dict[tuple[int, int, int], tuple[Stream, Ints]] = {}

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for lengths in self._lengths_in_steps():
            digest.update(np.ascontiguousarray(lengths, "<f8").data)
        return {**super().fingerprint, "lengths": digest.hexdigest()[:32]}

    @property
    def longest(self) -> Floats:
        return np.asarray(np.max([each.max(axis=1) for each in self._lengths_in_steps()], axis=0))

    def _batch_count(self, world_size: int) -> int:
        return int(self._trial(world_size).sum())

    def _laid_out(self, world_size: int, seed: int, epoch: int) -> tuple[Layout, Line]:
        if (found := self._epochs.get(key := (world_size, seed, epoch))) is None:
            found = self._fitting_order(*key)
            self._epochs = dict([*self._epochs.items()][-2:]) | {key: found}
        line = _PackedLine(self, world_size, found[0])
        line.counts, firsts = found[1], np.append(0, np.cumsum(found[1]))
        last = int(firsts[-1]) % world_size  # Any are left over only if each pack is one row.
        return Layout(firsts, 1, 1 if last else None, 0, last), line

    def _fitting_order(self, world_size: int, seed: int, epoch: int) -> tuple[Stream, Ints]:
        """What its order is drawn from, and its windows' packs; as a last resort, a trial's."""
        wanted, attempts = self._batch_count(world_size), _MAX_ATTEMPTS * self.settings.shuffle
        for attempt, drawn in enumerate(random_bits(attempts, "attempts", seed).tolist()):
            line = _PackedLine(self, world_size, (drawn, epoch))
            fewest = line.fewest_packs()
            counts = _evened(fewest, line.row_counts, wanted, world_size)
            if counts is None and attempt >= _ATTEMPTS_WITHOUT_SHARING:
                counts = _evened(fewest, line.row_counts, wanted, 1)
            if counts is not None:
                return (drawn, epoch), counts
        return (0, 0), self._trial(world_size)

    def _trial(self, world_size: int) -> Ints:
        """The packs of the first trial's windows. Every epoch has as many in all."""
        if (counts := self._trial_counts.get(world_size)) is None:
            trials = trial_count(self.row_count) if self.settings.shuffle else 1
            lines = [_PackedLine(self, world_size, (0, n)) for n in range(trials)]
            fewest, rows = [line.fewest_packs() for line in lines], lines[0].row_counts
            steps = max(int(each.reshape(world_size, -1).sum(axis=1).max()) for each in fewest)
            steps = with_spares(steps) if self.settings.shuffle else steps
            wanted = min(steps * world_size, int(rows.sum()))
            if (counts := _evened(fewest[0], rows, wanted, world_size)) is None:
                counts = _evened(fewest[0], rows, wanted, 1)
            assert counts is not None
            self._trial_counts[world_size] = counts
        return counts

    def _lengths_in_steps(self) -> Iterator[Floats]:
        for start in range(0, self.row_count, _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, self.row_count))
            yield self.stored_facts.lengths(rows)


def _evened(fewest: Ints, rows: Ints, wanted: int, runs: int) -> Ints | None:
    """Each window's packs, so that each of so many runs of windows has its share of `wanted`.

    None if that cannot be. With a run for each rank, no two ranks read one window.
    """
    fewest, spare_rows = fewest.reshape(runs, -1), (rows - fewest).reshape(runs, -1)
    lacking = wanted // runs - fewest.sum(axis=1, keepdims=True)
    sums = np.cumsum(spare_rows, axis=1)
    if wanted % runs or (lacking < 0).any() or (lacking > sums[:, -1:]).any():
        return None
    added = np.diff(lacking * sums // np.maximum(sums[:, -1:], 1), axis=1, prepend=0)
    return np.asarray((fewest + added).ravel())
