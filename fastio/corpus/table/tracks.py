"""Timed text: each recording's lists of (start, end, label), as flat columns.

A row names its recording by a number, so choosing or joining rows copies no interval.
"""

from __future__ import annotations

import hashlib
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.strings import Indices, Strings

Seconds = NDArray[np.float64]
Timed = Mapping[str, Sequence[tuple[float, float, str]]]
"""One recording's intervals, by track."""

CUES, WORDS, PHONES, SPEAKERS = "cues", "words", "phones", "speakers"
SLACK_SECONDS = 1e-6
"""Far below a sample, and far above the error of adding a duration to an offset."""
ATTACHED = "\x1f"
"""A reader puts it before a word that follows the last one without a space, as in Chinese."""
LOCAL = "\x1e"
"""A reader puts it before a speaker's name that holds only within the recording."""


class Interval(NamedTuple):
    """A label, and when it starts and ends, in seconds."""

    start: float
    end: float
    label: str


@dataclass(frozen=True)
class Track:
    """The track of one name, for all the recordings that have it. Any array may be mapped."""

    recordings: Indices
    """In rising order."""
    bounds: Indices
    """`recordings[i]` has the intervals `bounds[i]:bounds[i + 1]`, sorted by their starts."""
    longest: Seconds
    """Of each recording's intervals. None that starts earlier than this can reach a row."""
    starts: Seconds
    ends: Seconds
    codes: NDArray[np.int32]
    """Each interval's place in `labels`."""
    labels: Strings
    is_attached: NDArray[np.uint8]
    """For each of `labels`, whether it follows the word before it without a space."""

    def near(self, recording: int, start: float, end: float) -> slice | None:
        """The intervals that may overlap these seconds; None if the recording lacks the track."""
        # NumPy's own indexing may release the GIL.
        recordings: Any = self.recordings.data
        place = bisect_left(recordings, recording)
        if place == len(recordings) or recordings[place] != recording:
            return None
        starts: Any = self.starts.data
        bounds = self.bounds.data
        earliest = start - self.longest.data[place] - SLACK_SECONDS
        first = bisect_left(starts, earliest, bounds[place], bounds[place + 1])
        return slice(first, bisect_left(starts, end - SLACK_SECONDS, first, bounds[place + 1]))

    def between(self, recording: int, start: float, end: float) -> list[Interval] | None:
        if (near := self.near(recording, start, end)) is None:
            return None
        starts, ends, codes = self.starts.data, self.ends.data, self.codes.data
        found = [
            each
            for each in range(near.start, near.stop)
            if ends[each] > start + SLACK_SECONDS or starts[each] >= start - SLACK_SECONDS
        ]
        labels = self.labels.pick([codes[each] for each in found])
        return [Interval(starts[n], ends[n], text) for n, text in zip(found, labels, strict=True)]


@dataclass(frozen=True, eq=False)
class TrackSet:
    """The recordings of one source."""

    names: Strings
    seconds: Seconds
    """Of each long recording that was read whole, and not as a manifest's segments; else NaN."""
    tracks: Mapping[str, Track]
    digest: str
    """Of the tracks."""


