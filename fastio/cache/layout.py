"""The files of a cache folder. FORMAT.md specifies them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.atomic import replacing
from fastio.cache.options import absolute_folder
from fastio.errors import NO_ROOM, CacheError, Kind

VERSION = 1
MARKER = "fastio-cache"
CATALOGUE = "fastio-corpus.npz"
TOKENIZER = "fastio-tokenizer.json"
SETTINGS = "settings"
HEADERS = {".shard": b"FIOSHRD1", ".index": b"FIOINDX1"}
STORE_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}")
SHARD_NAME = re.compile(r"[0-9a-f]{32}\.(shard|index)")

RECORD_FIELDS = [
    ("name", "V16"),
    ("stamp", "<u8"),
    ("written_ns", "<u8"),
    ("start_byte", "<u8"),
    ("size_bytes", "<u8"),
    ("length", "<i8"),
    ("encoding", "<u4"),
    ("change_tag", "<u4"),
    ("payload_checksum", "<u4"),
    ("record_checksum", "<u4"),
]
RECORD_BYTES = np.dtype(RECORD_FIELDS).itemsize
_ENTRY = np.dtype([*RECORD_FIELDS, ("shard", "<u4")])

Settings = Mapping[str, Any]
"""Everything but the clip that decides a store's values, as JSON. Its `kind` is a word."""


def encode_settings(settings: Settings) -> bytes:
    return json.dumps(settings, sort_keys=True, separators=(",", ":")).encode()


def store_name(settings: Settings) -> str:
    return f"{settings['kind']}-{hashlib.sha256(encode_settings(settings)).hexdigest()[:32]}"


def read_settings(store_folder: Path) -> Settings | None:
    """None if they are missing, or are not those that the folder is named for."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings: Settings = json.loads((store_folder / SETTINGS).read_bytes())
        if store_name(settings) == store_folder.name:
            return settings
    return None


def is_cache_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and any(
        os.path.isfile(absolute_folder(source) / name) for name in (MARKER, CATALOGUE)
    )


def require_cache(folder: Path) -> None:
    """Refuses a folder that is not a cache which this release can read."""
    marker = folder / MARKER
    try:
        described = json.loads(marker.read_bytes())
        is_ours, version = described["format"] == MARKER, described["version"]
    except (FileNotFoundError, NotADirectoryError):
        raise CacheError(f"{folder} is not a fastio cache: it has no file {MARKER!r}") from None
    except OSError as error:
        raise CacheError(f"cannot read {marker}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        is_ours = False
    if not is_ours:
        raise CacheError(
            f"{marker} is damaged, or fastio did not write it. Choose another folder, or remove "
            "that file and fill the cache again, which keeps its entries"
        )
    if version != VERSION:
        raise CacheError(f"{folder} has cache format {version!r}; upgrade fastio to use it")


def make_cache(folder: Path) -> None:
    """Makes the folder a cache, unless it is one. Other files in it are left alone."""
    if not os.path.exists(folder / MARKER):
        with committing(folder / MARKER) as file:
            file.write(encode_settings({"format": MARKER, "version": VERSION}))
    require_cache(folder)


def make_store(folder: Path, settings: Settings) -> None:
    store_folder = folder / store_name(settings)
    if read_settings(store_folder) is None:
        with committing(store_folder / SETTINGS) as file:
            file.write(encode_settings(settings))


def open_store(folder: Path, name: str) -> _core.Store:
    store = _core.Store.in_folder(str(folder), name)
    store.refresh()
    return store


def entries_of(store: _core.Store) -> NDArray[np.void]:
    """Each entry's record, and the number of its `shard`."""
    return np.frombuffer(store.records(), _ENTRY)


@contextmanager
def committing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, also after a power cut."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            yield file
    except OSError as error:
        kind: Kind = "no_room" if error.errno in NO_ROOM else "other"
        raise CacheError(f"cannot write {path}: {error.strerror}", kind=kind) from None
