"""Objects that are read over HTTP."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO, TypeVar

from fastio.storage.remote import transport
from fastio.storage.remote.base import (
    CredentialsError,
    NoRangesError,
    RemoteError,
    Span,
    State,
    Store,
    quoted_etag,
)
from fastio.storage.remote.refusals import StatusError
from fastio.storage.remote.transport import Address, Answer
from fastio.storage.retrying import PassingError

T = TypeVar("T")

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class WebStore(Store):
    """A web server, whose objects' names are whole URLs; or a store whose URLs have a `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def download(self, name: str, file: BinaryIO, span: Span | None) -> State:
        position = file.tell()

        def copy(answer: Answer) -> int:
            if file.tell() != position:  # What an earlier attempt has left.
                file.truncate(file.seek(position))
            # A range is of the bytes as they are stored.
            return sum(map(file.write, answer.pieces(decode=span is None)))

        def receive(answer: Answer) -> State:
            state = _state(answer)
            if span is None:
                copy(answer)
                return state
            start, stop = span
            if answer.status == 200 and (start or not 0 <= state.size_bytes <= stop):
                raise NoRangesError("the server does not answer requests for a range of bytes")
            given = _CONTENT_RANGE.match(answer.headers.get("Content-Range", ""))
            first, last = map(int, given.groups()[:2]) if given else (0, state.size_bytes - 1)
            if (first, last + 1) != (start, min(stop, state.size_bytes)):
                raise RemoteError("the server sent other bytes than those asked for")
            if (size := copy(answer)) != last + 1 - first:
                raise PassingError(f"the answer had {size} bytes of {last + 1 - first}")
            return state

        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        try:
            return self._send("GET", name, self._target(name), headers, receive)
        except StatusError as error:
            if error.status != 416 or span is None:
                raise
        return self.state(name) if span[0] else State(0, None)

    def state(self, name: str) -> State:
        def receive(answer: Answer) -> State:
            next(answer.pieces(decode=False), None)  # Then the connection can be used again.
            return _state(answer)

        try:
            return self._send("HEAD", name, self._target(name), {}, receive)
        except StatusError as error:
            if error.status not in (400, 403, 405, 501):
                raise
        # A signed URL is good for one method, and only a body gives the reason for a refusal.
        return self._send("GET", name, self._target(name), {"Range": "bytes=0-0"}, receive)

    def entries(self, folder: str, *, recursive: bool) -> Iterator[tuple[str, State | None]]:
        raise RemoteError("a web server has no folder to list")

    def _send(
        self,
        method: str,
        name: str,
        target: str,
        headers: Mapping[str, str],
        receive: Callable[[Answer], T],
    ) -> T:
        try:
            return transport.request(
                method, self._prefix + name, lambda: self._address(method, target, headers), receive
            )
        except StatusError as error:
            if error.refuses_credentials:
                raise CredentialsError(str(error)) from None
            raise

    def _target(self, name: str) -> str:
        # A fragment would mean nothing here, so a # is part of a file's name.
        return name.replace("#", "%23")

    def _address(self, method: str, target: str, headers: Mapping[str, str]) -> Address:
        return Address(target, headers)


def _state(answer: Answer) -> State:
    headers = answer.headers
    given = _CONTENT_RANGE.match(headers.get("Content-Range", ""))
    length = given[3] if given else headers.get("Content-Length", "")
    dates_and_digests = filter(None, map(headers.get, ("Last-Modified", "Content-MD5")))
    mark = quoted_etag(headers.get("ETag", "")) or next(dates_and_digests, "")
    return State.of(int(length) if length.isdecimal() else -1, mark)
