"""Stores whole items by their place in a dataset, where nothing else is known of a row."""

import hashlib
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, Subset

from fastio.cache import layout
from fastio.cache.keys import KEY_WORDS, STAMP, Keys
from fastio.cache.layout import Settings
from fastio.cache.stores import Stores
from fastio.cache.uses import Use
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.precomputing.item_bytes import decode_item, encode_item
from fastio.precomputing.item_parts import joined, length_of, without
from fastio.precomputing.request import CacheRequest, Rows, read_payload
from fastio.precomputing.row_keys import clip_keys, clip_names
from fastio.precomputing.stored_outputs import describe_outputs, rounded_keys

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class CachedDataset(Dataset[Any]):
    def __init__(self, stores: Stores, settings: Settings, keys: Keys, original: Any) -> None:
        """`original` gives a damaged row again, unless it is None."""
        self._stores = stores
        self._settings = settings
        self._keys = keys
        self._original = original

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Any:
        row, can_repair = range(len(self))[index], self._original is not None
        payload = read_payload(self._stores, self._settings, self._keys, row, can_repair=can_repair)
        return decode_item(payload or bytearray(self._add(row, self._original[row])))

    @property
    def lengths(self) -> NDArray[np.int64]:
        """For `Loader`: each row's first array's size along time, or else along its last axis."""
        return self._stores[self._settings].lengths(self._keys)

    def fill(self, dataset: Any, order: Rows, request: CacheRequest) -> None:
        is_missing = self.lengths[order] < 0
        missing = order[is_missing]
        request.require_function(len(missing))
        if request.outputs and not is_missing.all():
            row = int(order[~is_missing][0])
            request.outputs.require_as_stored(lambda: dataset[row], self[row], request.key)
        if not len(missing):
            return
        first, second = (_bytes_of(dataset[int(missing[0])], request.dropped) for _ in "12")
        if first != second:
            raise SettingError(
                f"row {missing[0]} differs each time it is read, so it must not be cached; cache "
                "the dataset without its augmentation, and apply that afterwards"
            )
        for rows, items in request.batches(dataset, missing):
            if self._stores[self._settings].lengths(self._keys[rows]).min() < 0:
                made = map(joined, request.outputs(items), items) if request.outputs else items
                for row, item in zip(rows, made, strict=True):
                    self._add(row, item)

    def _add(self, row: int, item: Any) -> bytes:
        item = without(item, self._settings["drop"])
        payload = encode_item(item, with_marks=True)
        self._stores[self._settings].add(self._keys[row].tolist(), length_of(item) or 0, payload)
        return payload


class _RowsOfParts:
    """Each row as its own dataset numbers it. A Loader renumbers the stored ones."""

    def __init__(self, speech: SpeechView) -> None:
        self._parts, row_map = speech.parts, speech.row_map
        self._places = row_map.leaf_of(numbers := row_map.all_numbers())
        self._rows = numbers - np.cumsum([0, *row_map.leaf_sizes])[self._places]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return self._parts[self._places[index]][int(self._rows[index])]


def item_settings(dataset: Any, request: CacheRequest) -> dict[str, Any]:
    settings = {"kind": "items", "key": request.key, "rows": len(dataset), "drop": request.dropped}
    if isinstance(dataset, Subset) and not SpeechView.of(dataset):
        settings["subset"] = _subset_digest(dataset)
    settings |= {"fn": request.has_outputs, "time_axis": request.time_axis}
    if request.has_outputs and not request.outputs:  # As they were when the function was given.
        named = {name: settings[name] for name in settings.keys() - {"drop", "time_axis"}}
        for stored in request.stores_like(named)[:1]:
            settings |= {"drop": stored["drop"], "time_axis": stored["time_axis"]}
    return settings


def cache_items(
    dataset: Any, request: CacheRequest, settings: Settings, speech: SpeechView | None = None
) -> tuple[CachedDataset, Use]:
    keys = np.zeros((len(dataset), KEY_WORDS), np.uint64)
    keys[:, STAMP] = 1
    keys[:, 1] = order = np.arange(len(dataset))
    keys[:, 0] = keys[:, 1] * _ODD_MULTIPLIER
    if speech:
        clips = np.concatenate(list(map(clip_keys, speech.sources)))[speech.row_map.all_numbers()]
        keys[:, STAMP:] = clips[:, STAMP:]
        if request.outputs:  # Rows of a length together, so that little padding is computed.
            order = np.argsort(-speech.lengths(with_tokens=False), kind="stable")
        dataset = _RowsOfParts(speech)
    result = CachedDataset(request.stores, settings, keys, None if request.has_outputs else dataset)
    result.fill(dataset, order, request)
    name = layout.store_name(settings)
    # Any other dataset counts as one clip, so only its own next use takes this one's place.
    return result, Use(
        clips[:, 0] if speech else np.array([int(name[-16:], 16)], "u8"), {name: keys}
    )


def _bytes_of(item: Any, dropped: list[str]) -> list[bytes]:
    """Dropped values count too, as `fn` may read them, unless they have no stored form."""
    parts = []
    for key, value in item.items() if isinstance(item, Mapping) else [("item", item)]:
        with suppress(SettingError) if key in dropped else nullcontext():
            parts.append(encode_item([key, value]))
    return parts


def _subset_digest(dataset: Any) -> str:
    """Folds and random splits are often of one size, and easily given one key."""
    digest = hashlib.sha256()
    while isinstance(dataset, Subset):
        indices = dataset.indices
        digest.update(repr(indices.tolist() if hasattr(indices, "tolist") else [*indices]).encode())
        dataset = dataset.dataset
    return digest.hexdigest()


def speech_digest(speech: SpeechView) -> str:
    """All that fastio knows its datasets to depend on. Stores are named by it, so it is fixed."""
    numbers, first = speech.row_map.all_numbers(), 0
    digest = hashlib.sha256(numbers.astype("<i8").tobytes())
    for source in speech.sources:
        corpus, tokens = source.corpus, source.tokens
        labels = [corpus.speakers, corpus.speaker_map, corpus.languages, corpus.language_map]
        ids = tokens and [tokens.ids, tokens.spans, tokens.pad_id]
        outputs, rounded = describe_outputs(source.outputs), rounded_keys(source)
        clips = [corpus.fingerprint(), clip_names(source)]
        digest.update(encode_item([clips, outputs, rounded, labels, ids]))
        if source.declared.extras:  # Their values, since a cell may only name a file.
            for row in np.intersect1d(numbers - first, np.arange(len(corpus))).tolist():
                digest.update(encode_item(source.read_extras(row)))
        first += len(corpus)
    return digest.hexdigest()
