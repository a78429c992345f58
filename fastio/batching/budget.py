"""How many rows fit in a batch."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastio.batching.ordering import MAX_ROWS, Floats, Ints

_ROWS_PER_CHUNK = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on a padded batch. With one column of lengths, it is both `first` and `second`."""

    batch_size: int | None
    max_batch_length: float | None
    max_batch_tokens: float | None
    max_batch_cost: float | None
    packs: ClassVar[bool] = False
    has_sums: ClassVar[bool] = False
    """Whether it bounds a sum over rows, so that only `group` knows which rows fit together."""

    @property
    def fixed_size(self) -> int | None:
        """The batch size, if nothing else limits a batch."""
        limits = (self.max_batch_length, self.max_batch_tokens, self.max_batch_cost)
        return None if any(limits) else self.batch_size

    def exceeded_by(self, rows: Floats | int, first: Floats, second: Floats) -> np.ndarray:
        """Whether batches of so many rows, with these longest lengths, are too large."""
        return np.asarray(
            (rows * first > (self.max_batch_length or math.inf))
            | (rows * second > (self.max_batch_tokens or math.inf))
            | (rows * first * second > (self.max_batch_cost or math.inf))
        )

    def capacity(self, first: Floats, second: Floats) -> Ints:
        """The most rows in batches with these longest lengths; at least one."""
        rows = np.full(np.shape(first), float(min(self.batch_size or MAX_ROWS, MAX_ROWS)))
        for limit, per_row in (
            (self.max_batch_length, first),
            (self.max_batch_tokens, second),
            (self.max_batch_cost, first * second),
        ):
            if limit is not None:
                with np.errstate(divide="ignore", over="ignore"):
                    rows = np.minimum(rows, np.floor(limit / per_row))
        rows = rows - self.exceeded_by(rows, first, second)  # a quotient may have rounded up
        return np.asarray(np.maximum(rows, 1), dtype=np.int64)

    def shares(self, first: Floats, second: Floats) -> Floats:
        """How much of a batch each row takes, among rows like it."""
        return 1 / self.capacity(first, second)

    def group(self, lengths: Floats, rows: Ints, *, may_reorder: bool) -> tuple[Ints, Ints]:
        """`rows` in batches, and their sizes. Only packs gain by moving a row a little way."""
        return rows, self.cut(np.take(lengths, rows, axis=1))

    def cut(self, lengths: Floats) -> Ints:
        """Sizes of the fewest batches that keep the order of `lengths`, `[columns, rows]`."""
        row_count = lengths.shape[1]
        if self.fixed_size:
            return full_batches(row_count, self.fixed_size)
        max_rows = self.batch_size or row_count
        max_length = self.max_batch_length or math.inf
        max_tokens = self.max_batch_tokens or math.inf
        max_cost = self.max_batch_cost or math.inf
        sizes = []
        rows, longest_first, longest_second = 0, 0.0, 0.0
        for start in range(0, row_count, _ROWS_PER_CHUNK):
            columns = lengths[:, start : start + _ROWS_PER_CHUNK].tolist()
            for first, second in zip(columns[0], columns[-1], strict=True):
                if first > longest_first:
                    longest_first = first
                if second > longest_second:
                    longest_second = second
                rows += 1
                if (
                    rows * longest_first > max_length
                    or rows > max_rows
                    or rows * longest_second > max_tokens
                    or rows * longest_first * longest_second > max_cost
                ) and rows > 1:
                    sizes.append(rows - 1)
                    rows, longest_first, longest_second = 1, first, second
        return np.array([*sizes, rows] if rows else [], dtype=np.int64)


def full_batches(rows: int, batch_size: int) -> Ints:
    """Sizes of batches that are all full but the last."""
    batch_size = min(batch_size, MAX_ROWS)
    return np.minimum(batch_size, rows - np.arange(0, rows, batch_size, dtype=np.int64))


def even_batches(rows: int, count: int) -> Ints:
    """Sizes of `count` batches that differ by one row at most."""
    sizes = np.full(count, rows // count, dtype=np.int64)
    sizes[: rows % count] += 1
    return sizes
