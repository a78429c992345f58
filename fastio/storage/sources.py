"""Gets rows' encoded audio, with many requests in flight where storage is slow to answer."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, cast

from fastio import _core
from fastio._util.threads import DaemonExecutor
from fastio.audio.part import Part
from fastio.audio.source import AudioSource, describe
from fastio.errors import AudioError, SettingError, StorageError
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.storage import files, mounts, remote
from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Deferred, Fetched, Source, failure, kind_of, location
from fastio.storage.recordings import (
    Excerpt,
    Recordings,
    Span,
    is_remote_recording,
    needs_ranges,
    span_of,
)
from fastio.storage.shards import Shard, span_in
from fastio.storage.windows import Share, Windows, share_in

__all__ = [
    "Deferred",
    "Fetched",
    "Source",
    "Sources",
    "failure",
    "fetch_one",
    "fetch_span",
    "location",
]

_MAX_FILE_BYTES = 32 << 20
_ABANDONED_SECONDS = 300.0


class Sources:
    """The one way from a corpus's rows to bytes that a decoder can open. Thread- and fork-safe.

    Args:
        read_ahead: How many files are read at once; None chooses by where the `samples` are.
        samples: A few sources from all over the corpus.
    """

    def __init__(
        self,
        read_ahead: int | None,
        samples: Sequence[Source] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if read_ahead is None:
            read_ahead = remote.DEFAULT_REQUESTS if _are_far_away(samples) else 0
        if not (isinstance(read_ahead, Integral) and 0 <= read_ahead <= remote.MAX_CONNECTIONS):
            raise SettingError(
                f"read_ahead must be 0 to {remote.MAX_CONNECTIONS} requests, got {read_ahead!r}"
            )
        self.requests: int = int(read_ahead)
        self._limits: Limits = limits
        self._readers: dict[int, _Reader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}}

    def fetch(self, parts: Sequence[Part]) -> list[Part]:
        """The same parts with sources that can be opened, or that have a `failure`.

        Raises a StorageError if the fault is not the rows', as after a long outage.
        """
        kinds: set[type] = {type(part[0]) for part in parts}
        if not self.requests and Deferred not in kinds:
            return list(parts)
        return self._reader.fetch(parts)

    def prefetch_files(self, parts: Sequence[Part]) -> None:
        """Starts on parts that `fetch` will soon be asked for."""
        if self.requests:
            self._reader.prefetch_files(parts)

    def expect(self, key: Hashable, parts: Callable[[], Iterable[Part]], *, start: bool) -> None:
        """Names a window's rows in the order of their use, so that shards are read in blocks.

        `parts` is called unless `key` is that of one of the latest two windows. With `start`,
        the blocks are fetched now, and otherwise each when it is first needed.
        """
        self._reader.windows.expect(key, parts, start=start)

    def expect_next(self, key: Hashable, parts: Callable[[], Iterable[Part]]) -> None:
        """Like `expect` with `start`, but all in the background."""
        self._reader.windows.expect_next(key, parts)

    def close(self) -> None:
        """Drops what was fetched, and the requests that have not begun."""
        if reader := self._readers.pop(os.getpid(), None):
            reader.close()

    @property
    def _reader(self) -> "_Reader":
        process = os.getpid()
        return self._readers.get(process) or self._readers.setdefault(
            process, _Reader(self.requests, self._limits)
        )


@dataclass
class _Request:
    future: Future[Part | None]
    started: float
    waiting_batches: int = 0
    size_bytes: int = 0


class _Reader:
    """One process's threads, and what they have fetched."""

    def __init__(self, requests: int, limits: Limits) -> None:
        self._limits = limits
        self._threads = DaemonExecutor(requests, "fastio-read") if requests else None
        self._blocks = Blocks(2 * limits.max_window_bytes)
        self._recordings = Recordings(self._blocks, limits)
        self.windows = Windows(self._blocks, self._recordings, limits.max_window_bytes)
        self._lock = threading.Lock()
        self._prefetched: OrderedDict[Part, _Request] = OrderedDict()
        self._held_bytes = 0

    def prefetch_files(self, parts: Sequence[Part]) -> None:
        assert self._threads is not None
        now = time.monotonic()
        with self._lock:
            # Rows that have waited so long belong to batches that will never be built.
            while self._prefetched:
                oldest, request = next(iter(self._prefetched.items()))
                if request.started > now - _ABANDONED_SECONDS:
                    break
                self._drop(oldest).future.cancel()
            for part, share in self._outside_windows(parts):
                if part not in self._prefetched:
                    future = self._threads.submit(self._read_ahead, part, share)
                    self._prefetched[part] = _Request(future, now)
                self._prefetched[part].waiting_batches += 1

    def fetch(self, parts: Sequence[Part]) -> list[Part]:
        futures: dict[Part, Future[Part | None]] = {}
        with self._lock:
            for part in parts if self._prefetched else ():
                if request := self._prefetched.get(part):
                    if not _met_an_outage(request.future):
                        futures[part] = request.future
                    request.waiting_batches -= 1
                    if not request.waiting_batches:
                        self._drop(part)
            rest = [part for part in parts if part not in futures] if futures else parts
            for part, share in self._outside_windows(rest):
                if self._threads and part not in futures:
                    futures[part] = self._threads.submit(self._read, part, share)
        checked: set[Shard] = set()
        found = [
            (futures and _result(futures.get(part))) or self._read(part, None, checked)
            for part in parts
        ]
        # One call for the batch looks for blocks that a cleaner of TMPDIR has removed.
        rows = [row for row, part in enumerate(found) if getattr(part.source, "block", None)]
        states = _core.file_states([found[row].source.path for row in rows]) if rows else []
        for row, (size_bytes, *_) in zip(rows, states, strict=True):
            if size_bytes < 0:
                with suppress(OSError):  # Reading the row reports it.
                    cast(Block, cast(Fetched, found[row].source).block).load()
                found[row] = self._read(parts[row], None, checked)
        return found

    def close(self) -> None:
        with self._lock:
            for part in list(self._prefetched):
                self._drop(part).future.cancel()
        self.windows.close()

    def _drop(self, part: Part) -> _Request:
        request = self._prefetched.pop(part)
        self._held_bytes -= request.size_bytes
        return request

    def _outside_windows(self, parts: Sequence[Part]) -> list[tuple[Part, Share | None]]:
        """Starts on the blocks of the others. These come with a block if they have neighbours.

        A window's excerpts are among these too: each takes several requests, and so a thread.
        """
        shares = [self.windows.share_of(part) for part in parts]
        self.windows.start(filter(None, shares))
        rest = [part for part, share in zip(parts, shares, strict=True) if share is None]
        together = self.windows.neighbours(rest) if self._threads else {}
        pairs = zip(parts, shares, strict=True)
        excerpts = [(part, share) for part, share in pairs if share and share.is_excerpt]
        return [*excerpts, *((part, share_in(together, part)) for part in rest)]

    def _read_ahead(self, part: Part, share: Share | None) -> Part | None:
        """None leaves the part until it is asked for."""
        if self._held_bytes > self._limits.max_window_bytes and part in self._prefetched:
            return None
        fetched = self._read(part, share)
        with self._lock:
            if (request := self._prefetched.get(part)) and not request.size_bytes:
                request.size_bytes = _held_bytes(part, fetched.source)
                self._held_bytes += request.size_bytes
        return fetched

    def _read(self, part: Part, share: Share | None, checked: set[Shard] | None = None) -> Part:
        """`checked` has the local shards that were found unchanged for this batch."""
        source: Source = part.source
        span = span_of(part)
        if (place := location(source)) is None:
            assert isinstance(source, Deferred)
            produced = source.fetcher.fetch(source.path, source.start_byte)  # type: ignore[union-attr]
            return part._replace(source=produced)
        plain = AudioSource(*source[:4])
        shard = source[4] if isinstance(source, Deferred) else None
        try:
            if span and (found := self._from_recording(part, span, share)):
                return part._replace(source=found)
            if isinstance(shard, Shard) and not shard.is_in_place:
                share = share or self.windows.share_of(part)
                read = partial(self._from_shard, shard, source, share)
                found = read() if remote.is_url(place) else mounts.patiently(place, read)
                return part._replace(source=found)
            if remote.is_url(place):
                data, state = remote.read(place)
                return part._replace(source=Fetched.of(_name(source), data=data, version=state[1]))
            if self._threads and not span:
                plain = _in_memory(plain)
            if isinstance(shard, Shard) and shard not in (checked or ()):
                status = mounts.patiently(place, partial(os.stat, place))
                files.require_unchanged(place, shard.version, status)
                if checked is not None:
                    checked.add(shard)
        except OSError as error:
            plain = Fetched.failed(_name(source), failure_of(source, error))
        return part._replace(source=plain)

    def _from_recording(self, part: Part, span: Span, share: Share | None) -> Fetched | None:
        """None unless the span is read by ranges of a remote recording."""
        if not is_remote_recording(source := part.source):
            return None
        of_window = self.windows.share_of(part)
        share = of_window or share
        if not (share.is_excerpt if share else needs_ranges(source, [span])):
            return None
        block = share.block.load(may_be_gone=False) if share else None
        if block is None or block.details is None:
            of_window = None
            block = Block(partial(self._recordings.write_excerpt, source, [span])).load()
        excerpt: Excerpt = block.details
        if excerpt.whole and not of_window:  # Its other spans may come soon.
            self._blocks.keep(excerpt.whole)
        return excerpt.source(_name(source), block)

    def _from_shard(self, shard: Shard, source: Source, share: Share | None) -> Fetched:
        start, size_bytes = source[1:3]
        version = shard.version if remote.is_url(shard.location) else None
        if share:
            first, block = share.first, share.block.load(may_be_gone=False)
        elif shard.is_packed or size_bytes > _MAX_FILE_BYTES:
            extent = shard.extent(start, size_bytes)
            first, block = (
                extent[0],
                self._blocks.load((shard, extent), partial(shard.unpack, extent)),
            )
        else:
            stop = start + size_bytes
            data = (
                files.read_range(shard.location, shard.version, start, stop) if size_bytes else b""
            )
            return Fetched.of(_name(source), data=data, version=version)
        if isinstance(block.details, dict):
            span = block.details[start]
        else:
            span = span_in(block.details, start - first, size_bytes)
        return Fetched.of(_name(source), block=block, span=span, version=version)


