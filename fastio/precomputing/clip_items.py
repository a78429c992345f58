"""Stores the rows of a speech dataset one by one, each under a name for what it is made from.

A row has up to two entries: what `fn` gave, and those of its own arrays that are kept. Its text,
tokens and labels come from the dataset, so that changing them costs nothing.
"""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio import _core
from fastio.cache import layout
from fastio.cache.contents import describe_features
from fastio.cache.keys import ANY_STAMP, FIRST_DECODERS, KEY_WORDS, STAMP, UNREACHABLE, Keys
from fastio.cache.layout import Settings
from fastio.dataset import SpeechDataset
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.items import Item, SpeechItems
from fastio.dataset.row_cache import name_rows, stamp_rows
from fastio.pipeline import Batch, BatchFacts, Padding
from fastio.pipeline.pipeline import integer_tensor
from fastio.precomputing.item_bytes import decode_batch, decode_item, encode_item
from fastio.precomputing.item_parts import base_key, joined, length_of, only, without
from fastio.precomputing.request import CacheRequest, Rows, read_payload
from fastio.precomputing.stored_outputs import describe_outputs, rounded_keys

_KEPT: Settings = {"kind": "inputs"}
_NO_STORE = -1


def clip_names(source: ClipSource) -> NDArray[np.uint64]:
    return (source.cache.keys if source.cache else name_rows(source.corpus))[:, :STAMP]


def clip_keys(source: ClipSource) -> Keys:
    keys = np.zeros((len(source.corpus), KEY_WORDS), np.uint64)
    if source.cache and source.cache.stores.folder:
        keys[:, : source.cache.keys.shape[1]] = source.cache.keys
    else:
        keys[:, :STAMP], keys[:, STAMP:] = clip_names(source), stamp_rows(source.corpus)
    stamps = keys[:, STAMP]
    # A model's outputs outlast a decoder's correction: the model may not be here to run again.
    stamps[stamps > UNREACHABLE] |= np.uint64(FIRST_DECODERS)
    # Nothing shows whether such a source has changed, so its entry serves this run alone.
    stamps[stamps == UNREACHABLE] = int.from_bytes(os.urandom(8), "little") | 1 << 63
    stamps[stamps == ANY_STAMP] = UNREACHABLE
    return keys


