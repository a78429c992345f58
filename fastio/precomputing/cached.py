"""`cached`."""

import hashlib
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from fastio._progress import progress_bar
from fastio.batching.ranks import resolve_ranks
from fastio.cache.keys import KEY_WORDS, STAMP, Keys
from fastio.cache.layout import Settings
from fastio.cache.options import Cache, absolute_folder
from fastio.cache.stores import Stores
from fastio.errors import CacheError, SettingError
from fastio.loading import SpeechDataset
from fastio.loading.items import Item
from fastio.loading.row_cache import name_rows, stamp_rows
from fastio.loading.speech_view import SpeechView
from fastio.precomputing.item_bytes import decode_item, encode_item
from fastio.precomputing.row_outputs import RowOutputs
from fastio.precomputing.stored_outputs import describe_outputs

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def cached(
    dataset: Any,
    directory: str | os.PathLike[str],
    *,
    key: str,
    fn: Callable[[Any], Any] | None = None,
    time_axis: int | None = None,
    drop: Iterable[str] = (),
    batch_size: int = 16,
    num_workers: int = 0,
) -> "CachedDataset":
    """Computes the rows that `directory` lacks, and returns a dataset that reads them from there.

    Args:
        dataset: A deterministic map-style dataset.
        key: Names the dataset and `fn`. Change it when they change, or the old rows are served.
        fn: Maps a batch from `fastio.collate` to a dict of tensors, which join each row's keys.
            A tensor `k` is cut to `k_lens`. A bare tensor, or one with its lengths, is `features`.
        time_axis: The axis of `fn`'s padded outputs that their lengths count, if it is not clear.
        drop: Keys not to store, such as `fn`'s inputs.
        batch_size, num_workers: For the pass that fills the cache.

    Example:
        >>> encode = lambda b: encoder(audio_signal=b["features"], length=b["features_lens"])
        >>> rows = cached(dataset, "encoded", key="parakeet-0.6b", fn=encode)
        >>> loader = Loader(rows, lengths=rows.lengths, max_batch_length=4000, shuffle=True)
    """
    if not isinstance(key, str) or not key:
        raise SettingError(f"key must be a text that names the dataset and fn, got {key!r}")
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
        raise SettingError("cached needs a map-style dataset that has rows")
    if directory == "memory":
        raise SettingError("cached needs a folder, not memory; for one so named, pass './memory'")
    if time_axis is not None and fn is None:
        raise SettingError("time_axis is for the outputs of fn, which was not given")
    if operator.index(batch_size) < 1:
        raise SettingError(f"batch_size must be 1 or more, got {batch_size!r}")
    dropped = sorted([drop] if isinstance(drop, str) else drop)
    keys = np.zeros((len(dataset), KEY_WORDS), np.uint64)
    keys[:, STAMP] = 1
    keys[:, 1] = np.arange(len(dataset))
    keys[:, 0] = keys[:, 1] * _ODD_MULTIPLIER
    settings = {"kind": "items", "key": key, "rows": len(dataset), "drop": dropped}
    settings |= {"fn": fn is not None, "time_axis": time_axis}
    order = np.arange(len(dataset))
    if speech := SpeechView.of(dataset):
        settings["speech"] = _speech_digest(speech)
        keys[:, STAMP:] = np.concatenate([_stamps(part) for part in speech.parts])[
            speech.all_numbers()
        ]
        if fn:  # Rows of a length together, so that little padding is computed.
            order = np.argsort(-speech.lengths(with_tokens=False), kind="stable")
    elif isinstance(dataset, Subset):
        settings["subset"] = _subset_digest(dataset)

    stores = Stores(absolute_folder(Cache(directory).location))
    result = CachedDataset(stores, settings, keys, None if fn else dataset)
    outputs = RowOutputs(fn, time_axis) if fn else None
    try:
        result._fill(dataset, order, outputs, batch_size, num_workers)
    finally:
        stores.finish_writing()
    stores.require_written()
    return result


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
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = [range(len(self))[index] for index in indices]
        store = self._stores[self._settings]
        payloads, damage = store.read(self._keys, rows)
        if None in payloads:  # Pruning may have moved it.
            store.refresh()
            payloads, _ = store.read(self._keys, rows)
        return [
            decode_item(payload or self._recomputed(row, damage))
            for row, payload in zip(rows, payloads, strict=True)
        ]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """For `Loader`: each row's first array's size along time, or else along its last axis."""
        return self._stores[self._settings].lengths(self._keys)

    def _recomputed(self, row: int, damage: list[str]) -> bytearray:
        if self._original is None:
            raise CacheError(
                f"row {row} is lost from {self._stores} ({'; '.join(damage)}). Run `fastio cache "
                f"prune {self._stores.folder}`, and cached() computes the missing rows again"
            )
        self._stores.warn_of_damage(damage)
        return bytearray(self._add(row, self._original[row]))

    def _add(self, row: int, item: Any) -> bytes:
        item = _without(item, self._settings["drop"])
        payload = encode_item(item)
        self._stores[self._settings].add(self._keys[row].tolist(), _length(item) or 0, payload)
        return payload

    def _fill(
        self,
        dataset: Any,
        order: NDArray[np.int64],
        outputs: RowOutputs | None,
        batch_size: int,
        num_workers: int,
    ) -> None:
        store = self._stores[self._settings]
        missing = order[self.lengths[order] < 0]
        if not len(missing):
            return
        first, second = (_bytes_of(dataset[int(missing[0])], self._settings["drop"]) for _ in "12")
        if first != second:
            raise SettingError(
                f"row {missing[0]} differs each time it is read, so it must not be cached; cache "
                "the dataset without its augmentation, and apply that afterwards"
            )
        batches = [
            missing[at : at + batch_size].tolist() for at in range(0, len(missing), batch_size)
        ]
        # Ranks start at different places, and each passes over what another has stored.
        rank, world_size = resolve_ranks()
        start = len(batches) * rank // world_size
        batches = batches[start:] + batches[:start]
        # With a generator of its own, a first run leaves torch's random state as a later one does.
        loader = DataLoader(
            dataset,
            batch_sampler=batches,
            collate_fn=list,
            num_workers=num_workers,
            generator=torch.Generator(),
        )
        with progress_bar("Caching", len(missing)) as advance:
            for rows, items in zip(batches, loader, strict=True):
                self._stores.refresh()
                if store.lengths(self._keys[rows]).min() < 0:
                    for row, item in zip(rows, outputs(items) if outputs else items, strict=True):
                        self._add(row, item)
                    self._stores.require_written()
                advance(len(rows))


