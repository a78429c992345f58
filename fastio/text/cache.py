"""Remembers phonemes, and a `RowTokenizer`'s arrays, on disk, in a few files that never change.

Everything but the text that affects a result is hashed into the name of a folder. Each writer adds
a segment to it by an atomic rename, so ranks need no locks, also on NFS. A segment, version 1,
little-endian:

    8 bytes       "FIOTOKEN"
    uint32        version
    uint32        N, the number of entries
    32 bytes      SHA-256 of the 16 bytes above and of all below
    N x 16 bytes  keys, ascending: BLAKE2b-128 of the entry's key, in UTF-8 if it is a text
    N x uint64    where each value ends
    bytes         the values: UTF-8, or the records of row_records.py
"""

import hashlib
import struct
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._util.atomic import locked, replacing
from fastio.errors import FastioWarning

_MAGIC = b"FIOTOKEN"
_VERSION = 1
_HEADER = struct.Struct("<8sII")
_KEY_BYTES = 16
_BODY_START = _HEADER.size + 32
_MAX_SEGMENTS = 8
_ABANDONED_AFTER_SECONDS = 3600

Keys = NDArray[np.bytes_]
"""From `hash_keys`."""


class Found(NamedTuple):
    """The key at `places[i]` has the value `content[starts[i] : ends[i]]`."""

    places: NDArray[np.int64]
    content: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


class _Segment(NamedTuple):
    keys: Keys
    bounds: NDArray[np.int64]
    """Value `i` is `content[bounds[i] : bounds[i + 1]]`."""
    content: bytes

    def values(self, places: NDArray[np.intp]) -> list[bytes]:
        spans = zip(self.bounds[places].tolist(), self.bounds[places + 1].tolist(), strict=True)
        return [self.content[start:end] for start, end in spans]


