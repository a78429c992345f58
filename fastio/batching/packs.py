"""A budget on the sum of the rows' lengths, for batches that lay them end to end."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastio import _core
from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats, Ints

_LOOKAHEAD_ROWS = 64
_ROOM_BITS = 40
_MAX_ROWS_FOR_TRIALS = 1 << 20
_PACKS_PER_SPARE = 400


def trial_count(row_count: int) -> int:
    """How many orders to pack for an epoch's length. Long ones differ by less than the spares."""
    return 3 if row_count <= _MAX_ROWS_FOR_TRIALS else 1


def with_spares(pack_count: int) -> int:
    """A length that nearly every order fits, from that of the trials."""
    return pack_count + pack_count // _PACKS_PER_SPARE


@dataclass(frozen=True, kw_only=True)
class PackBudget(Budget):
    """`max_batch_tokens` bounds the sum of the last column. The other limits are as ever.

    `capacity` still counts rows that are all of the longest length.
    """

    max_batch_tokens: float
    packs: ClassVar[bool] = True
    has_sums: ClassVar[bool] = True

    def shares(self, first: Floats, second: Floats) -> Floats:
        by_tokens = np.minimum(second / self.max_batch_tokens, 1)
        return np.asarray(np.maximum(by_tokens, 1 / self._most_rows(first)))

    def cut(self, lengths: Floats) -> Ints:
        return self._filled(lengths, lookahead_rows=1)[1]

    def group(self, lengths: Floats, rows: Ints, *, may_reorder: bool) -> tuple[Ints, Ints]:
        lookahead_rows = _LOOKAHEAD_ROWS if may_reorder else 1
        order, sizes = self._filled(np.take(lengths, rows, axis=1), lookahead_rows)
        return rows[order], sizes

    def _filled(self, lengths: Floats, lookahead_rows: int) -> tuple[Ints, Ints]:
        # Integers add up alike everywhere. Scaling by a power of two keeps whole lengths exact.
        scale = math.ldexp(1, _ROOM_BITS - math.frexp(self.max_batch_tokens)[1])
        room = math.floor(self.max_batch_tokens * scale)
        sizes = np.minimum(np.ceil(lengths[-1] * scale), room + 1).astype(np.int64)
        return _core.fill_packs(sizes, self._most_rows(lengths[0]), room, lookahead_rows)

    def _most_rows(self, first: Floats) -> Ints:
        """What the other limits allow in a batch with each row."""
        if self.max_batch_length is None:
            return np.full(np.shape(first), min(self.batch_size or 1 << 32, 1 << 32), np.int64)
        return Budget(**vars(self) | {"max_batch_tokens": None}).capacity(first, first)
