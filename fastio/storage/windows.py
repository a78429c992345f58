"""Turns the rows that will soon be needed into a few large reads of their shards."""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple

from fastio._util.threads import DaemonExecutor
from fastio.audio.part import Part
from fastio.errors import StorageError
from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Deferred
from fastio.storage.recordings import (
    Excerpt,
    Recordings,
    Span,
    is_remote_recording,
    needs_ranges,
    span_of,
)
from fastio.storage.shards import BLOCK_BYTES, Extent, Shard

_THREADS = 8
_EXCERPT = -1
_LAZY_RUN_SECONDS = 30
"""A read of WebM may start 10 s early, which would double the cost of a shorter run."""
_MAX_GAP_BYTES = 512 << 10
"""Reading past so much that nobody wants is quicker than another request."""
_MAX_GAP_BYTES_IN_A_BATCH = 16 << 10
"""Enough for the transcripts between two clips."""
_MAX_UNPACKED_RATIO = 1.3
"""Leaves room for an extent that two windows share, which is then fetched once."""


class Share(NamedTuple):
    """Where a row is."""

    block: Block
    first: int
    """The position in the shard at which the block starts."""

    @property
    def is_excerpt(self) -> bool:
        """Whether the block's `details` are an `Excerpt`, or None if the window had no room."""
        return self.first == _EXCERPT


Shares = dict[Hashable, Share]
"""By a row's path and position, and also by its span if the block has only some spans."""


def share_in(shares: Shares, part: Part) -> Share | None:
    return shares.get(key := part.source[:2]) or shares.get((key, part[1:3]))


class Windows:
    """Holds the blocks of the latest two windows."""

    def __init__(self, blocks: Blocks, recordings: Recordings, max_bytes: int) -> None:
        self._blocks, self._recordings, self._max_bytes = blocks, recordings, max_bytes
        self._threads = DaemonExecutor(_THREADS, "fastio-blocks")
        self._lock = threading.Lock()
        self._latest: tuple[tuple[Hashable, Shares], ...] = ()
        self._coming: Hashable = None
        self._started: weakref.WeakSet[Block] = weakref.WeakSet()

    def expect(self, key: Hashable, parts: Callable[[], Iterable[Part]], *, start: bool) -> None:
        if self._holds(key):
            return
        with self._lock:
            if self._holds(key):
                return
            shares = self._shares(parts(), _MAX_GAP_BYTES, is_lazy=not start)
            self._latest = (*self._latest[-1:], (key, shares))
        if start:
            self.start(shares.values())

    def expect_next(self, key: Hashable, parts: Callable[[], Iterable[Part]]) -> None:
        """Returns at once, since a window's rows take a while to look up."""
        if key != self._coming and not self._holds(key):
            self._coming = key
            self._threads.submit(self.expect, key, parts, start=True)

    def start(self, shares: Iterable[Share]) -> None:
        for block in dict.fromkeys(share.block for share in shares):
            if block not in self._started:
                self._started.add(block)
                self._threads.submit(_load, weakref.ref(block))

    def share_of(self, part: Part) -> Share | None:
        for _, shares in self._latest:
            if share := share_in(shares, part):
                return share
        return None

    def neighbours(self, parts: Iterable[Part]) -> Shares:
        """For rows outside any window that lie next to one another, as in a pass in order."""
        shares = self._shares(parts, _MAX_GAP_BYTES_IN_A_BATCH, packed=False)
        counts = Counter(shares.values())
        return {row: share for row, share in shares.items() if counts[share] > 1}

    def close(self) -> None:
        self._latest = ()

    def _holds(self, key: Hashable) -> bool:
        return any(key == known for known, _ in self._latest)

    def _shares(
        self,
        parts: Iterable[Part],
        max_gap_bytes: int,
        *,
        packed: bool = True,
        is_lazy: bool = False,
    ) -> Shares:
        """The rows keep their order, so that blocks are fetched in the order of their first use."""
        order: list[Hashable] = []
        rows_of_path: dict[str, list[Deferred]] = defaultdict(list)
        spans: dict[Deferred, set[Span]] = defaultdict(set)
        for part in parts:
            if isinstance(source := part.source, Deferred):
                order.append(source[:2])
                if span := span_of(part):
                    order.append((source[:2], span))
                    spans[source].add(span)
                else:
                    rows_of_path[source.path].append(source)
        wholes = set(chain.from_iterable(rows_of_path.values())) if spans else set()
        excerpted: dict[Deferred, list[Span]] = {}
        for audio, own in spans.items():
            if audio in wholes or not (is_remote_recording(audio) and needs_ranges(audio, own)):
                rows_of_path[audio.path].append(audio)
            elif len(own) > 1 or audio.size_bytes >= 0:  # Single files are fetched as they come.
                excerpted[audio] = sorted(own)
        found = self._excerpt_shares(excerpted, is_lazy) if excerpted else {}
        is_sparse = packed and _is_sparse(chain.from_iterable(rows_of_path.values()))
        for path, rows in rows_of_path.items():
            shard = rows[0].fetcher
            if any(row.fetcher is not shard and row.fetcher != shard for row in rows):
                continue  # Corpora that were joined may know one path in two versions.
            if not isinstance(shard, Shard) or shard.is_in_place or shard.is_packed > packed:
                continue
            if shard.is_packed and is_sparse:
                found |= self._sparse_shares(shard, rows)
                continue
            extents = {row.start_byte: shard.extent(row.start_byte, row.size_bytes) for row in rows}
            share_of_extent: dict[Extent, Share] = {}
            for run in _runs(shard, sorted(set(extents.values())), max_gap_bytes):
                whole = run[0][0], run[-1][1]
                block = self._blocks.find((shard, whole), partial(shard.unpack, whole))
                share_of_extent |= dict.fromkeys(run, Share(block, whole[0]))
            found |= {(path, start): share_of_extent[extent] for start, extent in extents.items()}
        return {row: found[row] for row in order if row in found}

    def _excerpt_shares(self, spans: dict[Deferred, list[Span]], is_lazy: bool) -> Shares:
        """A block for each long recording, with only its spans.

        Other ranks take most of a lazy window's rows, so there each block has only a short run.
        """
        counted: weakref.WeakSet[Block] = weakref.WeakSet()
        recordings, room_bytes = self._recordings, [_MAX_UNPACKED_RATIO * self._max_bytes]

        def write(source: Deferred, own: list[Span], output: BinaryIO) -> Excerpt | None:
            # A plan can only estimate these. The rows beyond its room are fetched one by one.
            if room_bytes[0] < 0 and type(source.fetcher) is not Shard:
                return None
            excerpt = recordings.write_excerpt(source, own, output)
            room_bytes[0] -= output.tell()
            if excerpt.whole and excerpt.whole not in counted:
                counted.add(excerpt.whole)
                room_bytes[0] -= excerpt.whole.size_bytes
            return excerpt

        found: Shares = {}
        for source, own in spans.items():
            for run in _runs_of_spans(own) if is_lazy else [own]:
                share = Share(Block(partial(write, source, run)), _EXCERPT)
                found |= {(source[:2], span): share for span in run}
        return found

    def _sparse_shares(self, shard: Shard, rows: list[Deferred]) -> Shares:
        """Blocks of only these rows. Whole extents would take many windows' room on the disk."""
        sizes: dict[Extent, dict[int, int]] = defaultdict(dict)
        for row in rows:
            sizes[shard.extent(row.start_byte, row.size_bytes)][row.start_byte] = row.size_bytes
        found: Shares = {}
        for extent, own in sizes.items():
            write = partial(shard.unpack_rows, extent, own)
            share = Share(self._blocks.find((shard, frozenset(own)), write), extent[0])
            found |= {(rows[0].path, start): share for start in own}
        return found


