"""Turns the rows that will soon be needed into a few large reads of their shards."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from fastio.storage.blocks import Block, Blocks
from fastio.storage.fetched import Deferred, Source
from fastio.storage.shards import BLOCK_BYTES, Extent, Shard
from fastio.storage.threads import Threads

_THREADS = 8
_MAX_GAP_BYTES = 512 << 10
"""Reading past so much that nobody wants is quicker than another request."""

_Rows = dict[tuple[str, int], tuple[int, Block]]
"""By its path and position, each row's block and the position at which that starts."""


class Windows:
    """Holds the blocks of the latest two windows."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._threads = Threads(_THREADS, "fastio-blocks")
        self._lock = threading.Lock()
        self._latest: tuple[tuple[Hashable, _Rows], ...] = ()

    def expect(
        self, key: Hashable, sources: Callable[[], Iterable[Source]], *, start: bool
    ) -> None:
        with self._lock:
            if any(key == known for known, _ in self._latest):
                return
            rows = self._plan(sources())
            self._latest = (*self._latest[-1:], (key, rows))
        if start:
            for block in dict.fromkeys(block for _, block in rows.values()):
                self._threads.submit(partial(_load, weakref.ref(block)))

    def block_of(self, source: Source) -> tuple[int, Block] | None:
        key = source[:2]
        return next((rows[key] for _, rows in self._latest if key in rows), None)

    def close(self) -> None:
        self._latest = ()

    def _plan(self, sources: Iterable[Source]) -> _Rows:
        """The rows keep their order, so that blocks are fetched in the order of their first use."""
        wanted: dict[tuple[str, int], tuple[Shard, Extent]] = {}
        for source in sources:
            shard = source[4] if isinstance(source, Deferred) else None
            if isinstance(shard, Shard) and not shard.is_in_place:
                wanted[source[:2]] = shard, shard.extent(*source[1:3])
        extents: dict[Shard, set[Extent]] = defaultdict(set)
        for shard, extent in wanted.values():
            extents[shard].add(extent)
        found = {}
        for shard, pieces in extents.items():
            for run in _runs(shard, sorted(pieces)):
                whole = run[0][0], run[-1][1]
                block = self._blocks.find((shard, whole), partial(shard.unpack, whole))
                found.update({(shard, extent): (whole[0], block) for extent in run})
        return {row: found[piece] for row, piece in wanted.items()}


def _runs(shard: Shard, extents: list[Extent]) -> Iterator[list[Extent]]:
    run: list[Extent] = []
    for first, stop in extents:
        # Half as much again, so that a planned block is not cut just before its end.
        is_full = run and stop - run[0][0] > BLOCK_BYTES * 3 // 2
        if run and (shard.is_packed or is_full or first - run[-1][1] > _MAX_GAP_BYTES):
            yield run
            run = []
        run.append((first, stop))
    yield run


def _load(reference: weakref.ref[Block]) -> None:
    if block := reference():  # Otherwise its window has been dropped.
        with suppress(OSError):  # Its rows will report it.
            block.load()
