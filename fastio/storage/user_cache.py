"""The user's cache folder, which holds only what can be made again, and drops what is unused."""

import fcntl
import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from fastio._util.atomic import PARTIAL_NAME, locked
from fastio._util.system import user_cache_folder

MAX_UNUSED_SECONDS = 30 * 24 * 3600
_DAY_SECONDS = 24 * 3600
_SWEPT_MARK = "swept"
# FASTIO_CACHE_DIR may be a folder that holds other things, so only these are ever removed.
_OWN_FOLDER = re.compile(
    r"((dataset-)?durations|fingerprints|index|mix-parts|(remote-)?seek-tables|shard-scans|trims"
    r"|sample-counts)-v\d+|tokens"
)
_OWN_FILE = re.compile(rf"[0-9a-f]{{16,}}(\..+)?|{PARTIAL_NAME.pattern}")


def cache_path(kind: str, name: str) -> Path:
    """`kind` ends in the version of its format, so that releases never misread each other."""
    digest = hashlib.blake2b(os.fsencode(name), digest_size=16)
    return user_cache_folder().absolute() / kind / digest.hexdigest()


def mark_used(path: Path) -> None:
    """Sets the time of access, which many mounts do not."""
    with suppress(OSError):
        if (status := path.stat()).st_atime < time.time() - _DAY_SECONDS:
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))


def remove_unless_in_use(path: Path) -> bool:
    """A process holds a shared lock on each file that it has mapped."""
    try:
        with open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    except OSError:
        return False
    return True


def sweep_now_and_then() -> None:
    """Called whenever the folder has grown. Once a day, it drops what has long been unused."""
    root = user_cache_folder()
    mark = root / _SWEPT_MARK
    with suppress(OSError):
        if mark.exists() and mark.stat().st_mtime > time.time() - _DAY_SECONDS:
            return
        with locked(mark, wait=False) as is_mine:
            if is_mine:
                mark.touch()
                for folder in root.iterdir():
                    if _OWN_FOLDER.fullmatch(folder.name):
                        _sweep(folder)


def _sweep(top: Path) -> None:
    for folder, _, names in os.walk(top):
        for name in filter(_OWN_FILE.fullmatch, names):
            path = Path(folder, name)
            limit = _DAY_SECONDS if PARTIAL_NAME.fullmatch(name) else MAX_UNUSED_SECONDS
            with suppress(OSError):
                if max((status := path.stat()).st_atime, status.st_mtime) < time.time() - limit:
                    remove_unless_in_use(path)
