"""Objects behind URLs, through fsspec, with bounded retries."""

import functools
import os
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from fastio._system import import_optional
from fastio.audio.source import AudioSource

T = TypeVar("T")

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 0.25
DEFAULT_REQUESTS = 64
MAX_CONNECTIONS = 256

_PACKAGE_OF_SCHEME = {"s3": "s3fs", "gs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}
_URL = re.compile(f"({'|'.join(_PACKAGE_OF_SCHEME)})://")
_VERSION_FIELDS = ("ETag", "etag", "Last-Modified", "LastModified", "updated", "Content-MD5")
_FEWEST_TO_LIST = 4
_CONNECT_SECONDS, _READ_SECONDS = 5, 30

_refusing_signed_urls: set[str] = set()


class RemoteError(OSError):
    """A request failed for good. The message is the cause alone."""


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def can_list(url: str) -> bool:
    return not url.startswith("http")


@dataclass(frozen=True)
class RemoteFiles:
    """Fetches the rows of a corpus whose paths, after `prefix`, may be URLs."""

    prefix: str

    def fetch(self, path: str, position: int) -> AudioSource:
        return download(self.prefix + path)


def download(path: str) -> AudioSource:
    """A failure becomes empty audio under a name that tells why, which fails only its own row."""
    if not is_url(path):
        return AudioSource(path)
    try:
        return AudioSource(path, data=read(path))
    except RemoteError as error:
        return AudioSource(f"the download of {path} ({error})", data=b"")


def read(url: str) -> bytes:
    bucket = url.split("/")[2]
    is_refusal = False
    if url.startswith("s3://") and bucket not in _refusing_signed_urls:
        # The S3 client spends several times longer on a request than on signing one. After any
        # failure it makes the request itself, since it knows about regions, payers and keys.
        try:
            signed = _file_system("s3", os.getpid()).url(url)
            return bytes(_signed_url_client(os.getpid()).cat_file(signed))
        except Exception as error:
            is_refusal = getattr(error, "status", 0) < 500
    data = bytes(_request(url, lambda system: system.cat_file(url)))
    if is_refusal:
        _refusing_signed_urls.add(bucket)
    return data


def list_tree(url: str) -> list[str]:
    """The relative paths of the objects below a folder; none if the URL is an object's."""
    found = _request(url, lambda system: system.find(url))
    folder = url.partition("://")[2].rstrip("/") + "/"
    return [name[len(folder) :] for name in found if name.startswith(folder) and name[-1] != "/"]


def versions(urls: Iterable[str], *, may_list: bool = True) -> Iterator[dict[str, str | None]]:
    """In parts, for each URL a text that changes when its object does; None if out of reach."""
    groups = _group_for_listing(urls) if may_list else [[url] for url in urls]
    pool = ThreadPoolExecutor(DEFAULT_REQUESTS, "fastio-versions")
    try:
        yield from pool.map(_versions_in_folder, groups)
    finally:
        pool.shutdown(cancel_futures=True)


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
        folder = urls[0].rpartition("/")[0]
        try:
            listed = _request(folder, lambda system: system.ls(folder, detail=True))
            by_name = {info["name"].rpartition("/")[2]: _version(info) for info in listed}
            return {url: by_name.get(url.rpartition("/")[2]) for url in urls}
        except RemoteError:
            pass  # A bucket may allow reading but not listing.
    return {url: _version_of(url) for url in urls}


def _version_of(url: str) -> str | None:
    try:
        return _version(_request(url, lambda system: system.info(url)))
    except RemoteError:
        return None


def _version(info: Mapping[str, Any]) -> str:
    mark = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return f"{info.get('size')}\0{mark}"


def _request(url: str, call: Callable[[Any], T]) -> T:
    system = _file_system(url.partition("://")[0], os.getpid())
    attempt = 1
    while True:
        try:
            return call(system)
        except Exception as error:  # Each back end has exceptions of its own.
            cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
            # fsspec's HTTP client says "not found" for any failure, and gives the real one here.
            failure = cause if cause and not can_list(url) else error
            if attempt == ATTEMPTS or not _may_pass(failure):
                tries = f", after {attempt} attempts" if attempt > 1 else ""
                raise RemoteError(f"{_in_words(failure)}{tries}") from error
        time.sleep(
            FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1.5)
        )
        attempt += 1


def _may_pass(error: BaseException) -> bool:
    if isinstance(status := getattr(error, "status", None), int):
        return status >= 500 or status in (408, 429)
    is_final = isinstance(error, FileNotFoundError | PermissionError | ValueError)
    return not is_final and "Credentials" not in type(error).__name__


def _in_words(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return "not found"
    return f"{type(error).__name__}: {error}"


@functools.cache
def _signed_url_client(process: int) -> Any:
    aiohttp, fsspec = (
        import_optional(name, package=name, purpose="reading s3:// paths")
        for name in ("aiohttp", "fsspec")
    )
    if fsspec.config.conf.get("s3", {}).get("config_kwargs", {}).get("proxies"):
        raise RemoteError("only the S3 client knows its proxies")
    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_READ_SECONDS)
    client = {"trust_env": True, "auto_decompress": False, "timeout": timeout}
    return fsspec.filesystem("http", encoded=True, client_kwargs=client, skip_instance_cache=True)


@functools.cache
def _file_system(scheme: str, process: int) -> Any:
    """One for each process, since connections do not survive a fork."""
    purpose = f"reading {scheme}:// paths"
    fsspec = import_optional("fsspec", package="fsspec", purpose=purpose)
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme == "s3":
        # The user's own fsspec settings hold. Left alone, the client has ten connections.
        chosen = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {
            "max_pool_connections": MAX_CONNECTIONS,
            "signature_version": "s3v4",
            **chosen,
        }
        options["max_concurrency"] = 1  # Otherwise each download first asks for the size.
    try:
        return fsspec.filesystem(scheme, **options)
    except ImportError:
        package = _PACKAGE_OF_SCHEME[scheme]
        import_optional(package, package=package, purpose=purpose)
        raise
