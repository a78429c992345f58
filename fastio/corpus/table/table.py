"""How a corpus is stored: flat columns, with no Python object per row."""

import hashlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._core import file_stem
from fastio.audio.part import Part
from fastio.audio.source import AudioSource
from fastio.corpus.table.extras import Extra
from fastio.corpus.table.ids import default_id
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.provenance import Provenance
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.tracks import Interval, Tracks
from fastio.errors import SettingError
from fastio.storage.fetched import Deferred, Fetcher
from fastio.storage.remote import shown
from fastio.storage.sources import fetch_one

Numberings = Mapping[str, Mapping[str, int] | None]
"""The caller's `speaker_map` and `language_map`, under "speaker" and "language"."""

ABSENT: dict[str, np.generic] = {
    "root": np.int32(0),
    "offset": np.float64("nan"),
    "duration": np.float64("nan"),
    "seconds": np.float64("nan"),  # Measured, where the manifest states no duration.
    "channel": np.int32(-1),
    "start_byte": np.int64(0),
    "size_bytes": np.int64(-1),
    "first_channel": np.uint8(0),  # 1 where the format means channel 0 by no channel.
    "lacks_text": np.uint8(0),  # 1 where the transcript is absent, as opposed to empty.
    "id_folders": np.uint8(0),
    "id_suffixes": np.uint8(0),  # A bit for each of `ID_SUFFIXES` that the row's id ends in.
    "recording": np.int32(-1),  # Its number in the table's `tracks`.
    "is_cut": np.uint8(0),  # 1 for a cue or window. A split keeps a recording's together.
    "in_samples": np.int32(0),  # Only until the table is built.
    "silence_before": np.float64(0),
    "silence_after": np.float64(0),
    "speed": np.float64(1),
    "gain": np.float64(1),
}
_ABSENT_ITEMS = {name: value.item() for name, value in ABSENT.items()}
"""The numeric columns, each with the value of a row that has none."""
PLAYBACK = ("silence_before", "silence_after", "speed", "gain")
"""The columns that only the clips of `Parts` have, in the order of `Part`'s fields."""

ID_SUFFIXES = {"start_byte": "#{}", "channel": "#ch{}", "duration": "+{:.3f}"}
"""What sets apart rows of one file that start together, such as the two sides of a call."""

_STEP_ROWS = 8192
_FINGERPRINT_STEP_ROWS = 1 << 16
_FOLDERS_SHOWN = 3


class Root(NamedTuple):
    """What many rows' paths have in common."""

    prefix: str
    """Put in front of the stored path."""
    folder: str
    """Where the manifest is."""
    fetcher: Fetcher | None = None


class Rows(NamedTuple):
    """What loading a batch needs, as plain lists."""

    ids: list[str]
    parts: list[tuple[Part, ...]]
    """What each row plays. Nothing is fetched."""
    texts: list[str]
    speaker_numbers: list[int] | None
    """-1 for a row without a speaker; None if no row has one."""
    language_numbers: list[int] | None


@dataclass(frozen=True)
class Parts:
    """The clips of rows that play several end to end, or one with silence, speed or gain.

    Such a row's own path is its first clip's, it has no offset, and its duration is the total.
    """

    clips: "Table"
    bounds: Indices
    """Row `i` plays `clips[bounds[i]:bounds[i + 1]]`; with none, it plays its own file."""

    def of_row(self, row: int) -> range:
        bounds = self.bounds.data
        return range(bounds[row], bounds[row + 1])

    def take(self, rows: Indices) -> "Parts":
        counts = np.diff(self.bounds)[rows]
        bounds = np.append(0, np.cumsum(counts))
        clips = np.repeat(self.bounds[rows] - bounds[:-1], counts) + np.arange(bounds[-1])
        return Parts(self.clips.take(clips), bounds)

    def __add__(self, other: "Parts") -> "Parts":
        bounds = np.append(self.bounds, other.bounds[1:] + len(self.clips))
        return Parts(self.clips + other.clips, bounds)