def _bytes_of(item: Any, dropped: list[str]) -> list[bytes]:
    """Dropped values count too, as `fn` may read them, unless they have no stored form."""
    parts = []
    for key, value in item.items() if isinstance(item, Mapping) else [("item", item)]:
        with suppress(SettingError) if key in dropped else nullcontext():
            parts.append(encode_item([key, value]))
    return parts


def _without(item: Any, dropped: list[str]) -> Any:
    if not dropped:
        return item
    if absent := [key for key in dropped if not isinstance(item, Mapping) or key not in item]:
        raise SettingError(f"drop names {absent[0]!r}, which the rows do not have")
    gone = {*dropped, *(f"{key}_lens" for key in dropped)}
    rest = {key: value for key, value in item.items() if key not in gone}
    if not isinstance(item, Item):
        return rest
    result = Item(rest)
    result.paddings = {key: item.paddings[key] for key in item.paddings if key in rest}
    result.extents = {key: item.extents[key] for key in result.paddings}
    return result


def _length(value: Any) -> int | None:
    if isinstance(value, Item) and value.extents:
        return next(value.extents[key] for key in value if key in value.extents)
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape[-1] if value.ndim else None
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return len(value)
    members = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple):
        return next((size for size in map(_length, members) if size is not None), None)
    return None


def _stamps(dataset: SpeechDataset) -> NDArray[np.uint64]:
    cache = dataset.clip_source.cache
    if cache and cache.stores.folder:
        states = np.zeros((len(dataset), 2), np.uint64)
        states[:, : cache.keys.shape[1] - STAMP] = cache.keys[:, STAMP:]
        return np.maximum(states, np.array([1, 0], np.uint64))
    return stamp_rows(dataset.corpus)


def _names(dataset: SpeechDataset) -> NDArray[np.uint64]:
    cache = dataset.clip_source.cache
    return (cache.keys if cache else name_rows(dataset.corpus))[:, :STAMP]


def _subset_digest(dataset: Any) -> str:
    """Folds and random splits are often of one size, and easily given one key."""
    digest = hashlib.sha256()
    while isinstance(dataset, Subset):
        indices = dataset.indices
        digest.update(repr(indices.tolist() if hasattr(indices, "tolist") else [*indices]).encode())
        dataset = dataset.dataset
    return digest.hexdigest()


def _speech_digest(speech: SpeechView) -> str:
    """fastio knows what its own datasets depend on, so the caller's key need not cover that."""
    numbers, first = speech.all_numbers(), 0
    digest = hashlib.sha256(numbers.astype("<i8").tobytes())
    for part in speech.parts:
        if part.on_error == "skip":
            raise SettingError(
                "cached would keep the substitute of a skipped row for good; leave bad rows out "
                "of the corpus (precompute does), and use on_error='raise'"
            )
        corpus, tokens, source = part.corpus, part.clip_source.tokens, part.clip_source
        labels = [corpus.speakers, corpus.speaker_map, corpus.languages, corpus.language_map]
        ids = tokens and [tokens.ids, tokens.spans, tokens.pad_id]
        outputs, cache = describe_outputs(source.outputs), source.recipe.cache
        contents = cache.contents.values() if cache else ()
        stored = {key: each for one in contents for key, each in one.outputs.items()}
        rounded = [key for key in stored if stored[key]["float16"]]
        clips = [corpus.fingerprint(), _names(part)]
        digest.update(encode_item([clips, outputs, rounded, labels, ids]))
        if source.declared.extras:  # Their values, since a cell may only name a file.
            for row in np.intersect1d(numbers - first, np.arange(len(part))).tolist():
                digest.update(encode_item(source.read_extras(row)))
        first += len(part)
    return digest.hexdigest()
