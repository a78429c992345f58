"""Fetched pieces of shards and recordings, in temporary files that last while they are held."""

import copy
import fcntl
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, BinaryIO

from fastio.errors import NO_ROOM, StorageError

RETRY_SECONDS = 10.0
"""For so long, a block's failure is the answer for all its rows."""

_PREFIX = "fastio-blocks-"
_folders: dict[int, str] = {}
"""By process."""


class Block:
    """A file that `write` fills when it is first needed."""

    def __init__(self, write: Callable[[BinaryIO], Any]) -> None:
        self._write = write
        self._lock = threading.Lock()
        self._failure: tuple[float, Exception] | None = None
        self.path = ""
        self.size_bytes = 0
        self.details: Any = None
        """What `write` returned."""

    def load(self, *, may_be_gone: bool = True) -> "Block":
        """Waits for another thread that is at it already. Raises an OSError or a StorageError.

        A cleaner of TMPDIR may have removed the file. Looking for it gives up the GIL.
        """
        asked = time.monotonic()
        with self._lock:
            if self._failure:
                failed, cause = self._failure
                # A failure of the storage is the answer only for those who were waiting for it.
                if asked < failed + (RETRY_SECONDS if isinstance(cause, OSError) else 0):
                    raise copy.copy(cause)
            if not self.path or (may_be_gone and not os.path.exists(self.path)):
                try:
                    self._fill()
                except (OSError, StorageError) as error:
                    # A copy has no traceback, which would keep its frames' objects alive.
                    self._failure = time.monotonic(), copy.copy(error)
                    raise
        return self

    def _fill(self) -> None:
        remove = None
        try:
            descriptor, path = tempfile.mkstemp(dir=own_folder())
            remove = weakref.finalize(self, _remove, path, os.getpid())
            os.close(descriptor)
            with open(path, "wb") as file:  # By its name, so that `write` can have it read.
                self.details = self._write(file)
                self.size_bytes = file.tell()
        except BaseException as error:
            if remove:
                remove()
            if isinstance(error, OSError) and (remove is None or error.errno in NO_ROOM):
                remedy = "; set TMPDIR to a folder with room, or lower Limits.max_window_bytes"
                raise StorageError.of_writing(tempfile.gettempdir(), error, remedy) from None
            raise
        self.path = path


class Blocks:
    """Shares a block among its holders, and holds the latest that were loaded on demand."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._held: weakref.WeakValueDictionary[Hashable, Block] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[Block, int] = OrderedDict()
        self._recent_bytes = 0

    def find(self, key: Hashable, write: Callable[[BinaryIO], Any]) -> Block:
        with self._lock:
            return self._held.setdefault(key, Block(write))

    def load(self, key: Hashable, write: Callable[[BinaryIO], Any]) -> Block:
        return self.keep(self.find(key, write).load())

    def keep(self, block: Block) -> Block:
        with self._lock:
            self._recent_bytes += block.size_bytes - self._recent.pop(block, 0)
            self._recent[block] = block.size_bytes
            while self._recent_bytes > self._max_bytes and len(self._recent) > 1:
                self._recent_bytes -= self._recent.popitem(last=False)[1]
        return block


def _remove(path: str, process: int) -> None:
    if process == os.getpid():  # A forked child has the objects, but the files are its parent's.
        with suppress(OSError):
            os.unlink(path)


def own_folder() -> str:
    """This process's temporary folder, which is made again if it has been removed."""
    if not os.path.isdir(path := _folders.get(os.getpid(), "")):
        path = _folders[os.getpid()] = _new_folder()
    return path


def _new_folder() -> str:
    """It is locked while this process lives, so that a later one can clear up after a kill."""
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), open(folder / "owner", "r+b") as owner:
            fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    path = tempfile.mkdtemp(prefix=_PREFIX)
    descriptor, name = tempfile.mkstemp(dir=path)
    with suppress(OSError):  # Where there are no locks, nobody clears up.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.rename(name, Path(path, "owner"))
    # Unlike atexit, this also runs in a DataLoader's workers.
    Finalize(None, shutil.rmtree, (path, True), exitpriority=0)
    return path
