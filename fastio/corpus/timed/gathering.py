"""Looks up the intervals of many spans at once, without a Python object for any."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.tracks import SLACK_SECONDS, Seconds, Track, Tracks
from fastio.corpus.timed.labels import adjoins

Mask = NDArray[np.bool_]

TICKS_PER_SECOND = 1_000_000
_STRETCH_SHIFT = 42
TOUCHING_TICKS = 1000
"""Labels that overlap by no more were only rounded."""
_FIRST_UNSPACED_BYTE = 0xE2
"""In UTF-8, no text that `adjoins` another starts with a lower one."""


@dataclass(frozen=True)
class Found:
    """Intervals, in the order of their spans and then of their starts."""

    spans: Indices
    """The span that each was found for."""
    starts: Seconds
    ends: Seconds
    labels: Strings
    is_attached: Mask

    def __len__(self) -> int:
        return len(self.spans)

    def take(self, rows: Indices) -> "Found":
        spans, starts, ends = self.spans[rows], self.starts[rows], self.ends[rows]
        return Found(spans, starts, ends, gathered(self.labels, rows), self.is_attached[rows])

    def __add__(self, other: "Found") -> "Found":
        return Found(
            np.append(self.spans, other.spans),
            np.append(self.starts, other.starts),
            np.append(self.ends, other.ends),
            self.labels + other.labels,
            np.append(self.is_attached, other.is_attached),
        )


def ticks(groups: Indices, seconds: Seconds) -> Indices:
    """Times on one line, on which the groups follow one another far apart."""
    on_line: Indices = (groups << _STRETCH_SHIFT) + np.rint(seconds * TICKS_PER_SECOND).astype(
        np.int64
    )
    return on_line


def runs_of(found: Found) -> tuple[Indices, Indices]:
    """The first of each run of intervals that overlap, and the ticks of the latest end so far."""
    reach = np.maximum.accumulate(ticks(found.spans, found.ends))
    is_clear = ticks(found.spans, found.starts)[1:] >= reach[:-1] - TOUCHING_TICKS
    return np.flatnonzero(np.append(True, is_clear)), reach


def has_track(tracks: Tracks, name: str, recordings: Indices) -> Mask:
    """Whether each recording has any interval in it."""
    has = np.zeros(len(recordings), bool)
    for track, spans, places in _by_track(tracks, name, recordings):
        has[spans] = track.bounds.take(places + 1) > track.bounds.take(places)
    return has


def overlapping(
    tracks: Tracks, name: str, recordings: Indices, starts: Seconds, ends: Seconds
) -> Found:
    """As `Tracks.between` for each span."""
    return _gather(tracks, name, recordings, starts, ends, by_middle=False)


def inside(tracks: Tracks, name: str, recordings: Indices, starts: Seconds, ends: Seconds) -> Found:
    """Those whose middle is in a span. Spans that touch share none."""
    return _gather(tracks, name, recordings, starts, ends, by_middle=True)


def _gather(
    tracks: Tracks, name: str, recordings: Indices, starts: Seconds, ends: Seconds, by_middle: bool
) -> Found:
    pieces = []
    for track, spans, places in _by_track(tracks, name, recordings):
        low, high = track.bounds.take(places), track.bounds.take(places + 1)
        opens, closes = starts[spans] - SLACK_SECONDS, ends[spans] - SLACK_SECONDS
        first = _search(track.starts, low, high, opens - track.longest.take(places))
        owners, rows = ranges(first, _search(track.starts, first, high, closes))
        a, b = track.starts.take(rows), track.ends.take(rows)
        if by_middle:
            is_kept = ((a + b) / 2 >= opens[owners]) & ((a + b) / 2 < closes[owners])
        else:
            is_kept = (b > opens[owners] + 2 * SLACK_SECONDS) | (a >= opens[owners])
        codes = track.codes.take(rows[is_kept]).astype(np.int64)
        labels, is_attached = gathered(track.labels, codes), track.is_attached.take(codes) > 0
        pieces.append(Found(spans[owners[is_kept]], a[is_kept], b[is_kept], labels, is_attached))
    if not pieces:
        return Found(
            np.zeros(0, np.int64), np.zeros(0), np.zeros(0), Strings.blank(0), np.zeros(0, bool)
        )
    found: Found = reduce(add, pieces)
    return found if len(pieces) == 1 else found.take(np.argsort(found.spans, kind="stable"))


def _by_track(
    tracks: Tracks, name: str, recordings: Indices
) -> Iterator[tuple[Track, Indices, Indices]]:
    """Each `Track`, which of `recordings` it has, and their places in it."""
    for each, spans, own in tracks.by_set(recordings):
        if (track := each.tracks.get(name)) is not None and len(track.recordings):
            listed = np.asarray(track.recordings)
            places = np.minimum(np.searchsorted(listed, own), len(listed) - 1)
            if (has := listed[places] == own).any():
                yield track, spans[has], places[has]


def _search(values: Any, low: Indices, high: Indices, wanted: Seconds) -> Indices:
    """`bisect_left` in each stretch. It reads few of the values, which may be in a file."""
    low, high = low.copy(), high.copy()
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        is_below = values.take(middle) < wanted[open_]
        low[open_[is_below]] = middle[is_below] + 1
        high[open_[~is_below]] = middle[~is_below]
    return low


def ranges(firsts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """For each number of each range, which range it is in, and the number."""
    counts = stops - firsts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def gathered(strings: Strings, rows: Indices) -> Strings:
    """`take`, as ordinary strings also where those of an index are many."""
    copy = getattr(strings, "copy", None)
    return copy(rows) if copy else strings.parts(strings.bounds[rows], strings.bounds[rows + 1])


def with_seams(found: Found) -> Found:
    """Cues or rows, with those attached that follow the one before without a space."""
    labels, is_attached = found.labels, found.is_attached.copy()
    said = np.flatnonzero(np.diff(labels.bounds) > 0)
    may_adjoin = np.frombuffer(labels.data, "u1")[labels.bounds[said[1:]]] >= _FIRST_UNSPACED_BYTE
    may_adjoin &= np.diff(found.spans[said]) == 0
    earlier, later = said[:-1][may_adjoin].tolist(), said[1:][may_adjoin].tolist()
    is_attached[later] = list(map(adjoins, labels.pick(earlier), labels.pick(later)))
    return replace(found, is_attached=is_attached)


def joined_labels(labels: Strings, is_attached: Mask, bounds: Indices) -> Strings:
    """For each stretch `bounds[i]:bounds[i + 1]`, its labels with spaces between them."""
    is_said = np.diff(labels.bounds) > 0
    said_before: Indices = np.cumsum(is_said) - is_said
    is_first: Mask = said_before == np.repeat(
        np.append(said_before, 0)[bounds[:-1]], np.diff(bounds)
    )
    is_spaced = is_said & ~is_first & ~is_attached
    data = np.insert(np.frombuffer(labels.data, np.uint8), labels.bounds[:-1][is_spaced], ord(" "))
    return Strings(data.tobytes(), (labels.bounds + np.append(0, np.cumsum(is_spaced)))[bounds])
