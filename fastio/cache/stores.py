"""The open stores of one cache, on disk or in memory."""

import time
import warnings
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fastio import _core
from fastio._util.system import usable_memory_bytes
from fastio.batching.ranks import local_world_size
from fastio.cache import layout, superseded
from fastio.cache.keys import Keys
from fastio.cache.layout import Settings
from fastio.errors import CacheError, FastioWarning

# Looking for other writers' entries may take a tenth of the time once it is slower than this.
_QUICK_REFRESH_SECONDS = 0.02
_SMALLEST_ARENA = 4096


class Stores:
    """Thread-safe. Forked processes share the stores that were open before the fork."""

    def __init__(
        self, folder: Path | None, *, max_bytes: int | None = None, create: bool = True
    ) -> None:
        """Without a folder, the stores are in memory."""
        self.folder = folder
        self._max_bytes = max_bytes
        self._create = create
        self._arena: _core.Arena | None = None
        self._open: dict[str, _core.Store] = {}
        self._next_refresh = 0.0
        self._warned: set[str] = set()
        self._failure = ""
        """Why the marker or a store could not be made."""
        if folder and create:
            try:
                layout.make_cache(folder)
            except CacheError as error:
                if error.kind != "no_room":
                    raise
                self._failure = str(error)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arena": None, "_open": {}, "_next_refresh": 0.0}

    def claim(self, keys: Keys, samples: Sequence[str]) -> None:
        """Keeps these keys' entries while this object lives, and drops those that they supersede.

        `samples` are the paths of a few rows. To be called before any store is opened.
        """
        if self.folder and (record := superseded.claim(self.folder, keys, samples)):
            weakref.finalize(self, record.close)

    def __str__(self) -> str:
        return f"the cache in {self.folder or 'memory'}"

    def __getitem__(self, settings: Settings) -> _core.Store:
        name = layout.store_name(settings)
        if name not in self._open and self.folder and self._create:
            try:
                if not self._failure:
                    layout.make_store(self.folder, settings)
            except CacheError as error:  # Also a read-only cache, whose other stores still serve.
                self._failure = str(error)
            if self._failure and layout.read_settings(self.folder / name) is None:
                # Rows go through a store that has no room, so float16 rounds them as ever.
                self._open.setdefault(name, _core.Store.in_memory(_core.Arena(_SMALLEST_ARENA)))
        return self.named(name)

    def named(self, name: str) -> _core.Store:
        if name not in self._open:
            self._open.setdefault(name, self._opened(name))
        return self._open[name]

    def refresh(self, *, force: bool = False) -> None:
        """Learns of what other processes have added."""
        start = time.monotonic()
        if force or start >= self._next_refresh:
            for store in list(self._open.values()):
                store.refresh()
            seconds = time.monotonic() - start
            self._next_refresh = start + 10 * seconds * (seconds > _QUICK_REFRESH_SECONDS)

    def finish_writing(self) -> None:
        for store in list(self._open.values()):
            store.finish_writing()

    def write_failure(self) -> str:
        failures = (store.write_failure() for store in list(self._open.values()))
        return self._failure or next(filter(None, failures), "")

    def require_written(self) -> None:
        if cause := self.write_failure():
            raise CacheError(
                f"cannot write to {self}: {cause}. What was written is kept, and the next run "
                "goes on from there"
            )

    def warn_if_unwritten(self) -> None:
        if cause := self.write_failure():
            self._warn_once(
                "write", f"{self} takes no more rows: {cause}. The rest are computed in every epoch"
            )

    def warn_of_damage(self, causes: Iterable[str]) -> None:
        for cause in causes:
            self._warn_once(
                "damage",
                f"a cache entry is damaged or gone, and is not used: {cause}. `fastio cache "
                "verify` finds all such entries",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, FastioWarning, stacklevel=1)

    def _opened(self, name: str) -> _core.Store:
        if self.folder:
            return layout.open_store(self.folder, name)
        if self._arena is None:
            max_bytes = int(self._max_bytes or usable_memory_bytes() // 4 // local_world_size())
            try:
                self._arena = _core.Arena(max_bytes)
            except MemoryError:
                raise CacheError(f"cannot set aside {max_bytes} bytes; lower max_bytes") from None
        return _core.Store.in_memory(self._arena)
