"""Where each scheme's objects are, who may read them, and how a folder is listed."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlencode

from fastio._util.system import import_optional
from fastio.storage import transport
from fastio.storage.transport import Address, RemoteError, StatusError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

T = TypeVar("T")

_GOOGLE_ENDPOINT = "https://storage.googleapis.com"
_HUB_NAME = re.compile(
    r"(?:(datasets|spaces)/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?", re.S
)
_opening = threading.Lock()


class Entry(NamedTuple):
    """An object in a listing."""

    name: str
    size_bytes: int
    etag: str


class Store:
    """A web server. Its objects' names are whole URLs."""

    def request(
        self,
        method: str,
        name: str,
        headers: Mapping[str, str],
        receive: Callable[[BaseHTTPResponse], T],
    ) -> T:
        return transport.request(method, lambda: self._address(method, name, headers), receive)

    def entries(self, folder: str, *, recursive: bool) -> Iterator[Entry]:
        """The objects in `folder`, which is empty or ends in a slash, named from there."""
        raise RemoteError("a web server has no folder to list")

    def _address(self, method: str, name: str, headers: Mapping[str, str]) -> Address:
        # A fragment would mean nothing here, so a # is part of a file's name.
        return Address(name.replace("#", "%23"), headers)


class _Bucket(Store):
    """S3's protocol, which Google's store speaks too."""

    def entries(self, folder: str, *, recursive: bool) -> Iterator[Entry]:
        from xml.etree import ElementTree

        query = {"list-type": "2", "prefix": folder} | ({} if recursive else {"delimiter": "/"})
        while True:
            target = "?" + urlencode(query, quote_via=quote)
            try:
                page = ElementTree.fromstring(self._send("GET", target, {}, lambda got: got.read()))
            except ElementTree.ParseError as error:
                raise RemoteError(f"the answer is not a bucket's listing ({error})") from None
            for item in page.iterfind("{*}Contents"):
                key, size, etag = (
                    item.findtext(f"{{*}}{tag}", "") for tag in ("Key", "Size", "ETag")
                )
                if not key.endswith("/"):
                    yield Entry(key[len(folder) :], int(size), etag)
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def request(
        self,
        method: str,
        name: str,
        headers: Mapping[str, str],
        receive: Callable[[BaseHTTPResponse], T],
    ) -> T:
        return self._send(method, "/" + quote(os.fsencode(name)), headers, receive)

    def _send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        receive: Callable[[BaseHTTPResponse], T],
    ) -> T:
        return super().request(method, target, headers, receive)


class _S3(_Bucket):
    def __init__(self, bucket: str) -> None:
        sessions = import_optional("botocore.session", package="botocore", purpose="reading s3://")
        self._bucket, self._settings = bucket, _fsspec_settings("s3")
        self._session = sessions.Session(profile=self._settings.get("profile"))
        if key := self._settings.get("key") or self._settings.get("aws_access_key_id"):
            secret = self._settings.get("secret") or self._settings.get("aws_secret_access_key")
            self._session.set_credentials(key, secret, self._settings.get("token"))
        self._credentials = None if self._settings.get("anon") else self._session.get_credentials()
        self._place = self._place_in(self._settings.get("region_name") or os.getenv("AWS_REGION"))

    def _place_in(self, region: str | None) -> tuple[str, str]:
        """The region, and the bucket's URL."""
        from botocore import UNSIGNED
        from botocore.config import Config

        client = self._session.create_client(
            "s3",
            region_name=region or self._session.get_config_variable("region") or "us-east-1",
            endpoint_url=self._settings.get("endpoint_url"),
            config=Config(signature_version=UNSIGNED, s3=self._settings.get("s3")),
        ).meta
        scheme, _, host = client.endpoint_url.rstrip("/").partition("://")
        style = (client.config.s3 or {}).get("addressing_style")
        is_amazon = host.endswith(".amazonaws.com") and "." not in self._bucket
        if style == "virtual" or (is_amazon and style != "path"):
            return client.region_name, f"{scheme}://{self._bucket}.{host}"
        return client.region_name, f"{scheme}://{host}/{self._bucket}"

    def _send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        receive: Callable[[BaseHTTPResponse], T],
    ) -> T:
        asked = self._place[0]
        try:
            return super()._send(method, target, headers, receive)
        except StatusError as error:
            if error.status == 403 and self._credentials is None:
                raise RemoteError(f"{error}, and no AWS credentials were found") from None
            if (region := error.headers.get("x-amz-bucket-region", asked)) == asked:
                raise
        with _opening:
            if self._place[0] != region:
                self._place = self._place_in(region)
        return super()._send(method, target, headers, receive)

    def _address(self, method: str, name: str, headers: Mapping[str, str]) -> Address:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        region, base = self._place
        payer = {"x-amz-request-payer": "requester"} if self._settings.get("requester_pays") else {}
        signed = AWSRequest(method, base + name, payer)
        if self._credentials:
            with _finding_credentials():
                keys = self._credentials.get_frozen_credentials()
            S3SigV4Auth(keys, "s3", region).add_auth(signed)
        return Address(signed.url, {**signed.headers, **headers})