_for_single_rows = Sources(0)


def fetch_one(source: Source) -> AudioSource:
    """A whole clip, outside any dataset. Raises an AudioError if it cannot be fetched."""
    return fetch_span(Part(source))  # type: ignore[arg-type]


def fetch_span(part: Part) -> AudioSource:
    """The same for a part. Of a remote recording, only that span can then be decoded."""
    [part] = _for_single_rows.fetch([part])
    if error := failure(part.source):
        raise error
    return part.source


def failure_of(source: Source, error: OSError) -> AudioError:
    """What makes it a bad row. Raises a StorageError for a shard that could be read before."""
    cause, kind = error.strerror or error, kind_of(error)
    if kind == "denied" and isinstance(source, Deferred) and isinstance(source.fetcher, Shard):
        raise StorageError(cause, path=source.fetcher.location, kind=kind) from None
    return AudioError(cause, path=_name(source), kind=kind)


def _held_bytes(listed: Part, fetched: AudioSource) -> int:
    if isinstance(fetched, Fetched) and fetched.block and span_of(listed):
        return fetched.block.size_bytes
    return len(fetched.data or b"") or listed.source.size_bytes


def _result(future: Future[Part | None] | None) -> Part | None:
    with suppress(CancelledError):  # Closing the reader cancels it.
        return future.result() if future else None
    return None


def _met_an_outage(future: Future[Part | None]) -> bool:
    """That may be over by now, as when the loop has been validating meanwhile."""
    return future.done() and not future.cancelled() and isinstance(future.exception(), StorageError)


def _name(source: Source) -> str:
    path = remote.shown(source.path)
    if isinstance(source, Deferred) and isinstance(source.fetcher, Shard):
        return f"{path} ({source.fetcher.place(source.start_byte)})"
    return describe(AudioSource(path, source.start_byte))


def _in_memory(source: AudioSource) -> AudioSource:
    def read() -> AudioSource:
        size = source.size_bytes if source.size_bytes >= 0 else os.path.getsize(source.path)
        if source.data is None and 0 < size <= _MAX_FILE_BYTES:
            with open(source.path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), size, source.start_byte)
            if len(data) == size:
                return AudioSource(describe(source), data=data)
        return source

    # After a failure the decoder opens the file itself, and reports the cause.
    with suppress(OSError):
        return mounts.patiently(source.path, read)
    return source


def _are_far_away(samples: Sequence[Source]) -> bool:
    """Whether rows are behind URLs or on a network mount."""
    places = list(filter(None, map(location, samples)))
    return any(map(remote.is_url, places)) or mounts.any_on_network(places)
