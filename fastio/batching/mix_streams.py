"""A part of a mix as an endless stream of rows: one shuffled pass after another."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fastio.batching.ordering import Floats, Ints, permutation, starts_of
from fastio.batching.windows import COPY_SHIFT, ROW_MASK

_KEPT_ROWS = 1 << 13


class PartFacts(Protocol):
    """What a plan needs to know of a part, whose own rows are numbered from 0."""

    @property
    def name(self) -> str: ...

    @property
    def share(self) -> float:
        """Of the seconds. Those of a mix add up to 1."""

    @property
    def total_seconds(self) -> float: ...

    def __len__(self) -> int: ...

    def seconds(self, rows: Ints) -> Floats:
        """Of audio; NaN where they cannot be measured."""

    def lengths(self, rows: Ints, reference_seconds: float) -> Floats:
        """`[columns, rows]`, as a budget counts them."""

    def dataset_rows(self, rows: Ints) -> Ints:
        """Their numbers in the whole mix."""


@dataclass(eq=False)
class Stream:
    """Position `p` is in pass `p // len(part)`. Its rows depend on no other part."""

    part: PartFacts
    bounds: Ints | None = None
    """Each block's first row, and then the number of rows. Without blocks, rows are shuffled."""
    storage_order: Ints | None = None
    """The rows that `bounds` counts, if they do not lie in storage by their numbers."""
    fetched_bytes: int = 0
    _kept: tuple[tuple[int, int], int, Ints] | None = field(default=None, init=False)

    def drawn(self, seed: int, start: int, stop: int) -> Ints:
        """The rows at these positions, each with its pass as the number of its copy."""
        size, pieces = len(self.part), [np.zeros(0, np.int64)]
        while start < stop:
            number, first = divmod(start, size)
            count = min(stop - start, size - first)
            pieces.append(self._of_pass(seed, number, first, count) + (number << COPY_SHIFT))
            start += count
        return np.concatenate(pieces)

    def seconds(self, drawn: Ints) -> Floats:
        """A row that cannot be measured counts as an average one."""
        average = self.part.total_seconds / len(self.part)
        seconds = self.part.seconds(drawn & ROW_MASK)
        return np.where(np.isnan(seconds), average, seconds)

    def _of_pass(self, seed: int, number: int, first: int, count: int) -> Ints:
        # Only a stretch is kept, since the orders of all parts would take eight bytes a row.
        key, start, rows = self._kept or (None, 0, np.zeros(0, np.int64))
        if key != (seed, number) or not start <= first <= start + len(rows) - count:
            stop = min(first + 2 * count + _KEPT_ROWS, len(self.part))
            start, rows = first, self._shuffled(seed, number, first, stop)
            self._kept = (seed, number), start, rows
        return rows[first - start : first - start + count]

    def _shuffled(self, seed: int, number: int, start: int, stop: int) -> Ints:
        stream = "part", self.part.name, seed, number
        if self.bounds is None:
            return permutation(len(self.part), *stream)[start:stop].copy()
        order = permutation(len(self.bounds) - 1, *stream)
        firsts, positions = starts_of(np.diff(self.bounds)[order]), np.arange(start, stop)
        places = np.searchsorted(firsts, positions, "right") - 1
        rows: Ints = self.bounds[order[places]] + positions - firsts[places]
        return rows if self.storage_order is None else self.storage_order[rows]