class _Google(_Bucket):
    def __init__(self, bucket: str) -> None:
        auth = import_optional("google.auth", package="google-auth", purpose="reading gs://")
        settings = _fsspec_settings("gs") | _fsspec_settings("gcs")
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = settings.get("endpoint_url") or emulator or _GOOGLE_ENDPOINT
        self._base = f"{'' if '://' in endpoint else 'http://'}{endpoint.rstrip('/')}/{bucket}"
        self._credentials: Any = None
        self._refreshing = threading.Lock()
        scopes = ["https://www.googleapis.com/auth/devstorage.read_only"]
        token = settings.get("token")
        if isinstance(token, str) and os.path.isfile(token):
            self._credentials = auth.load_credentials_from_file(token, scopes)[0]
        elif not emulator and token != "anon":
            try:
                self._credentials = auth.default(scopes)[0]
            except auth.exceptions.DefaultCredentialsError:
                return  # The bucket may be public.

    def _address(self, method: str, name: str, headers: Mapping[str, str]) -> Address:
        headers = dict(headers)
        if self._credentials:
            with self._refreshing, _finding_credentials():
                if not self._credentials.valid:
                    import urllib3
                    from google.auth.transport.urllib3 import Request

                    self._credentials.refresh(Request(urllib3.PoolManager()))
                self._credentials.apply(headers)
        return Address(self._base + name, headers)


class _Hub(Store):
    def __init__(self, kind: str | None, repository: str, revision: str | None) -> None:
        hub = import_optional("huggingface_hub", package="huggingface_hub", purpose="reading hf://")
        endpoint = (os.environ.get("HF_ENDPOINT") or hub.constants.ENDPOINT).rstrip("/")
        revision = quote(unquote(revision or "main"), safe="")
        self._files = f"{endpoint}/{kind + '/' if kind else ''}{repository}/resolve/{revision}/"
        self._tree = f"{endpoint}/api/{kind or 'models'}/{repository}/tree/{revision}"
        token = hub.get_token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def entries(self, folder: str, *, recursive: bool) -> Iterator[Entry]:
        import json

        url = f"{self._tree}/{quote(folder)}".rstrip("/") + f"?recursive={str(recursive).lower()}"
        while url:
            try:
                page, links = transport.request(
                    "GET",
                    functools.partial(Address, url, self._headers),
                    lambda got: (got.read(), got.headers.get("Link", "")),
                )
            except StatusError as error:
                if error.headers.get("X-Error-Code") == "EntryNotFound":
                    return
                raise
            for item in json.loads(page):
                if item["type"] == "file":
                    etag = (item.get("lfs") or item)["oid"]
                    yield Entry(item["path"][len(folder) :], item["size"], f'"{etag}"')
            following = re.search(r'<([^>]+)>; *rel="next"', links)
            url = following[1] if following else ""

    def _address(self, method: str, name: str, headers: Mapping[str, str]) -> Address:
        return Address(self._files + quote(os.fsencode(name)), {**self._headers, **headers})


def store_of(url: str) -> tuple[Store, str]:
    """The store that holds `url`, and the object's name in it."""
    scheme, _, rest = url.partition("://")
    if scheme.startswith("http"):
        return Store(), url
    if scheme == "hf":
        if not (parts := _HUB_NAME.fullmatch(rest)):
            raise RemoteError("a Hub URL is hf://datasets/OWNER/NAME[@REVISION]/PATH")
        with _opening:
            return _opened(os.getpid(), _Hub, *parts.groups()[:3]), parts[4] or ""
    bucket, _, key = rest.partition("/")
    with _opening:
        return _opened(os.getpid(), _S3 if scheme == "s3" else _Google, bucket), key


@functools.cache
def _opened(process: int, kind: Callable[..., Store], *names: str | None) -> Store:
    with _finding_credentials():
        return kind(*names)


def _fsspec_settings(protocol: str) -> dict[str, Any]:
    """Other speech tools take a private endpoint and its keys from here, so users have them set."""
    if find_spec("fsspec") is None:
        return {}
    from fsspec.config import conf

    chosen = conf.get(protocol, {})
    return {**chosen.get("client_kwargs", {}), **chosen.get("config_kwargs", {}), **chosen}


@contextmanager
def _finding_credentials() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # Each library has exceptions of its own.
        raise RemoteError(f"no credentials ({type(error).__name__}: {error})") from error


def _unlock() -> None:
    global _opening
    _opening = threading.Lock()


os.register_at_fork(after_in_child=_unlock)
