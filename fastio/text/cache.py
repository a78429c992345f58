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
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.atomic import locked, replacing
from fastio.errors import FastioWarning

_MAGIC = b"FIOTOKEN"
_VERSION = 1
_HEADER = struct.Struct("<8sII")
_KEY_BYTES = 16
_BODY_START = _HEADER.size + 32
_MAX_SEGMENTS = 8
_MAX_MERGED_BYTES = 32 << 20
"""Larger segments are never merged, as merging is done in memory."""
_READ_BYTES = 4 << 20
_ABANDONED_AFTER_SECONDS = 3600

Keys = NDArray[np.bytes_]
"""From `hash_keys`."""


class Found(NamedTuple):
    """The key at `places[i]` has the value `content[starts[i] : ends[i]]`."""

    places: NDArray[np.int64]
    content: bytearray
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


class _Segment(NamedTuple):
    """Its values stay on disk, since most of them may be of other corpora."""

    path: Path
    keys: Keys
    bounds: NDArray[np.int64]
    """Value `i` is the file's bytes from `bounds[i]` to `bounds[i + 1]`."""

    def read(self, places: NDArray[np.intp]) -> tuple[bytearray, NDArray[np.int64]]:
        """The values at these rising places, end to end, and their bounds."""
        starts, ends, content = self.bounds[places], self.bounds[places + 1], bytearray()
        cuts = np.flatnonzero(np.diff(starts // _READ_BYTES)) + 1
        with open(self.path, "rb") as file:
            for firsts, lasts in zip(np.split(starts, cuts), np.split(ends, cuts), strict=True):
                first = file.seek(firsts[0])
                if len(data := file.read(lasts[-1] - first)) < lasts[-1] - first:
                    raise OSError(f"{self.path} has been cut off")
                content += _core.gather_spans(data, firsts - first, lasts - first)[0]
        return content, np.append(0, np.cumsum(ends - starts))

    def values(self) -> list[bytes]:
        content = self.path.read_bytes()
        return [content[start:end] for start, end in pairwise(self.bounds.tolist())]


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
        wanted, found = keys[rows], []
        for segment in self._segments.values():
            nearest = np.searchsorted(_first_words(segment.keys), _first_words(wanted))
            places = np.minimum(nearest, len(segment.keys) - 1)
            if (hits := segment.keys[places] == wanted).any():
                try:
                    content, bounds = segment.read(places[hits])
                except OSError:  # Another process has merged it into a new one.
                    del self._segments[segment.path]
                    return self.find(keys)
                found.append(Found(rows[hits], content, bounds[:-1], bounds[1:]))
                rows, wanted = rows[~hits], wanted[~hits]
        return found

    def add(self, entries: Mapping[str, str]) -> None:
        self.store(hash_keys(map(str.encode, entries)), list(map(str.encode, entries.values())))

    def store(self, keys: Keys, values: Sequence[bytes]) -> None:
        if not (values and self._is_writable):
            return
        try:
            self._write(keys, values)
            with suppress(FileNotFoundError):  # Another process has merged them.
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
                if segment := _opened(path):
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
        ends = np.cumsum([len(value) for value in values], dtype="<i8")
        header = _HEADER.pack(_MAGIC, _VERSION, len(keys))
        body = b"".join([keys.tobytes(), ends.tobytes(), *values])
        checksum = _checksum([header, body])
        # Named by content, so that ranks with the same corpus leave one file between them.
        path = self._folder / f"{checksum.hex()[:32]}.tokens"
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines([header, checksum, body])
        self._seen.add(path)
        self._segments[path] = _segment(path, keys, ends)
        return path

    def _merge_small_segments(self) -> None:
        """Leaves large segments alone where it can, so that an edit does not rewrite the corpus."""
        paths = [p for p, each in self._segments.items() if each.bounds[-1] <= _MAX_MERGED_BYTES]
        if len(paths) <= _MAX_SEGMENTS:
            return
        paths.sort(key=lambda path: len(self._segments[path].keys))
        sizes = [len(self._segments[path].keys) for path in paths]
        count = len(paths) - _MAX_SEGMENTS // 2
        while count < len(paths) and sizes[count] <= sum(sizes[:count]):
            count += 1
        parts = [self._segments.pop(path) for path in paths[:count]]
        self._seen.difference_update(paths[:count])  # If this fails, they are opened again.
        merged = self._write(
            np.concatenate([part.keys for part in parts]),
            [value for part in parts for value in part.values()],
        )
        for path in set(paths[:count]) - {merged}:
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


def _checksum(pieces: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _opened(path: Path) -> _Segment | None:
    """None for a sound segment of a later release, which may share the folder."""
    with open(path, "rb") as file:
        header, stated = file.read(_HEADER.size), file.read(_BODY_START - _HEADER.size)
        body = iter(partial(file.read, _READ_BYTES), b"")
        if not header.startswith(_MAGIC) or _checksum(chain([header], body)) != stated:
            raise ValueError("damaged or cut off")
        _, version, count = _HEADER.unpack(header)
        if version != _VERSION or not count:
            return None
        file.seek(_BODY_START)
        keys = np.frombuffer(file.read(count * _KEY_BYTES), f"S{_KEY_BYTES}")
        return _segment(path, keys, np.frombuffer(file.read(count * 8), "<i8"))


def _segment(path: Path, keys: Keys, ends: NDArray[np.int64]) -> _Segment:
    return _Segment(path, keys, _BODY_START + keys.nbytes + ends.nbytes + np.append(0, ends))


def _warn(message: str) -> None:
    warnings.warn(message, FastioWarning, stacklevel=3)
