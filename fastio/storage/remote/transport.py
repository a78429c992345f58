"""One HTTP request, with time-outs, redirects and proxies, and whether its failure may pass.

Every built-in scheme goes through urllib3. obstore needs less CPU, but hangs in a forked worker
and refuses an answer without Content-Length; pyarrow.fs has no HTTP.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

from fastio.errors import StorageError
from fastio.limits import DEFAULT_LIMITS
from fastio.storage.remote.base import RemoteError, shown
from fastio.storage.remote.refusals import StatusError, refusal
from fastio.storage.retrying import PassingError, patiently

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

T = TypeVar("T")

MAX_CONNECTIONS = 256
CONNECT_SECONDS = 10.0
READ_SECONDS = 30.0
TRICKLE_SECONDS = 10.0
"""A body that brings less than `_TRICKLE_BYTES` in so long is asked for again."""
_TRICKLE_BYTES = 256 << 10
_MAX_EASINGS = 3
"""Each new attempt accepts a quarter of the rate, since the link itself may be slow."""
_PIECE_BYTES = 512 << 10
_MAX_REDIRECTS = 16
_MAX_RESTARTS = 2
_MAX_REMEMBERED_REDIRECTS = 1 << 15


class Address(NamedTuple):
    url: str
    headers: Mapping[str, str]


class _TrickleError(PassingError):
    pass


class Answer:
    """A successful response."""

    def __init__(self, response: BaseHTTPResponse, min_bytes: int) -> None:
        self.status, self.headers = response.status, response.headers
        self._response, self._min_bytes = response, min_bytes

    def pieces(self, *, decode: bool = True) -> Iterator[bytes]:
        """The body as it arrives. `decode` undoes a Content-Encoding."""
        decode = decode and "Content-Encoding" in self.headers
        since, size_then, size = time.monotonic(), 0, 0
        while piece := self._response.read1(_PIECE_BYTES, decode_content=decode):
            size += len(piece)
            if decode and size > DEFAULT_LIMITS.unpacked_bytes(self._response.tell() or size):
                raise RemoteError("its Content-Encoding unpacks out of all proportion", "damaged")
            yield piece
            if size - size_then >= self._min_bytes:
                since, size_then = time.monotonic(), size
            elif (seconds := time.monotonic() - since) > TRICKLE_SECONDS:
                raise _TrickleError(f"only {size - size_then} bytes came in {seconds:.0f} s")

    def read(self) -> bytes:
        return b"".join(self.pieces())


@dataclass
class _Redirect:
    """Where an object's ranges are served. The Hub rations the requests that ask it."""

    target: str | None = None
    linked_etag: str | None = None
    is_known: bool = False
    asking: threading.Lock = field(default_factory=threading.Lock)


def request(
    method: str, name: str, address: Callable[[], Address], receive: Callable[[Answer], T]
) -> T:
    """What `receive` makes of a successful answer. One that breaks off is asked for again.

    `address` is called for each attempt, since a signature soon expires. `name` is for messages.
    """
    from urllib3 import exceptions

    trickles = 0

    def attempt() -> T:
        nonlocal trickles
        min_bytes = _TRICKLE_BYTES >> 2 * min(trickles, _MAX_EASINGS)
        try:
            return _attempt(method, address(), lambda got: receive(Answer(got, min_bytes)))
        except _TrickleError:
            trickles += 1
            raise
        except exceptions.ReadTimeoutError:
            raise PassingError(f"no answer for {READ_SECONDS:g} s") from None
        except (exceptions.LocationValueError, exceptions.DecodeError) as error:
            raise RemoteError(str(error)) from None
        except exceptions.ProtocolError as error:
            raise PassingError(f"the connection broke off ({error.args[-1]!r})") from None
        except exceptions.HTTPError as error:
            if error.args and hasattr(cause := error.args[0], "verify_message"):
                raise StorageError(
                    f"the server's certificate is refused ({cause.verify_message}); name your own "
                    "authority's file in REQUESTS_CA_BUNDLE",
                    path=name,
                    kind="denied",
                ) from None
            raise PassingError(f"no connection ({error.__cause__ or error})") from None

    return patiently("/".join(shown(name).split("/")[:3]), name, attempt)


def forget_redirects() -> None:
    """For when an object has changed, since a redirect may lead to its old bytes."""
    _redirect_of.cache_clear()


