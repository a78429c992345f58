"""The token ids of many rows, in flat arrays."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.signedinteger[Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class TokenTable:
    """Row `i` has the ids `ids[offsets[i] : offsets[i + 1]]`."""

    ids: Ids
    """int16 where the ids fit, otherwise int32 or int64."""
    offsets: NDArray[np.int64]
    pad_id: int
    errors: dict[int, str] = field(default_factory=dict)
    """Why a row could not be tokenized. Such a row has no ids."""
    unknown_symbols: Counter[str] = field(default_factory=Counter)
    """How often each symbol outside the vocabulary occurred, in rows without an error."""
    lost: dict[int, list[str]] = field(default_factory=dict)
    """The symbols that each row would lose. `concatenate` leaves them out, to save memory."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ids:
        row = range(len(self))[row]
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def failing(self, errors: Mapping[int, str]) -> "TokenTable":
        """The same table with the rows in `errors` listed and emptied."""
        if not errors:
            return self
        keep = np.ones(len(self), bool)
        keep[list(errors)] = False
        return replace(
            self,
            ids=self.ids[np.repeat(keep, self.lengths)],
            offsets=offsets_of(self.lengths * keep),
            errors=dict(sorted({**self.errors, **errors}.items())),
        )


def offsets_of(lengths: Sequence[int] | Ids) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def compact(ids: Ids) -> Ids:
    largest = max(int(ids.max(initial=0)), -int(ids.min(initial=0)))
    return ids.astype(np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.int64)


def table_of_rows(rows: Sequence[Sequence[int]], pad_id: int) -> TokenTable:
    offsets = offsets_of([len(row) for row in rows])
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, offsets[-1])
    return TokenTable(ids=compact(ids), offsets=offsets, pad_id=pad_id)


def concatenate(tables: Sequence[TokenTable], pad_id: int) -> TokenTable:
    tables = tables or [table_of_rows([], pad_id)]
    errors: dict[int, str] = {}
    unknown: Counter[str] = Counter()
    first_row = 0
    for table in tables:
        errors.update({first_row + row: cause for row, cause in table.errors.items()})
        unknown.update(table.unknown_symbols)
        first_row += len(table)
    return TokenTable(
        ids=np.concatenate([table.ids for table in tables]),
        offsets=offsets_of(np.concatenate([table.lengths for table in tables])),
        pad_id=pad_id,
        errors=errors,
        unknown_symbols=unknown,
    )