class TokenCache:
    """A map of strings, or of bytes. A fault costs a warning and recomputation, never a result."""

    def __init__(self, root: Path, settings: str) -> None:
        self._folder = root / hashlib.sha256(settings.encode()).hexdigest()[:32]
        self._segments: dict[Path, _Segment] = {}
        self._seen: set[Path] = set()
        self._is_writable = True

    def locked(self) -> AbstractContextManager[bool]:
        """Lets one rank compute what is missing, while the others wait to read it."""
        return locked(self._folder)

    def get(self, keys: Sequence[str]) -> dict[int, str]:
        """The values that are known, by the place of their key."""
        found: dict[int, str] = {}
        for rows, content, starts, ends in self.find(hash_keys(map(str.encode, keys))):
            spans = zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True)
            found.update((row, content[start:end].decode()) for row, start, end in spans)
        return found

    def find(self, keys: Keys) -> list[Found]:
        """From each segment that has any of them."""
        self._read_new_segments()
        rows = np.argsort(_first_words(keys))  # In order, they are read from memory much faster.
        keys, found = keys[rows], []
        for segment in self._segments.values():
            nearest = np.searchsorted(_first_words(segment.keys), _first_words(keys))
            places = np.minimum(nearest, len(segment.keys) - 1)
            if (hits := segment.keys[places] == keys).any():
                starts, ends = segment.bounds[places[hits]], segment.bounds[places[hits] + 1]
                found.append(Found(rows[hits], segment.content, starts, ends))
                rows, keys = rows[~hits], keys[~hits]
        return found

    def add(self, entries: Mapping[str, str]) -> None:
        self.store(hash_keys(map(str.encode, entries)), list(map(str.encode, entries.values())))

    def store(self, keys: Keys, values: Sequence[bytes]) -> None:
        if not (values and self._is_writable):
            return
        try:
            self._write(keys, values)
            if len(self._segments) > _MAX_SEGMENTS:
                self._merge_small_segments()
            self._remove_abandoned_files()
        except OSError as error:
            self._is_writable = False
            _warn(f"cannot write the token cache in {self._folder} ({error}); going on without")

    def _read_new_segments(self) -> None:
        try:
            paths = set(self._folder.glob("*.tokens")) - self._seen
        except OSError:
            return  # `add` reports a folder that is out of reach.
        vanished = False
        for path in sorted(paths):
            self._seen.add(path)
            try:
                if segment := _parse(path.read_bytes()):
                    self._segments[path] = segment
            except FileNotFoundError:
                vanished = True
            except OSError as error:
                _warn(f"cannot read the token cache file {path} ({error}); recomputing its rows")
            except ValueError as error:
                _warn(f"the token cache file {path} is {error}; recomputing its rows")
                with suppress(OSError):
                    path.unlink()
        if vanished:  # Another process has merged it into a new one.
            self._read_new_segments()

    def _write(self, keys: Keys, values: Sequence[bytes]) -> Path:
        keys, order = np.unique(keys, return_index=True)
        values = [values[place] for place in order.tolist()]
        ends = np.cumsum([len(value) for value in values], dtype="<u8")
        header = _HEADER.pack(_MAGIC, _VERSION, len(keys))
        body = b"".join([keys.tobytes(), ends.tobytes(), *values])
        checksum = _checksum(header, body)
        content = header + checksum + body
        # Named by content, so that ranks with the same corpus leave one file between them.
        path = self._folder / f"{checksum.hex()[:32]}.tokens"
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
        self._seen.add(path)
        self._segments[path] = _view(content, len(keys))
        return path

    def _merge_small_segments(self) -> None:
        """Leaves large segments alone where it can, so that an edit does not rewrite the corpus."""
        paths = sorted(self._segments, key=lambda path: len(self._segments[path].keys))
        sizes = [len(self._segments[path].keys) for path in paths]
        count = len(paths) - _MAX_SEGMENTS // 2
        while count < len(paths) and sizes[count] <= sum(sizes[:count]):
            count += 1
        parts = [self._segments[path] for path in paths[:count]]
        merged = self._write(
            np.concatenate([part.keys for part in parts]),
            [value for part in parts for value in part.values(np.arange(len(part.keys)))],
        )
        for path in set(paths[:count]) - {merged}:
            del self._segments[path]
            path.unlink(missing_ok=True)

    def _remove_abandoned_files(self) -> None:
        for path in self._folder.glob("*.partial"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


def hash_keys(keys: Iterable[bytes]) -> Keys:
    digests = [hashlib.blake2b(key, digest_size=_KEY_BYTES).digest() for key in keys]
    return np.frombuffer(b"".join(digests), f"S{_KEY_BYTES}")


def _first_words(keys: Keys) -> NDArray[np.uint64]:
    """They sort as the keys do, and several times as fast. Of two alike, one is computed again."""
    return keys.view(">u8")[::2].astype(np.uint64)


def _checksum(header: bytes, body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(header)
    digest.update(body)
    return digest.digest()


def _parse(content: bytes) -> _Segment | None:
    """None for a sound segment of a later release, which may share the folder."""
    if len(content) < _BODY_START:
        raise ValueError("cut off")
    magic, version, count = _HEADER.unpack_from(content)
    checksum = _checksum(content[: _HEADER.size], memoryview(content)[_BODY_START:])
    if magic != _MAGIC or checksum != content[_HEADER.size : _BODY_START]:
        raise ValueError("damaged or cut off")
    return _view(content, count) if version == _VERSION and count else None


def _view(content: bytes, count: int) -> _Segment:
    keys = np.frombuffer(content, f"S{_KEY_BYTES}", count, _BODY_START)
    ends = np.frombuffer(content, "<i8", count, _BODY_START + keys.nbytes)
    values_start = _BODY_START + keys.nbytes + ends.nbytes
    return _Segment(keys, values_start + np.concatenate([[0], ends]), content)


def _warn(message: str) -> None:
    warnings.warn(message, FastioWarning, stacklevel=3)
