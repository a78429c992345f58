"""Fits buckets to the lengths: groups of rows that may be batched together in any way.

Narrow buckets pad little, but the same rows meet again in every epoch. A dynamic programme
places the edges so as to minimise (share of padding) + price x (share of pairs that meet again).
With two columns it first cuts strips along the first, then each strip along the second.
"""

from dataclasses import dataclass

import numpy as np

from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats, Ints, longest_first, starts_of

_LOWEST_PRICE = 0.2
_PRICE_STEP = 1.15
_MAX_PRICE_STEPS = 24
# The price rises until this few pairs meet again, as long as padding stays acceptable.
_WANTED_REPAIRING = 0.036
_ACCEPTABLE_PADDING = 0.03
_PRICE_WITHOUT_SHUFFLE = 1e-6

_EDGES_BY_COUNT = 192
_EDGES_BY_LENGTH = 64
_SAMPLED_ROWS = 1 << 16


@dataclass(frozen=True)
class Buckets:
    """Consecutive runs of `rows`, longest first."""

    rows: Ints
    sizes: Ints
    capacities: Ints
    """Rows in a batch that fit the budget, whichever of the bucket's rows they are."""


def fit_buckets(lengths: Floats, budget: Budget, *, shuffle: bool) -> Buckets:
    """Buckets for `lengths`, `[columns, rows]`, with at least one row."""
    fitter = _Fitter(lengths, budget, min_batches=2 if shuffle else 1)
    if not shuffle:
        return fitter.fit(_PRICE_WITHOUT_SHUFFLE)
    price = _LOWEST_PRICE
    buckets = fitter.fit(price)
    for _ in range(_MAX_PRICE_STEPS):
        if _repairing(buckets) <= _WANTED_REPAIRING:
            break
        price *= _PRICE_STEP
        wider = fitter.fit(price)
        if _padding(wider, lengths) > _ACCEPTABLE_PADDING:
            break
        buckets = wider
    return buckets


def _total(values: np.ndarray) -> float:
    return float(np.cumsum(values)[-1])


def _repairing(buckets: Buckets) -> float:
    """The expected share of pairs in a batch that share one again in the next epoch."""
    neighbours = np.minimum(buckets.capacities, buckets.sizes) - 1.0
    pairs = buckets.sizes * neighbours
    return _total(pairs * neighbours / np.maximum(buckets.sizes - 1, 1)) / (_total(pairs) or 1)


def _padding(buckets: Buckets, lengths: Floats) -> float:
    """The share of padding in the worse column if each batch held its bucket's longest row."""
    shares = []
    for column in lengths:
        longest = np.maximum.reduceat(column[buckets.rows], starts_of(buckets.sizes))
        padded = _total(longest * buckets.sizes)
        shares.append((padded - _total(column)) / (padded or 1))
    return max(shares)


