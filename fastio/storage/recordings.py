"""Spans of long remote recordings, for about their own bytes.

The native decoders read a recording of which only some ranges are held, and name the ranges that
they lack. Those are fetched until none is. So a span has the same samples as on a disk.

Where no header says at which byte a sample lies, as in Ogg, the whole recording is fetched once.
Its seek table is then kept in the user's cache folder.
"""

import io
import math
import threading
from collections import OrderedDict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from fastio import _core
from fastio._util.atomic import locked
from fastio.audio import decoders
from fastio.audio.part import Part
from fastio.audio.probe import probe
from fastio.errors import AudioError
from fastio.limits import Limits
from fastio.storage import files, remote
from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Deferred, Fetched, Source, location
from fastio.storage.memo import Memo
from fastio.storage.pieces import MIN_REQUEST_BYTES, PartialSource, Pieces
from fastio.storage.shards import BLOCK_BYTES, Shard

Span = tuple[float, float]
"""An offset and a duration in seconds; -1.0 reads to the end."""

MIN_BYTES = 256 << 10
"""A shorter clip is read whole, in one request."""

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_ROUNDS = 24
_DENSE_SHARE = 0.85
"""Spans that cover so much of a recording would save little, and take more requests."""
_MAX_USUAL_BYTES_PER_SECOND = 400_000
_EARLY_SECONDS = 5
"""A file whose span starts so early is often a short clip, which one request can then fetch."""
_MAX_KNOWN_BYTES = 64 << 20
_MIN_KEPT_SECONDS = 60
"""A corpus may have millions of shorter clips, whose seek tables are not worth a file each."""


class Excerpt(NamedTuple):
    """The `details` of a block that serves some spans."""

    partial: "_core.PartialFile | None"
    """None leaves the recording to a library, or to the decoder to say what is wrong with it."""
    version: str | None
    whole: Block | None = None
    """Holds the bytes, if all were fetched. The block itself is then empty."""

    def source(self, name: str, block: Block | None) -> Fetched:
        """For any of the spans. `block` is the one that it describes."""
        source = Fetched.of(name, block=self.whole or block, version=self.version)
        source.partial = self.partial
        return source


class _Stored(NamedTuple):
    url: str
    version: str
    start_byte: int
    size_bytes: int

    def download(self, start: int, stop: int, file: BinaryIO) -> None:
        first = self.start_byte
        files.download_range(self.url, self.version, first + start, first + stop, file)

    def download_after(self, head: bytes, file: BinaryIO) -> None:
        if file.write(head) < self.size_bytes:
            self.download(len(head), self.size_bytes, file)


def span_of(part: Part) -> Span | None:
    return (part[1], part[2]) if part.offset_seconds > 0 or part.crop_seconds >= 0 else None


def is_remote_recording(source: Source) -> bool:
    """Whether it is a remote file, or a long member of a remote tar."""
    shard = source[4] if isinstance(source, Deferred) else None
    if isinstance(shard, Shard) and (shard.is_packed or source.size_bytes < MIN_BYTES):
        return False
    return remote.is_url(location(source) or "")


def needs_ranges(source: Source, spans: Collection[Span]) -> bool:
    """Of a remote recording. A short member that is mostly wanted shares a request with others."""
    if not 0 <= source.size_bytes <= BLOCK_BYTES:
        return True
    reach = max(offset + max(duration, 0) for offset, duration in spans)
    wanted = sum(duration if duration >= 0 else reach for _, duration in spans)
    size_bytes = source.size_bytes
    most_bytes = wanted * min(size_bytes / (reach or 1), _MAX_USUAL_BYTES_PER_SECOND)
    return most_bytes < min(size_bytes - MIN_BYTES, size_bytes * _DENSE_SHARE) and reach > 0


