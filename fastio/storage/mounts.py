"""Tells which paths are on a network's file system, and waits for one that has dropped."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from fastio.errors import AudioError
from fastio.storage import retrying

T = TypeVar("T")

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_SYSTEMS = re.compile(r"fuse(\..+)?|nfs4?|cifs|smb3|9p|ceph|lustre|gpfs|beegfs|wekafs")
_NATIVE_CAUSE = re.compile(r"cannot (?:open|read) the file: (.+)")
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


def has_dropped(path: str, error: Exception) -> bool:
    """Whether `error`, from reading `path`, is the fault of its mount."""
    if isinstance(error, OSError):
        code = error.errno
    else:  # The native reader gives only the system's words for it.
        found = _NATIVE_CAUSE.fullmatch(error.cause) if isinstance(error, AudioError) else None
        codes = (code for code in (*_DROPPED, errno.EIO) if found and found[1] == os.strerror(code))
        code = next(codes, None)
    # On a local disk, EIO is a bad sector.
    return code in _DROPPED or (code == errno.EIO and any_on_network([path]))


def patiently(path: str, read: Callable[[], T]) -> T:
    """What `read` gives, once the mount that holds `path` answers."""

    def attempt() -> T:
        try:
            return read()
        except (OSError, AudioError) as error:
            if has_dropped(path, error):
                cause = error.cause if isinstance(error, AudioError) else str(error.strerror)
                raise retrying.PassingError(cause) from None
            raise

    return retrying.patiently("mounts", path, attempt)
