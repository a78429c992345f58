"""Names each stored entry of a speech dataset's row after what it is made from."""

import hashlib
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.contents import describe_features
from fastio.cache.keys import ANY_STAMP, FIRST_DECODERS, KEY_WORDS, STAMP, UNREACHABLE, Keys
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.row_cache import name_rows, stamp_rows
from fastio.precomputing.columns import Columns
from fastio.precomputing.item_bytes import encode_item
from fastio.precomputing.request import Rows
from fastio.precomputing.stored_outputs import describe_outputs, rounded_keys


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


class RowKeys:
    """The arrays have a key for every row of the dataset, but only those of `rows` hold."""

    def __init__(self, source: ClipSource, columns: Columns, rows: Rows, clips: Keys) -> None:
        self._source, self._columns, self._rows = source, columns, rows
        self.clips = clips
        self.described = _describe_keys(source)

    def made_from(self, names: list[str]) -> Keys:
        """Each row's key for an entry that is made from these keys of its item."""
        audio = {name: self.described[name] for name in names if name in self.described}
        keys = self.clips.copy()
        if not audio:
            keys[:] = (0, 0, UNREACHABLE, 0)
        keys[:, :STAMP] ^= _digest(layout.encode_settings(audio))
        others, source = [name for name in names if name not in audio], self._source
        has_extras = not source.declared.extras.keys().isdisjoint(others)
        for row, columns in self._columns.items(self._rows.tolist()) if others else ():
            values = columns | (source.read_extras(row) if has_extras else {})
            read = [[name, values.get(name), source.declared.extras.get(name)] for name in others]
            keys[row, :STAMP] ^= _digest(encode_item(read))
        return keys


def _describe_keys(source: ClipSource) -> dict[str, Any]:
    """For each key that is computed from the audio, all that decides it apart from the clip."""
    outputs, cache, rounded = source.outputs, source.recipe.cache, rounded_keys(source)
    # A precomputed folder may hold the result of earlier transforms.
    stores = cache.settings if cache and cache.is_only_source else ()
    applied = stores[0].get("transforms") if stores else None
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
