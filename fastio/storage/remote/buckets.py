"""S3 and Google Cloud Storage: their endpoints, credentials and listings."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeVar
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from fastio._util.system import import_optional
from fastio.storage.remote.base import CredentialsError, RemoteError, State, quoted_etag
from fastio.storage.remote.refusals import StatusError
from fastio.storage.remote.transport import Address, Answer
from fastio.storage.remote.web import WebStore
from fastio.storage.retrying import PassingError

T = TypeVar("T")

_GOOGLE_ENDPOINT = "https://storage.googleapis.com"


class _Bucket(WebStore):
    """S3's protocol, which Google's store speaks too."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url}/")
        self._lock = threading.Lock()
        self._has_had_credentials = False

    def entries(self, folder: str, *, recursive: bool) -> Iterator[tuple[str, State | None]]:
        first = {"list-type": "2", "prefix": folder} | ({} if recursive else {"delimiter": "/"})
        query = first
        while True:
            page = self._send("GET", folder, "?" + urlencode(query, quote_via=quote), {}, _listing)
            last = ""
            for item in page.iterfind("{*}Contents"):
                key, size, etag = (
                    item.findtext(f"{{*}}{tag}", "") for tag in ("Key", "Size", "ETag")
                )
                last = max(last, key)
                if not key.endswith("/"):
                    yield key[len(folder) :], State.of(int(size), quoted_etag(etag))
            for prefix in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
                last = max(last, prefix.text or "")
                yield (prefix.text or "")[len(folder) : -1], None
            if token := page.findtext("{*}NextContinuationToken"):
                following = first | {"continuation-token": token}
            elif page.findtext("{*}IsTruncated", "").strip().lower() == "true":
                # Older stores answer in the protocol's first version, which pages by key.
                last = page.findtext("{*}NextMarker") or last
                following = first | {"marker": last, "start-after": last}
            else:
                return
            if following == query:
                raise RemoteError("the listing is cut short, and the store gives no more of it")
            query = following

    def _target(self, name: str) -> str:
        return "/" + quote(os.fsencode(name))

    @contextmanager
    def _renewing_credentials(self) -> Iterator[None]:
        """A service that has issued them before is only down, most likely."""
        try:
            yield
        except Exception as error:  # Each library has exceptions of its own.
            kind = PassingError if self._has_had_credentials else CredentialsError
            raise kind(f"no credentials ({type(error).__name__}: {error})") from error
        self._has_had_credentials = True


class S3(_Bucket):
    def __init__(self, bucket: str) -> None:
        super().__init__(f"s3://{bucket}")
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
        name: str,
        target: str,
        headers: Mapping[str, str],
        receive: Callable[[Answer], T],
    ) -> T:
        asked = self._place[0]
        try:
            return super()._send(method, name, target, headers, receive)
        except StatusError as error:
            if error.status == 403 and self._credentials is None:
                raise RemoteError(f"{error}, and no AWS credentials were found", "denied") from None
            if (region := error.headers.get("x-amz-bucket-region", asked)) == asked:
                raise
        with self._lock:
            if self._place[0] != region:
                self._place = self._place_in(region)
        return super()._send(method, name, target, headers, receive)

    def _address(self, method: str, target: str, headers: Mapping[str, str]) -> Address:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        region, base = self._place
        payer = {"x-amz-request-payer": "requester"} if self._settings.get("requester_pays") else {}
        signed = AWSRequest(method, base + target, payer)
        if self._credentials:
            with self._renewing_credentials():
                keys = self._credentials.get_frozen_credentials()
            S3SigV4Auth(keys, "s3", region).add_auth(signed)
        return Address(signed.url, {**signed.headers, **headers})


class Google(_Bucket):
    def __init__(self, bucket: str) -> None:
        super().__init__(f"gs://{bucket}")
        auth = import_optional("google.auth", package="google-auth", purpose="reading gs://")
        settings = _fsspec_settings("gs") | _fsspec_settings("gcs")
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = settings.get("endpoint_url") or emulator or _GOOGLE_ENDPOINT
        self._base = f"{'' if '://' in endpoint else 'http://'}{endpoint.rstrip('/')}/{bucket}"
        self._credentials: Any = None
        scopes = ["https://www.googleapis.com/auth/devstorage.read_only"]
        token = settings.get("token")
        if isinstance(token, str) and os.path.isfile(token):
            self._credentials = auth.load_credentials_from_file(token, scopes)[0]
        elif not emulator and token != "anon":
            try:
                self._credentials = auth.default(scopes)[0]
            except auth.exceptions.DefaultCredentialsError:
                return  # The bucket may be public.

    def _address(self, method: str, target: str, headers: Mapping[str, str]) -> Address:
        # Otherwise Google unpacks a gzipped object, which then has another size and no ranges.
        headers = {**headers, "Accept-Encoding": "gzip"}
        if self._credentials:
            with self._lock, self._renewing_credentials():
                if not self._credentials.valid:
                    import urllib3
                    from google.auth.transport.urllib3 import Request

                    self._credentials.refresh(Request(urllib3.PoolManager()))
                self._credentials.apply(headers)
        return Address(self._base + target, headers)


def _listing(answer: Answer) -> ElementTree.Element:
    try:
        page = ElementTree.fromstring(body := answer.read())
    except ElementTree.ParseError as error:
        if b"<ListBucketResult" in body:
            raise PassingError("the listing broke off") from None
        raise RemoteError(f"the answer is not a bucket's listing ({error})") from None
    if not page.tag.endswith("ListBucketResult"):
        raise RemoteError(f"the answer is not a bucket's listing, but <{page.tag}>")
    return page


def _fsspec_settings(protocol: str) -> dict[str, Any]:
    """Other speech tools take a private endpoint and its keys from here, so users have them set."""
    if find_spec("fsspec") is None:
        return {}
    from fsspec.config import conf

    chosen = conf.get(protocol, {})
    return {**chosen.get("client_kwargs", {}), **chosen.get("config_kwargs", {}), **chosen}
