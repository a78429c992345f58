"""Stores the rows of a speech dataset one by one, each under a name for what it is made from.

A row has up to two entries: what `fn` gave, and those of its own arrays that are kept. Its text,
tokens and labels come from the dataset, so that changing them costs nothing.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.keys import Keys
from fastio.cache.layout import Settings
from fastio.dataset import SpeechDataset
from fastio.dataset.items import Item
from fastio.pipeline import Batch
from fastio.precomputing.columns import Columns
from fastio.precomputing.item_bytes import decode_batch, decode_item
from fastio.precomputing.item_parts import base_key, joined, joined_batches, only, without
from fastio.precomputing.output_stores import OutputStores, longest_first
from fastio.precomputing.request import CacheRequest, Rows, add_item, read_payload
from fastio.precomputing.row_keys import RowKeys, clip_keys

_KEPT: Settings = {"kind": "inputs"}


class ClipItems:
    """The items of some rows of a dataset without references. Making it computes those missing."""

    def __init__(self, dataset: SpeechDataset, rows: Rows, request: CacheRequest) -> None:
        self._dataset, self._rows = dataset, rows
        self._stores, self._dropped = request.stores, request.dropped
        self._columns, source = Columns(dataset), dataset.clip_source
        self._row_keys = RowKeys(source, self._columns, rows, clip_keys(source))
        self._outputs = OutputStores(self._row_keys, request)
        self._kept: list[str] = []
        self._kept_keys = self._row_keys.clips
        self._fill(request)

    def __call__(self, row: int) -> Any:
        parts = [self._outputs.item(row)] if self._outputs else []
        parts += [self._kept_values(row)] if self._kept else []
        return joined(*parts, self._columns.item(row), hidden=self._dropped)

    def batch(self, rows: list[int]) -> Batch | None:
        """Their items, collated at once. None where the rows are not alike, or one is damaged."""
        if len(stores := self._outputs.holding(rows)) > 1:
            return None
        parts = []
        for settings, keys in stores + [(_KEPT, self._kept_keys)] * bool(self._kept):
            payloads, damage = self._stores[settings].read(keys, rows)
            if damage:
                self._stores.warn_of_damage(damage)
            found = list(filter(None, payloads))
            if len(found) < len(rows) or (part := decode_batch(found)) is None:
                return None
            parts.append(part)
        return joined_batches([*parts, self._columns.batch(rows)], self._dropped)

    def lengths(self) -> NDArray[np.int64]:
        """For all the dataset's rows, as `CachedDataset.lengths`."""
        lengths = self._outputs.lengths()
        if self._kept and not lengths.any():
            lengths = self._stores[_KEPT].lengths(self._kept_keys).clip(0)
        counts = self._dataset.token_counts
        return lengths if lengths.any() or counts is None else counts

    def entries(self) -> list[tuple[str, Keys]]:
        """Stores, with the keys that are in use in each."""
        kept = [(layout.store_name(_KEPT), self._kept_keys[self._rows])] * bool(self._kept)
        return self._outputs.entries() + kept

    def clips(self) -> NDArray[np.uint64]:
        return np.asarray(self._row_keys.clips[self._rows, 0])

    def _fill(self, request: CacheRequest) -> None:
        rows, outputs = self._rows, self._outputs
        lacks = outputs.lack(rows) if request.has_outputs else np.zeros(len(rows), bool)
        request.require_function(int(lacks.sum()))
        outputs.require_same_function(request, rows, self._dataset.__getitem__)
        # Which of the row's own keys are kept depends on which `fn` stands in for.
        if has_chosen_kept := not lacks.all():
            self._choose_kept(outputs.item(int(rows[~lacks][0])) if request.has_outputs else {})
            lacks |= self._lack_kept(rows)
        missing = rows[lacks]
        if request.outputs:
            missing = longest_first(self._dataset, missing)

        for batch, items in request.batches(self._dataset, missing) if len(missing) else ():
            of_row, numbers = dict(zip(batch, items, strict=True)), np.array(batch)
            outputs.compute(request, of_row)
            if not has_chosen_kept:
                self._choose_kept(outputs.item(batch[0]))
                has_chosen_kept = True
            for row in numbers[self._lack_kept(numbers)].tolist():
                self._keep(row, of_row[row])

    def _lack_kept(self, rows: Rows) -> NDArray[np.bool_]:
        if not self._kept:
            return np.zeros(len(rows), bool)
        return self._stores[_KEPT].lengths(self._kept_keys[rows]) < 0

    def _choose_kept(self, made: Iterable[str]) -> None:
        own = [*self._row_keys.described, *self._dataset.clip_source.declared.extras]
        columns = self._columns.item(int(self._rows[0]))
        without(dict.fromkeys([*made, *own, *columns]), self._dropped)
        self._kept = [key for key in own if key not in made and key not in self._dropped]
        self._kept_keys = self._row_keys.made_from(self._kept)

    def _kept_values(self, row: int) -> Item:
        payload = read_payload(self._stores, _KEPT, self._kept_keys, row, can_repair=True)
        return decode_item(payload) if payload else self._keep(row, self._dataset[row])

    def _keep(self, row: int, item: Item) -> Item:
        kept = only(item, [key for key in item if key in self._kept or base_key(key) in self._kept])
        add_item(self._stores, _KEPT, self._kept_keys[row], kept)
        return kept