@dataclass(frozen=True)
class Table:
    paths: Strings
    texts: Strings
    ids: Strings | None
    """Empty, or None, where the id is `default_id` of the row."""
    numbers: Mapping[str, NDArray[Any]]
    """Those of the `ABSENT` columns in which some row has a value."""
    roots: tuple[Root, ...]
    speakers: Labels | None
    languages: Labels | None
    extras: Mapping[str, Extra]
    parts: Parts | None = None
    sample_rate: int | None = None
    """The rate at which the source asks for its audio, as a `datasets` cast does."""
    provenance: Provenance = field(default_factory=Provenance)
    tracks: Tracks = field(default_factory=Tracks)
    """The clips of `parts` have the same."""
    clip_lists: Parts | None = None
    """If rows list their clips, to be loaded apart. A row may then have none, and its own file is
    only for messages and placement."""

    def __len__(self) -> int:
        return len(self.paths)

    def column(self, name: str) -> NDArray[Any]:
        """A whole numeric column; not to be written to."""
        if name in self.numbers:
            return np.asarray(self.numbers[name])
        return np.broadcast_to(ABSENT[name], len(self))

    def values(self, name: str, rows: Indices) -> NDArray[Any]:
        """`column(name)[rows]`, which reads only those rows of an index."""
        if name in self.numbers:
            return self.numbers[name].take(rows)
        return np.broadcast_to(ABSENT[name], len(rows))

    def pick(self, name: str, rows: Sequence[int]) -> list[Any]:
        if name not in self.numbers:
            return [_ABSENT_ITEMS[name]] * len(rows)
        values = self.numbers[name].data  # NumPy's own indexing may release the GIL.
        return [values[row] for row in rows]

    def path(self, row: int) -> str:
        prefix: str = self.roots[self.pick("root", [row])[0]].prefix
        return prefix + self.paths[row]

    def audio_folders(self) -> list[str]:
        """The first few folders that paths start from, for showing. The table must have rows."""
        folders = (root.prefix or os.path.dirname(self.path(0)) for root in self.roots)
        distinct = list(dict.fromkeys(shown(folder).rstrip("/") or "/" for folder in folders))
        return distinct[:_FOLDERS_SHOWN]

    def whole_paths(self) -> Iterator[str]:
        roots = zip(self.column("root").tolist(), self.paths, strict=True)
        return (self.roots[root].prefix + path for root, path in roots)

    def source(self, row: int) -> AudioSource:
        """The row's own file, fetched if need be. Raises an AudioError if that fails."""
        source = next(self._own_parts([row], [self.paths[row]])).source
        return fetch_one(source) if isinstance(source, Deferred) else source

    def pick_channels(self, rows: Sequence[int]) -> list[int]:
        channels = self.pick("channel", rows)
        if "first_channel" not in self.numbers:
            return channels
        pairs = zip(channels, self.pick("first_channel", rows), strict=True)
        return [0 if channel < 0 and is_first else channel for channel, is_first in pairs]

    def with_channel(self, channel: int) -> "Table":
        """With this channel in every row that names none."""
        stated = self.column("channel")
        numbers = {**self.numbers, "channel": np.where(stated < 0, np.int32(channel), stated)}
        parts = self.parts and replace(self.parts, clips=self.parts.clips.with_channel(channel))
        lists = self.clip_lists
        lists = lists and replace(lists, clips=lists.clips.with_channel(channel))
        return replace(self, numbers=numbers, parts=parts, clip_lists=lists)

    def pick_ids(self, rows: Sequence[int], paths: list[str], offsets: list[float]) -> list[str]:
        ids = self._ids_without_suffixes(rows, paths, offsets)
        if "id_suffixes" in self.numbers:
            masks = self.pick("id_suffixes", rows)
            for bit, (name, form) in enumerate(ID_SUFFIXES.items()):
                for place, value in enumerate(self.pick(name, rows)):
                    if masks[place] >> bit & 1 and value >= 0:
                        ids[place] += form.format(value)
        return ids

    def _ids_without_suffixes(
        self, rows: Sequence[int], paths: list[str], offsets: list[float]
    ) -> list[str]:
        if self.ids is None and "id_folders" not in self.numbers and "offset" not in self.numbers:
            return list(map(file_stem, paths))
        folders = self.pick("id_folders", rows)
        if self.ids is None:
            return list(map(default_id, paths, offsets, folders))
        parts = zip(self.ids.pick(rows), paths, offsets, folders, strict=True)
        return [name or default_id(path, offset, count) for name, path, offset, count in parts]

    def pick_parts(
        self, rows: Sequence[int], paths: list[str] | None = None
    ) -> list[tuple[Part, ...]]:
        """What each row plays. `paths` are the rows' own, if the caller has them already."""
        if lists := self.clip_lists:
            return [sum(lists.clips.pick_parts(lists.of_row(row)), ()) for row in rows]
        own = self._own_parts(rows, paths or self.paths.pick(rows))
        if self.parts is None:
            return list(zip(own))
        spans = list(map(self.parts.of_row, rows))
        numbers, table = [clip for span in spans for clip in span], self.parts.clips
        clips = table._own_parts(numbers, table.paths.pick(numbers))
        return [
            tuple(islice(clips, len(span))) or (part,)
            for span, part in zip(spans, own, strict=True)
        ]

    def _own_parts(self, rows: Sequence[int], paths: list[str]) -> Iterator[Part]:
        # The constructors of named tuples are Python functions, and take twice as long.
        new = tuple.__new__
        roots = map(self.roots.__getitem__, self.pick("root", rows))
        starts, sizes = self.pick("start_byte", rows), self.pick("size_bytes", rows)
        sources = [
            new(AudioSource, (prefix + path, start, size, None))
            if fetcher is None
            else new(Deferred, (prefix + path, start, size, None, fetcher))
            for (prefix, _, fetcher), path, start, size in zip(
                roots, paths, starts, sizes, strict=True
            )
        ]
        # Every comparison with NaN, an absent value, is false.
        offsets = self.pick("offset", rows)
        spans = list(zip(offsets, self.pick("duration", rows), strict=True))
        fields = zip(
            sources,
            [offset if offset >= 0 else 0.0 for offset in offsets],
            [length if start >= 0 and length >= 0 else -1.0 for start, length in spans],
            self.pick_channels(rows),
            [length if length >= 0 and not start >= 0 else -1.0 for start, length in spans],
            *(self.pick(name, rows) for name in PLAYBACK),
            strict=True,
        )
        return map(partial(new, Part), fields)

    def rows(self, rows: Sequence[int]) -> Rows:
        paths = self.paths.pick(rows)
        return Rows(
            self.pick_ids(rows, paths, self.pick("offset", rows)),
            self.pick_parts(rows, paths),
            self.texts.pick(rows),
            self.speakers.pick_numbers(rows) if self.speakers else None,
            self.languages.pick_numbers(rows) if self.languages else None,
        )

    def pick_intervals(self, track: str, rows: Sequence[int]) -> list[list[Interval] | None]:
        """What overlaps each row, in seconds from its start; None where there is no such track.

        Intervals may reach outside the row, but not outside their own clip of several.
        """
        found = []
        columns = (self.pick(name, rows) for name in ("recording", "offset", "duration"))
        for row, recording, offset, duration in zip(rows, *columns, strict=True):
            if self.parts and (clips := self.parts.of_row(row)):
                found.append(self.parts.clips._played_intervals(track, clips))
                continue
            start = offset if offset >= 0 else 0.0
            end = start + duration if offset >= 0 and duration >= 0 else math.inf
            intervals = self.tracks.between(track, recording, start, end)
            if intervals and start:
                intervals = [Interval(a - start, b - start, label) for a, b, label in intervals]
            found.append(intervals)
        return found

    def _played_intervals(self, track: str, clips: range) -> list[Interval] | None:
        """Of these rows, played end to end."""
        played, start = [], 0.0
        names = ("seconds", "duration", "speed", "silence_before", "silence_after")
        columns = (self.pick(name, clips) for name in names)
        for intervals, measured, stated, speed, before, after in zip(
            self.pick_intervals(track, clips), *columns, strict=True
        ):
            if intervals is None:
                return None
            start += before
            seconds = stated if math.isnan(measured) else measured
            played += [
                Interval(start + max(a, 0) / speed, start + min(b, seconds) / speed, label)
                for a, b, label in intervals
                if not a > seconds
            ]
            start += seconds / speed + after
        return played

    def with_tracks(self, tracks: Tracks, recordings: ArrayLike | None = None) -> "Table":
        """`recordings` has each row's number in `tracks`, or -1. By default they stay."""
        numbers = dict(self.numbers)
        if recordings is not None:
            numbers["recording"] = np.asarray(recordings, np.int32)
        parts = self.parts and replace(self.parts, clips=self.parts.clips.with_tracks(tracks))
        return replace(self, numbers=numbers, parts=parts, tracks=tracks)

    def take(self, rows: Indices) -> "Table":
        return replace(
            self,
            paths=self.paths.take(rows),
            texts=self.texts.take(rows),
            ids=None if self.ids is None else self.ids.take(rows),
            numbers={name: values[rows] for name, values in self.numbers.items()},
            speakers=self.speakers and self.speakers.take(rows),
            languages=self.languages and self.languages.take(rows),
            extras={name: extra.take(rows) for name, extra in self.extras.items()},
            parts=self.parts and self.parts.take(rows),
            clip_lists=self.clip_lists and self.clip_lists.take(rows),
        )

    def without_numbers(self, *names: str) -> "Table":
        kept = {name: values for name, values in self.numbers.items() if name not in names}
        return replace(self, numbers=kept)

    def ids_in_steps(self) -> Iterator[list[str]]:
        for start in range(0, len(self), _STEP_ROWS):
            rows = range(start, min(start + _STEP_ROWS, len(self)))
            yield self.pick_ids(rows, self.paths.pick(rows), self.pick("offset", rows))

    def fingerprint(self) -> str:
        """Saved states hold it, so it must not change."""
        digest = hashlib.sha256()
        for ids in self.without_numbers("id_suffixes").ids_in_steps():
            digest.update("\0".join([*ids, ""]).encode("utf-8", "surrogateescape"))

        def steps() -> Iterator[Indices]:  # An index's columns are never copied whole.
            starts = range(0, len(self), _FINGERPRINT_STEP_ROWS)
            return (np.arange(start, min(start + starts.step, len(self))) for start in starts)

        for name in ("offset", "duration", "channel"):
            for rows in steps():
                numbers = self.values(name, rows)
                if name == "duration":  # It counts only as the length of a span.
                    numbers = np.where(np.isnan(self.values("offset", rows)), np.nan, numbers)
                digest.update(np.nan_to_num(numbers, nan=-1).astype("<f8").data)
        digest.update((ends := np.zeros(1, "<f8")).data)
        for rows in steps():
            ends = (ends[-1] + self.texts.take(rows).bounds[1:]).astype("<f8")
            digest.update(ends.data)
        for rows in steps():
            digest.update(self.texts.take(rows).data)
        if self.parts is not None:
            clips = self.parts.clips
            digest.update(clips.fingerprint().encode())
            for numbers in (self.parts.bounds, *map(clips.column, PLAYBACK)):
                digest.update(np.asarray(numbers, "<f8").tobytes())
        if lists := self.clip_lists:
            digest.update(lists.clips.fingerprint().encode())
            digest.update(np.asarray(lists.bounds, "<i8").tobytes())
        return digest.hexdigest()

    def renumbered(self, numberings: Numberings, source: str) -> "Table":
        """With the caller's speaker and language maps, where there are any."""
        labels = {"speaker": self.speakers, "language": self.languages}
        for kind, chosen in numberings.items():
            if chosen is None:
                continue
            if (column := labels[kind]) is None:
                raise SettingError(f"{kind}_map was given, but {source} names no {kind}s")
            labels[kind] = Labels.numbered(kind, column.names, column.positions, chosen)
        return replace(self, speakers=labels["speaker"], languages=labels["language"])

    def __add__(self, other: "Table") -> "Table":
        counts = len(self), len(other)
        numbers = {
            name: np.concatenate([self.column(name), other.column(name)])
            for name in {"root", *self.numbers, *other.numbers}
        }
        numbers["root"][len(self) :] += len(self.roots)
        tracks, renumbered = self.tracks.merged(other.tracks)
        if "recording" in other.numbers:
            numbers["recording"][len(self) :] = renumbered[other.column("recording")]
        return Table(
            paths=self.paths + other.paths,
            texts=self.texts + other.texts,
            ids=(self.ids or Strings.blank(len(self))) + (other.ids or Strings.blank(len(other))),
            numbers=numbers,
            roots=self.roots + other.roots,
            speakers=Labels.join("speaker", (self.speakers, other.speakers), counts),
            languages=Labels.join("language", (self.languages, other.languages), counts),
            extras={
                name: self._extra(name) + other._extra(name)
                for name in {**self.extras, **other.extras}
            },
            parts=self._parts() + other._parts() if self.parts or other.parts else None,
            sample_rate=self.sample_rate if self.sample_rate == other.sample_rate else None,
            provenance=self.provenance + other.provenance,
            tracks=tracks,
            clip_lists=self._lists() + other._lists()
            if self.clip_lists or other.clip_lists
            else None,
        )

    def _lists(self) -> Parts:
        """An ordinary row lists one clip."""
        bare = replace(
            self, texts=Strings.blank(len(self)), speakers=None, languages=None, extras={}
        )
        return self.clip_lists or Parts(bare, np.arange(len(self) + 1))

    def _parts(self) -> Parts:
        no_rows = np.zeros(0, np.int64)
        return self.parts or Parts(self.take(no_rows), np.zeros(len(self) + 1, np.int64))

    def _extra(self, name: str) -> Extra:
        return self.extras.get(name) or Extra.blank(len(self))
