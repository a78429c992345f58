"""HTTP requests with time-outs, redirects, proxies and bounded retries.

Every scheme goes through urllib3. obstore needs less CPU, but hangs in a forked worker and refuses
an answer without Content-Length; pyarrow.fs has no HTTP.
"""

from __future__ import annotations

import functools
import os
import random
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

T = TypeVar("T")

MAX_CONNECTIONS = 256
ATTEMPTS = 4
ATTEMPTS_WHEN_THROTTLED = 8
ATTEMPTS_WHEN_STALLED = 2
FIRST_PAUSE_SECONDS = 0.25
CONNECT_SECONDS = 10.0
READ_SECONDS = 30.0
_MAX_PAUSE_SECONDS = 60.0
_MAX_REDIRECTS = 10


class RemoteError(OSError):
    """A request failed for good. The message is the cause alone."""


class StatusError(RemoteError):
    """The server answered, but not with the object."""

    def __init__(self, message: str, status: int = 0, headers: Mapping[str, str] = {}) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class Address(NamedTuple):
    url: str
    headers: Mapping[str, str]


def request(
    method: str,
    address: Callable[[], Address],
    receive: Callable[[BaseHTTPResponse], T],
) -> T:
    """What `receive` makes of a successful answer. An answer that breaks off is asked for again.

    `address` is called for each attempt, since a signature soon expires.
    """
    from urllib3 import exceptions

    for attempt in count(1):
        pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1.5)
        try:
            return _attempt(method, address(), receive)
        except StatusError as error:
            if error.status < 500 and error.status not in (408, 429):
                raise
            cause = str(error)
            attempts = ATTEMPTS_WHEN_THROTTLED if error.status == 429 else ATTEMPTS
            if (asked := error.headers.get("Retry-After", "")).isdecimal():
                pause = max(pause, int(asked))
        except exceptions.ReadTimeoutError:
            cause, attempts = f"no answer for {READ_SECONDS:g} s", ATTEMPTS_WHEN_STALLED
        except exceptions.LocationValueError as error:
            raise RemoteError(str(error)) from None
        except exceptions.ProtocolError as error:
            cause, attempts = f"the connection broke off ({error.args[-1]!r})", ATTEMPTS
        except exceptions.HTTPError as error:
            cause, attempts = f"no connection ({error.__cause__ or error})", ATTEMPTS
        if attempt >= attempts:
            break
        time.sleep(min(pause, _MAX_PAUSE_SECONDS))
    raise RemoteError(f"{cause}, after {attempt} attempts")


def _attempt(method: str, address: Address, receive: Callable[[BaseHTTPResponse], T]) -> T:
    url, headers = address.url, dict(address.headers)
    linked_etag = None
    for _ in range(_MAX_REDIRECTS):
        origin = urlsplit(url)
        response = _pools(origin.scheme, origin.netloc, os.getpid()).urlopen(
            method,
            url,
            headers=headers | _basic_auth(url),
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        try:
            # The Hub's listings know a file by this tag, and its content network by another.
            linked_etag = linked_etag or response.headers.get("X-Linked-ETag")
            if response.status in (200, 206):
                if linked_etag:
                    response.headers["ETag"] = linked_etag
                return receive(response)
            response.read(1 << 16)  # So that the connection can be used again.
        finally:
            if not response.isclosed():  # type: ignore[attr-defined]
                response.close()
            response.release_conn()
        if not (target := response.get_redirect_location()):
            words = (
                "not found" if response.status == 404 else f"{response.status} {response.reason}"
            )
            raise StatusError(words, response.status, response.headers)
        url = urljoin(url, target)
        if urlsplit(url)[:2] != origin[:2]:  # Credentials are for the first server alone.
            headers = {name: value for name, value in headers.items() if name == "Range"}
    raise RemoteError(f"more than {_MAX_REDIRECTS} redirects")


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
