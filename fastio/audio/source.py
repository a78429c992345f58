"""Where a clip's encoded bytes are."""

from typing import NamedTuple


class AudioSource(NamedTuple):
    """A file, a range of one (a tar member), or bytes in memory (a Parquet cell)."""

    path: str
    """The file to open; with `data`, only a name for messages."""
    start_byte: int = 0
    size_bytes: int = -1
    """-1 reads to the end of the file."""
    data: bytes | None = None


def describe(source: AudioSource) -> str:
    """The clip's name in messages."""
    return f"{source.path} (at byte {source.start_byte})" if source.start_byte else source.path
