"""Ranges of a remote recording, fetched one after another into memory or a file."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from fastio import _core
from fastio.audio.source import AudioSource

Range = tuple[int, int]
"""A first byte and the one after the last."""
Download = Callable[[int, int, BinaryIO], object]
"""Appends a range to a file."""

MIN_REQUEST_BYTES = 16 << 10
_MAX_GAP_BYTES = 64 << 10


class PartialSource(AudioSource):
    partial: "_core.PartialFile"


class Pieces:
    """What has been written to `file`: in memory, or an open file that has a name."""

    def __init__(self, size_bytes: int, download: Download, file: BinaryIO) -> None:
        self.size_bytes, self._download, self._file = size_bytes, download, file
        self._pieces: list[tuple[int, int, int]] = []
        """Each one's range, and its start in `file`."""

    @property
    def held_bytes(self) -> int:
        return sum(stop - start for start, stop, _ in self._pieces)

    def add(self, start: int, data: bytes) -> None:
        self._pieces.append((start, start + len(data), self._file.tell()))
        self._file.write(data)

    def copied_to(self, file: BinaryIO) -> "Pieces":
        """The pieces must be in memory, and `file` empty."""
        assert isinstance(self._file, io.BytesIO)
        file.write(self._file.getvalue())
        other = Pieces(self.size_bytes, self._download, file)
        other._pieces = self._pieces.copy()
        return other

    def fetch(self, ranges: Iterable[Range]) -> None:
        """Those that are close together take one request. No byte is fetched twice."""
        joined: list[list[int]] = []
        for start, stop in sorted(ranges):
            first, _ = next(self._gaps(start, stop), (stop, stop))
            stop = min(max(stop, first + MIN_REQUEST_BYTES), self.size_bytes)
            if joined and first <= joined[-1][1] + _MAX_GAP_BYTES:
                joined[-1] = [min(joined[-1][0], first), max(joined[-1][1], stop)]
            else:
                joined.append([first, stop])
        for wanted in joined:
            for start, stop in list(self._gaps(*wanted)):
                stored_at = self._file.tell()
                self._download(start, stop, self._file)
                self._pieces.append((start, stop, stored_at))

    def source(self, table: bytes) -> PartialSource:
        """For the native decoders. `table` is a seek table, or empty."""
        if isinstance(self._file, io.BytesIO):
            source = PartialSource("", data=self._file.getvalue())
        else:
            self._file.flush()
            source = PartialSource(self._file.name)
        source.partial = _core.PartialFile(self.size_bytes, self._pieces, table)
        return source

    def _gaps(self, start: int, stop: int) -> Iterator[Range]:
        for first, end, _ in sorted(self._pieces):
            if start < min(first, stop):
                yield start, min(first, stop)
            start = max(start, end)
        if start < stop:
            yield start, stop
