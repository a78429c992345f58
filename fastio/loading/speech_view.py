"""Sees through `Subset` and `ConcatDataset` to the SpeechDatasets inside."""

import copy
import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from fastio.batching import IndexBatch
from fastio.errors import AudioError, FastioError, FastioWarning, SettingError
from fastio.loading.dataset import SpeechDataset, overrides_items
from fastio.loading.items import BatchFacts, MergedItems, SpeechItems
from fastio.loading.skipping import build_or_substitute
from fastio.loading.variation import drawing_for


@dataclass(frozen=True)
class SpeechView:
    """Row `i` is number `numbers[i]` of the rows of `parts`, laid end to end."""

    dataset: Any
    parts: list[SpeechDataset]
    numbers: NDArray[np.int64] | None
    """None for a bare SpeechDataset."""
    makes_own_items: bool

    @classmethod
    def of(cls, dataset: Any) -> "SpeechView | None":
        if isinstance(dataset, SpeechDataset):
            return cls(dataset, [dataset], None, overrides_items(dataset))
        if type(dataset) is Subset and (inner := cls.of(dataset.dataset)):
            numbers = inner._all_numbers()[np.asarray(dataset.indices, np.int64)]
            return cls(dataset, inner.parts, numbers, inner.makes_own_items)
        if type(dataset) is not ConcatDataset:
            return None
        parts: list[SpeechDataset] = []
        pieces, makes_own_items = [], False
        for member in dataset.datasets:
            if (inner := cls.of(member)) is None:
                return None
            pieces.append(inner._all_numbers() + sum(map(len, parts)))
            parts += inner.parts
            makes_own_items |= inner.makes_own_items
        return cls(dataset, parts, np.concatenate(pieces), makes_own_items)

    def lengths(self, *, with_tokens: bool) -> NDArray[np.float64]:
        """Seconds `[N]`, or seconds and tokens `[N, 2]`."""
        lengths = np.concatenate([part.padded_durations for part in self.parts])
        if with_tokens:
            counts = [count for part in self.parts if (count := part.token_counts) is not None]
            if len(counts) < len(self.parts):
                raise SettingError("a budget on tokens needs a dataset with a tokenizer")
            lengths = np.stack([lengths, np.concatenate(counts)], axis=1)
        return lengths if self.numbers is None else lengths[self.numbers]

    def per_row(self, columns: Sequence[Sequence[Any]]) -> NDArray[Any]:
        """A value for each of this view's rows, from one for each row of each part."""
        values = np.concatenate([np.fromiter(column, object, len(column)) for column in columns])
        return values if self.numbers is None else values[self.numbers]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of which utterance each row is. Saved states hold it, so it must not change."""
        digest = hashlib.sha256(" ".join(p.corpus.fingerprint() for p in self.parts).encode())
        digest.update(self._all_numbers().astype("<i8").data)
        return digest.hexdigest()[:32]

    def batched_dataset(self) -> Any:
        """The dataset for a stock DataLoader, which must give the same batches as `fetch`.

        torch's wrappers would drop the epoch and seed of the indices, so a copy of the outermost
        gets a `__getitems__` that goes past them.
        """
        if self.numbers is None:
            return self.dataset
        dataset = copy.copy(self.dataset)
        dataset.__getitems__ = self.fetch
        return dataset

    def fetch(self, indices: Sequence[int]) -> Sequence[Any]:
        if self.makes_own_items:
            with drawing_for(indices):
                return [self.dataset[index] for index in indices]
        # Substitutes come from this view, so that none is a row held out from it.
        return build_or_substitute(partial(self._build, indices), indices, len(self.dataset))

    @property
    def reads_ahead(self) -> bool:
        builders = (part._builder for part in self.parts)
        return not self.makes_own_items and any(each.sources.requests for each in builders)

    def announce(self, indices: Sequence[int]) -> None:
        """Lets slow storage start on a batch that no thread is free to build yet."""
        with suppress(IndexError, TypeError, FastioError):  # Building the batch reports these.
            numbers = indices if self.numbers is None else map(self.numbers.item, indices)
            places = [self._place(int(number)) for number in numbers]
            for part in {part for part, _ in places}:
                builder = self.parts[part]._builder
                if builder.sources.requests and not (
                    builder.cache and builder.cache.is_only_source
                ):
                    builder.announce([row for each, row in places if each == part])

    def check_parts_agree(self) -> None:
        """Rows of several datasets share tensors, so their values must mean the same."""
        if len(self.parts) == 1:
            return
        first, rates = self.parts[0], set()
        for part in self.parts:
            if part.features != first.features:
                raise SettingError("a ConcatDataset's datasets must have the same outputs")
            with suppress(AudioError):  # Its rows will report why.
                rates.add(part.sample_rate)
        if len(rates) > 1:
            raise SettingError(
                f"the datasets of a ConcatDataset have the rates {sorted(rates)}; "
                "give them all one sample_rate="
            )
        for column in ("speaker", "language"):
            maps = [getattr(part.corpus, f"{column}_map") for part in self.parts]
            pairs = {pair for numbering in maps for pair in numbering.items()}
            if not len(pairs) == len(dict(pairs)) == len({number for _, number in pairs}):
                warnings.warn(
                    f"the datasets of this ConcatDataset number their {column}s differently, so "
                    f"batch[{column!r}] mixes them up; join the corpora with +, or give each "
                    f"Corpus the same {column}_map=",
                    FastioWarning,
                    stacklevel=3,
                )

    def refuse_idle_pad_values(self, keys: Sequence[str]) -> None:
        for part in self.parts:
            for key in keys:
                if key in part.features and part.features[key].fixed_length:
                    raise SettingError(
                        f"pad_values names {key!r}, whose preset pads the waveform to a fixed "
                        "length, so that the batch has no padding to set"
                    )

    def _all_numbers(self) -> NDArray[np.int64]:
        return np.arange(len(self.dataset)) if self.numbers is None else self.numbers

    def _build(
        self, asked: Sequence[int], indices: Sequence[int], *, counted: bool = True
    ) -> SpeechItems | MergedItems:
        """Rows `indices`, with the epoch and seed of the batch that was `asked` for."""

        def build(part: int, rows: Sequence[int]) -> SpeechItems:
            if isinstance(asked, IndexBatch):
                rows = IndexBatch(rows, epoch=asked.epoch, seed=asked.seed)
            return self.parts[part].build(rows, counted=counted)

        if self.numbers is None:
            return build(0, indices)
        places = [self._place(self.numbers.item(index)) for index in indices]
        built = {
            part: build(part, [row for p, row in places if p == part])
            for part in dict.fromkeys(part for part, _ in places)
        }
        if len(built) == 1:
            return built[places[0][0]]
        items = {(part, item["index"]): item for part in built for item in built[part]}
        merged = MergedItems(items[place] for place in places if place in items)
        merged.facts = BatchFacts.merged([part.facts for part in built.values()])
        return merged

    def _place(self, number: int) -> tuple[int, int]:
        for part, dataset in enumerate(self.parts):
            if number < len(dataset):
                return part, number
            number -= len(dataset)
        raise IndexError(number)
