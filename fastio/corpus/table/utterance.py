"""One row of a corpus."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from fastio.corpus.table.table import Table
from fastio.corpus.table.tracks import Interval
from fastio.errors import SettingError

if TYPE_CHECKING:
    from fastio.corpus.corpus import Corpus

STORED_PARTS = "fastio_parts"
"""The extra column that has `Utterance.parts` where a row's clips were stored as one."""

_FIELDS = ("id", "path", "offset", "text", "speaker", "language", "channel")


class TimedText(NamedTuple):
    """One of the clips that a row plays, and when, in seconds from the row's start."""

    id: str
    start: float
    end: float
    text: str


class Utterance:
    """A read-only view, so that a filter pays only for the fields that it looks at.

    `utterance["name"]` is its value in an extra column.
    """

    __slots__ = ("_corpus", "_row", "_table")

    def __init__(self, corpus: "Corpus", table: Table, row: int) -> None:
        self._corpus, self._table, self._row = corpus, table, row

    @property
    def id(self) -> str:
        """The manifest's id, else the file's name without its extension."""
        rows = [self._row]
        offsets = self._table.pick("offset", rows)
        return self._table.pick_ids(rows, self._table.paths.pick(rows), offsets)[0]

    @property
    def path(self) -> str:
        """The file that holds the audio: for a member of a shard, the shard."""
        return self._table.path(self._row)

    @property
    def offset(self) -> float | None:
        """Seconds into the file. Only a row that has an offset is cropped to its duration."""
        offset: float = self._number("offset")
        return None if math.isnan(offset) else offset

    @property
    def duration(self) -> float:
        """Seconds. If the manifest gives none, this reads `Corpus.durations`."""
        stated: float = self._number("duration")
        return float(self._corpus.durations[self._row]) if math.isnan(stated) else stated

    @property
    def text(self) -> str:
        return self._table.texts[self._row]

    @property
    def speaker(self) -> str | None:
        return self._table.speakers.name(self._row) if self._table.speakers else None

    @property
    def language(self) -> str | None:
        return self._table.languages.name(self._row) if self._table.languages else None

    @property
    def channel(self) -> int | None:
        """None is the mean of all channels."""
        [channel] = self._table.pick_channels([self._row])
        return None if channel < 0 else channel

    @property
    def parts(self) -> tuple[TimedText, ...]:
        """The clips of a joined row, in order. Any other row is its own one part."""
        parts = self._table.parts
        rows = parts.of_row(self._row) if parts else ()
        texts = parts.clips.texts.pick(rows) if parts else []
        # A mixed cut has one transcript, which no clip alone speaks.
        if parts is None or not rows or (self.text and not any(texts)):
            is_stored = STORED_PARTS in self._table.extras and self.offset is None
            stored = self[STORED_PARTS] if is_stored else None
            whole = [(self.id, 0.0, self.duration, self.text)]
            return tuple(TimedText(*part) for part in stored or whole)
        clips, found, end = parts.clips, [], 0.0
        ids = clips.pick_ids(rows, clips.paths.pick(rows), clips.pick("offset", rows))
        names = ("seconds", "duration", "speed", "silence_before", "silence_after")
        columns = zip(ids, texts, *(clips.pick(name, rows) for name in names), strict=True)
        for name, text, measured, stated, speed, before, after in columns:
            start = end + before
            end = start + (stated if math.isnan(measured) else measured) / speed
            found.append(TimedText(name, start, end, text))
            end += after
        return tuple(found)

    def intervals(self, track: str) -> list[Interval]:
        """The part of a track that the row covers, in seconds from the row's start."""
        if track not in (names := self._table.tracks.names):
            known = ", ".join(map(repr, names)) or "none"
            raise SettingError(f"the corpus has no track {track!r}; it has {known}")
        [found] = self._table.pick_intervals(track, [self._row])
        seconds = self.duration if found else 0.0
        return [
            Interval(max(start, 0.0), min(end, seconds), label)
            for start, end, label in found or ()
            if not start > seconds
        ]

    def __getitem__(self, column: str) -> Any:
        return self._corpus.extra_values(column, [self._row])[0]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Utterance):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self._known().items() if value is not None]
        return f"Utterance({', '.join(shown)})"

    def _known(self) -> dict[str, Any]:
        """The fields that can be had without opening a file."""
        stated = self._number("duration")
        fields = {name: getattr(self, name) for name in _FIELDS}
        return fields | {"duration": None if math.isnan(stated) else stated}

    def _identity(self) -> tuple[Any, ...]:
        return tuple(self._known().values())

    def _number(self, name: str) -> Any:
        return self._table.pick(name, [self._row])[0]
