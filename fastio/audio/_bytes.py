"""A clip's encoded bytes, as a file for libsndfile."""

import io
import os

from fastio.audio.source import AudioSource


class ClipBytes(io.RawIOBase):
    """A seekable file that holds just the clip. The native reader has checked the source."""

    def __init__(self, source: AudioSource) -> None:
        self._data = source.data
        self.is_in_memory = source.data is not None
        self._start = source.start_byte
        self._position = 0
        self._descriptor: int | None = None
        self.whole_file: int | None = None
        """The descriptor, if the clip is all of a file."""
        if self._data is not None:
            self.size = len(self._data)
            return
        self._descriptor = os.open(source.path, os.O_RDONLY)
        file = os.fstat(self._descriptor)
        self.size = file.st_size - self._start if source.size_bytes < 0 else source.size_bytes
        self._state = (file.st_size, file.st_mtime_ns)
        if self.size == file.st_size:
            self.whole_file = self._descriptor

    def read_at(self, position: int, count: int) -> bytes:
        """`count` bytes, or as many as the clip still has."""
        count = max(0, min(count, self.size - position))
        if self._data is not None:
            return self._data[position : position + count]
        assert self._descriptor is not None
        content = b""
        while len(content) < count:
            start = self._start + position + len(content)
            if not (part := os.pread(self._descriptor, count - len(content), start)):
                raise OSError("the file was cut off while it was being read")
            content += part
        return content

    def require_unchanged(self) -> None:
        """For a library that reads `whole_file`, and takes an early end for the real one."""
        if self.whole_file is not None:
            file = os.fstat(self.whole_file)
            if (file.st_size, file.st_mtime_ns) != self._state:
                raise OSError("the file changed while it was being read")

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self.read_at(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._descriptor is not None and not self.closed:
            os.close(self._descriptor)
        super().close()
