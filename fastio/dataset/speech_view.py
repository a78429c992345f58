"""The SpeechDatasets inside a dataset's `Subset`s and `ConcatDataset`s, seen as one."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Subset

from fastio.dataset.build import BatchBuilder, TrainingRows, has_whole_corpora
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.dataset import SpeechDataset
from fastio.dataset.groups import Groups
from fastio.dataset.mixing import joint_outputs, numbered_together
from fastio.dataset.row_tokens import RowTokens
from fastio.dataset.tokens import Rows
from fastio.dataset.wrappers import MixedRows, RowMap, leaves_of
from fastio.errors import SettingError
from fastio.pipeline.outputs import ShapeOptions

_STEP_ROWS = 1 << 18
_SECONDS_OF_A_TOKEN = 1e-7
"""Planners sort by seconds. This orders rows that have none, and fills no budget."""


@dataclass(eq=False)
class SpeechView:
    """What planning needs to know of the rows. `builder` makes their batches."""

    dataset: Any
    parts: list[SpeechDataset]
    """One that several Subsets select from is listed for each."""
    sources: list[ClipSource]
    """For each part."""
    row_map: RowMap
    shape: ShapeOptions = field(default_factory=ShapeOptions)
    whole: "SpeechView | None" = None
    """For a part of a Mix, the view of all that its rows share batches with."""

    @classmethod
    def of(cls, dataset: Any) -> "SpeechView | None":
        parts = leaves_of(dataset)
        if not all(isinstance(part, SpeechDataset) for part in parts):
            return None
        return cls(dataset, parts, [part.clip_source for part in parts], RowMap.of(dataset))

    def for_loading(self, shape: ShapeOptions) -> "SpeechView":
        """The view whose batches have this shape. Refuses parts that cannot share a batch."""
        sources = self.sources
        for kind in {type(part) for part in self.parts}:
            if kind.__getitems__ is not SpeechDataset.__getitems__:
                raise SettingError(
                    f"a Loader would bypass {kind.__name__}.__getitems__; change items in "
                    "__getitem__, or batches with the Loader's transform="
                )
        if isinstance(self.dataset, MixedRows):
            joint_outputs(sources := self.dataset.numbered_sources())
        elif len(self.parts) > 1:
            can_renumber = all(part.keeps_labels for part in self.parts)
            sources = numbered_together(sources, can_renumber=can_renumber)
            joint_outputs(sources)
        sources[0].declared.shaped(shape)
        return replace(self, sources=sources, shape=shape)

    @cached_property
    def builder(self) -> BatchBuilder:
        shape = self.shape if self.shape.given() else None
        own_items = self.makes_own_items
        names = self.dataset.part_names if isinstance(self.dataset, MixedRows) else None
        training = TrainingRows(is_known=has_whole_corpora(self.row_map, self.sources))
        return BatchBuilder(
            self.parts, self.sources, self.row_map, training, own_items, shape, names
        )

    @cached_property
    def builder_for_other_loaders(self) -> BatchBuilder:
        """Their sampler may be another than the one that `train_on` was told of."""
        return self.builder.twin(training=TrainingRows(is_known=False))

    def of_rows(self, rows: NDArray[Any]) -> "SpeechView":
        numbers = (
            rows.astype(np.int64) if self.row_map.numbers is None else self.row_map.numbers[rows]
        )
        row_map = self.row_map._replace(numbers=numbers)
        return replace(self, dataset=Subset(self.dataset, rows), row_map=row_map)  # type: ignore[arg-type]

    @property
    def makes_own_items(self) -> bool:
        return any(part.makes_own_items for part in self.parts)

    @property
    def borrows_rows(self) -> bool:
        """Whether a row may bring another with it, as its reference, prompt or substitute."""
        if any(part.borrows_texts for part in self.parts):
            return True
        return any(each.skip_log or each.draws_references for each in self.sources)

    def train_on(
        self, rows: Rows | None, *, is_known: bool = True, has_token_budget: bool = False
    ) -> None:
        """Keeps references and substitutes among these rows; by default, all of this view's."""
        groups, own = self.builder.groups_within(rows), self.builder.training
        for part, each in groups.items():
            each.refuse_lone_rows(self.sources[part].corpus)
            planned = self._groups[part].drawn_group if has_token_budget else each.drawn_group
            if (each.needs_reference & (each.drawn_group != planned)).any():
                raise SettingError(
                    "weights of 0 leave some rows none of the prompts that the token budget "
                    "allows for; leave those rows out with a Subset instead"
                )
        for training in (own, self.builder_for_other_loaders.training):
            training.rows, training.groups, training.held_out_values = rows, groups, {}
        own.is_known = is_known and has_whole_corpora(self.row_map, self.sources)

    def lengths(self, *, with_tokens: bool) -> NDArray[np.float64]:
        """Seconds `[N]`, or seconds and tokens `[N, 2]`, as padded, so that budgets hold."""
        seconds = self.column(lambda part: part.padded_durations)
        lengths = self._padded(
            seconds, np.arange(len(seconds)), with_tokens, self.reference_seconds
        )
        return lengths.T if with_tokens else lengths[0]

    def lengths_of(
        self, rows: Rows, *, with_tokens: bool, reference_seconds: float | None = None
    ) -> NDArray[np.float64]:
        """The same for some rows, as `[columns, rows]`."""
        [seconds] = self.gather(rows, lambda source, own: (source.padded_seconds(own),))
        if reference_seconds is None:
            reference_seconds = self.reference_seconds
        return self._padded(seconds, rows, with_tokens, reference_seconds)

    def column(self, read: Callable[[SpeechDataset], NDArray[Any]]) -> NDArray[Any]:
        """A value for each of this view's rows, from one for each row of each part."""
        distinct = {id(part): part for part in self.parts}.values()
        values = np.concatenate(list(map(read, distinct)))
        if self.row_map.numbers is None and len(distinct) == len(self.parts):
            return values
        return np.asarray(values[self.builder.distinct_numbers(self.row_map.all_numbers())])

    def gather(
        self, rows: Rows, read: Callable[[ClipSource, Rows], tuple[NDArray[Any], ...]]
    ) -> tuple[NDArray[Any], ...]:
        """Columns with a value for each of these rows, which `read` gives for each part's own."""
        numbers = rows if self.row_map.numbers is None else self.row_map.numbers[rows]
        if len(self.sources) == 1 or not len(rows):
            return read(self.sources[0], numbers)
        firsts = np.cumsum([0, *self.row_map.leaf_sizes])
        order = np.argsort(numbers, kind="stable")
        pieces = np.split(numbers[order], np.searchsorted(numbers[order], firsts[1:-1]))
        found = [
            read(source, piece - first)
            for source, piece, first in zip(self.sources, pieces, firsts, strict=False)
            if len(piece)
        ]
        places = np.argsort(order, kind="stable")
        return tuple(np.concatenate(column)[places] for column in zip(*found, strict=True))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of which utterance each row is. Saved states hold it, so it must not change."""
        return self.fingerprint_from(lambda part: part.corpus.fingerprint())

    @cached_property
    def short_fingerprint(self) -> str:
        """The same for a Mix's states. It takes no pass over the rows of a whole corpus."""
        if self.row_map.numbers is not None:
            return self.fingerprint
        return " ".join(part.corpus.fingerprint() for part in self.parts)

    def fingerprint_from(self, of_part: Callable[[SpeechDataset], str]) -> str:
        found = {key: of_part(part) for key, part in {id(p): p for p in self.parts}.items()}
        digest = hashlib.sha256(" ".join(found[id(part)] for part in self.parts).encode())
        numbers, count = self.row_map.numbers, len(self.dataset)
        for start in range(0, count, _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, count))
            digest.update((rows if numbers is None else numbers[rows]).astype("<i8").data)
        return digest.hexdigest()[:32]

    def refuse_idle_pad_values(self, keys: Sequence[str]) -> None:
        for key in keys:
            if (features := self.parts[0].features.get(key)) and features.fixed_length:
                raise SettingError(
                    f"pad_values names {key!r}, whose preset pads the waveform to a fixed "
                    "length, so that the batch has no padding to set"
                )

    def _padded(
        self, seconds: NDArray[Any], rows: Rows, with_tokens: bool, reference_seconds: float
    ) -> NDArray[np.float64]:
        seconds = self.rounded(seconds) + reference_seconds
        if all(each.tokens and not each.declared.loads_audio for each in self.sources):
            [counts] = self.gather(rows, self._token_counts)
            seconds = np.where(seconds > 0, seconds, counts * _SECONDS_OF_A_TOKEN)
        if not with_tokens:
            return seconds[None]
        [counts] = self.gather(rows, self._token_counts)
        counts = _rounded_up(counts, self.shape.pad_to_tokens)
        return np.stack([seconds, counts + (self.whole or self).reference_tokens])

    def _token_counts(self, source: ClipSource, rows: Rows) -> tuple[Rows]:
        if (tokens := source.tokens) is None:
            raise SettingError("a budget on tokens needs a dataset with a tokenizer")
        counts, usual, whole = tokens.counts_of(rows), source.reference_rows, self.whole or self
        if isinstance(tokens, RowTokens) and isinstance(usual, Groups) and usual.is_halved:
            part = next(n for n, each in enumerate(whole.sources) if each.reference_rows is usual)
            is_moved = whole._groups[part].drawn_group[rows] != usual.drawn_group[rows]
            counts = np.where(is_moved, tokens.longest_with_other_half[rows], counts)
        return (counts,)

    @cached_property
    def _groups(self) -> dict[int, Groups]:
        """By part, those that references are drawn from if all of this view is in training."""
        own = {n: source.reference_rows for n, source in enumerate(self.sources)}
        drawn = {n: groups for n, groups in own.items() if isinstance(groups, Groups)}
        return drawn and drawn | self.builder.groups_within(None)

    @cached_property
    def reference_seconds(self) -> float:
        """Any row may draw the longest reference, and the batch is padded to it."""
        longest = [
            source.references.padded_seconds()[rows].max(initial=0)
            for _, source, rows in self._reference_rows()
        ]
        return float(self.rounded(np.array(max(longest)))) if longest else 0.0

    @cached_property
    def reference_tokens(self) -> int:
        """The same for `reference_tokens`. A RowTokenizer's counts include its reference."""
        longest = [
            tokens.counts[rows].max(initial=0)
            for part, source, rows in self._reference_rows()
            if part.counts_reference_tokens and (tokens := source.references.tokens)
        ]
        return int(_rounded_up(np.array(max(longest)), self.shape.pad_to_tokens)) if longest else 0

    def _reference_rows(self) -> Iterator[tuple[SpeechDataset, Any, Rows | slice]]:
        """Each part that has references, with its source and the rows that can be one."""
        for source, number in {each: n for n, each in enumerate(self.sources)}.items():
            if source.references:
                rows = groups.members if (groups := self._groups.get(number)) else slice(None)
                yield self.parts[number], source, rows

    def rounded(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Up to the Loader's `pad_to_seconds`."""
        if not self.shape.pad_to_seconds:
            return seconds
        rate = self.parts[0].sample_rate
        return _rounded_up(seconds, self.shape.samples_multiple(rate) / rate)


def _rounded_up(lengths: NDArray[Any], step: float | None) -> NDArray[Any]:
    # A length that is a whole number of steps must not gain one by rounding.
    return np.maximum(np.ceil(lengths / step - 1e-9), 1) * step if step else lengths