class ClipItems:
    """The items of some rows of a dataset without references. Making it computes those missing."""

    def __init__(self, dataset: SpeechDataset, rows: Rows, request: CacheRequest) -> None:
        self._dataset, self._rows = dataset, rows
        self._stores, self._dropped = request.stores, request.dropped
        self._described = _describe_keys(dataset.clip_source)
        self._clips = clip_keys(dataset.clip_source)
        self._results: list[tuple[Settings, Keys]] = []
        """A store of `fn`'s outputs for each set of keys that it has read, with the rows' keys."""
        self._store_of_row = np.full(len(dataset), _NO_STORE)
        self._kept: list[str] = []
        self._kept_keys = self._clips
        self._fill(request)

    def __call__(self, row: int) -> Any:
        parts = [self._outputs(row)] if self._results else []
        parts += [self._kept_values(row)] if self._kept else []
        return joined(*parts, self._columns_of(row), hidden=self._dropped)

    def batch(self, rows: list[int]) -> Batch | None:
        """Their items, collated at once. None where the rows are not alike, or one is damaged."""
        stores = [
            self._results[n] for n in set(map(self._store_of_row.item, rows)) if self._results
        ]
        if len(stores) > 1:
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
        batch = Batch({}, {}, {}, [], {}, BatchFacts(len(rows)))
        for part in [*parts, self._columns(rows)]:
            taken = {*batch.values, *self._dropped}
            for key in (key for key in part.values if taken.isdisjoint((key, base_key(key)))):
                batch.values[key] = part.values[key]
                if key in part.paddings:
                    batch.paddings[key], batch.extents[key] = part.paddings[key], part.extents[key]
        return batch

    def lengths(self) -> NDArray[np.int64]:
        """For all the dataset's rows, as `CachedDataset.lengths`."""
        lengths = np.zeros(len(self._dataset), np.int64)
        for number, (settings, keys) in enumerate(self._results):
            found = self._stores[settings].lengths(keys)
            lengths = np.where(self._store_of_row == number, found, lengths)
        if self._kept and not lengths.any():
            lengths = self._stores[_KEPT].lengths(self._kept_keys).clip(0)
        counts = self._dataset.token_counts
        return lengths if lengths.any() or counts is None else counts

    def entries(self) -> list[tuple[str, Keys]]:
        """Stores, with the keys that are in use in each."""
        used = [
            (layout.store_name(settings), keys[self._store_of_row == number])
            for number, (settings, keys) in enumerate(self._results)
        ]
        return used + [(layout.store_name(_KEPT), self._kept_keys[self._rows])] * bool(self._kept)

    def clips(self) -> NDArray[np.uint64]:
        return np.asarray(self._clips[self._rows, 0])

    def _fill(self, request: CacheRequest) -> None:
        rows, outputs = self._rows, request.outputs
        common: dict[str, Any] = {"kind": "outputs", "key": request.key}
        if outputs:
            common["time_axis"] = request.time_axis
        for settings in request.stores_like(common):
            self._open_results(settings)
        lacks = self._lack_outputs(rows) if request.has_outputs else np.zeros(len(rows), bool)
        request.require_function(int(lacks.sum()))
        # Which of the row's own keys are kept depends on which `fn` stands in for.
        if has_chosen_kept := not lacks.all():
            first = int(rows[~lacks][0])
            stored = self._outputs(first) if request.has_outputs else {}
            if outputs:
                outputs.require_as_stored(lambda: self._dataset[first], stored, request.key)
            self._choose_kept(stored)
            lacks |= self._lack_kept(rows)
        missing = rows[lacks]
        if outputs and len(missing):  # Rows of a length together, so that little padding is made.
            missing = missing[np.argsort(-self._dataset.padded_durations[missing], kind="stable")]

        for batch, items in request.batches(self._dataset, missing) if len(missing) else ():
            of_row, numbers = dict(zip(batch, items, strict=True)), np.array(batch)
            if outputs and (wanted := numbers[self._lack_outputs(numbers)].tolist()):
                made = outputs([of_row[row] for row in wanted])
                settings = {**common, "reads": sorted(outputs.reads or ())}
                number = self._open_results(settings)
                for row, item in zip(wanted, made, strict=True):
                    self._add(settings, self._results[number][1][row], item)
                    self._store_of_row[row] = number
            if not has_chosen_kept:
                self._choose_kept(self._outputs(batch[0]))
                has_chosen_kept = True
            for row in numbers[self._lack_kept(numbers)].tolist():
                self._keep(row, of_row[row])

    def _open_results(self, settings: Settings) -> int:
        known = [each for each, _ in self._results]
        if settings not in known:
            self._results.append((settings, self._keys_for(settings["reads"])))
            known.append(settings)
        return known.index(settings)

    def _lack_outputs(self, rows: Rows) -> NDArray[np.bool_]:
        """An entry serves if all that `fn` read to make it is as it was then."""
        for number, (settings, keys) in enumerate(self._results):
            is_found = self._stores[settings].lengths(keys[rows]) >= 0
            self._store_of_row[rows[is_found & (self._store_of_row[rows] == _NO_STORE)]] = number
        return np.asarray(self._store_of_row[rows] == _NO_STORE)

    def _lack_kept(self, rows: Rows) -> NDArray[np.bool_]:
        if not self._kept:
            return np.zeros(len(rows), bool)
        return self._stores[_KEPT].lengths(self._kept_keys[rows]) < 0

    def _choose_kept(self, made: Iterable[str]) -> None:
        own = [*self._described, *self._dataset.clip_source.declared.extras]
        without(dict.fromkeys([*made, *own, *self._columns_of(int(self._rows[0]))]), self._dropped)
        self._kept = [key for key in own if key not in made and key not in self._dropped]
        self._kept_keys = self._keys_for(self._kept)

    def _keys_for(self, names: list[str]) -> Keys:
        """Each row's key for an entry that is made from these keys of its item."""
        audio = {name: self._described[name] for name in names if name in self._described}
        keys = self._clips.copy()
        if not audio:
            keys[:] = (0, 0, UNREACHABLE, 0)
        keys[:, :STAMP] ^= _digest(layout.encode_settings(audio))
        others, source = [name for name in names if name not in audio], self._dataset.clip_source
        has_extras = not source.declared.extras.keys().isdisjoint(others)
        for row in self._rows.tolist() if others else ():
            values = self._columns_of(row) | (source.read_extras(row) if has_extras else {})
            read = [[name, values.get(name), source.declared.extras.get(name)] for name in others]
            keys[row, :STAMP] ^= _digest(encode_item(read))
        return keys

    def _outputs(self, row: int) -> Item:
        settings, keys = self._results[self._store_of_row[row]]
        payload = read_payload(self._stores, settings, keys, row, can_repair=False)
        item: Item = decode_item(payload or bytearray())
        return item

    def _kept_values(self, row: int) -> Item:
        payload = read_payload(self._stores, _KEPT, self._kept_keys, row, can_repair=True)
        return decode_item(payload) if payload else self._keep(row, self._dataset[row])

    def _keep(self, row: int, item: Item) -> Item:
        kept = only(item, [key for key in item if key in self._kept or base_key(key) in self._kept])
        self._add(_KEPT, self._kept_keys[row], kept)
        return kept

    def _add(self, settings: Settings, key: Keys, item: Item) -> None:
        self._stores[settings].add(key.tolist(), length_of(item) or 0, encode_item(item))

    def _columns_of(self, row: int) -> Item:
        return SpeechItems(self._columns([row])).data[0]

    def _columns(self, rows: list[int]) -> Batch:
        """The part of the rows' batch that takes no file."""
        source, batch = self._dataset.clip_source, Batch({}, {}, {}, [], {}, BatchFacts(len(rows)))
        values, listed = batch.values, source.corpus.table.rows(rows)
        if tokens := source.tokens:
            ids, counts = _core.pad_tokens(tokens.of_rows(rows), tokens.pad_id, 1)
            values |= {"tokens": torch.from_numpy(ids), "tokens_lens": integer_tensor(counts)}
            batch.paddings["tokens"], batch.extents["tokens"] = Padding(value=tokens.pad_id), counts
        values |= {"index": integer_tensor(rows), "ids": listed.ids, "text": listed.texts}
        numbers = {"speaker": listed.speaker_numbers, "language": listed.language_numbers}
        values |= {
            key: integer_tensor(numbers[key] or [-1] * len(rows)) for key in source.declared.labels
        }
        return batch


def _describe_keys(source: ClipSource) -> dict[str, Any]:
    """For each key that is computed from the audio, all that decides it apart from the clip."""
    outputs, cache, rounded = source.outputs, source.recipe.cache, rounded_keys(source)
    # A precomputed folder may hold the result of earlier transforms.
    applied = cache.settings[0].get("transforms") if cache and cache.is_only_source else None
    transforms = [*(applied or ()), *describe_outputs(outputs).get("transforms", ())]
    described: dict[str, Any] = {key: describe_features(f) for key, f in outputs.features.items()}
    for key, rate in outputs.waveforms.items():
        resampler = outputs.resampler_at(rate)
        described[key] = rate if resampler == "soxr" else [rate, resampler]
    for key, track in outputs.tracks.items():
        described[key] = [track.describe(), describe_features(track.like)]
    return {key: [each, transforms, key in rounded] for key, each in described.items()}


def _digest(content: bytes) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.blake2b(content, digest_size=16).digest(), "<u8")
