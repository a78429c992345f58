"""Joins the chunks of rows that list their clips, once those clips are a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.interpret import spans
from fastio.corpus.interpret.cells import holds_lists
from fastio.corpus.parse.chunks import Chunk, as_list
from fastio.corpus.table.clip_lists import reduce_by_row
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.table import Parts, Root, Table
from fastio.storage.shards import Shard


class _Piece(NamedTuple):
    first_row: int
    counts: Indices
    root: Root
    """This and the rest are for the rows without clips."""
    start_bytes: Indices
    seconds: NDArray[np.float64]


def _shard_name(root: Root) -> str:
    return root.fetcher.folder_and_name[1] if isinstance(root.fetcher, Shard) else ""


class GrowingLists:
    """A row that was never added lists one clip."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, first_row: int, chunk: Chunk, roles: Mapping[str, str], counts: Indices) -> None:
        """A reader of shards gives each row a "shard", and a "start_byte" in that."""
        root = Root("", str(chunk.folder))
        starts = np.zeros(len(counts), np.int64)
        if "shard" in roles and (shard := chunk.columns[roles["shard"]][0]):
            root = Root(shard.folder_and_name[0], root.folder, shard)
            starts = np.array(as_list(chunk.columns[roles["start_byte"]]), np.int64)
        seconds = np.full(len(counts), np.nan)
        if "duration" in roles and not holds_lists(chunk.columns[roles["duration"]]):
            bare = np.flatnonzero(counts == 0)
            _, stated, in_samples = spans.read_spans(
                chunk.take(bare), {"duration": roles["duration"]}
            )
            seconds[bare] = np.nan if in_samples else stated
        self._pieces.append(_Piece(first_row, counts, root, starts, seconds))

    def rows_of(self, clips: Table, row_count: int) -> Table:
        """Each row lies where its first clip does, and is as large as all of them."""
        counts, seconds = np.ones(row_count, np.int64), np.full(row_count, np.nan)
        places, starts = np.zeros(row_count, np.int32), np.zeros(row_count, np.int64)
        roots = {root: place for place, root in enumerate(clips.roots)}
        all_roots = list(clips.roots)
        for piece in self._pieces:
            rows = slice(piece.first_row, piece.first_row + len(piece.counts))
            counts[rows], seconds[rows], starts[rows] = (
                piece.counts,
                piece.seconds,
                piece.start_bytes,
            )
            if not piece.counts.all():
                if piece.root not in roots:
                    roots[piece.root] = len(all_roots)
                    all_roots.append(piece.root)
                places[rows] = roots[piece.root]
        bounds, has_clips = np.append(0, np.cumsum(counts)), counts > 0
        firsts = bounds[:-1][has_clips]
        numbers: dict[str, NDArray[Any]] = {"root": places, "start_byte": starts}
        numbers["offset"] = np.full(row_count, np.nan)
        for name, values in numbers.items():
            values[has_clips] = clips.values(name, firsts)
        numbers["size_bytes"] = reduce_by_row(np.add, clips.column("size_bytes"), counts)
        numbers["duration"] = seconds
        names = Strings.of(map(_shard_name, all_roots))
        paths = (clips.paths + names).take(np.where(has_clips, bounds[:-1], len(clips) + places))
        is_used = {"root": True, "duration": (seconds >= 0).any(), "start_byte": starts.any()}
        return replace(
            clips,
            paths=paths,
            numbers={n: v for n, v in numbers.items() if is_used.get(n, n in clips.numbers)},
            roots=tuple(all_roots),
            parts=None,
            clip_lists=Parts(clips, bounds),
        )
