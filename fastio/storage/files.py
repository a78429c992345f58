"""Reads one version of a local file or a URL, and no other."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from fastio.storage import remote
from fastio.storage.versions import is_same, size_in, version_in


class ChangedError(OSError):
    kind = "changed"

    def __init__(self, *_: object) -> None:
        super().__init__(
            "it has changed since it was indexed; open the corpus again, after running "
            "`fastio index` again if that built the index"
        )


def require_unchanged(path: str, version: str, status: os.stat_result) -> None:
    if not is_same(path, version, version_in(status), trusts_samples=True):
        raise ChangedError


def download_range(url: str, version: str, start: int, stop: int, file: BinaryIO) -> None:
    if not remote.is_url(url):
        with opened(url, version, ahead_bytes=0) as local:
            file.write(os.pread(local.fileno(), stop - start, start))
        return
    position = file.tell()
    for _ in range(2):
        if is_same(url, version, remote.download(url, file, (start, stop)).version):
            return
        remote.forget_redirects()
        file.truncate(file.seek(position))
    raise ChangedError


def read_range(url: str, version: str, start: int, stop: int) -> bytes:
    download_range(url, version, start, stop, file := io.BytesIO())
    return file.getvalue()


@contextmanager
def opened(
    location: str, version: str, *, ahead_bytes: int, least_ahead_bytes: int | None = None
) -> Iterator[BinaryIO]:
    """That version of a file. Each request for a remote one takes `ahead_bytes` or more.

    With `least_ahead_bytes`, it takes that much after a leap, and more the longer it goes on.
    """
    if remote.is_url(location):
        run_start, run_stop, least = 0, 0, least_ahead_bytes or ahead_bytes

        def read(start: int, stop: int) -> tuple[int, bytes]:
            nonlocal run_start, run_stop
            if not run_start <= start <= run_stop + least:
                run_start = start
            run_stop = max(stop, start + min(max(start - run_start, least), ahead_bytes))
            return start, read_range(location, version, start, run_stop)

        yield RangeFile(size_in(version), read)  # type: ignore[misc]
        return
    with open(location, "rb") as file:
        try:
            yield file
        finally:  # A change also explains any error in what was read.
            require_unchanged(location, version, os.fstat(file.fileno()))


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
