"""Objects behind URLs: their bytes, their versions and their folders."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from urllib.parse import quote

from fastio._util.threads import ordered_map
from fastio.storage.stores import store_of
from fastio.storage.transport import MAX_CONNECTIONS, RemoteError, StatusError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

__all__ = ["MAX_CONNECTIONS", "RemoteError"]

DEFAULT_REQUESTS = 64

_URL = re.compile(r"(s3|gs|hf|https?)://")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_FEWEST_TO_LIST = 4
_PIECE_BYTES = 512 << 10


class NoRangesError(RemoteError):
    """The server gives whole objects only."""


class State(NamedTuple):
    size_bytes: int
    """-1 if the server does not say."""
    version: str | None
    """Changes when the object does; None if the server gives nothing to tell by."""


@dataclass(frozen=True)
class RemoteFiles:
    """Marks rows whose paths may be URLs. After a `prefix` come the names of files."""

    prefix: str

    def url(self, path: str) -> str:
        if self.prefix and not can_list(self.prefix):
            return self.prefix + quote(os.fsencode(path.removeprefix(self.prefix)))
        return path


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def can_list(url: str) -> bool:
    return not url.startswith("http")


def shown(url: str) -> str:
    """The URL for a message, without a password or a signature."""
    if not url.startswith(("http://", "https://")):
        return url
    return re.sub(r"(?<=//)[^/]*@|\?[^/]*=.*", "", url, flags=re.S)


def has_secret(url: str) -> bool:
    """Whether it may hold a password or a signature. The Hub's links end in a harmless query."""
    return shown(url) != url.removesuffix("?download=true")


def read(url: str) -> tuple[bytes, State]:
    store, name = store_of(url)
    return store.request("GET", name, {}, lambda got: (got.read(), _state(got)))


def read_range(url: str, start: int, stop: int) -> tuple[bytes, State]:
    """These bytes, or those of them that the object has."""
    state = download_range(url, start, stop, file := io.BytesIO())
    return file.getvalue(), state


def download_range(url: str, start: int, stop: int, file: BinaryIO) -> State:
    """Appends them to a file, a piece at a time."""
    position = file.tell()

    def receive(got: BaseHTTPResponse) -> State:
        state, given = _state(got), _CONTENT_RANGE.match(got.headers.get("Content-Range", ""))
        if got.status == 200 and (start or not 0 <= state.size_bytes <= stop):
            raise NoRangesError("the server does not answer requests for a range of bytes")
        sent = int(given[1]) if given else 0, _copy(got, file, position)
        if sent != (start, min(stop, state.size_bytes) - start):
            raise RemoteError("the server sent other bytes than those asked for")
        return state

    store, name = store_of(url)
    try:
        return store.request("GET", name, {"Range": f"bytes={start}-{stop - 1}"}, receive)
    except StatusError as error:
        if error.status != 416:
            raise
    return state_of(url) if start else State(0, None)


def download(url: str, file: BinaryIO) -> State:
    """Writes the object to an empty file, a piece at a time."""

    def receive(got: BaseHTTPResponse) -> State:
        _copy(got, file, 0)
        return _state(got)

    store, name = store_of(url)
    return store.request("GET", name, {}, receive)


def state_of(url: str) -> State:
    def receive(got: BaseHTTPResponse) -> State:
        got.read(1)  # It ends the answer, so that the connection can be used again.
        return _state(got)

    store, name = store_of(url)
    try:
        return store.request("HEAD", name, {}, receive)
    except StatusError as error:
        if can_list(url) or error.status not in (403, 405):
            raise
    # A signed URL is good for one method.
    return store.request("GET", name, {"Range": "bytes=0-0"}, receive)


def list_tree(url: str, *, recursive: bool = True) -> dict[str, State]:
    """The objects below a folder, by their relative paths; none if the URL is an object's."""
    store, name = store_of(url)
    entries = store.entries(name.rstrip("/") + "/" if name else "", recursive=recursive)
    return {path: State(size, _version(size, etag)) for path, size, etag in entries}


def versions(urls: Iterable[str], *, may_list: bool = True) -> Iterator[dict[str, str | None]]:
    """In parts, each URL's `State.version`; None also if the object is out of reach."""
    groups = _group_for_listing(urls) if may_list else [[url] for url in urls]
    return ordered_map(_versions_in_folder, groups, DEFAULT_REQUESTS, "requests")


def _group_for_listing(urls: Iterable[str]) -> list[list[str]]:
    """A folder's objects together where one listing saves requests, else one each."""
    folders: dict[str, list[str]] = {}
    for url in urls:
        folders.setdefault(url.rpartition("/")[0], []).append(url)
    groups = []
    for folder, members in folders.items():
        is_worth_it = can_list(folder) and len(members) >= _FEWEST_TO_LIST
        groups += [members] if is_worth_it else [[url] for url in members]
    return groups


def _versions_in_folder(urls: list[str]) -> dict[str, str | None]:
    if len(urls) > 1:
        try:
            listed = list_tree(urls[0].rpartition("/")[0], recursive=False)
            absent = State(-1, None)
            return {url: listed.get(url.rpartition("/")[2], absent).version for url in urls}
        except RemoteError:
            pass  # A bucket may allow reading but not listing.
    return {url: _version_of(url) for url in urls}


def _version_of(url: str) -> str | None:
    try:
        return state_of(url).version
    except RemoteError:
        return None


def _copy(got: BaseHTTPResponse, file: BinaryIO, position: int) -> int:
    """Replaces what an earlier attempt has left from `position` on. Gives the number of bytes."""
    if file.tell() != position:
        file.truncate(file.seek(position))
    return sum(map(file.write, got.stream(_PIECE_BYTES, decode_content=False)))


def _state(got: BaseHTTPResponse) -> State:
    given = _CONTENT_RANGE.match(got.headers.get("Content-Range", ""))
    length = given[3] if given else got.headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() else -1
    marks = map(got.headers.get, ("ETag", "Last-Modified", "Content-MD5"))
    return State(size, _version(size, next(filter(None, marks), "")))


def _version(size_bytes: int, mark: str) -> str | None:
    return f"{size_bytes}\0{mark}" if mark else None
