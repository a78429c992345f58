"""Writes files that other processes may read or write at the same time."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_NAME = re.compile(r"\.fastio-[0-9a-f]{32}\.partial")
"""What a process leaves that is killed in `replacing`."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, also after a power cut and on NFS."""
    partial = path.with_name(f".fastio-{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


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
