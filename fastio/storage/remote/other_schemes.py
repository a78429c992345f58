"""Every other scheme, such as `az://`, `oci://` or `sftp://`, through fsspec and its settings."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, TypeVar

from fastio._util.system import import_optional
from fastio.errors import NO_ROOM, MissingDependencyError
from fastio.storage.remote.base import CredentialsError, RemoteError, Span, State, Store
from fastio.storage.retrying import PassingError, patiently

T = TypeVar("T")

_MARKS = ("etag", "generation", "mtime", "last_modified", "lastmodified", "modify", "created")
"""What fsspec's file systems call the fields that change with a file, best first."""


class FsspecStore(Store):
    """The objects below one `scheme://host`."""

    def __init__(self, scheme: str, host: str) -> None:
        fsspec = import_optional("fsspec", package="fsspec", purpose=f"reading {scheme}://")
        self._root = f"{scheme}://{host}"
        try:
            fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            raise MissingDependencyError(f"reading {scheme}:// needs a package: {error}") from None
        except ValueError:
            raise RemoteError(f"neither fastio nor fsspec knows the scheme {scheme}://") from None
        self._system = self._call("", lambda url: fsspec.url_to_fs(url)[0])

    def download(self, name: str, file: BinaryIO, span: Span | None) -> State:
        position = file.tell()

        def copy(url: str) -> None:
            file.truncate(file.seek(position))
            if span:
                file.write(self._system.cat_file(url, start=span[0], end=span[1]))
            else:
                with self._system.open(url, "rb") as source:
                    shutil.copyfileobj(source, file)

        self._call(name, copy)
        return self.state(name)  # Afterwards, so that a change in between is seen.

    def state(self, name: str) -> State:
        self._system.invalidate_cache()
        if (info := self._call(name, self._system.info))["type"] == "directory":
            raise RemoteError("it is a folder", "missing")
        return _state(info)

    def entries(self, folder: str, *, recursive: bool) -> Iterator[tuple[str, State | None]]:
        def find(url: str) -> Mapping[str, Any]:
            depth = None if recursive else 1
            found: Mapping[str, Any] = self._system.find(url, depth, withdirs=True, detail=True)
            return found

        self._system.invalidate_cache()
        start = self._system._strip_protocol(f"{self._root}/{folder}").rstrip("/") + "/"
        for path, info in self._call(folder, find).items():
            if path.startswith(start) and (name := path[len(start) :].rstrip("/")):
                yield name, None if info["type"] == "directory" else _state(info)

    def _call(self, name: str, action: Callable[[str], T]) -> T:
        def attempt() -> T:
            try:
                return action(url)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                raise RemoteError("not found", "missing") from None
            except Exception as error:  # Each file system has exceptions of its own.
                cause = f"{type(error).__name__}: {error}"
                status = getattr(error, "status_code", None)
                if getattr(error, "errno", None) in NO_ROOM:
                    raise
                if status == 401:
                    raise CredentialsError(cause) from error
                if status == 403 or isinstance(error, PermissionError):
                    raise RemoteError(cause, "denied") from error
                if isinstance(error, ValueError | TypeError | NotImplementedError):
                    raise RemoteError(cause) from error
                raise PassingError(cause) from error

        url = f"{self._root}/{name}"
        return patiently(self._root, url, attempt)


def _state(info: Mapping[str, Any]) -> State:
    fields = {name.lower(): value for name, value in info.items()}
    size = -1 if info.get("size") is None else int(info["size"])
    mark = next(filter(None, map(fields.get, _MARKS)), "")
    # One system may give a time as a number in its listings, and as a date for a single file.
    mark = mark.timestamp() if isinstance(mark, datetime) else mark
    return State.of(size, f"{mark:.6f}" if isinstance(mark, float) else str(mark))
