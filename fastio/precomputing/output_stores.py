"""Stores what a function gives for each row of a speech dataset, for `cached` and `precompute`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.keys import Keys
from fastio.cache.layout import Settings
from fastio.cache.outputs import OutputList
from fastio.dataset import SpeechDataset
from fastio.dataset.items import Item
from fastio.precomputing.item_bytes import decode_item
from fastio.precomputing.request import CacheRequest, Rows, add_item, read_payload
from fastio.precomputing.row_keys import RowKeys

_NO_STORE = -1


class OutputStores:
    """There is a store for each set of keys that the function has read under this `key`.

    An entry serves a row if all that was read to make it is as it was then.
    """

    def __init__(self, row_keys: RowKeys, request: CacheRequest) -> None:
        self._row_keys, self._stores, self._key = row_keys, request.stores, request.key
        self._common: dict[str, Any] = {"kind": "outputs", "key": request.key}
        if request.outputs:
            self._common["time_axis"] = request.time_axis
        self._opened: list[tuple[Settings, Keys]] = []
        self._store_of_row = np.full(len(row_keys.clips), _NO_STORE)
        for settings in request.stores_like(self._common):
            self._open(settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Ray's tasks get arrays that cannot be written to.
        vars(self).update(state, _store_of_row=state["_store_of_row"].copy())

    def __bool__(self) -> bool:
        return bool(self._opened)

    def lack(self, rows: Rows) -> NDArray[np.bool_]:
        for number, (settings, keys) in enumerate(self._opened):
            is_found = self._stores[settings].lengths(keys[rows]) >= 0
            self._store_of_row[rows[is_found & (self._store_of_row[rows] == _NO_STORE)]] = number
        return np.asarray(self._store_of_row[rows] == _NO_STORE)

    def for_reads(self, reads: set[str] | None) -> int:
        """The number of the store for a function that reads these keys."""
        return self._open({**self._common, "reads": sorted(reads or ())})

    def compute(self, request: CacheRequest, items: Mapping[int, Any]) -> None:
        """For those of these rows that are still missing."""
        rows, outputs = np.array(list(items), np.int64), request.outputs
        if outputs and (wanted := rows[self.lack(rows)].tolist()):
            made = outputs([items[row] for row in wanted])
            settings, keys = self._opened[number := self.for_reads(outputs.reads)]
            for row, item in zip(wanted, made, strict=True):
                add_item(self._stores, settings, keys[row], item)
                self._store_of_row[row] = number

    def require_same_function(
        self, request: CacheRequest, rows: Rows, item_of: Callable[[int], Any]
    ) -> None:
        """Computes the first stored one of these rows again."""
        if request.outputs and len(stored := rows[~self.lack(rows)]):
            row = int(stored[0])
            request.outputs.require_as_stored(lambda: item_of(row), self.item(row), request.key)

    def item(self, row: int) -> Item:
        settings, keys = self._opened[self._store_of_row[row]]
        payload = read_payload(self._stores, settings, keys, row, can_repair=False)
        item: Item = decode_item(payload or bytearray())
        return item

    def holding(self, rows: list[int]) -> list[tuple[Settings, Keys]]:
        """The stores that have these rows, each with the keys of all rows."""
        return [self._opened[n] for n in set(map(self._store_of_row.item, rows)) if self._opened]

    def lengths(self, *, in_bytes: bool = False) -> NDArray[np.int64]:
        """For all rows; 0 for one that is missing."""
        lengths = np.zeros(len(self._store_of_row), np.int64)
        for number, (settings, keys) in enumerate(self._opened):
            found = self._stores[settings].lengths(keys, in_bytes=in_bytes)
            lengths = np.where(self._store_of_row == number, found, lengths)
        return lengths

    def entries(self) -> list[tuple[str, Keys]]:
        """Stores, with the keys that are in use in each."""
        return [
            (layout.store_name(settings), keys[self._store_of_row == number])
            for number, (settings, keys) in enumerate(self._opened)
        ]

    def listed(self, names: list[str], usual_store: int) -> OutputList:
        """For a catalogue. A row that is missing is expected in the usual store."""
        is_missing = self.lack(np.arange(len(self._store_of_row)))
        numbers = np.where(is_missing, usual_store, self._store_of_row)
        used, store_of_row = np.unique(numbers, return_inverse=True)
        keys = self._row_keys.clips.copy()
        for number in used:
            keys[numbers == number] = self._opened[number][1][numbers == number]
        stores = [layout.store_name(self._opened[number][0]) for number in used]
        return OutputList(self._key, names, stores, store_of_row.astype(np.uint16), keys)

    def _open(self, settings: Settings) -> int:
        known = [each for each, _ in self._opened]
        if settings not in known:
            self._opened.append((settings, self._row_keys.made_from(settings["reads"])))
            known.append(settings)
        return known.index(settings)


def longest_first(dataset: SpeechDataset, rows: Rows) -> Rows:
    """Rows of a length together, so that the function computes little padding."""
    return rows[np.argsort(-dataset.padded_durations[rows], kind="stable")] if len(rows) else rows
