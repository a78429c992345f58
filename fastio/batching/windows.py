"""Cuts an epoch's shuffled blocks into windows, and forms the batches of any one window alone.

The blocks lie end to end on a line. Each rank gets an equal stretch of it, cut into windows of
equal cost. A window's rows, sorted by level, then always fit into a number of batches that is
known beforehand, so every rank takes the same steps in every epoch without looking at a row.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastio.batching.blocks import BATCH_COST, Blocks, total
from fastio.batching.budget import even_batches, full_batches
from fastio.batching.ordering import Ints, permutation, random_bits, starts_of
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches

COPY_SHIFT = 32
"""A drawn row is its number plus, shifted by this, the number of the copy."""
ROW_MASK = (1 << COPY_SHIFT) - 1

_MAX_BATCHES_PER_ROW = 0.8


@dataclass(frozen=True)
class Layout:
    """What all epochs have in common at one world size."""

    firsts: Ints
    """The number of each window's first batch, and then the number of batches."""
    windows_per_rank: int
    batch_size: int | None
    """If all batches are of one size. The line is then measured in rows, and not in costs."""
    line_length: int
    last_batches: int
    """So many are left for a window of their own, from which all ranks take their last steps."""

    @classmethod
    def of(cls, blocks: Blocks, settings: Settings, window_rows: int, world_size: int) -> "Layout":
        row_count = len(blocks.levels)
        per_rank = -(-row_count // (window_rows * world_size))
        fewest, most = int(blocks.capacities[-1]), int(blocks.capacities[0])
        if fewest < most:
            draws, windows = blocks.draws, per_rank * world_size
            cost = int(blocks.costs.sum() if draws is None else total(draws * blocks.costs))
            # A batch whose first row is of capacity c, before one of capacity d, falls short of a
            # whole batch's cost by 1 - c/d at most. Over a window that adds up to less than
            # log(most / fewest). A row may overhang the window, and the last batch may be short.
            spare = 1 / fewest + math.ceil(100 * math.log(most / fewest) + 0.5) / 100 + 1
            count = math.floor((cost // windows + 1) / BATCH_COST + spare)
            if count * windows <= _MAX_BATCHES_PER_ROW * row_count:
                return cls(np.arange(windows + 1) * count, per_rank, None, cost, 0)
        size = fewest
        length = row_count - row_count % size * settings.drop_last
        count = -(-length // size)
        last = count % world_size or (world_size if length % size else 0)
        if size > 1 and not settings.drop_last and 0 < length - (count - last) * size < world_size:
            last = min(last + world_size, count)  # Too few rows are left for a step.
        steps = (count - last) // world_size
        per_rank = min(per_rank, steps)
        counts = np.tile(even_batches(steps, per_rank) if steps else [], world_size)
        firsts = np.cumsum([0, *counts, *[last] * (last > 0)], dtype=np.int64)
        return cls(firsts, max(per_rank, 1), size, length, last)


class Line:
    """An epoch's blocks, and where its windows begin."""

    def __init__(
        self, blocks: Blocks, layout: Layout, settings: Settings, seed: int, epoch: int
    ) -> None:
        self._blocks, self._layout, self._settings = blocks, layout, settings
        self._stream = seed, epoch
        order, copies = _drawn(blocks, layout, settings, self._stream)
        self._starts = blocks.bounds[order] + (copies << COPY_SHIFT)
        self._positions = np.append(0, np.cumsum(np.diff(blocks.bounds)[order]))
        if layout.batch_size:
            self._edges = np.minimum(layout.firsts * layout.batch_size, layout.line_length)
        else:
            self._edges = self._edges_by_cost(np.append(0, np.cumsum(blocks.costs[order])))
        counts = np.diff(self._edges)
        self.row_counts: Ints = np.maximum(counts, np.diff(layout.firsts))
        """For each window, with any rows that are repeated in order to have one for each batch."""
        self.repeated_rows = int((self.row_counts - counts).sum())

    def batches(self, window: int) -> Batches:
        """In the order of their steps."""
        settings, layout = self._settings, self._layout
        count = int(layout.firsts[window + 1] - layout.firsts[window])
        start, stop = self._edges[window : window + 2].tolist()
        rows = self._rows(start, stop)
        if len(rows) < count:
            spare = np.resize(rows if len(rows) else self._rows(0, 1), count - len(rows))
            rows = np.append(rows, spare)
        if settings.shuffle:
            rows = rows[permutation(len(rows), "window", *self._stream, window)]
        levels = self._blocks.levels[rows & ROW_MASK]
        if settings.bucket:
            order = np.argsort(~levels, kind="stable")
            rows, levels = rows[order], levels[order]
        if layout.batch_size:
            batches = Batches(rows, full_batches(len(rows), layout.batch_size))
        else:
            batches = Batches(rows, _packed(self._blocks.capacities[levels]))
            batches = batches.split(count, among_last=len(batches.sizes))
        if not settings.shuffle or (layout.last_batches and window == len(layout.firsts) - 2):
            return batches
        # The same for all ranks, so that the batches of a step are alike in length.
        stream = "steps", *self._stream, window % layout.windows_per_rank
        return batches.take(permutation(count, *stream))

    def _rows(self, start: int, stop: int) -> Ints:
        first, last = np.searchsorted(self._positions, [start, stop], "right")
        cuts = np.clip(self._positions[first - 1 : last + 1], start, stop)
        shifts = self._starts[first - 1 : last] - self._positions[first - 1 : last][: len(cuts) - 1]
        return np.asarray(np.arange(start, stop) + np.repeat(shifts, np.diff(cuts)))

    def _edges_by_cost(self, costs: Ints) -> Ints:
        """A row belongs to the window in which its cost begins."""
        windows, blocks = len(self._layout.firsts) - 1, self._blocks
        each, rest = divmod(self._layout.line_length, windows)
        wanted = np.arange(windows + 1) * each + np.arange(windows + 1) * rest // windows
        entries = np.minimum(np.searchsorted(costs, wanted, "right"), len(costs) - 1) - 1
        sizes = self._positions[entries + 1] - self._positions[entries]
        firsts = starts_of(sizes)
        rows = np.repeat((self._starts[entries] & ROW_MASK) - firsts, sizes) + np.arange(
            sizes.sum()
        )
        before = starts_of(-(-BATCH_COST // blocks.capacities[blocks.levels[rows]]))
        inside = np.searchsorted(before, before[firsts] + wanted - costs[entries]) - firsts
        return np.asarray(self._positions[entries] + np.minimum(inside, sizes))


def _drawn(
    blocks: Blocks, layout: Layout, settings: Settings, stream: tuple[int, int]
) -> tuple[Ints, Ints]:
    """The line's blocks, and which copy of its block each is."""
    count = len(blocks.costs)
    order = permutation(count, "blocks", *stream) if settings.shuffle else np.arange(count)
    if blocks.draws is None:
        return order, np.zeros(1, np.int64)
    # Systematic sampling among blocks of one weight gives each source its share almost exactly.
    order = order[np.argsort(blocks.draws[order], kind="stable")]
    phase = int(random_bits(1, "draws", *stream)[0]) / 2**64
    times = np.diff(np.floor(np.cumsum(blocks.draws[order]) + phase), prepend=0).astype(np.int64)
    copies = np.arange(times.sum()) - np.repeat(starts_of(times), times)
    shuffled = permutation(len(copies), "copies", *stream)
    order, copies = np.repeat(order, times)[shuffled], copies[shuffled]
    # Blocks differ in size, so the draw may fall a little short. The line then begins again.
    sizes = np.diff(blocks.bounds) if layout.batch_size else blocks.costs
    reached = np.cumsum(sizes[order])
    laps, rest = divmod(layout.line_length, int(reached[-1]))
    entries = np.arange(laps * len(order) + (rest and int(np.searchsorted(reached, rest)) + 1))
    laps_before, entries = np.divmod(entries, len(order))
    return order[entries], copies[entries] + laps_before * int(times.max())


def _packed(capacities: Ints) -> Ints:
    """Sizes of batches, each as large as its first row allows."""
    sizes, start = [], 0
    while start < len(capacities):
        sizes.append(min(capacities.item(start), len(capacities) - start))
        start += sizes[-1]
    return np.array(sizes, np.int64)
