"""A Loader's `lengths=function`, for rows whose lengths change by epoch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.augment import Speed
from fastio.augment.base import WaveformTransform
from fastio.augment.chain import Chain
from fastio.batching import Request
from fastio.dataset.build import BatchBuilder, TrainingRows
from fastio.dataset.dataset import SpeechDataset
from fastio.dataset.groups import Groups
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.tokens import Rows
from fastio.dataset.wrappers import RowMap
from fastio.errors import AudioError, CorpusError, TextError

Measure = Callable[[Any], Any]
Lengths = NDArray[np.float64]

_BAD_ROW = -1.0


def item_lengths(dataset: Any, measure: Measure) -> Any:
    """Each item's, at its slowest speed and with the reference that makes it longest."""
    speech = SpeechView.of(dataset)
    if not speech or not any(map(_varies, speech.parts)) or not len(dataset):
        return [measure(dataset[index]) for index in range(len(dataset))]
    numbers, groups = speech.row_map.all_numbers(), speech.builder.groups_within(None)
    leaves, firsts = speech.row_map.leaf_of(numbers), np.cumsum([0, *speech.row_map.leaf_sizes])
    found: list[Any] = [None] * len(numbers)
    for number, part in enumerate(speech.parts):
        places = np.flatnonzero(leaves == number)
        own = groups.get(number, part.clip_source.reference_rows)
        lengths = _Items(part, measure).longest(numbers[places] - firsts[number], own)
        for place, length in zip(places.tolist(), lengths, strict=True):
            found[place] = length
    # A row that will be skipped goes among typical ones.
    typical = np.median([each for each in found if each is not None] or [1], axis=0)
    return [typical if each is None else each for each in found]


def _varies(part: SpeechDataset) -> bool:
    return part.clip_source.draws_references or part.clip_source.declared.chain.changes_speed


class _Items:
    """It stands in for the `Groups` of its builder, to pick a given reference."""

    def __init__(self, part: SpeechDataset, measure: Measure) -> None:
        self._part, self._measure, self._reference = part, measure, 0
        source = part.clip_source
        declared = replace(source.declared, chain=_slowest(source.declared.chain, part))
        source = replace(source, declared=declared, skip_log=None)
        groups: Any = {0: self} if source.draws_references else {}
        self._builder = BatchBuilder(
            [part],
            [source],
            RowMap([len(part)], None, None),
            TrainingRows(groups=groups),
            part.makes_own_items,
        )
        self._known: dict[tuple[int, int], Lengths | None] = {}

    def pick(self, row: int, random_key: int, redraws: int = 0) -> int:
        return self._reference

    def longest(self, rows: Rows, groups: Any) -> list[Lengths | None]:
        """None for a row that will be skipped."""
        if not isinstance(groups, Groups) or not len(rows):
            return [self._lengths(row, row) for row in rows.tolist()]
        seconds, picks, widths = self._part.corpus.durations, list[list[int]](), {1}

        def column(rows: Rows, references: Rows) -> Lengths:
            found = list(map(self._lengths, rows.tolist(), references.tolist()))
            widths.update(each.size for each in found if each is not None)
            return np.array([_BAD_ROW if each is None else each.item(len(picks)) for each in found])

        while len(picks) < max(widths):  # Source and target may each have another longest.
            picks.append(groups.longest_picks(column, seconds)[0][rows].tolist())
        tried = (
            [self._lengths(row, each[n]) for each in picks] for n, row in enumerate(rows.tolist())
        )
        good = ([lengths for lengths in each if lengths is not None] for each in tried)
        return [np.max(each, axis=0) if each else None for each in good]

    def _lengths(self, row: int, reference: int) -> Lengths | None:
        if (row, reference) not in self._known:
            self._reference, lengths = reference, None
            try:
                item = self._builder.fetch(Request([row]))[0]
            except (AudioError, CorpusError, TextError):
                if self._part.on_error == "raise":
                    raise
            else:
                lengths = np.asarray(self._measure(item), np.float64)
            self._known[row, reference] = lengths
        return self._known[row, reference]


def _slowest(chain: Chain, part: SpeechDataset) -> Chain:
    def slowest(transform: Any) -> Any:
        inner = transform.alternatives() if isinstance(transform, WaveformTransform) else ()
        has_speed = any(isinstance(each, Speed) for each in inner)
        return Speed(factors=(1 / transform.longest_stretch,)) if has_speed else transform

    return Chain.of(map(slowest, chain.transforms), part.features)
