"""Rows that give no offset, though other rows are segments of the same file."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError
from fastio.storage.remote import shown

_SLACK_SECONDS = 0.1


def with_first_segments(table: Table, name: str) -> Table:
    """Writers leave out an offset of 0. A row that spans all of its file's segments is the file."""
    offsets, durations = table.column("offset"), table.column("duration")
    is_own = np.diff(table.parts.bounds) == 0 if table.parts else np.True_
    is_segment = ~np.isnan(offsets)
    if not is_segment.any() or not (is_open := ~is_segment & is_own).any():
        return table
    paths = Strings.of(table.whole_paths()) if len(table.roots) > 1 else table.paths
    files = paths.codes().astype(np.int64)
    if "start_byte" in table.numbers:
        members = np.unique(table.column("start_byte"), return_inverse=True)[1]
        files = np.unique(files * len(table) + members, return_inverse=True)[1]
    earliest, latest = np.full(len(table), np.inf), np.zeros(len(table))
    np.minimum.at(earliest, files[is_segment], offsets[is_segment])
    np.maximum.at(latest, files[is_segment], (offsets + np.nan_to_num(durations))[is_segment])
    rows = np.flatnonzero(is_open & np.isfinite(earliest[files]))
    # A row with neither time may be a segment only if it has words of its own.
    rows = rows[~np.isnan(durations[rows]) | (np.diff(table.texts.bounds)[rows] > 0)]
    lengths, channels = durations[rows], table.column("channel")[rows]
    is_first = lengths <= earliest[files[rows]] + _SLACK_SECONDS
    is_whole = ~is_first & (lengths >= latest[files[rows]] - _SLACK_SECONDS)
    # Segments may overlap a little, and the two sides of a call altogether.
    is_first |= ~is_whole & (
        (lengths < 1.25 * earliest[files[rows]]) | (channels >= 0) & (lengths > 0)
    )
    sides = np.c_[files[rows], channels][is_first]
    _, groups, counts = np.unique(sides, axis=0, return_inverse=True, return_counts=True)
    is_first[is_first] = counts[groups.ravel()] == 1
    is_timeless = np.isnan(lengths)
    is_whole[is_timeless] = _say_it_all(table, rows[is_timeless], files, is_segment)
    if (unclear := rows[~is_first & ~is_whole]).size:
        raise CorpusError(
            f"{name}: row {unclear[0]} has no offset, but other rows are segments of its file "
            f"{shown(table.path(int(unclear[0])))}; give it an offset and a duration, or an offset "
            "of 0 alone if it is the whole file"
        )
    if not is_first.any():
        return table
    offsets = offsets.copy()
    offsets[rows[is_first]] = 0
    return replace(table, numbers={**table.numbers, "offset": offsets})


def _say_it_all(
    table: Table, rows: NDArray[np.intp], files: NDArray[np.int64], is_segment: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Whether each row's text holds that of every segment of its file."""

    def letters(row: int) -> str:
        return re.sub(r"\W", "", table.texts[row].casefold())

    said: dict[int, set[str]] = defaultdict(set)
    for row in np.flatnonzero(is_segment & np.isin(files, files[rows])).tolist():
        said[files[row]].add(letters(row))
    wholes = ((letters(row), said[files[row]]) for row in rows.tolist())
    return np.array([any(parts) and all(p in text for p in parts) for text, parts in wholes], bool)
