"""Finds the store that holds a URL, and opens it again when its credentials are refused."""

import os
import posixpath
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from fastio.errors import FastioError, StorageError
from fastio.storage.remote import hub
from fastio.storage.remote.base import CredentialsError, RemoteError, Store, can_list
from fastio.storage.remote.other_schemes import FsspecStore
from fastio.storage.remote.web import WebStore

T = TypeVar("T")

_WEB = WebStore()
_opened: dict[tuple[Any, ...], Store] = {}
_opening = threading.Lock()


def ask(url: str, action: Callable[[Store, str], T]) -> T:
    """`action` takes the store and the object's name in it."""
    key, name = _split(url)
    store = None
    for _ in range(2):  # The user may have renewed a token since the store was opened.
        try:
            store = _store(key, refused=store)
            return action(store, name)
        except CredentialsError as error:
            cause = str(error)
    raise StorageError(f"{cause}; check or renew the credentials", path=url, kind="denied")


def _split(url: str) -> tuple[tuple[Any, ...], str]:
    """A store's class and arguments, and the object's name."""
    if not can_list(url):
        return (), url
    scheme, _, rest = url.partition("://")
    if (
        "/./" in rest or "/../" in rest
    ):  # A manifest may say `../wavs/a.wav`, which no store resolves.
        rest = posixpath.normpath(rest)
    if scheme == "hf":
        if not (parts := hub.NAME.fullmatch(rest)):
            raise RemoteError("a Hub URL is hf://datasets/OWNER/NAME[@REVISION]/PATH")
        return (hub.Hub, *parts.groups()[:3]), parts[4] or ""
    host, _, name = rest.partition("/")
    if scheme not in ("s3", "gs"):
        return (FsspecStore, scheme, host), name
    from fastio.storage.remote import buckets

    return (buckets.S3 if scheme == "s3" else buckets.Google, host), name


def _store(key: tuple[Any, ...], refused: Store | None) -> Store:
    if not key:
        return _WEB
    with _opening:
        if _opened.get(key, refused) is refused:
            try:
                _opened[key] = key[0](*key[1:])
            except (FastioError, RemoteError, CredentialsError):
                raise
            except Exception as error:  # Each library has exceptions of its own.
                cause = f"no credentials ({type(error).__name__}: {error})"
                raise CredentialsError(cause) from error
        return _opened[key]


def _start_afresh() -> None:
    global _opening
    _opening = threading.Lock()
    _opened.clear()


os.register_at_fork(after_in_child=_start_afresh)
