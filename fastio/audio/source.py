"""Where a clip's encoded bytes are."""

import os
from typing import BinaryIO, NamedTuple

from fastio.errors import SettingError

_MAX_PATH_BYTES = 4096


class AudioSource(NamedTuple):
    """A file, a range of one (a tar member), or bytes in memory (a Parquet cell)."""

    path: str
    """The file to open; with `data`, only a name for messages."""
    start_byte: int = 0
    size_bytes: int = -1
    """-1 reads to the end of the file."""
    data: bytes | None = None


def source_of(
    file: str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO,
) -> AudioSource:
    """From a path, a file's bytes, or an open file, which is read from where it stands."""
    if isinstance(file, str | os.PathLike):
        return AudioSource(str(os.fsdecode(file)))  # Cython refuses subclasses, such as NumPy's.
    if isinstance(file, bytes) and len(file) < _MAX_PATH_BYTES and os.path.lexists(file):
        return AudioSource(os.fsdecode(file))
    if isinstance(file, bytes | bytearray | memoryview):
        return AudioSource("<bytes>", data=bytes(file))
    if not hasattr(file, "read") or not isinstance(file.read(0), bytes):
        raise SettingError(
            f"audio is read from a path, from bytes or from a file opened with 'rb', not from a "
            f"{type(file).__name__}"
        )
    name = getattr(file, "name", None)
    return AudioSource(name if isinstance(name, str) else "<stream>", data=file.read())


def describe(source: AudioSource) -> str:
    """The clip's name in messages."""
    return f"{source.path} (at byte {source.start_byte})" if source.start_byte else source.path