class Recordings:
    """Keeps the headers and seek tables of the latest recordings in memory."""

    def __init__(self, blocks: Blocks, limits: Limits) -> None:
        self._blocks, self._limits = blocks, limits
        self._lock = threading.Lock()
        self._known: OrderedDict[Source, tuple[Recording, int]] = OrderedDict()
        self._known_bytes = 0

    def write_excerpt(self, source: Source, spans: Collection[Span], output: BinaryIO) -> Excerpt:
        """Fills a block. Raises an OSError or a StorageError."""
        recording = self._find(source)
        try:
            return recording.write_excerpt(spans, output)
        except files.ChangedError:
            if isinstance(source, Deferred) and isinstance(source.fetcher, Shard):
                raise
            output.truncate(output.seek(0))  # A file of its own is read as it is now.
            return self._find(source, but=recording).write_excerpt(spans, output)
        finally:
            self._find(source)  # Its header now counts.

    def _find(self, source: Source, *, but: "Recording | None" = None) -> "Recording":
        with self._lock:
            recording, size_bytes = self._known.pop(source, None) or (None, 0)
            if recording is None or recording is but:
                recording = Recording(source, self._blocks, self._limits)
            self._known[source] = recording, (now := recording.memory_bytes)
            self._known_bytes += now - size_bytes
            while self._known_bytes > _MAX_KNOWN_BYTES and len(self._known) > 1:
                self._known_bytes -= self._known.popitem(last=False)[1][1]
            return recording


