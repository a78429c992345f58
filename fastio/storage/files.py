"""Local files and URLs alike: their versions, and reading one that must not have changed."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from fastio.storage import remote


class ChangedError(OSError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "it has changed since it was indexed (on a disk, chmod or a new link counts too); "
            "open the corpus again, after running `fastio index` again if that built the index"
        )


def local_version(status: os.stat_result) -> str:
    """The change time shows a replacement that has kept the size and the modification time."""
    return f"{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}"


def size_in(version: str) -> int:
    return int(version.partition("\0")[0])


def versions(locations: Iterable[str]) -> dict[str, str | None]:
    """For each path or URL, a text that changes when its file does; None if there is none."""
    found: dict[str, str | None] = dict.fromkeys(locations)
    for part in remote.versions(filter(remote.is_url, list(found))):
        found |= part
    for path in found:
        if not remote.is_url(path) and os.path.isfile(path):
            found[path] = local_version(os.stat(path))
    return found


def read_range(url: str, version: str, start: int, stop: int) -> bytes:
    data, state = remote.read_range(url, start, stop)
    if state.version != version:
        raise ChangedError
    return data


@contextmanager
def opened(location: str, version: str, *, ahead_bytes: int) -> Iterator[BinaryIO]:
    """That version of a file. Each request for a remote one takes `ahead_bytes` or more."""
    if remote.is_url(location):

        def read(start: int, stop: int) -> tuple[int, bytes]:
            return start, read_range(location, version, start, max(stop, start + ahead_bytes))

        yield RangeFile(size_in(version), read)  # type: ignore[misc]
        return
    with open(location, "rb") as file:
        try:
            yield file
        finally:  # A change also explains any error in what was read.
            if local_version(os.fstat(file.fileno())) != version:
                raise ChangedError


class RangeFile(io.RawIOBase):
    """Seekable. `read(start, stop)` gives a position and a piece that covers `start`."""

    def __init__(self, size_bytes: int, read: Callable[[int, int], tuple[int, bytes]]) -> None:
        self._size, self._read = size_bytes, read
        self._position = 0
        self._piece = (0, b"")

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        pieces = []
        while self._position < stop:
            if not 0 <= self._position - self._piece[0] < len(self._piece[1]):
                self._piece = self._read(self._position, stop)
            first, data = self._piece
            if not (piece := data[self._position - first : stop - first]):
                raise ChangedError
            pieces.append(piece)
            self._position += len(piece)
        return b"".join(pieces)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
