"""Turns the rows that will soon be needed into a few large reads of their shards."""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from fastio._util.threads import DaemonExecutor
from fastio.errors import StorageError
from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Deferred, Source
from fastio.storage.shards import BLOCK_BYTES, Extent, Shard

_THREADS = 8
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


Shares = dict[tuple[str, int], Share]
"""By a row's path and position."""


class Windows:
    """Holds the blocks of the latest two windows."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._threads = DaemonExecutor(_THREADS, "fastio-blocks")
        self._lock = threading.Lock()
        self._latest: tuple[tuple[Hashable, Shares], ...] = ()
        self._coming: Hashable = None
        self._started: weakref.WeakSet[Block] = weakref.WeakSet()

    def expect(
        self, key: Hashable, sources: Callable[[], Iterable[Source]], *, start: bool
    ) -> None:
        if self._holds(key):
            return
        with self._lock:
            if self._holds(key):
                return
            shares = self._shares(sources(), _MAX_GAP_BYTES)
            self._latest = (*self._latest[-1:], (key, shares))
        if start:
            self.start(shares.values())

    def expect_next(self, key: Hashable, sources: Callable[[], Iterable[Source]]) -> None:
        """Returns at once, since a window's rows take a while to look up."""
        if key != self._coming and not self._holds(key):
            self._coming = key
            self._threads.submit(self.expect, key, sources, start=True)

    def start(self, shares: Iterable[Share]) -> None:
        for block in dict.fromkeys(share.block for share in shares):
            if block not in self._started:
                self._started.add(block)
                self._threads.submit(_load, weakref.ref(block))

    def share_of(self, source: Source) -> Share | None:
        key = source[:2]
        for _, shares in self._latest:
            if key in shares:
                return shares[key]
        return None

    def neighbours(self, sources: Iterable[Source]) -> Shares:
        """For rows outside any window that lie next to one another, as in a pass in order."""
        shares = self._shares(sources, _MAX_GAP_BYTES_IN_A_BATCH, packed=False)
        counts = Counter(shares.values())
        return {row: share for row, share in shares.items() if counts[share] > 1}

    def close(self) -> None:
        self._latest = ()

    def _holds(self, key: Hashable) -> bool:
        return any(key == known for known, _ in self._latest)

    def _shares(
        self, sources: Iterable[Source], max_gap_bytes: int, *, packed: bool = True
    ) -> Shares:
        """The rows keep their order, so that blocks are fetched in the order of their first use."""
        order: list[tuple[str, int]] = []
        rows_of_path: dict[str, list[Deferred]] = defaultdict(list)
        for source in sources:
            if isinstance(source, Deferred):
                order.append(source[:2])
                rows_of_path[source.path].append(source)
        found: Shares = {}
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


def _load(reference: weakref.ref[Block]) -> None:
    if block := reference():  # Otherwise its window has been dropped.
        with suppress(OSError, StorageError):  # Its rows will report it.
            block.load()
