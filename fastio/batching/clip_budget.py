"""A budget for rows of several clips, whose batch holds all their clips at the longest's length."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fastio.batching.blocks import level_of, total
from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats, Ints
from fastio.batching.packs import PackBudget

_ROWS_PER_CHUNK = 1 << 16
_COARSE_SHIFT = 3
"""Rows within about a tenth of each other keep their random order, so batches differ by epoch."""


def longest_clips(lengths: Floats) -> Floats:
    return np.asarray(lengths[2] if len(lengths) == 4 else lengths[0] / np.maximum(lengths[1], 1))


@dataclass(frozen=True, kw_only=True)
class ClipBudget(Budget):
    """Its lengths have three columns: a row's clips x its longest clip, its clips, and its tokens.

    So the first and last mean what they do for any budget, in a batch of rows that are alike. A
    weighted plan takes each column's maximum over several rows, and so has the longest clip too,
    before the tokens.
    """

    has_sums: ClassVar[bool] = True

    @staticmethod
    def like(budget: Budget) -> "ClipBudget":
        return (_ClipPackBudget if budget.packs else ClipBudget)(**vars(budget))

    def group(self, lengths: Floats, rows: Ints, *, may_reorder: bool) -> tuple[Ints, Ints]:
        if may_reorder and len(rows):
            own = np.take(lengths, rows, axis=1)
            sizes = np.stack([longest_clips(own), own[-1]])[: 1 + self._counts_tokens]
            levels = level_of(sizes, total(sizes[0]) / (total(sizes[-1]) or 1)) >> _COARSE_SHIFT
            rows = rows[np.argsort(-levels, kind="stable")]
        return rows, self.cut(np.take(lengths, rows, axis=1))

    def cut(self, lengths: Floats) -> Ints:
        return self._cut(lengths, ())

    @property
    def _counts_tokens(self) -> bool:
        return bool(self.max_batch_tokens or self.max_batch_cost)

    def _cut(self, lengths: Floats, starts: Container[int]) -> Ints:
        """A batch also begins at each of `starts`."""
        max_rows = self.batch_size or math.inf
        max_length = self.max_batch_length or math.inf
        max_tokens = self.max_batch_tokens or math.inf
        max_cost = self.max_batch_cost or math.inf
        # If nothing else bounds the rows without clips, each stands for one.
        fewest = 0 if self.batch_size or self.max_batch_tokens else 1
        sizes = []
        rows, clips, longest, most_tokens, all_tokens = 0, 0.0, 0.0, 0.0, 0.0
        for first in range(0, lengths.shape[1], _ROWS_PER_CHUNK):
            chunk = lengths[:, first : first + _ROWS_PER_CHUNK]
            counts, seconds, tokens = np.maximum(chunk[1], fewest), longest_clips(chunk), chunk[-1]
            columns = (each.tolist() for each in (counts, seconds * (counts > 0), tokens))
            for place, (count, length, own) in enumerate(zip(*columns, strict=True), first):
                rows, clips, all_tokens = rows + 1, clips + count, all_tokens + own
                longest = length if length > longest else longest
                most_tokens = own if own > most_tokens else most_tokens
                if (
                    clips * longest > max_length
                    or rows > max_rows
                    or (all_tokens if self.packs else rows * most_tokens) > max_tokens
                    or clips * longest * most_tokens > max_cost
                    or place in starts
                ) and rows > 1:
                    sizes.append(rows - 1)
                    rows, clips, longest, most_tokens, all_tokens = 1, count, length, own, own
        return np.array([*sizes, rows] if rows else [], dtype=np.int64)


@dataclass(frozen=True, kw_only=True)
class _ClipPackBudget(ClipBudget):
    packs: ClassVar[bool] = True

    def shares(self, first: Floats, second: Floats) -> Floats:
        return PackBudget(**vars(self)).shares(first, second)

    def group(self, lengths: Floats, rows: Ints, *, may_reorder: bool) -> tuple[Ints, Ints]:
        """Packs by the tokens, and cuts those packs that hold too much audio."""
        if not may_reorder:
            return rows, self.cut(np.take(lengths, rows, axis=1))
        by_tokens = replace(PackBudget(**vars(self)), max_batch_length=None)
        rows, sizes = by_tokens.group(lengths, rows, may_reorder=True)
        return rows, self._cut(np.take(lengths, rows, axis=1), set(np.cumsum(sizes).tolist()))
