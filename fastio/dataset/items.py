"""What a `SpeechDataset` returns: a finished batch that can also be read as single items."""

from collections import UserList
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from fastio.pipeline import Batch, Padding


class Item(dict[str, Any]):
    """One utterance, which remembers how `collate` should pad it."""

    paddings: Mapping[str, Padding]
    extents: Mapping[str, int]
    """Each value's size on its time axis as it was built. Its `_lens` holds while that does."""
    fill_starts: Mapping[str, int] = {}
    """Where padding starts within that, for a key that is cut with the segment."""


class SpeechItems(UserList[Item]):
    """`collate` takes `batch` as it is. Any other collate function sees a list of items."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.facts = batch.facts
        self.random_keys = batch.random_keys
        """For each row, a hash of the seed, the epoch and the row."""
        self._items: list[Item] | None = None

    @property
    def is_untouched(self) -> bool:
        """Whether `batch` still holds: nobody has had the items, to change them."""
        return self._items is None

    @property
    def data(self) -> list[Item]:
        if self._items is None:
            self._items = [self._item(position) for position in range(self.facts.rows)]
        return self._items

    @data.setter
    def data(self, items: list[Item]) -> None:
        self._items = items

    def __len__(self) -> int:
        return self.facts.rows if self._items is None else len(self._items)

    # UserList would make these results of its subclass, which takes other arguments.
    def __getitem__(self, position: Any) -> Any:
        return self.data[position]

    def __add__(self, other: Iterable[Item]) -> Any:
        return [*self, *other]

    def __radd__(self, other: Iterable[Item]) -> Any:
        return [*other, *self]

    def copy(self) -> Any:
        return list(self)

    def _item(self, position: int) -> Item:
        item = Item()
        item.paddings = paddings = self.batch.paddings
        item.extents = {key: extents[position] for key, extents in self.batch.extents.items()}
        item.fill_starts = {key: starts[position] for key, starts in self.batch.fill_starts.items()}
        for key, values in self.batch.values.items():
            value = values[position]
            if key in paddings:
                # A copy, since a view would keep the whole batch alive and be pickled with it.
                value = value.narrow(paddings[key].axis, 0, item.extents[key])
                value = value.clone(memory_format=torch.contiguous_format)
            elif isinstance(value, torch.Tensor):
                value = value.item()
            item[key] = value
        return item
