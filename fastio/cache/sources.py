"""Gets rows' encoded audio, with many requests in flight where storage is slow to answer."""

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from fastio.audio.source import AudioSource, describe
from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.storage import remote

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_SYSTEMS = re.compile(r"fuse(\..+)?|nfs4?|cifs|smb3|9p|ceph|lustre|gpfs|beegfs|wekafs")
_MAX_FILE_BYTES = 32 << 20
_ROWS_EXAMINED = 8
_MAX_ANNOUNCED_ROWS = 3 * remote.MAX_CONNECTIONS


class Sources:
    """Thread-safe and fork-safe."""

    def __init__(self, corpus: Corpus, read_ahead: int | None) -> None:
        if read_ahead is not None and not (
            isinstance(read_ahead, Integral) and 0 <= read_ahead <= remote.MAX_CONNECTIONS
        ):
            raise SettingError(
                f"read_ahead must be 0 to {remote.MAX_CONNECTIONS} requests, got {read_ahead!r}"
            )
        self._corpus = corpus
        self.listing = without_fetchers(corpus)
        """The corpus, except that its `rows` fetches nothing."""
        if read_ahead is None:
            read_ahead = remote.DEFAULT_REQUESTS * _is_far_away(self.listing)
        self.requests = int(read_ahead)
        self.are_plain_files = self.listing is corpus and not self.requests
        """Whether the listing's sources are all that a decoder needs."""
        self._readers: _Readers | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": None}

    def fetch(self, rows: Sequence[int]) -> list[AudioSource]:
        if not self.requests:
            return self._corpus.rows(rows).sources
        futures = self._own_readers().start(rows, keep=False)
        return [self._result(future, row) for future, row in zip(futures, rows, strict=True)]

    def announce(self, rows: Sequence[int]) -> None:
        """Starts on rows that `fetch` will soon be asked for."""
        if self.requests:
            self._own_readers().start(rows, keep=True)

    def close(self) -> None:
        readers, self._readers = self._readers, None
        if readers and readers.process == os.getpid():
            readers.forget_announced()

    def _result(self, future: Future[AudioSource], row: int) -> AudioSource:
        try:
            return future.result()
        except CancelledError:  # An announced segment of the same recording was forgotten.
            return self._corpus.rows([row]).sources[0]

    def _own_readers(self) -> "_Readers":
        readers = self._readers
        if readers is None or readers.process != os.getpid():
            readers = self._readers = _Readers(self._corpus, self.listing, self.requests)
        return readers


class _Readers:
    """Threads that only wait for storage. They end when this object does."""

    def __init__(self, corpus: Corpus, listing: Corpus, requests: int) -> None:
        self.process = os.getpid()
        self._corpus, self._listing = corpus, listing
        self._pool = ThreadPoolExecutor(requests, "fastio-read")
        self._announced: dict[int, Future[AudioSource]] = {}

    def start(self, rows: Sequence[int], *, keep: bool) -> list[Future[AudioSource]]:
        listed = self._listing.rows(rows)
        by_source: dict[AudioSource, Future[AudioSource]] = {}  # Segments share one download.
        futures = []
        for row, source, offset, crop in zip(
            rows, listed.sources, listed.offsets, listed.crop_seconds, strict=True
        ):
            future = self._announced.pop(row, None) or by_source.get(source)
            if future is None:
                is_segment = offset > 0 or crop >= 0
                future = self._pool.submit(_read, self._corpus, row, is_segment)
            by_source[source] = future
            futures.append(future)
            if keep:
                self._announced[row] = future
        # The oldest belong to batches that were never built.
        for row in list(self._announced)[:-_MAX_ANNOUNCED_ROWS]:
            self._announced.pop(row, None)
        return futures

    def forget_announced(self) -> None:
        """Otherwise the interpreter could not exit until all of them had been read."""
        for future in list(self._announced.values()):
            future.cancel()


def _read(corpus: Corpus, row: int, is_segment: bool) -> AudioSource:
    source = corpus.rows([row]).sources[0]
    if source.data is not None or is_segment:
        return source
    # After a failure the decoder opens the file itself, and reports the cause.
    with suppress(OSError):
        size = source.size_bytes if source.size_bytes >= 0 else os.path.getsize(source.path)
        if 0 < size <= _MAX_FILE_BYTES:
            with open(source.path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), size, source.start_byte)
            if len(data) == size:
                return AudioSource(describe(source), data=data)
    return source


def without_fetchers(corpus: Corpus) -> Corpus:
    table = corpus._table
    if not any(root.fetcher for root in table.roots):
        return corpus
    roots = tuple(root._replace(fetcher=None) for root in table.roots)
    return corpus._derived(replace(table, roots=roots), None)


def _is_far_away(listing: Corpus) -> bool:
    """Whether rows are behind URLs or on a network mount. Containers have caches of their own."""
    rows = range(0, len(listing), -(-len(listing) // _ROWS_EXAMINED))
    paths = [source.path for source in listing.rows(rows).sources]
    return any(map(remote.is_url, paths)) or _any_on_network(paths)


def _any_on_network(paths: Iterable[str]) -> bool:
    try:
        lines = _MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return False
    systems = {}
    for _, point, system, *_ in map(str.split, lines):
        systems[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)] = system
    for path in paths:
        folders = map(str, Path(os.path.realpath(path)).parents)
        system = next(filter(None, map(systems.get, folders)), "")
        # Containers without root have their own disk behind FUSE.
        if _NETWORK_SYSTEMS.fullmatch(system) and "overlay" not in system:
            return True
    return False
