"""Ways to group all rows into batches, each with the same number of batches in every epoch."""

from typing import Protocol

import numpy as np

from fastio.batching.buckets import fit_buckets
from fastio.batching.budget import Budget, even_batches, full_batches
from fastio.batching.ordering import Floats, Ints, longest_first, permutation, permutation_within
from fastio.batching.packs import trial_count, with_spares
from fastio.batching.settings import Settings
from fastio.batching.sharding import Batches

_TRIAL_PERMUTATIONS = 3
_MAX_ATTEMPTS = 100


class Grouping(Protocol):
    batch_count: int

    def batches(self, seed: int, epoch: int) -> Batches: ...


def choose_grouping(lengths: Floats, settings: Settings) -> Grouping:
    row_count = lengths.shape[1]
    if row_count == 0 or not (settings.bucket or settings.shuffle):
        return InOrder(lengths, settings.budget, np.arange(row_count))
    if settings.budget.has_sums and not settings.shuffle:
        return InOrder(lengths, settings.budget, np.arange(row_count), may_reorder=True)
    if settings.budget.has_sums or not settings.bucket:
        return Permuted(lengths, settings.budget, may_reorder=settings.bucket)
    if not settings.shuffle and len(lengths) == 1:
        return tightest_grouping(lengths, settings.budget)
    return Bucketed(lengths, settings.budget, shuffle=settings.shuffle)


def tightest_grouping(lengths: Floats, budget: Budget) -> Grouping:
    """For one column of lengths, no grouping has fewer padded batches."""
    return InOrder(lengths, budget, longest_first(lengths[0]))


class InOrder:
    """The same batches in every epoch."""

    def __init__(
        self, lengths: Floats, budget: Budget, rows: Ints, *, may_reorder: bool = False
    ) -> None:
        self._batches = Batches(*budget.group(lengths, rows, may_reorder=may_reorder))
        self.batch_count = len(self._batches.sizes)

    def batches(self, seed: int, epoch: int) -> Batches:
        return self._batches


class Bucketed:
    """Batches of fixed sizes, whose rows are drawn anew from their bucket."""

    def __init__(self, lengths: Floats, budget: Budget, *, shuffle: bool) -> None:
        self._shuffle = shuffle
        self._buckets = buckets = fit_buckets(lengths, budget, shuffle=shuffle)
        if budget.fixed_size:
            self._sizes = full_batches(len(buckets.rows), budget.fixed_size)
        else:
            counts = -(-buckets.sizes // buckets.capacities)
            self._sizes = np.concatenate([*map(even_batches, buckets.sizes, counts)])
        self.batch_count = len(self._sizes)

    def batches(self, seed: int, epoch: int) -> Batches:
        rows = self._buckets.rows
        if self._shuffle:
            rows = rows[permutation_within(self._buckets.sizes, "rows", seed, epoch)]
        return Batches(rows, self._sizes)


class Permuted:
    """A plain permutation, cut where the budget demands.

    Permutations need different numbers of batches, so the count is the largest of a few trials.
    An epoch that needs fewer splits some, and one that needs more draws again.
    """

    def __init__(self, lengths: Floats, budget: Budget, *, may_reorder: bool) -> None:
        self._lengths, self._budget, self._may_reorder = lengths, budget, may_reorder
        row_count, trials = lengths.shape[1], 1 if budget.fixed_size else _TRIAL_PERMUTATIONS
        trials = trial_count(row_count) if budget.packs else trials
        count = max(len(self._grouped("trial", trial).sizes) for trial in range(trials))
        self.batch_count = min(with_spares(count), row_count) if budget.packs else count

    def batches(self, seed: int, epoch: int) -> Batches:
        for attempt in range(_MAX_ATTEMPTS):
            grouped = self._grouped("rows", seed, epoch, attempt)
            if len(grouped.sizes) <= self.batch_count:
                break
        else:
            grouped = self._grouped("trial", 0)
        return grouped.split(self.batch_count, among_last=self.batch_count - len(grouped.sizes))

    def _grouped(self, *stream: int | str) -> Batches:
        rows = permutation(self._lengths.shape[1], *stream)
        return Batches(*self._budget.group(self._lengths, rows, may_reorder=self._may_reorder))
