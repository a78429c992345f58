"""Tells the native decoders what they need to know of this machine."""

import os
from functools import lru_cache

from fastio import _core
from fastio._system import user_cache_folder

# Only for the seek tables that cannot be written to the user's cache folder.
_SEEK_TABLE_MEMORY_BYTES = 64 << 20


def configure() -> None:
    """Call before native decoding starts. It costs little unless the cache folder has changed."""
    _configure(os.environ.get("FASTIO_CACHE_DIR"), os.environ.get("XDG_CACHE_HOME"))


@lru_cache(maxsize=1)
def _configure(*_environment: str | None) -> None:
    try:
        folder = os.fsencode(user_cache_folder().absolute())
    except RuntimeError:  # A container's user may have no home folder.
        folder = b""
    _core.set_seek_table_store(folder, _SEEK_TABLE_MEMORY_BYTES)
