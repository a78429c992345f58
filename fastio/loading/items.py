"""What a `SpeechDataset` returns: a finished batch that can also be read as single items."""

from collections import UserList
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch


class Padding(NamedTuple):
    """How one key's values are padded."""

    axis: int = -1
    """The time axis, counted from the end so that it holds for an item and for a batch."""
    value: float = 0
    multiple: int = 1


@dataclass
class BatchFacts:
    """What building one batch involved. `Loader.stats` sums these."""

    rows: int = 0
    audio_seconds: float = 0.0
    padded_seconds: float = 0.0
    longest_tokens: int = 0
    size_bytes: int = 0
    skipped_rows: int = 0
    substitutes: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)

    def add(self, other: "BatchFacts") -> None:
        self.rows += other.rows
        self.audio_seconds += other.audio_seconds
        self.padded_seconds += other.padded_seconds
        self.longest_tokens = max(self.longest_tokens, other.longest_tokens)
        self.size_bytes += other.size_bytes
        self.skipped_rows += other.skipped_rows
        self.substitutes += other.substitutes
        self.cache_hits += other.cache_hits
        self.cache_misses += other.cache_misses
        for stage, seconds in other.stage_seconds.items():
            self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + seconds

    @classmethod
    def merged(cls, parts: Sequence["BatchFacts"]) -> "BatchFacts":
        """The facts of one batch that is padded together from several."""
        whole = cls()
        for part in parts:
            whole.add(part)
        whole.padded_seconds = whole.rows * max(p.padded_seconds / max(p.rows, 1) for p in parts)
        return whole


class Item(dict[str, Any]):
    """One utterance, which remembers how `collate` should pad it."""

    paddings: Mapping[str, Padding]
    extents: Mapping[str, int]
    """Each value's size on its time axis as it was built. Its `_lens` holds while that does."""


class MergedItems(list[Item]):
    """Items of several datasets, which `collate` pads anew."""

    facts: BatchFacts


class SpeechItems(UserList[Item]):
    """`collate` takes `batch` as it is. Any other collate function sees a list of items."""

    def __init__(
        self,
        batch: dict[str, Any],
        paddings: dict[str, Padding],
        extents: dict[str, list[int]],
        facts: BatchFacts,
    ) -> None:
        self.batch = batch
        self.paddings = paddings
        self.extents = extents
        self.facts = facts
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
        item.paddings = self.paddings
        item.extents = {key: extents[position] for key, extents in self.extents.items()}
        for key, values in self.batch.items():
            value = values[position]
            if key in self.paddings:
                # A copy, since a view would keep the whole batch alive and be pickled with it.
                value = value.narrow(self.paddings[key].axis, 0, item.extents[key])
                value = value.clone(memory_format=torch.contiguous_format)
            elif isinstance(value, torch.Tensor):
                value = value.item()
            item[key] = value
        return item
