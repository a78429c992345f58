"""Which of a table's rows are fetched together, and how many bytes that takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.parquet_shard import GROUP_SHIFT, ParquetShard
from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Root, Table
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import BLOCK_BYTES, SeekableShard, Shard

COLUMNS = ("root", "start_byte", "size_bytes", "offset", "duration", "recording")
"""With `root_kinds`, all that decides a row's place."""

_RECORDING_BYTES_PER_SECOND = 16_000
"""A remote recording's size is unknown until it is fetched. This is 128 kb/s."""


class Places(NamedTuple):
    size_bytes: NDArray[np.int64]
    """What each row adds to the bytes of its shard or remote recording; 0 for a file of its own."""
    is_tied: NDArray[np.bool_]
    """Whether it cannot be fetched without the row before it."""
    is_fetched: NDArray[np.bool_]
    """Whether those bytes go to a temporary file, and are not read in place."""


def fetches_blocks(table: Table) -> bool:
    """Whether any row's audio comes in a block that other rows share."""
    return any(
        (isinstance(fetcher, Shard) and not fetcher.is_in_place)
        or (isinstance(fetcher, RemoteFiles) and "offset" in table.numbers)
        for _, _, fetcher in table.roots
    )


def places_of(table: Table, rows: Indices) -> Places:
    roots = table.values("root", rows)
    first, last = int(roots.min()), int(roots.max())
    kinds = np.array([_kind(root) for root in table.roots[first : last + 1]])
    if not kinds.any():
        return Places(np.zeros(len(rows), np.int64), *np.zeros((2, len(rows)), bool))
    is_shard, shifts, is_fetched, is_url, is_seekable = (
        column[roots - first] for column in kinds.T
    )
    is_shard, is_fetched = is_shard.astype(bool), is_fetched.astype(bool)
    units = table.values("start_byte", rows) >> shifts
    is_tied = is_shard & _as_before(roots) & _as_before(units)
    # The segments of one member of a tar file each state its whole size.
    is_counted = is_shard & (
        ~is_tied | (shifts > 0) & ~_as_before(table.values("start_byte", rows))
    )
    sizes = np.where(is_counted, table.values("size_bytes", rows), 0)
    if is_seekable.any() and "recording" in table.numbers:
        own_bytes = _span_bytes(table, rows)
        is_free = is_seekable.astype(bool) & (own_bytes > 0)
        sizes, is_tied = np.where(is_free, own_bytes, sizes), is_tied & ~is_free
    if is_url.any() and "offset" in table.numbers:
        offsets, seconds = table.values("offset", rows), table.values("duration", rows)
        is_segment = is_url.astype(bool) & (offsets >= 0)
        estimates = np.nan_to_num(seconds) * _RECORDING_BYTES_PER_SECOND
        sizes = np.where(is_segment, estimates.astype(np.int64), sizes)
        is_tied |= is_segment & np.append(False, offsets[1:] > offsets[:-1])
        is_fetched |= is_segment
    return Places(sizes, is_tied, is_fetched)


def positions_of(table: Table, rows: Indices) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's shard and its position in that; -1 and 0 unless the shard has to be fetched."""
    roots = table.values("root", rows).astype(np.int64)
    is_fetched = np.array([kind[2] for kind in root_kinds(table)], bool)[roots]
    return np.where(is_fetched, roots, -1), table.values("start_byte", rows) * is_fetched


def root_kinds(table: Table) -> list[tuple[int, ...]]:
    return list(map(_kind, table.roots))


def _span_bytes(table: Table, rows: Indices) -> NDArray[np.int64]:
    """Each row's share of a member that is longer than a block; else 0.

    Only the rows of timed recordings have one. Others keep the blocks that saved states count on.
    """
    member_bytes = table.values("size_bytes", rows)
    seconds = table.tracks.recording_seconds(table.values("recording", rows))
    is_span = (member_bytes > BLOCK_BYTES) & (table.values("offset", rows) >= 0) & (seconds > 0)
    shares = np.nan_to_num(table.values("duration", rows) / np.where(is_span, seconds, np.inf))
    return np.asarray(np.ceil(np.minimum(shares, 1) * member_bytes), np.int64)


def _kind(root: Root) -> tuple[int, ...]:
    """Is it a shard; the shift from a position to its unit; is it fetched, a URL, seekable."""
    if not isinstance(shard := root.fetcher, Shard):
        return 0, 0, 0, isinstance(shard, RemoteFiles), 0
    shift = GROUP_SHIFT if isinstance(shard, ParquetShard) else 63 * shard.is_packed
    return 1, shift, not shard.is_in_place, 0, isinstance(shard, SeekableShard)


def _as_before(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.append(False, values[1:] == values[:-1])
