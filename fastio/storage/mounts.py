"""Tells which paths are on a network's file system, and waits for one that has dropped."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from fastio.storage import retrying

T = TypeVar("T")

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_SYSTEMS = re.compile(r"fuse(\..+)?|nfs4?|cifs|smb3|9p|ceph|lustre|gpfs|beegfs|wekafs")
# Not EIO, which is also what a bad sector gives.
_DROPPED = (errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.ECONNABORTED)


def any_on_network(paths: Iterable[str]) -> bool:
    try:
        lines = _MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return False
    systems = {}
    for _, point, system, *_ in map(str.split, lines):
        systems[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)] = system
    for path in paths:
        folders = map(str, Path(os.path.realpath(path)).parents)
        system = next(filter(None, map(systems.get, folders)), "")
        # Containers without root have their own disk behind FUSE.
        if _NETWORK_SYSTEMS.fullmatch(system) and "overlay" not in system:
            return True
    return False


def patiently(path: str, read: Callable[[], T]) -> T:
    """What `read` gives, once the mount that holds `path` answers."""

    def attempt() -> T:
        try:
            return read()
        except OSError as error:
            if error.errno in _DROPPED:
                raise retrying.PassingError(str(error.strerror)) from None
            raise

    return retrying.patiently("mounts", path, attempt)


def wait_for(path: str) -> None:
    with suppress(OSError, ValueError):
        patiently(path, lambda: open(path, "rb").close())
