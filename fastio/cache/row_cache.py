"""A cache as one dataset sees it: the stores, and a key for each of its rows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.cache import keys as row_keys
from fastio.cache import layout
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
        self.stores.refresh(force=self.is_only_source)  # Pruning may have moved an entry.
        job.look_up(self.keys, rows)
        missing = job.rows_without_source()
        if self.is_only_source or not missing:
            return missing
        stamps = [self.keys.item(row, STAMP) for row in rows]
        if self.stores.folder and stamps[missing[0]] == ANY_STAMP:
            # What is computed needs its file's stamp, and may be joined only to entries with that.
            keys = self.keys[rows]
            unchecked = self._corpus.select([rows[position] for position in missing])
            keys[missing, STAMP] = row_keys.stamp_rows(unchecked, may_list=False)
            job.look_up(keys, list(range(len(rows))))
            missing, stamps = job.rows_without_source(), keys[:, STAMP].tolist()
        for position in missing:
            if stamps[position] == UNREACHABLE:
                job.store_under(position, None)
        return missing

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
