"""A cache as one dataset sees it: the stores, and a key for each of its rows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.cache import keys as row_keys
from fastio.cache.catalogue import Catalogue, precomputed_rows
from fastio.cache.contents import Contents, choose_contents
from fastio.cache.keys import ANY_STAMP, STAMP, UNREACHABLE, Keys
from fastio.cache.layout import Settings
from fastio.cache.options import Cache, CacheArgument, absolute_folder
from fastio.cache.stores import Stores
from fastio.corpus import Corpus
from fastio.errors import CacheError, SettingError
from fastio.features import Features


class RowCache:
    """Thread-safe and fork-safe."""

    def __init__(
        self, corpus: Corpus, keys: Keys, stores: Stores, origin: Cache | Catalogue
    ) -> None:
        self.keys = keys
        self.stores = stores
        self._corpus = corpus
        self._origin = origin
        self.is_only_source = isinstance(origin, Catalogue)
        """Whether the corpus is a precomputed folder, so that a missing row cannot be computed."""
        self.is_being_precomputed = False
        """If so, a failure to write is the caller's to raise, not a warning."""

    @classmethod
    def open(cls, corpus: Corpus, cache: CacheArgument) -> "RowCache | None":
        if precomputed := precomputed_rows(corpus):
            catalogue, rows = precomputed
            if cache is not None:
                raise SettingError(f"{catalogue.folder} is a cache already; leave out cache=")
            return cls(corpus, catalogue.keys[rows], catalogue.stores, catalogue)
        if cache is None:
            return None
        options = cache if isinstance(cache, Cache) else Cache(cache)
        folder = None if options.location == "memory" else absolute_folder(options.location)
        stores = Stores(folder, max_bytes=options.max_bytes)
        keys = row_keys.name_rows(corpus)
        if folder and options.check_sources:
            keys[:, STAMP] = row_keys.stamp_rows(corpus)
        return cls(corpus, keys, stores, options)

    def contents(self, outputs: Mapping[str, Features], sample_rate: int) -> Contents:
        """The stores that serve these outputs."""
        if isinstance(self._origin, Catalogue):
            return self._origin.contents(outputs, sample_rate)
        return choose_contents(outputs, sample_rate, self._origin)

    def look_up(self, job: _core.BatchJob, rows: list[int]) -> list[int]:
        """Serves what it can of a batch, and gives the positions that need their source."""
        job.look_up(self.keys, rows)
        if not job.rows_without_source():
            return []
        self.stores.refresh()
        job.look_up(self.keys, rows)
        missing = job.rows_without_source()
        if not self.is_only_source:
            keys = self.keys_for_writing([rows[position] for position in missing])
            for position, key in zip(missing, keys, strict=True):
                job.store_under(position, key)
        return missing

    def keys_for_writing(self, rows: Sequence[int]) -> list[list[int] | None]:
        """Call it before the sources are read. None for a row that must not be stored."""
        keys = [self.keys[row].tolist() for row in rows]
        if keys and self.stores.folder and keys[0][STAMP] == ANY_STAMP:
            stamps = row_keys.stamp_rows(self._corpus.select(rows), may_list=False).tolist()
            for key, stamp in zip(keys, stamps, strict=True):
                key[STAMP] = stamp
        return [None if key[STAMP] == UNREACHABLE else key for key in keys]

    def has_rows(
        self, stores: Iterable[Settings], rows: list[int] | None = None
    ) -> NDArray[np.bool_]:
        """Which rows, of these or of all, have an entry in every one of the stores."""
        keys = self.keys if rows is None else self.keys[rows]
        found = [self.stores[settings].lengths(keys) >= 0 for settings in stores]
        return np.asarray(np.all(found, axis=0))

    def report(self, damage: list[str], *, has_written: bool) -> None:
        self.stores.warn_of_damage(damage)
        if has_written and not self.is_being_precomputed:
            self.stores.warn_if_unwritten()

    def lost_row(self, path: str, damage: str) -> CacheError:
        folder = self.stores.folder
        return CacheError(
            f"{path}: its entry in {folder} is {f'damaged ({damage})' if damage else 'lost'}. "
            f"Run `fastio cache prune {folder}`, then `fastio precompute` again"
        )
