"""What `cached` gives for a speech dataset: one that plans like it, with items from the folder."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from fastio.augment.draws import Draws
from fastio.cache.layout import Settings
from fastio.cache.uses import Use
from fastio.corpus.table.clip_lists import refuse_clip_lists
from fastio.dataset import SpeechDataset
from fastio.dataset.build import checked_rows, current_draw
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.groups import Groups
from fastio.dataset.items import Item
from fastio.dataset.mixing import joint_outputs
from fastio.dataset.references import crop_keys
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.wrappers import fold
from fastio.errors import CacheError, SettingError
from fastio.pipeline import Batch
from fastio.pipeline.outputs import REFERENCE, ShapeOptions
from fastio.precomputing.clip_items import ClipItems
from fastio.precomputing.cropping import Cropper
from fastio.precomputing.item_parts import base_key, joined, only
from fastio.precomputing.request import CacheRequest, Rows
from fastio.precomputing.whole_items import cache_items, item_settings, speech_digest

_COLUMNS = ("index", "ids", "text", "tokens", "speaker", "language")
_SAMPLED_ROWS = 64


class CachedSpeechDataset(SpeechDataset):
    """`items` gives the item of each of `rows`, and `lengths` has a value for all the part's."""

    def __init__(
        self,
        part: SpeechDataset,
        source: ClipSource,
        rows: Rows,
        items: Callable[[int], Any],
        lengths: NDArray[np.int64],
        request: CacheRequest,
    ) -> None:
        # A Loader may have given the part a `__getitems__` of its own.
        vars(self).update(
            {name: each for name, each in vars(part).items() if name != "__getitems__"}
        )
        if isinstance(groups := source.reference_rows, Groups):
            source = replace(source, reference_rows=groups.within(rows))
        self.corpus, self.clip_source = source.corpus, source
        self.lengths = lengths
        self._keeps_labels = part.keeps_labels
        self.origin = [_origin_of(part), request.key, request.dropped, request.time_axis]
        """What its items were made by, for a further `cached` of them."""
        self._items = items
        self._is_stored = np.isin(np.arange(len(part)), rows)
        self._cropper: Cropper | None = None
        if (outputs := source.declared.reference) and outputs.segment and len(rows):
            self._crop_seconds = outputs.segment.samples / outputs.rates[0]
            seconds = self.corpus.durations
            if seconds[rows].max() > self._crop_seconds:
                sample = rows[:: -(-len(rows) // _SAMPLED_ROWS)].tolist()
                arrays = list(map(self._lent_values, sample))
                self._cropper = Cropper.fitting(
                    arrays, seconds[sample].tolist(), self._crop_seconds
                )

    def __getitem__(self, index: int) -> Any:
        if not (draw := current_draw.get()) or draw.builder.parts[draw.part] is not self:
            return self._builder(makes_own_items=True).fetch([index])[0]
        [row] = checked_rows([index], len(self))
        if not self._is_stored[row]:
            raise CacheError(f"row {row} is outside the Subset that cached() was given")
        item, groups = self._items(row), self.clip_source.reference_rows
        if not isinstance(groups, Groups):
            return item
        [key] = draw.builder.random_keys({draw.part: {0: row}}, draw.request)
        groups = draw.builder.training.groups.get(draw.part, groups)
        return joined(item, self._reference(groups.pick(row, key), key))

    def stored_batch(self, rows: list[int]) -> Batch | None:
        if not isinstance(self._items, ClipItems) or self.clip_source.draws_references:
            return None
        return self._items.batch(rows) if all(map(self._is_stored.item, rows)) else None

    @property
    def keeps_labels(self) -> bool:
        return self._keeps_labels

    def __repr__(self) -> str:
        return f"<SpeechDataset of {len(self)} cached rows>"

    def _lent_values(self, row: int) -> Item:
        """What the row brings as a reference: its stored arrays, and what a plain one would."""
        own, item = self.clip_source.declared, self._items(row)
        assert own.reference
        skipped = {*_COLUMNS, *own.extras, *own.tracks}
        skipped -= {*own.reference.padded_keys, *["text"] * own.reference.has_text}
        return only(item, [key for key in item if base_key(key) not in skipped])

    def _reference(self, row: int, random_key: int) -> Item:
        item = self._lent_values(row)
        if self._cropper and (share := self._crop_seconds / self.corpus.durations[row]) < 1:
            item = self._cropper(item, share, Draws(crop_keys([random_key])[0]).uniform(0))
        result = Item({REFERENCE + key: value for key, value in {**item, "index": row}.items()})
        result.paddings = {REFERENCE + key: each for key, each in item.paddings.items()}
        result.extents = {REFERENCE + key: each for key, each in item.extents.items()}
        return result


def _origin_of(part: SpeechDataset) -> list[Any] | None:
    return part.origin if isinstance(part, CachedSpeechDataset) else None


class _ItemsAt:
    """The items that a dataset has at these places."""

    def __init__(self, dataset: Any, places: Rows) -> None:
        self._dataset, self._places = dataset, places

    def __call__(self, row: int) -> Any:
        return self._dataset[int(self._places[row])]


def cache_speech(speech: SpeechView, request: CacheRequest) -> tuple[Any, Use]:
    """The result has the dataset's own `Subset`s and `ConcatDataset`s, around cached parts."""
    if any(source.tokens and source.tokens.calls_user_code for source in speech.sources):
        raise SettingError(
            "this RowTokenizer runs anew for each reference, so its tokens cannot be stored; use "
            "precompute(fn=), and give the tokenizer and reference to SpeechDataset(folder)"
        )
    for part in speech.parts:
        refuse_clip_lists(part.corpus.table, "cached")
    rows, places = _rows_of_parts(speech)
    parts: dict[int, CachedSpeechDataset] = {}
    if settings := _whole_item_settings(speech, request):
        whole, use = cache_items(speech.dataset, request, settings, speech)
        for part in speech.parts:
            at = places[id(part)]
            items = _ItemsAt(whole, at)
            stored = rows[id(part)], items, whole.lengths[at], request
            parts[id(part)] = CachedSpeechDataset(part, part.clip_source, *stored)
    else:
        sources = speech.for_loading(ShapeOptions()).sources
        labels, made = joint_outputs(sources).labels, []
        for part, source in zip(speech.parts, sources, strict=True):
            if id(part) in parts:
                continue
            source = replace(source, declared=replace(source.declared, labels=labels))
            if not len(own := rows[id(part)]):  # None is ever asked for.
                parts[id(part)] = CachedSpeechDataset(
                    part, source, own, part.__getitem__, places[id(part)], request
                )
                continue
            made.append(ClipItems(_without_references(part, source), own, request))
            stored_items = own, made[-1], made[-1].lengths(), request
            parts[id(part)] = CachedSpeechDataset(part, source, *stored_items)
        use = Use.joining([each.clips() for each in made], [e for m in made for e in m.entries()])
    result = _rebuilt(speech.dataset, parts)
    lengths = np.concatenate([parts[id(part)].lengths for part in speech.parts])
    result.lengths = lengths[speech.row_map.all_numbers()]
    return result, use


def _rows_of_parts(speech: SpeechView) -> tuple[dict[int, Rows], dict[int, Rows]]:
    """By a part's id: which of its rows the view has, and for each row a place in the view."""
    places = {id(part): np.full(len(part), -1) for part in speech.parts}
    numbers, first = speech.row_map.all_numbers(), 0
    for part in speech.parts:
        inside = np.flatnonzero((numbers >= first) & (numbers < first + len(part)))
        places[id(part)][numbers[inside] - first] = inside
        first += len(part)
    return {part: np.flatnonzero(each >= 0) for part, each in places.items()}, places


def _whole_item_settings(speech: SpeechView, request: CacheRequest) -> Settings | None:
    """For whole items, if the folder holds this dataset so or a subclass makes them."""
    settings = item_settings(speech.dataset, request)
    found = [] if any(each.references for each in speech.sources) else request.stores_like(settings)
    if not (found or speech.makes_own_items):
        return None
    settings["speech"] = speech_digest(speech)
    if any(origins := list(map(_origin_of, speech.parts))):
        settings["origins"] = origins
    if settings in found:
        return settings
    classes = sorted({type(part).__name__ for part in speech.parts})
    return {**settings, "classes": classes} if speech.makes_own_items else None


def _without_references(part: SpeechDataset, source: ClipSource) -> SpeechDataset:
    if isinstance(source.reference_rows, np.ndarray):
        raise SettingError(
            "cached draws references among its own rows, so Reference(column=) cannot be stored; "
            "cache those files as a dataset of their own"
        )
    twin, declared = copy.copy(part), replace(source.declared, reference=None)
    twin.clip_source = replace(source, declared=declared, references=None, reference_rows=None)
    return twin


def _rebuilt(dataset: Any, parts: dict[int, CachedSpeechDataset]) -> Any:
    def of_subset(subset: Subset[Any], inner: Any) -> Any:
        return Subset(inner, copy.copy(subset.indices))

    return fold(dataset, lambda part: parts[id(part)], of_subset, ConcatDataset)
