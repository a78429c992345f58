"""How a corpus is stored: flat columns, with no Python object per row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastio.audio.source import AudioSource
from fastio.corpus.extras import Extra
from fastio.corpus.ids import default_id
from fastio.corpus.labels import Labels
from fastio.corpus.strings import Indices, Strings
from fastio.errors import SettingError

Numberings = Mapping[str, Mapping[str, int] | None]
"""The caller's `speaker_map` and `language_map`, under "speaker" and "language"."""

ABSENT: dict[str, np.generic] = {
    "root": np.int32(0),
    "offset": np.float64("nan"),
    "duration": np.float64("nan"),
    "channel": np.int32(-1),
    "start_byte": np.int64(0),
    "size_bytes": np.int64(-1),
    "id_folders": np.uint8(0),
    "in_samples": np.int32(0),  # Only until the table is built.
}
"""The numeric columns, each with the value of a row that has none."""


class Fetcher(Protocol):
    """Gives the audio of rows that are not in a file of their own."""

    def fetch(self, path: str, position: int) -> AudioSource:
        """`position` is the row's `start_byte`, which a fetcher may use as it likes."""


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
    sources: list[AudioSource]
    offsets: list[float]
    """Seconds; 0.0 for a row without one."""
    crop_seconds: list[float]
    """-1.0 reads to the end."""
    channels: list[int]
    """-1 is the mean of all."""
    texts: list[str]
    speaker_numbers: list[int] | None
    """-1 for a row without a speaker; None if no row has one."""
    language_numbers: list[int] | None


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

    def __len__(self) -> int:
        return len(self.paths)

    def column(self, name: str) -> NDArray[Any]:
        """A whole numeric column; not to be written to."""
        if name in self.numbers:
            return self.numbers[name]
        return np.broadcast_to(ABSENT[name], len(self))

    def pick(self, name: str, rows: Sequence[int]) -> list[Any]:
        if name not in self.numbers:
            return [ABSENT[name].item()] * len(rows)
        values = self.numbers[name].data  # NumPy's own indexing may release the GIL.
        return [values[row] for row in rows]

    def path(self, row: int) -> str:
        prefix: str = self.roots[self.pick("root", [row])[0]].prefix
        return prefix + self.paths[row]

    def whole_paths(self) -> Iterator[str]:
        roots = zip(self.column("root").tolist(), self.paths, strict=True)
        return (self.roots[root].prefix + path for root, path in roots)

    def source(self, row: int) -> AudioSource:
        return self.pick_sources([row], [self.paths[row]])[0]

    def pick_ids(self, rows: Sequence[int], paths: list[str], offsets: list[float]) -> list[str]:
        folders = self.pick("id_folders", rows)
        if self.ids is None:
            return list(map(default_id, paths, offsets, folders))
        parts = zip(self.ids.pick(rows), paths, offsets, folders, strict=True)
        return [name or default_id(path, offset, count) for name, path, offset, count in parts]

    def pick_sources(self, rows: Sequence[int], paths: list[str]) -> list[AudioSource]:
        roots = [self.roots[number] for number in self.pick("root", rows)]
        starts, sizes = self.pick("start_byte", rows), self.pick("size_bytes", rows)
        # AudioSource's own constructor is a Python function, and takes twice as long.
        new = tuple.__new__
        return [
            new(AudioSource, (prefix + path, start, size, None))
            if fetcher is None
            else fetcher.fetch(path, start)
            for (prefix, _, fetcher), path, start, size in zip(
                roots, paths, starts, sizes, strict=True
            )
        ]

    def rows(self, rows: Sequence[int]) -> Rows:
        paths = self.paths.pick(rows)
        offsets = self.pick("offset", rows)
        if "offset" in self.numbers:
            # Every comparison with NaN, an absent value, is false.
            spans = zip(offsets, self.pick("duration", rows), strict=True)
            crops = [length if start >= 0 and length >= 0 else -1.0 for start, length in spans]
        else:
            crops = [-1.0] * len(rows)
        return Rows(
            self.pick_ids(rows, paths, offsets),
            self.pick_sources(rows, paths),
            [offset if offset >= 0 else 0.0 for offset in offsets],
            crops,
            self.pick("channel", rows),
            self.texts.pick(rows),
            self.speakers.pick_numbers(rows) if self.speakers else None,
            self.languages.pick_numbers(rows) if self.languages else None,
        )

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
        )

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
        )

    def _extra(self, name: str) -> Extra:
        return self.extras.get(name) or Extra.blank(len(self))
