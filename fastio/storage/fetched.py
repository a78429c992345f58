"""A row's audio before and after it is fetched."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

from fastio import _core
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, Kind
from fastio.storage.blocks import Block
from fastio.storage.remote import RemoteFiles, shown
from fastio.storage.shards import Shard
from fastio.storage.versions import versions_of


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
    error: AudioError | None
    """Why there are no bytes."""
    block: Block | None
    partial: "_core.PartialFile | None" = None
    """Which ranges of a recording the block holds. Only native decoders read these."""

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
        self.name, self.version, self.error, self.block = name, version, None, block
        return self

    @classmethod
    def failed(cls, name: str, error: AudioError) -> "Fetched":
        self = cls.of(name, data=b"")
        self.error = error
        return self


def kind_of(error: OSError) -> Kind:
    if isinstance(error, FileNotFoundError):
        return "missing"
    return "denied" if isinstance(error, PermissionError) else getattr(error, "kind", "other")


def failure(source: AudioSource) -> AudioError | None:
    """Why a source could not be fetched, if it could not."""
    return source.error if isinstance(source, Fetched) else None


def location(source: Source) -> str | None:
    """The path or URL of the file that holds the audio; None if no file does."""
    if not isinstance(source, Deferred):
        return source.path
    if isinstance(source.fetcher, Shard):
        return source.fetcher.location
    return source.fetcher.url(source.path) if isinstance(source.fetcher, RemoteFiles) else None


def name_of(source: Source) -> str:
    """Sets a row's audio apart from all other, and stays when a signature is renewed."""
    return f"{shown(source.path)}\0{source.start_byte}\0{source.size_bytes}"


def versions_of_sources(sources: Sequence[Source]) -> list[str | None]:
    """That of each one's file or shard, without fetching any; None for a `Producer`'s audio."""
    shards = [source[4] if isinstance(source, Deferred) else None for source in sources]
    places = [
        None if isinstance(shard, Shard) else location(source)
        for source, shard in zip(sources, shards, strict=True)
    ]
    found = versions_of(filter(None, places))
    return [
        shard.version if isinstance(shard, Shard) else found.get(place or "")
        for shard, place in zip(shards, places, strict=True)
    ]
