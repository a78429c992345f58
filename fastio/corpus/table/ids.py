"""Ids for rows whose manifest gives none: the file's stem, with folders only where it repeats.

Such ids are derived whenever they are needed, since storing them would add much to a table.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import file_stem
from fastio.corpus.table.strings import Strings

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ROWS_AT_ONCE = 1 << 14
_ALL_FOLDERS = sys.maxsize // 2


def default_id(path: str, offset: float, folders: int = 0) -> str:
    """`a/b.wav` is `b`, and its segment from 1.5 s is `b@1.500`. `offset` is NaN if absent."""
    stem = file_stem(path)
    if folders:
        stem = "/".join([*path.split("/")[-folders - 1 : -1], stem])
    return f"{stem}@{offset:.3f}" if offset > 0 else stem


def has_repeats(paths: Strings, offsets: NDArray[np.float64]) -> bool:
    """Whether two rows have the same `default_id`."""
    hashes = _hash_ids(paths, offsets, 0)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def suffixes_needed(
    paths: Strings, offsets: NDArray[np.float64], columns: Iterable[NDArray[Any]]
) -> NDArray[np.uint8]:
    """A bit for each column that sets a row apart from others of its file that start with it."""
    groups = _hash_ids(paths, offsets, _ALL_FOLDERS)
    needed = np.zeros(len(paths), np.uint8)
    for bit, column in enumerate(columns):
        values = np.nan_to_num(column.astype(np.float64), nan=-1).view(np.uint64)
        needed |= _shared_between_files(groups.copy(), values).view(np.uint8) << bit
        groups = (groups ^ (groups >> np.uint64(29))) * _ODD_MULTIPLIER ^ values
    return needed


def folders_needed(
    paths: Strings, offsets: NDArray[np.float64], wanted: NDArray[np.bool_]
) -> NDArray[np.uint8] | None:
    """The fewest folders that set each wanted row apart from other files; None if none need any."""
    # Rows of one file share their id, so a row is settled once all with its id are of its file.
    files = _hash_ids(paths, offsets, _ALL_FOLDERS)
    needed = np.zeros(len(paths), np.uint8)
    unsettled = wanted
    for folders in range(np.iinfo(needed.dtype).max):
        hashes = _hash_ids(paths, offsets, folders)
        unsettled = unsettled & _shared_between_files(hashes, files)
        if not unsettled.any():
            break
        needed += unsettled
    return needed if needed.any() else None


def first_words(paths: Strings, rows: NDArray[np.int64] | range) -> set[bytes]:
    """The distinct starts of these rows, of up to eight bytes."""
    data = np.frombuffer(paths.data, np.uint8)
    found: set[bytes] = set()
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[first : first + _ROWS_AT_ONCE]
        some = np.arange(some.start, some.stop) if isinstance(some, range) else some
        starts, ends = paths.bounds[some], paths.bounds[some + 1]
        words = data.take(starts[:, None] + np.arange(8), mode="clip").view("<u8")[:, 0]
        words &= _LOW_BYTES[np.minimum(ends - starts, 8)]
        found.update(np.unique(words).view("S8").tolist())
    return found


def _shared_between_files(
    hashes: NDArray[np.uint64], files: NDArray[np.uint64]
) -> NDArray[np.bool_]:
    """Sorts `hashes` in place, to save a copy."""
    order = np.argsort(hashes)
    hashes.sort()
    same_id = hashes[1:] == hashes[:-1]
    np.take(files, order, out=hashes, mode="clip")  # The default mode buffers the output.
    groups = np.zeros(len(order), np.int32)
    np.cumsum(~same_id, out=groups[1:])
    is_shared = np.zeros(len(order), bool)
    is_shared[groups[1:][same_id & (hashes[1:] != hashes[:-1])]] = True
    shared = np.empty(len(order), bool)
    shared[order] = is_shared[groups]
    return shared


def _hash_ids(paths: Strings, offsets: NDArray[np.float64], folders: int) -> NDArray[np.uint64]:
    """Equal for rows with equal `default_id`, without making a Python string of any."""
    hashes = np.empty(len(paths), np.uint64)
    for first in range(0, len(paths), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        bounds = paths.bounds[first : rows.stop + 1]
        padded = bytes(paths.data[bounds[0] : bounds[-1]]) + bytes(8)
        data = np.frombuffer(padded, np.uint8)
        starts, ends = bounds[:-1] - bounds[0], bounds[1:] - bounds[0]

        slashes, dots = (np.append(-1, np.flatnonzero(data == ord(mark))) for mark in "/.")
        last_slash = np.searchsorted(slashes, ends) - 1
        last_dot = dots[np.searchsorted(dots, ends) - 1]
        ends = np.where(last_dot > np.maximum(slashes[last_slash] + 1, starts), last_dot, ends)
        starts = np.maximum(slashes[np.maximum(last_slash - folders, 0)] + 1, starts)

        milliseconds = np.rint(np.fmin(np.fmax(offsets[rows], 0), 1e15) * 1000).astype(np.uint64)
        hashes[rows] = _hash_spans(padded, starts, ends, milliseconds)
    return hashes


def _hash_spans(
    padded: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64], hashes: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """Mixes the spans into `hashes`, eight bytes a step."""
    words: NDArray[np.uint64] = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    rows = np.arange(len(starts))
    while len(rows):
        mixed = hashes[rows] * _ODD_MULTIPLIER
        word = words[starts] & _LOW_BYTES[np.minimum(ends - starts, 8)]
        hashes[rows] = mixed ^ (mixed >> np.uint64(29)) ^ word
        more = ends - starts > 8
        rows, starts, ends = rows[more], starts[more] + 8, ends[more]
    return hashes
