"""One pass over a corpus's rows, which leaves two bytes for each and a few numbers for each block.

A block is a run of rows that lie together in storage. A row's level is its length to within 1.6%,
and its cost is the share of a batch that it takes among rows of its level.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats, Ints

BATCH_COST = 1 << 30
"""Costs are integers, so that every machine adds them up alike."""
BLOCK_SHARE = 1 << 20
"""Likewise, the whole of a block."""

_STEP_ROWS = 1 << 18
_SAMPLED_ROWS = 1 << 12
_LEVEL_SHIFT = 17
"""A level is the exponent of a float32 and the first six bits of its fraction."""
_LEVELS = 1 << (31 - _LEVEL_SHIFT)


class Placement(NamedTuple):
    """Where some rows are stored."""

    size_bytes: Ints
    """What each adds to the bytes that must be fetched."""
    shares: Ints
    """What each adds to a block, of `BLOCK_SHARE`."""
    is_tied: NDArray[np.bool_]
    """Whether each is fetched together with the row before it, in any case."""


class RowFacts(Protocol):
    """What a plan needs to know, for a few rows at a time."""

    def __len__(self) -> int: ...

    def lengths(self, rows: Ints) -> Floats:
        """`[columns, rows]`."""

    def placement(self, rows: Ints) -> Placement: ...

    def weights(self, rows: Ints) -> Floats | None: ...


@dataclass(frozen=True)
class Reordered:
    """The `RowFacts` whose row `i` is row `order[i]` of others."""

    facts: RowFacts
    order: Ints

    def __len__(self) -> int:
        return len(self.order)

    def lengths(self, rows: Ints) -> Floats:
        return self.facts.lengths(self.order[rows])

    def placement(self, rows: Ints) -> Placement:
        return self.facts.placement(self.order[rows])

    def weights(self, rows: Ints) -> Floats | None:
        return self.facts.weights(self.order[rows])


@dataclass(frozen=True)
class Blocks:
    levels: NDArray[np.uint16]
    """For each row."""
    capacities: Ints
    """For each level, the rows in a batch that has none of a higher level."""
    bounds: Ints
    """Each block's first row, and then the number of rows."""
    costs: Ints
    draws: Floats | None
    """How often each block comes in an epoch, on average; None is exactly once."""
    size_bytes: int
    longest: Floats
    """The greatest length in each column."""

    @classmethod
    def of(cls, facts: RowFacts, budget: Budget) -> "Blocks":
        levels, longest = _levels(facts)
        capacities = budget.capacity(longest[0], longest[-1])
        level_costs = -(-BATCH_COST // capacities)
        firsts, costs, weights = [], [], []
        shares = cost = size_bytes = last_block = 0
        for rows in _steps(len(facts)):
            # With the row before them, which tells whether the first begins a block.
            led = np.append(max(rows[0] - 1, 0), rows)
            placement, weight = facts.placement(led), facts.weights(led)
            own_shares = placement.shares[1:]
            numbers = (shares + np.cumsum(own_shares) - own_shares) // BLOCK_SHARE
            shares += int(own_shares.sum())
            size_bytes += int(placement.size_bytes[1:].sum())
            numbers = np.append(last_block, np.where(placement.is_tied[1:], 0, numbers))
            last_block = int(np.maximum.accumulate(numbers, out=numbers)[-1])
            begins = numbers[1:] != numbers[:-1]
            begins[0] |= rows[0] == 0
            if weight is not None:
                begins |= weight[1:] != weight[:-1]
                weights.append(weight[1:][begins])
            row_costs = level_costs[levels[rows[0] : rows[-1] + 1]]
            firsts.append(rows[begins])
            costs.append((cost + np.cumsum(row_costs) - row_costs)[begins])
            cost += int(row_costs.sum())
        bounds, draws = np.concatenate([*firsts, [len(facts)]]), None
        if weights:
            draws = np.concatenate(weights)
            draws /= draws.max()
            draws *= len(facts) / total(draws * np.diff(bounds))
        block_costs = np.diff(np.concatenate([*costs, [cost]]))
        return cls(levels, capacities, bounds, block_costs, draws, size_bytes, longest[:, -1])

    def digest(self, *arrays: NDArray[np.generic]) -> str:
        digest = hashlib.sha256()
        for array in arrays:
            digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
        return digest.hexdigest()[:32]


def total(values: Floats) -> float:
    """`sum` adds in an order that depends on the CPU."""
    return float(np.cumsum(values)[-1])


def level_of(lengths: Floats, scale: float) -> Ints:
    """For `[columns, rows]`. `scale` brings the second column to the size of the first."""
    keys = lengths[0] if len(lengths) == 1 else np.maximum(lengths[0], lengths[1] * scale)
    bits: Ints = (keys.astype(np.float32).view(np.int32) >> _LEVEL_SHIFT).astype(np.int64)
    return bits % _LEVELS


def _steps(row_count: int) -> Iterator[Ints]:
    for start in range(0, row_count, _STEP_ROWS):
        yield np.arange(start, min(start + _STEP_ROWS, row_count))


def _levels(facts: RowFacts) -> tuple[NDArray[np.uint16], Floats]:
    """Each row's level, and `[columns, levels]`, the longest up to each level.

    With two columns the level follows whichever is further above its usual size.
    """
    sample = facts.lengths(np.arange(0, len(facts), 1 + len(facts) // _SAMPLED_ROWS))
    scale = total(sample[0]) / (total(sample[-1]) or 1)
    levels, longest = np.empty(len(facts), np.uint16), np.zeros((len(sample), _LEVELS))
    for rows in _steps(len(facts)):
        lengths = facts.lengths(rows)
        levels[rows[0] : rows[-1] + 1] = own = level_of(lengths, scale)
        for column, values in zip(longest, lengths, strict=True):
            np.maximum.at(column, own, values)
    # Levels below the shortest row's hold nothing, and must not seem to fit without limit.
    longest[:, : levels.min()] = longest[:, levels.min(), None]
    return levels, np.maximum.accumulate(longest, axis=1)
