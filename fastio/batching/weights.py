"""Draws rows by weight without disturbing the buckets.

The rows lie along a line in order of length, each as wide as its weight, and the line is cut into
as many equal slots as there are rows. Batches are planned over slots, which never change. In each
epoch a slot draws one of the rows that it covers, and these have much the same length.
"""

import math

import numpy as np

from fastio.batching.ordering import Floats, Ints, longest_first, random_bits

_SLOT_BITS = 24


class WeightedSlots:
    def __init__(self, lengths: Floats, weights: Floats) -> None:
        rows = _by_similar_lengths(lengths)
        self._rows = rows[weights[rows] > 0]
        self._slot_starts = np.arange(len(weights), dtype=np.int64) << _SLOT_BITS
        running = np.cumsum(weights[self._rows] / weights.max())
        line_width = len(weights) << _SLOT_BITS
        self._row_ends = np.rint(running / running[-1] * line_width).astype(np.int64)

        ordered = np.take(lengths, self._rows, axis=1)
        first = self._covering(self._slot_starts)
        last = self._covering(self._slot_starts + ((1 << _SLOT_BITS) - 1))
        self.lengths: Floats = np.maximum(
            np.maximum.reduceat(ordered, first, axis=1), np.take(ordered, last, axis=1)
        )
        """The longest that each slot can draw, `[columns, slots]`."""

    def draw(self, seed: int, epoch: int) -> tuple[Ints, Ints]:
        """The row in each slot, and how many earlier slots hold that row too."""
        bits = random_bits(len(self._slot_starts), "draw", seed, epoch)
        offsets = (bits >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        places = self._covering(self._slot_starts + offsets)
        slots = np.arange(len(places))
        # A row's slots are neighbours.
        firsts = np.maximum.accumulate(slots * (np.diff(places, prepend=-1) != 0))
        return self._rows[places], slots - firsts

    def _covering(self, points: Ints) -> Ints:
        return np.searchsorted(self._row_ends, points, side="right")


def _by_similar_lengths(lengths: Floats) -> Ints:
    rows = longest_first(lengths[0])
    if len(lengths) == 2:
        strip_rows = math.isqrt(len(rows))
        for start in range(0, len(rows), strip_rows):
            strip = rows[start : start + strip_rows]
            strip[:] = strip[longest_first(lengths[1, strip])]
    return rows
