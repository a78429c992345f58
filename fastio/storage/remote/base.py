"""What every kind of store does, and how its reads fail."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from fastio.errors import Kind

Span = tuple[int, int]
"""A first byte and the one after the last."""

_URL = re.compile(r"[a-z][a-z0-9+.-]+://")


class RemoteError(OSError):
    """One object cannot be read, and waiting would not help. The message is the cause alone."""

    def __init__(self, cause: str, kind: Kind = "other") -> None:
        super().__init__(cause)
        self.kind: Kind = kind


class NoRangesError(RemoteError):
    """The server gives whole objects only."""


class CredentialsError(Exception):
    """The store does not accept who we are, whichever object is asked for."""


class State(NamedTuple):
    size_bytes: int
    """As stored; -1 if the server does not say."""
    version: str | None
    """Changes when the object does; None if the server gives nothing to tell by."""

    @classmethod
    def of(cls, size_bytes: int, mark: str) -> "State":
        return cls(size_bytes, f"{size_bytes}\0{mark}" if mark else None)


class Store(ABC):
    """Each method waits out an outage through `retrying.patiently`."""

    @abstractmethod
    def download(self, name: str, file: BinaryIO, span: Span | None) -> State:
        """Appends the object, or as much of the span as it has."""

    @abstractmethod
    def state(self, name: str) -> State: ...

    @abstractmethod
    def entries(self, folder: str, *, recursive: bool) -> Iterator[tuple[str, State | None]]:
        """What is in `folder`, which is empty or ends in a slash, named from there.

        A folder has no state, and need not be listed if `recursive`.
        """


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def can_list(url: str) -> bool:
    return not url.startswith(("http://", "https://"))


def shown(url: str) -> str:
    """The URL for a message, without a password or a signature."""
    if can_list(url):  # In `abfs://container@account`, the @ follows no secret.
        return re.sub(r"(?<=://)[^/@:]*:[^/]*@", "", url) if is_url(url) else url
    return re.sub(r"(?<=//)[^/]*@|\?[^/]*=.*", "", url, flags=re.S)


def has_secret(url: str) -> bool:
    """Whether it may hold a password or a signature. The Hub's links end in a harmless query."""
    return shown(url) != url.removesuffix("?download=true")


def quoted_etag(etag: str) -> str:
    """Some stores leave the quotes out of a listing's ETags, or out of a header's."""
    return etag if not etag or etag.endswith('"') else f'"{etag}"'
