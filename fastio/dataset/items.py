"""What a `SpeechDataset` returns: a finished batch that can also be read as single items."""

from collections import UserList
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, repeat, starmap
from typing import Any, NamedTuple

import torch

from fastio.pipeline import Batch, BatchFacts, Padding

MARK = "fastio_padding"
"""The attribute of an item's tensors: their key, and what the item knows of padding."""

specially_padded_keys: set[str] = set()
"""Those that some item in this process does not simply pad with zeros."""

HeldOutValues = Callable[[str], frozenset[Any]]
"""From an extra column's name to its values in the rows that are not in training."""


class ClipForm(NamedTuple):
    """What `collate` needs to know of a key that has an entry for each of a row's clips."""

    empty: torch.Tensor
    """The key's value in a batch without clips."""
    padding: Padding | None
    extents: Sequence[int]


class ClipList(list[Any]):
    """An item's value for such a key."""

    form: ClipForm


class Item(dict[str, Any]):
    """One utterance, which remembers how `collate` should pad it."""

    paddings: Mapping[str, Padding]
    extents: Mapping[str, int]
    """Each value's size on its time axis as it was built. Its `_lens` holds while that does."""
    fill_starts: Mapping[str, int] = {}
    """Where padding starts within that, for a key that is cut with the segment."""
    clip_forms: Mapping[str, ClipForm] = {}

    def set_paddings(self, paddings: Mapping[str, Padding], extents: Mapping[str, int]) -> None:
        """Marks the tensors too, since a program may move them to a dict or tuple of its own."""
        self.paddings, self.extents = paddings, extents
        # In Python's own types, so that `torch.load` accepts a saved tensor.
        plain = {key: tuple(each) for key, each in paddings.items()}
        for key, padding in paddings.items():
            if isinstance(value := self.get(key), torch.Tensor):
                vars(value)[MARK] = key, plain, extents, self.fill_starts
            if padding.value or padding.multiple != 1:
                specially_padded_keys.add(key)

    @classmethod
    def recovered(cls, values: Mapping[Any, Any]) -> "Item | None":
        """The item that a dict was made from, if it still has one of that item's tensors."""
        if isinstance(values, Item):
            return values
        for key, value in values.items():
            if (mark := getattr(value, MARK, None)) and mark[0] == key:
                item = cls(values)
                _, plain, item.extents, item.fill_starts = mark
                item.paddings = {k: Padding(*p) for k, p in plain.items() if f"{k}_lens" in item}
                return item
        return None


class OwnItems(list[Any]):
    """The items that a subclass's `__getitem__` made."""

    held_out_values: HeldOutValues | None = None

    def __init__(self, items: Iterable[Any], facts: BatchFacts) -> None:
        super().__init__(items)
        self.facts = facts


class SpeechItems(UserList[Item]):
    """`collate` takes `batch` as it is. Any other collate function sees a list of items."""

    held_out_values: HeldOutValues | None = None
    """Given if the dataset `borrows_texts`."""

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
            clips: Iterable[range] = repeat(range(0))
            if counts := self.batch.clip_counts:
                clips = starmap(range, pairwise(accumulate(counts, initial=0)))
            self._items = list(map(self._item, range(self.facts.rows), clips))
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

    def _item(self, position: int, clips: range) -> Item:
        item, paddings, clip_keys = Item(), self.batch.paddings, self.batch.clip_keys
        if clip_keys:
            paddings = {key: each for key, each in paddings.items() if key not in clip_keys}
            item.clip_forms = forms = {}
        extents = {key: self.batch.extents[key][position] for key in paddings}
        for key, values in self.batch.values.items():
            if key in clip_keys:
                item[key] = self._clip_list(key, clips)
                forms[key] = item[key].form
            elif key in paddings:
                # A copy, since a view would keep the whole batch alive and be pickled with it.
                item[key] = _row_of(values, position, paddings[key].axis, extents[key])
            elif isinstance(values, list) or not isinstance(values, torch.Tensor):
                item[key] = values[position]
            elif values.ndim > 1:
                item[key] = values[position].clone()
            else:
                item[key] = values.item() if self.facts.rows == 1 else values.numpy().item(position)
        item.fill_starts = {key: starts[position] for key, starts in self.batch.fill_starts.items()}
        item.set_paddings(paddings, extents)
        return item

    def _clip_list(self, key: str, clips: range) -> ClipList:
        values, padding = self.batch.values[key], self.batch.paddings.get(key)
        extents = self.batch.extents[key][clips.start : clips.stop] if padding else []
        if padding:
            pairs = zip(clips, extents, strict=True)
            found = ClipList(_row_of(values, clip, padding.axis, extent) for clip, extent in pairs)
        else:
            found = ClipList(values.numpy()[clips.start : clips.stop].tolist())
        found.form = ClipForm(values.new_empty((0, *values.shape[1:])), padding, extents)
        return found


def _row_of(values: torch.Tensor, position: int, axis: int, extent: int) -> torch.Tensor:
    """Through NumPy, which is several times as quick as torch for a small array."""
    if values.dtype == torch.bfloat16:
        return _row_of(values.view(torch.int16), position, axis, extent).view(values.dtype)
    place: Any = (position, ..., slice(extent), *[slice(None)] * (-1 - axis))
    return torch.from_numpy(values.numpy()[place].copy())