@dataclass(frozen=True)
class Tracks:
    """All that a table's rows may point to. Recordings are numbered through the sets in turn."""

    sets: tuple[TrackSet, ...] = ()

    @classmethod
    def of(cls, recordings: Iterable[Timed]) -> Tracks:
        """Recordings that are named by their numbers."""
        growing = GrowingTracks()
        return growing.finish([str(growing.add(timed)) for timed in recordings])

    def __bool__(self) -> bool:
        return bool(self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple({name: None for each in self.sets for name in each.tracks})

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each set's first recording, and then the count of all."""
        return [0, *accumulate(len(each.names) for each in self.sets)]

    @property
    def interval_count(self) -> int:
        return sum(len(track.starts) for each in self.sets for track in each.tracks.values())

    def between(
        self, track: str, recording: int, start: float, end: float
    ) -> list[Interval] | None:
        """What overlaps these seconds of a recording; None if that has no such track."""
        if recording < 0:
            return None
        place = bisect_right(self.firsts, recording) - 1
        found = self.sets[place].tracks.get(track)
        return None if found is None else found.between(recording - self.firsts[place], start, end)

    def labels(self, track: str) -> list[str]:
        """The distinct ones of all recordings, sorted."""
        found = (each.tracks[track] for each in self.sets if track in each.tracks)
        return sorted({label for each in found for label in each.labels})

    def digest(self) -> str:
        return hashlib.sha256(" ".join(each.digest for each in self.sets).encode()).hexdigest()

    def by_set(self, recordings: Indices) -> Iterator[tuple[TrackSet, Indices, Indices]]:
        """Each set, the places in `recordings` of those that it has, and its numbers for them."""
        for each, first in zip(self.sets, self.firsts, strict=False):
            places = np.flatnonzero((recordings >= first) & (recordings < first + len(each.names)))
            if len(places):
                yield each, places, recordings[places].astype(np.int64) - first

    def recording_names(self, recordings: Indices) -> list[str]:
        names = np.full(len(recordings), "", object)
        for each, places, own in self.by_set(recordings):
            names[places] = each.names.pick(own.tolist())
        return list(names)

    def recording_seconds(self, recordings: Indices) -> Seconds:
        seconds = np.full(len(recordings), np.nan)
        for each, places, own in self.by_set(recordings):
            seconds[places] = each.seconds.take(own)
        return seconds

    def merged(self, other: Tracks) -> tuple[Tracks, NDArray[np.int32]]:
        """Both, and the new number of each of `other`'s recordings. The last entry is for -1."""
        both = Tracks(tuple(dict.fromkeys(self.sets + other.sets)))
        firsts = dict(zip(both.sets, both.firsts, strict=False))
        numbers = [firsts[each] + np.arange(len(each.names)) for each in other.sets]
        return both, np.concatenate([*numbers, [-1]]).astype(np.int32)


class _GrowingTrack:
    def __init__(self) -> None:
        self._recordings, self._counts = array("q"), array("q")
        self._starts, self._ends, self._codes = array("d"), array("d"), array("i")
        self._places: dict[str, int] = defaultdict(lambda: len(self._places))

    def expect(self, labels: Iterable[str]) -> None:
        for label in labels:
            self._places.setdefault(label, len(self._places))

    def extend(self, recording: int, intervals: Sequence[tuple[float, float, str]]) -> None:
        self._recordings.append(recording)
        self._counts.append(len(intervals))
        if intervals:
            starts, ends, labels = zip(*sorted(intervals, key=itemgetter(0)), strict=True)
            if LOCAL in "".join(labels):
                # Another corpus may have a recording of this name, but not with these turns.
                tag = hashlib.sha256(array("d", starts + ends)).hexdigest()[:6]
                own = f"{LOCAL}{recording}~{tag}/"
                labels = tuple(own + x[1:] if x[:1] == LOCAL else x for x in labels)
            self._starts.extend(starts)
            self._ends.extend(ends)
            self._codes.extend(map(self._places.__getitem__, labels))

    def finish(self, names: Sequence[str]) -> Track:
        recordings, counts = np.asarray(self._recordings), np.asarray(self._counts)
        starts, ends, codes = map(np.asarray, (self._starts, self._ends, self._codes))
        if (np.diff(recordings) <= 0).any():  # Some came in pieces, which may repeat one another.
            owners = np.repeat(recordings, counts)
            order = np.lexsort((ends, starts, owners))
            columns = [column[order] for column in (owners, starts, ends, codes)]
            is_new = np.ones(len(order), bool)
            is_new[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
            owners, starts, ends, codes = (column[is_new] for column in columns)
            recordings = np.unique(recordings)
            counts = np.bincount(np.searchsorted(recordings, owners), minlength=len(recordings))
        bounds = np.append(0, np.cumsum(counts))
        longest = np.zeros(len(counts))
        longest[counts > 0] = np.maximum.reduceat(ends - starts, bounds[:-1][counts > 0])
        labels = Strings.of(_as_stored(label, names) for label in self._places)
        is_attached = np.array([label[:1] == ATTACHED for label in self._places], np.uint8)
        return Track(recordings, bounds, longest, starts, ends, codes, labels, is_attached)


def _as_stored(label: str, names: Sequence[str]) -> str:
    if label[:1] != LOCAL:
        return label.removeprefix(ATTACHED)
    recording, _, speaker = label[1:].partition("~")
    return f"{names[int(recording)]}~{speaker}"


class GrowingTracks:
    """Takes recordings as they are read, and keeps no Python object for an interval."""

    def __init__(self) -> None:
        self.count = 0
        self._tracks: dict[str, _GrowingTrack] = defaultdict(_GrowingTrack)

    def expect(self, track: str, labels: Iterable[str]) -> None:
        """Lists labels that no interval may have, so that a part numbers them as the whole does."""
        self._tracks[track].expect(labels)

    def add(self, timed: Timed, recording: int | None = None) -> int:
        """Gives the number of the new recording, or adds to an earlier one."""
        if recording is None:
            recording, self.count = self.count, self.count + 1
        for name, intervals in timed.items():
            self._tracks[name].extend(recording, intervals)
        return recording

    def finish(self, names: Sequence[str], seconds: Seconds | None = None) -> Tracks:
        tracks = {name: track.finish(names) for name, track in self._tracks.items()}
        digest = hashlib.sha256()
        for name, track in tracks.items():
            digest.update(f"{name!r} {len(track.starts)} {len(track.recordings)}".encode())
            numbers = track.recordings, track.bounds, track.starts, track.ends, track.codes
            for column in (*numbers, track.labels.bounds):
                digest.update(column.data)
            digest.update(track.labels.data)
        seconds = np.full(self.count, np.nan) if seconds is None else seconds
        return Tracks((TrackSet(Strings.of(names), seconds, tracks, digest.hexdigest()),))
