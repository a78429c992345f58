"""Ids for rows whose manifest gives none: the file's stem, with folders only where it repeats."""

import posixpath
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.strings import Indices, Strings

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def default_id(path: str, offset: float) -> str:
    """`a/b.wav` is `b`, and its segment from 1.5 s is `b@1.500`. `offset` is NaN if absent."""
    name = path[path.rfind("/") + 1 :]
    stem = name.rpartition(".")[0] or name
    return f"{stem}@{offset:.3f}" if offset > 0 else stem


def hash_default_ids(paths: Strings, offsets: NDArray[np.float64] | None) -> NDArray[np.uint64]:
    """Equal for rows with equal default ids, without making a Python string of any."""
    padded = bytes(paths.data) + bytes(8)
    data = np.frombuffer(padded, np.uint8)
    ends = paths.bounds[1:]
    starts = np.maximum(_last_before(data == ord("/"), ends) + 1, paths.bounds[:-1])
    dots = _last_before(data == ord("."), ends)
    ends = np.where(dots > starts, dots, ends)

    words: NDArray[np.uint64] = np.ndarray(len(data) - 7, "<u8", padded, strides=(1,))
    hashes = np.zeros(len(paths), np.uint64)
    if offsets is not None:
        hashes += np.rint(np.fmin(np.nan_to_num(offsets), 1e15) * 1000).astype(np.uint64)
    rows = np.arange(len(paths))
    while len(rows):
        word = words[starts] & _LOW_BYTES[np.minimum(ends - starts, 8)]
        mixed = hashes[rows] * _ODD_MULTIPLIER
        hashes[rows] = mixed ^ (mixed >> np.uint64(29)) ^ word
        more = ends - starts > 8
        rows, starts, ends = rows[more], starts[more] + 8, ends[more]
    return hashes


def _last_before(found: NDArray[np.bool_], ends: Indices) -> Indices:
    places = np.concatenate([[-1], np.flatnonzero(found)])
    return places[np.searchsorted(places, ends) - 1]


def distinct_ids(
    path_of_row: Callable[[int], str],
    offsets: NDArray[np.float64],
    stated: Strings | None,
    hashes: NDArray[np.uint64],
) -> Strings | None:
    """`stated`, plus a longer id for each row whose default one another file has too."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return stated
    suspects = np.isin(hashes, repeated)
    if stated is not None:
        suspects &= np.diff(stated.bounds) == 0
    rows_of_id = defaultdict(list)
    for row in np.flatnonzero(suspects).tolist():
        rows_of_id[default_id(path_of_row(row), offsets[row])].append(row)

    longer = {}
    for name, rows in rows_of_id.items():
        files = {row: path_of_row(row) for row in rows}
        if len(distinct := set(files.values())) > 1:
            names = _tell_apart(name, distinct)
            longer.update({row: names[path] for row, path in files.items()})
    if not longer:
        return stated
    ids = stated or Strings.blank(len(hashes))
    return Strings.of(longer.get(row, name) for row, name in enumerate(ids))


def _tell_apart(name: str, paths: set[str]) -> dict[str, str]:
    """Adds the fewest folders that make the ids differ; failing that, the extension."""
    folders = {path: [part for part in path.split("/")[:-1] if part] for path in paths}
    needs_extension = len({tuple(parts) for parts in folders.values()}) < len(paths)
    ids = {}
    for depth in range(max(map(len, folders.values())) + 1):
        for path, parts in folders.items():
            extension = posixpath.splitext(path)[1] if needs_extension else ""
            ids[path] = "/".join([*(parts[-depth:] if depth else []), name + extension])
        if len(set(ids.values())) == len(paths):
            break
    return ids