def _is_sparse(rows: Iterable[Deferred]) -> bool:
    """Whether the rows of packed shards leave out much of what has to be unpacked for them."""
    wanted: dict[tuple[str, int], int] = {}
    reached: dict[tuple[str, Extent], int] = defaultdict(int)
    for path, start, size_bytes, _, shard in rows:
        if isinstance(shard, Shard) and shard.is_packed:
            wanted[path, start] = size_bytes
            unit = path, shard.extent(start, size_bytes)
            reached[unit] = max(reached[unit], shard.bytes_through(start, size_bytes))
    return sum(reached.values()) > _MAX_UNPACKED_RATIO * sum(wanted.values())


def _runs(shard: Shard, extents: list[Extent], max_gap_bytes: int) -> Iterator[list[Extent]]:
    run: list[Extent] = []
    for first, stop in extents:
        # Half as much again, so that a planned block is not cut just before its end.
        is_full = run and stop - run[0][0] > BLOCK_BYTES * 3 // 2
        if run and (shard.is_packed or is_full or first - run[-1][1] > max_gap_bytes):
            yield run
            run = []
        run.append((first, stop))
    yield run


def _runs_of_spans(spans: list[Span]) -> list[list[Span]]:
    """The spans must be in order."""
    runs = [[spans[0]]]
    for offset, duration in spans[1:]:
        if offset + duration > runs[-1][0][0] + _LAZY_RUN_SECONDS:
            runs.append([])
        runs[-1].append((offset, duration))
    return runs


def _load(reference: weakref.ref[Block]) -> None:
    if block := reference():  # Otherwise its window has been dropped.
        with suppress(OSError, StorageError):  # Its rows will report it.
            block.load()
