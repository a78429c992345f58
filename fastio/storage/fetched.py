"""A row's audio before and after it is fetched."""

from typing import NamedTuple, Protocol, TypeAlias

from fastio.audio.source import AudioSource
from fastio.storage.blocks import Block
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import Shard


class Producer(Protocol):
    """Gives audio that no file holds, such as a command's output."""

    def fetch(self, path: str, position: int) -> AudioSource:
        """`position` is the row's `start_byte`, which a producer may use as it likes."""


Fetcher: TypeAlias = Producer | RemoteFiles | Shard


class Deferred(NamedTuple):
    """An `AudioSource` that a decoder cannot open until `Sources` has fetched it."""

    path: str
    start_byte: int
    size_bytes: int
    data: None
    fetcher: Fetcher


Source: TypeAlias = AudioSource | Deferred


class Fetched(AudioSource):
    """Bytes in memory, or in a temporary file that lasts as long as this object."""

    name: str
    """For messages."""
    version: str | None
    """Of the remote object that the bytes came from."""
    error: str | None
    """The whole message, if there are no bytes."""
    _block: Block | None

    @classmethod
    def of(
        cls,
        name: str,
        *,
        data: bytes | None = None,
        block: Block | None = None,
        span: tuple[int, int] = (0, -1),
        version: str | None = None,
    ) -> "Fetched":
        self = cls(block.path if block else name, *span, data)
        self.name, self.version, self.error, self._block = name, version, None, block
        return self

    @classmethod
    def failed(cls, name: str, error: OSError) -> "Fetched":
        self = cls.of(name, data=b"")
        self.error = f"{name}: {error.strerror or error}"
        return self


def failure(source: AudioSource) -> str | None:
    """Why a source could not be fetched, if it could not."""
    return source.error if isinstance(source, Fetched) else None


def location(source: Source) -> str | None:
    """The path or URL of the file that holds the audio; None if no file does."""
    if not isinstance(source, Deferred):
        return source.path
    if isinstance(source.fetcher, Shard):
        return source.fetcher.location
    return source.fetcher.url(source.path) if isinstance(source.fetcher, RemoteFiles) else None