class Recording:
    """One version of a remote file, or of a member of a remote tar. Thread-safe."""

    def __init__(self, source: Source, blocks: Blocks, limits: Limits, head: bytes = b"") -> None:
        """`head` has the first bytes of a member, if the caller has read them."""
        self._url, self._blocks, self._limits = location(source) or "", blocks, limits
        self._lock = threading.Lock()
        self._stored: _Stored | None = None
        """None for a server that gives no ranges, or nothing to tell two versions apart."""
        self._header: Pieces | None = None
        """What opening it reads. None if it can only be fetched whole."""
        self._info: tuple[float, int] | None = None
        self._table = b""
        self._head, self._needs_head = b"", True
        if isinstance(source, Deferred) and isinstance(shard := source.fetcher, Shard):
            self._open(_Stored(self._url, shard.version, *source[1:3]), head)

    @property
    def memory_bytes(self) -> int:
        header = self._header
        return 1024 + len(self._head) + (header.held_bytes if header else 0) + len(self._table)

    def info(self) -> tuple[float, int]:
        """The seconds and the sample rate. Raises an AudioError if the audio is bad."""
        with self._lock:
            self._open_file(MIN_REQUEST_BYTES)
            if info := self._stated_info():
                return info
            excerpt = self._outline()
            if not excerpt and (info := self._stated_info()):
                return info  # By the seek table that another process has just made.
            excerpt = excerpt or self._whole()
        found = probe(excerpt.source(remote.shown(self._url), None), limits=self._limits)
        return found.seconds, found.sample_rate

    def is_seekable(self) -> bool:
        """Of a member: whether its spans can be found without a pass over it. It may be local."""
        decoders.configure()
        with self._lock:
            return self._header is not None and self._complete(self._header, b"", ()) is not None

    def write_excerpt(self, spans: Collection[Span], output: BinaryIO) -> Excerpt:
        with self._lock:
            is_early = min(spans)[0] < _EARLY_SECONDS
            self._open_file(MIN_BYTES if is_early else MIN_REQUEST_BYTES)
            seconds, _ = self._stated_info() or (math.inf, 0)
            wanted = sum(seconds - start if length < 0 else length for start, length in spans)
            if self._whole_block().size_bytes or wanted >= _DENSE_SHARE * seconds < math.inf:
                return self._whole()
            if excerpt := self._outline():
                return excerpt
            assert self._header is not None and self._stored is not None
            pieces, table = self._header.copied_to(output), self._table
        if held := self._complete(pieces, table, spans):
            return Excerpt(held, self._stored.version)
        output.truncate(output.seek(0))
        with self._lock:
            return self._whole(remembers_table=True)

    def _open(self, stored: _Stored, head: bytes) -> None:
        self._stored, self._head, self._needs_head = stored, head, False
        self._header = Pieces(stored.size_bytes, stored.download, io.BytesIO())
        if head:
            self._header.add(0, head)

    def _open_file(self, head_bytes: int) -> None:
        if self._needs_head:
            with suppress(remote.NoRangesError):
                head, (size_bytes, version) = remote.read(self._url, (0, head_bytes))
                if version and not head.startswith(_GZIP_MAGIC):  # That is a Content-Encoding.
                    self._open(_Stored(self._url, version, 0, size_bytes), head)
            self._needs_head = False

    def _stated_info(self) -> tuple[float, int] | None:
        """None unless a few ranges tell it."""
        decoders.configure()
        for _ in range(_MAX_ROUNDS):
            if self._info or (header := self._header) is None:
                break
            source, found = header.source(self._table), None
            with suppress(AudioError):
                found = _core.probe_audio(source, self._limits)
            if not (missing := source.partial.missing):
                self._info = found and (found[2] / found[0], found[0])
                break
            if (0, header.size_bytes) not in missing:
                header.fetch(missing)
            elif not self._recall_table():
                break
        return self._info

    def _outline(self) -> Excerpt | None:
        """Gets the header and the seek table. Gives the whole recording if that takes all of it."""
        if self._header is None:
            return self._whole()
        if not self._table:
            self._recall_table()
        if held := self._complete(self._header, self._table, ()):
            self._table = held.table
            return None
        is_long = self._header.size_bytes > BLOCK_BYTES
        with locked(self._memo.path) if is_long else nullcontext():  # Other ranks may be at it.
            if not self._recall_table():
                return self._whole(remembers_table=True)
        return self._outline()

    def _complete(
        self, pieces: Pieces, table: bytes, spans: Collection[Span]
    ) -> "_core.PartialFile | None":
        """Fetches what the spans lack. None if only the whole recording will do."""
        lacking = list(spans)
        for _ in range(_MAX_ROUNDS):
            source = pieces.source(table)
            found = self._lacking(source, lacking)
            if not (missing := source.partial.missing):
                return source.partial if found == [] else None
            if (0, pieces.size_bytes) in missing:
                break
            pieces.fetch(missing)
            lacking, table = lacking if found is None else found, source.partial.table
        return None

    def _lacking(self, source: PartialSource, spans: list[Span]) -> list[Span] | None:
        """None if no native decoder can open it."""
        with suppress(AudioError):
            return _core.find_missing_bytes(source, self._limits, spans)
        return None

    def _whole(self, *, remembers_table: bool = False) -> Excerpt:
        block = self._whole_block().load()
        if (stored := self._stored) is None:
            return Excerpt(None, block.details.version, block)
        if block.details is None:
            source = PartialSource(block.path)
            source.partial = _core.PartialFile(stored.size_bytes, [(0, stored.size_bytes, 0)], b"")
            if self._header is None or self._lacking(source, []) is None:
                self._header = None
                return Excerpt(None, stored.version, block)
            block.details = source.partial
        excerpt = Excerpt(block.details, stored.version, block)
        if remembers_table and (table := block.details.table) != self._table:
            self._table = table
            if probe(excerpt.source("", None), limits=self._limits).seconds >= _MIN_KEPT_SECONDS:
                self._memo.write(table, stored.version)
        return excerpt

    def _whole_block(self) -> Block:
        if (stored := self._stored) is None:
            return self._blocks.find(self._url, partial(remote.download, self._url))
        return self._blocks.find(stored, partial(stored.download_after, self._head))

    @property
    def _memo(self) -> Memo:
        assert self._stored is not None
        name = f"{remote.shown(self._url)}\0{self._stored.start_byte}"
        return Memo.of("remote-seek-tables-v1", name)

    def _recall_table(self) -> bool:
        """Whether there is another than the one in use."""
        assert self._stored is not None
        version, table = self._memo.read() or ("", b"")
        if is_other := version == self._stored.version and table != self._table:
            self._table = table
        return is_other