class _Fitter:
    def __init__(self, lengths: Floats, budget: Budget, *, min_batches: int) -> None:
        self._budget = budget
        self._min_batches = min_batches
        self._rows = longest_first(lengths[0])
        self._lengths = np.take(lengths, self._rows, axis=1)
        sample = self._lengths[:, :: 1 + len(self._rows) // _SAMPLED_ROWS]
        scale = len(self._rows) / sample.shape[1]
        self._column_totals = [scale * _total(column) or 1.0 for column in sample]
        self._pairs = scale * _total(self._neighbours(sample[0], sample[-1]))

    def fit(self, price: float) -> Buckets:
        rows = self._rows
        runs = self._whole_batches(self._lengths, self._edges(self._lengths, 0, price))
        if len(self._lengths) == 2:
            positions, runs = self._cut_strips([size for size, _ in runs], price)
            rows = rows[positions]
        sizes, capacities = np.array(runs, dtype=np.int64).T
        return Buckets(rows, sizes, capacities)

    def _cut_strips(self, sizes: list[int], price: float) -> tuple[Ints, list[tuple[int, int]]]:
        """Buckets along the second column: their rows' positions, and (size, capacity) of each."""
        second = self._lengths[1]
        strips = np.split(np.arange(len(second)), np.cumsum(sizes)[:-1])
        strips = [strip[longest_first(second[strip])] for strip in strips]
        runs = []
        for number, strip in enumerate(strips):
            lengths = np.take(self._lengths, strip, axis=1)
            runs += self._whole_batches(lengths, self._edges(lengths, 1, price))
            size, capacity = runs[-1]
            if size % capacity and number + 1 < len(strips):
                # Fill up the strip's last batch with rows of the next that are no longer in either
                # column. One row stays behind, so that no strip is empty.
                following = strips[number + 1]
                longest = lengths[:, -size:].max(axis=1, keepdims=True)
                fits = (np.take(self._lengths, following[:-1], axis=1) <= longest).all(axis=0)
                borrowed = np.flatnonzero(fits)[: -size % capacity]
                strips[number] = np.concatenate([strip, following[borrowed]])
                strips[number + 1] = np.delete(following, borrowed)
                runs[-1] = (size + len(borrowed), capacity)
        return np.concatenate(strips), runs

    def _neighbours(self, first: Floats, second: Floats) -> Floats:
        """Other rows in a batch. A row that goes alone still shares its step with other ranks."""
        return np.clip(self._budget.capacity(first, second) - 1.0, 1.0, len(self._rows))

    def _edges(self, lengths: Floats, column: int, price: float) -> list[int]:
        """The best ends for buckets of `lengths`, which fall along `column`."""
        edges = _candidate_edges(lengths[column])
        block_longest = np.maximum.reduceat(lengths, edges[:-1], axis=1)
        totals = np.zeros((len(lengths), len(edges)))
        totals[:, 1:] = np.cumsum(lengths, axis=1)[:, edges[1:] - 1]

        # Entry [i, j] describes a bucket of the blocks i to j.
        valid = np.triu(np.ones((len(edges) - 1,) * 2, dtype=bool))
        rows = np.where(valid, edges[1:] - edges[:-1, None], 1)
        longest = np.maximum.accumulate(block_longest[:, None, :] * valid, axis=2)
        content = np.maximum(totals[:, None, 1:] - totals[:, :-1, None], 0)
        padding = np.maximum(rows * longest - content, 0)
        padding /= np.array(self._column_totals)[:, None, None]

        cuts_strips = column < len(lengths) - 1
        neighbours = self._neighbours(longest[0], content[1] / rows if cuts_strips else longest[-1])
        charge = price * neighbours * neighbours / self._pairs
        if cuts_strips:
            # Cutting a strip into k buckets will divide the second column's padding by about k.
            most_buckets = np.maximum(rows / (self._min_batches * (neighbours + 1)), 1)
            buckets = np.clip(np.sqrt(padding[1] / charge), 1, most_buckets)
            cost = padding[0] + padding[1] / buckets + charge * buckets
        else:
            cost = padding[column] + charge
        return [int(edges[end]) for end in _cheapest_path(cost)]

    def _whole_batches(self, lengths: Floats, ends: list[int]) -> list[tuple[int, int]]:
        """Moves the ends so that only the last bucket has a remainder: (size, capacity) of each."""

        def capacity_of(start: int, end: int) -> int:
            longest = lengths[:, start:end].max(axis=1)
            return int(self._budget.capacity(longest[0], longest[-1]))

        runs, start, row_count = [], 0, lengths.shape[1]
        for end in ends:
            if end <= start:
                continue
            capacity = capacity_of(start, end)
            if end < row_count:
                # A bucket of one batch would be the same batch in every epoch.
                batches = max(round((end - start) / capacity), min(self._min_batches, capacity))
                capacity = capacity_of(start, max(end, start + batches * capacity))
                end = start + batches * capacity
                if row_count - end < capacity:
                    end = row_count
                    capacity = capacity_of(start, end)
            runs.append((end - start, capacity))
            start = end
        return runs


def _candidate_edges(falling: Floats) -> Ints:
    """Positions spaced by count and by length, and densely among the few longest rows."""
    count = len(falling)
    by_count = np.arange(_EDGES_BY_COUNT + 1) * count // _EDGES_BY_COUNT
    rising = falling[::-1].astype(np.float32)  # the precision that they were sorted in
    levels = falling[0] * np.arange(1, _EDGES_BY_LENGTH) / _EDGES_BY_LENGTH
    by_length = count - np.searchsorted(rising, levels.astype(np.float32), side="right")
    outliers = 1 << np.arange(count.bit_length(), dtype=np.int64)
    return np.unique(np.concatenate([by_count, by_length, outliers]))


def _cheapest_path(cost: Floats) -> list[int]:
    """Ends of the cheapest runs that cover all blocks, where `cost[i, j]` is for blocks i to j."""
    block_count = len(cost)
    best = np.zeros(block_count + 1)
    previous = [0] * (block_count + 1)
    for end in range(1, block_count + 1):
        choices = best[:end] + cost[:end, end - 1]
        previous[end] = int(choices.argmin())
        best[end] = choices[previous[end]]
    ends = [block_count]
    while previous[ends[-1]]:
        ends.append(previous[ends[-1]])
    return ends[::-1]
