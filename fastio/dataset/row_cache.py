"""A cache as one dataset sees it: the stores, and a key for each of its rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.contents import Contents, choose_contents, feature_settings, refuse_idle_options
from fastio.cache.keys import ANY_STAMP, KEY_WORDS, STAMP, Keys, name_clips, stamp_clips
from fastio.cache.layout import Settings
from fastio.cache.options import Cache, CacheArgument, absolute_folder
from fastio.cache.stores import Stores
from fastio.corpus import Corpus
from fastio.corpus.discover.locating import spread
from fastio.corpus.store.catalogue import Catalogue, precomputed_rows
from fastio.corpus.table.table import Rows
from fastio.errors import SettingError
from fastio.features import Features
from fastio.pipeline import Outputs
from fastio.pipeline.recipe import ClipCache

_STEP_ROWS = 8192
_TRACK_REVISION = 1
"""Raised when a release changes the values of pitch or energy."""


def name_rows(corpus: Corpus) -> Keys:
    """Keys that match any stamp. No source is touched."""
    keys = np.zeros((len(corpus), KEY_WORDS), np.uint64)
    for first, rows in zip(range(0, len(corpus), _STEP_ROWS), _steps(corpus), strict=True):
        keys[first : first + _STEP_ROWS, :STAMP] = name_clips(rows.parts, rows.ids)
    return keys


def stamp_rows(corpus: Corpus) -> NDArray[np.uint64]:
    """The last two words of each row's key."""
    return stamp_clips((rows.parts for rows in _steps(corpus)), len(corpus))


def _steps(corpus: Corpus) -> Iterator[Rows]:
    rows = range(len(corpus))
    return (corpus.rows(rows[first : first + _STEP_ROWS]) for first in rows[::_STEP_ROWS])


class RowCache:
    """Thread-safe and fork-safe."""

    def __init__(self, keys: Keys, stores: Stores, origin: Cache | Catalogue) -> None:
        self.keys = keys
        self.stores = stores
        self._origin = origin

    @classmethod
    def open(cls, corpus: Corpus, cache: CacheArgument) -> "RowCache | None":
        """Its rows are those of `corpus.clips`."""
        if not len(corpus := corpus.clips):
            return None
        if precomputed := precomputed_rows(corpus.table):
            catalogue, rows = precomputed
            if cache is not None:
                raise SettingError(f"{catalogue.folder} is a cache already; leave out cache=")
            return cls(catalogue.keys[rows], catalogue.stores, catalogue)
        if cache is None:
            return None
        options = cache if isinstance(cache, Cache) else Cache(cache)
        folder = None if options.location == "memory" else absolute_folder(options.location)
        stores = Stores(folder, max_bytes=options.max_bytes)
        keys = name_rows(corpus)
        if folder and options.check_sources:
            keys[:, STAMP:] = stamp_rows(corpus)
            stores.claim(keys, list(map(corpus.table.path, spread(range(len(corpus))))))
        return cls(keys, stores, options)

    def keys_of(self, rows: Sequence[int]) -> list[list[int] | None]:
        words, width = self.keys.reshape(-1).data, self.keys.shape[1]
        return [words[row * width : (row + 1) * width].tolist() for row in rows]

    def serving(self, outputs: Outputs) -> ClipCache:
        """The stores that these outputs are read from and written to."""
        origin, chain = self._origin, outputs.chain
        is_precomputed = isinstance(origin, Catalogue)
        # Whole, untouched audio is stored unless the outputs are the same in every epoch.
        holds_outputs = outputs.segment is None and all(
            each.is_fixed and not is_precomputed for each in chain.on_waveforms
        )
        if isinstance(origin, Catalogue):
            shared = origin.shared_settings
        elif holds_outputs and chain.on_waveforms:
            shared = {"transforms": chain.describe_waveform_transforms()}
        else:
            shared = {}
        contents = {
            rate: self._contents(outputs, rate, shared)
            if holds_outputs
            else self._choose(outputs, {"audio": Features(n_fft=None)}, rate, shared)
            for rate in outputs.rates
        }
        # A reference's crop needs audio, but the options still serve the rows' own features.
        is_cropped_reference = outputs.segment is not None and not outputs.segment.is_filled
        if isinstance(origin, Cache) and not is_cropped_reference:
            features = outputs.features if holds_outputs else {}
            refuse_idle_options(contents.values(), features, origin)
        return ClipCache(self.stores, contents, is_precomputed, holds_outputs)

    def _contents(self, outputs: Outputs, rate: int, shared: Settings) -> Contents:
        contents = self._choose(outputs, outputs.front_ends_at(rate), rate, shared)
        audio, stored, origin = contents.audio, dict(contents.outputs), self._origin
        # Tracks are small and slow to compute, so a cache always keeps them, in full precision.
        for key, track in outputs.tracks_at(rate).items():
            settings = feature_settings(track.like, False, _TRACK_REVISION)
            settings = {**settings, "kind": key, **track.describe(), **shared}
            if isinstance(origin, Cache) or layout.store_name(settings) in origin.header["stores"]:
                stored[key] = settings
            else:
                audio = self._choose(outputs, {key: Features(n_fft=None)}, rate, shared).audio
        return Contents(audio, stored)

    def _choose(
        self, outputs: Outputs, front_ends: Mapping[str, Features], rate: int, shared: Settings
    ) -> Contents:
        resampler = outputs.resampler_at(rate)
        if isinstance(self._origin, Catalogue):
            return self._origin.contents(front_ends, rate, resampler)
        return choose_contents(front_ends, rate, resampler, self._origin, shared)

    def settled_keys(self, stores: Sequence[Settings]) -> Keys:
        """The keys, with ANY_STAMP left only where the stores have no state of the row in common.

        Otherwise it becomes the newest such state, so that later entries cannot change the row.
        """
        open_rows = np.flatnonzero(self.keys[:, STAMP] == ANY_STAMP)
        if not len(open_rows):
            return self.keys
        entries = np.sort(layout.entries_of(self.stores[stores[0]]), order="written_ns")
        names = np.frombuffer(entries["name"].tobytes(), "<u8").reshape(-1, 2)
        entries = entries[self._have(stores, np.column_stack([names, entries["stamp"]]))]
        newest = dict(zip(entries["name"].tolist(), entries["stamp"].tolist(), strict=True))
        keys = self.keys.copy()
        stamps = (newest.get(keys[row, :STAMP].tobytes(), ANY_STAMP) for row in open_rows)
        keys[open_rows, STAMP] = np.fromiter(stamps, np.uint64)
        return keys

    def has_rows(self, stores: Iterable[Settings], rows: list[int]) -> NDArray[np.bool_]:
        """Which of these rows have an entry in every one of the stores."""
        return self._have(stores, self.keys[rows])

    def has_whole_rows(self, stores: Sequence[Settings]) -> NDArray[np.bool_]:
        """For all rows, whether every store has an entry for one and the same state."""
        keys = self.settled_keys(stores)
        return np.asarray(self._have(stores, keys) & (keys[:, STAMP] != ANY_STAMP))

    def _have(self, stores: Iterable[Settings], keys: Keys) -> NDArray[np.bool_]:
        found = [self.stores[settings].lengths(keys) >= 0 for settings in stores]
        return np.asarray(np.all(found, axis=0))