@functools.lru_cache(_MAX_REMEMBERED_REDIRECTS)
def _redirect_of(url: str, process: int) -> _Redirect:
    return _Redirect()


def _attempt(method: str, address: Address, receive: Callable[[BaseHTTPResponse], T]) -> T:
    response = _open_range(address) if "Range" in address.headers else _open(method, address)[0]
    try:
        return receive(response)
    finally:
        _release(response)


def _open_range(address: Address) -> BaseHTTPResponse:
    """Goes straight to where an earlier range was redirected, until that is refused."""
    redirect = _redirect_of(address.url, os.getpid())
    while True:
        with redirect.asking:  # One thread asks, for all that want this object.
            if not redirect.is_known:
                response, final = _open("GET", address)
                redirect.target = None if final == address.url else final
                redirect.linked_etag = response.headers.get("X-Linked-ETag")
                redirect.is_known = True
                return response
            target, linked_etag = redirect.target, redirect.linked_etag
        if target is None:
            return _open("GET", address)[0]
        try:
            return _open("GET", _moved(address, target), linked_etag)[0]
        except StatusError:  # Its signature has expired.
            with redirect.asking:
                redirect.is_known &= redirect.target != target


def _open(
    method: str, address: Address, linked_etag: str | None = None
) -> tuple[BaseHTTPResponse, str]:
    """A successful response whose body is unread, and the URL that gave it."""
    first, restarts = (address, linked_etag), 0
    for _ in range(_MAX_REDIRECTS):
        origin = urlsplit(address.url)
        response = _pools(origin.scheme, origin.netloc, os.getpid()).urlopen(
            method,
            address.url,
            headers={**address.headers, **_basic_auth(address.url)},
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        # The Hub's listings know a file by this tag, and its content network by another.
        linked_etag = linked_etag or response.headers.get("X-Linked-ETag")
        if response.status in (200, 206):
            if linked_etag:
                response.headers["ETag"] = response.headers["X-Linked-ETag"] = linked_etag
            return response, address.url
        try:
            body = response.read(1 << 16)  # All of it, so that the connection can be used again.
        finally:
            _release(response)
        if target := response.get_redirect_location():
            address = _moved(address, urljoin(address.url, target))
        elif response.status in (400, 403) and address != first[0] and restarts < _MAX_RESTARTS:
            # The link may have expired on the way, as when the process was suspended.
            (address, linked_etag), restarts = first, restarts + 1
        else:
            raise refusal(response.status, response.reason or "", response.headers, body)
    raise RemoteError(f"more than {_MAX_REDIRECTS} redirects")


def _moved(address: Address, url: str) -> Address:
    """Credentials are for the first server alone."""
    if urlsplit(url)[:2] == urlsplit(address.url)[:2]:
        return Address(url, address.headers)
    return Address(url, {name: value for name, value in address.headers.items() if name == "Range"})


def _release(response: BaseHTTPResponse) -> None:
    if not response.isclosed():  # type: ignore[attr-defined]
        response.close()
    response.release_conn()


def _basic_auth(url: str, option: str = "basic_auth") -> dict[str, str]:
    from urllib3 import make_headers

    user, has_user, _ = urlsplit(url).netloc.rpartition("@")
    return make_headers(**{option: unquote(user)}) if has_user else {}  # type: ignore[arg-type]


@functools.lru_cache(256)
def _pools(scheme: str, host: str, process: int) -> PoolManager:
    """One for each process, since connections do not survive a fork."""
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    options = {
        "maxsize": MAX_CONNECTIONS,
        "retries": False,
        "timeout": urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS),
        "ssl_context": _tls_context() if scheme == "https" else None,
    }
    if (proxy := getproxies().get(scheme)) and not proxy_bypass(host.rpartition("@")[2]):
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = _basic_auth(proxy, "proxy_basic_auth")
        return urllib3.ProxyManager(proxy, proxy_headers=login, **options)  # type: ignore[arg-type]
    return urllib3.PoolManager(**options)  # type: ignore[arg-type]


def _tls_context() -> object:
    """Shared by a server's connections, each of which would otherwise load every certificate."""
    import ssl

    bundle = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE")
    context = ssl.create_default_context()
    if bundle:
        context.load_verify_locations(bundle)
    return context
