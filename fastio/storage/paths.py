"""One protocol for local paths and URLs, so that every reader serves both.

It is the part of pathlib's that the readers use. The functions take either kind, or its string.
What they find is recorded in the current `View`.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from functools import total_ordering
from pathlib import Path, PosixPath, PurePosixPath
from typing import IO, Any, cast

from fastio.audio.source import AudioSource
from fastio.storage import view
from fastio.storage.fetched import Deferred
from fastio.storage.remote import RemoteFiles, is_url
from fastio.storage.remote_view import top_depth
from fastio.storage.sources import fetch_one

Name = str | os.PathLike[str]


def path_of(name: Name) -> Path:
    name = os.fspath(name)
    return cast(Path, RemotePath(name)) if is_url(name) else LocalPath(name)


def given_path(name: Name) -> Path:
    """One that the user has typed: it may start with `~`, be relative, or have a signature."""
    name = os.fspath(name)
    if is_url(name):
        return path_of(view.current().remote.introduce(name))
    # Links are kept: in a Hugging Face snapshot, the manifest's target is among unnamed blobs.
    return path_of(Path(os.path.expanduser(name)).absolute())


def is_file(name: Name) -> bool:
    return view.current().kind(_normal(name)) == "file"


def is_dir(name: Name) -> bool:
    """False for any folder of a web server, which cannot tell."""
    return view.current().kind(_normal(name)) == "folder"


def exists(name: Name) -> bool:
    return view.current().kind(_normal(name)) != "absent"


def is_absolute(name: str) -> bool:
    return name.startswith("/") or is_url(name)


def real_path(name: Name) -> str:
    """The same for all names of one place."""
    return _normal(name) if is_url(os.fspath(name)) else os.path.realpath(name)


def location_of(path: Name) -> str:
    """What to open or request: a URL is quoted, and has its signature."""
    name = os.fspath(path)
    return view.current().remote.url(name) if is_url(name) else name


def audio_source(path: Name) -> AudioSource:
    """What a decoder can open. Raises an AudioError if it cannot be fetched."""
    name = location_of(path)
    return (
        fetch_one(Deferred(name, 0, -1, None, RemoteFiles("")))
        if is_url(name)
        else AudioSource(name)
    )


def prefetch(names: Iterable[Name]) -> None:
    """Asks side by side for the remote files that will be opened, and the texts in folders."""
    if urls := [_normal(name) for name in names if is_url(os.fspath(name))]:
        view.current().remote.learn(urls)
        view.current().remote.download_texts(urls)


def _normal(name: Name) -> str:
    name = os.fspath(name)
    return str(RemotePath(name)) if is_url(name) else name


class _Viewed:
    def __fspath__(self) -> str:
        return str(self)

    def is_file(self) -> bool:
        return is_file(self)

    def is_dir(self) -> bool:
        return is_dir(self)

    def exists(self) -> bool:
        return exists(self)


class LocalPath(_Viewed, PosixPath):
    pass


@total_ordering
class RemotePath(_Viewed):
    """Its string is the URL without a query. Names that were joined to it are not quoted."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        self._root = f"{scheme}://{host}"
        # Not pathlib, which would take the two slashes in a key for one.
        self._path = f"/{path}".rstrip("/")
        if "/." in self._path:
            self._path = posixpath.normpath(self._path).rstrip("/")

    def __str__(self) -> str:
        return self._root + self._path

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __hash__(self) -> int:
        return hash(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __lt__(self, other: RemotePath) -> bool:
        return str(self).split("/") < str(other).split("/")

    def __truediv__(self, name: Name) -> Path:
        name = os.fspath(name)
        return path_of(name if is_absolute(name) else f"{self}/{name}")

    def joinpath(self, *names: str) -> Path:
        return self / "/".join(names)

    @property
    def name(self) -> str:
        """A bucket's is its own, since some formats go by their folder's name."""
        return str(self).rpartition("/")[2].rpartition("@" if not self._path else "/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parts(self) -> tuple[str, ...]:
        return self._root, *self._path.split("/")[1:]

    @property
    def parent(self) -> Path:
        return path_of(self._root + self._path.rpartition("/")[0])

    @property
    def parents(self) -> list[Path]:
        """Up to the bucket, or to the Hub's repository."""
        steps, top = self.parts, top_depth(str(self))
        return [path_of("/".join(steps[:count])) for count in range(len(steps) - 1, top - 1, -1)]

    def match(self, pattern: str) -> bool:
        return PurePosixPath(self).match(pattern)

    def with_name(self, name: str) -> Path:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Path:
        return self.with_name(self.stem + suffix)

    def relative_to(self, folder: Name) -> PurePosixPath:
        return PurePosixPath(self).relative_to(PurePosixPath(folder))

    def stat(self) -> os.stat_result:
        """Only the size is known."""
        size_bytes = view.current().remote.state(str(self)).size_bytes
        return os.stat_result((0,) * 6 + (size_bytes, 0, 0, 0))

    def open(self, mode: str) -> IO[Any]:
        assert mode == "rb"
        return view.current().remote.open(str(self))
