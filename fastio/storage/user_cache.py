"""Files in the user's cache folder. Any of them may vanish or be damaged, and is then made anew."""

import fcntl
import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fastio._util.atomic import replacing
from fastio._util.system import user_cache_folder
from fastio.errors import FastioWarning

_DIGEST_BYTES = 16


def stamp(path: str | Path) -> str:
    """Changes whenever the file does."""
    status = os.stat(path)
    return f"{path}\0{status.st_size}\0{status.st_mtime_ns}"


def cache_path(kind: str, key: str) -> Path:
    """`kind` ends in the version of its format, so that releases never misread each other."""
    return user_cache_folder().absolute() / kind / _digest(os.fsencode(key)).hex()


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[_DIGEST_BYTES:]
    return data if stored[:_DIGEST_BYTES] == _digest(data) else None


def write_checked(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines([_digest(data), data])
    except OSError as error:
        warnings.warn(
            f"cannot write to {path.parent} ({error.strerror}), so the next start will be as slow "
            "as this one; set FASTIO_CACHE_DIR to a folder that can be written to",
            FastioWarning,
            stacklevel=2,
        )


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lets one process at a time make `path`. Gives false if it would have had to wait.

    Where nothing can be locked, each makes it for itself. A killed process frees its lock.
    """
    with ExitStack() as cleanup:
        is_mine = True
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = cleanup.enter_context(open(f"{path}.lock", "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            cleanup.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A fork may hold a copy of it.
        except BlockingIOError:
            is_mine = False
        except OSError:
            pass
        yield is_mine


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()
