"""Objects behind URLs: their bytes, their states and their folders.

A RemoteError is the fault of one object. A StorageError, such as an outage, is not.
"""

import io
import os
from dataclasses import dataclass
from typing import BinaryIO
from urllib.parse import quote

from fastio.storage.remote.base import (
    NoRangesError,
    RemoteError,
    Span,
    State,
    Store,
    can_list,
    has_secret,
    is_url,
    shown,
)
from fastio.storage.remote.stores import ask
from fastio.storage.remote.transport import MAX_CONNECTIONS, forget_redirects

__all__ = [
    "DEFAULT_REQUESTS",
    "MAX_CONNECTIONS",
    "NoRangesError",
    "RemoteError",
    "RemoteFiles",
    "State",
    "can_list",
    "download",
    "forget_redirects",
    "has_secret",
    "is_url",
    "list_folder",
    "read",
    "shown",
    "state_of",
]

DEFAULT_REQUESTS = 64


@dataclass(frozen=True)
class RemoteFiles:
    """Marks rows whose paths may be URLs. After a `prefix` come the names of files."""

    prefix: str
    query: str = ""
    """From its `?` on: a signature for the URLs that start with `signed_prefix` and have none."""
    signed_prefix: str = ""

    def url(self, path: str) -> str:
        if self.prefix and not can_list(self.prefix):
            path = self.prefix + quote(os.fsencode(path.removeprefix(self.prefix)))
        is_signed = self.query and path.startswith(self.signed_prefix) and "?" not in path
        return path + self.query if is_signed else path


def download(url: str, file: BinaryIO, span: Span | None = None) -> State:
    """Appends the object to a file, a piece at a time; or as much of the span as it has."""
    return ask(url, lambda store, name: store.download(name, file, span))


def read(url: str, span: Span | None = None) -> tuple[bytes, State]:
    state = download(url, file := io.BytesIO(), span)
    return file.getvalue(), state


def state_of(url: str) -> State:
    return ask(url, lambda store, name: store.state(name))


def list_folder(url: str, *, recursive: bool) -> dict[str, State | None]:
    """What is below a folder, by relative path; nothing if the URL is an object's.

    A folder has no state, and may be left out if `recursive`.
    """

    def entries(store: Store, name: str) -> dict[str, State | None]:
        return dict(store.entries(name.rstrip("/") + "/" if name else "", recursive=recursive))

    return ask(url, entries)
