"""Results of slow work that outlast a run: durations, trims, scans and fingerprints.

Any of these files may vanish or be damaged, and is then made anew.
"""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._util.atomic import locked, replacing
from fastio.errors import FastioWarning, StorageError
from fastio.storage import user_cache

_DIGEST_BYTES = 16
_MAX_VERSION_BYTES = 4096
_KEY = [("name", "<u8"), ("version", "<u8")]


@dataclass(frozen=True)
class Memo:
    """One file: a digest of the rest, a line with the version of what it is about, and the result.

    Another version replaces the file, so a superseded result takes no room.
    """

    path: Path
    is_required: bool = False
    """Whether failing to write it is an error, and not just a slower next start."""

    @classmethod
    def of(cls, kind: str, name: str) -> "Memo":
        return cls(user_cache.cache_path(kind, name))

    def version(self) -> str | None:
        """That of the result, which is not checked; None if there is none."""
        try:
            with open(self.path, "rb") as file:
                file.seek(_DIGEST_BYTES)
                return os.fsdecode(file.readline(_MAX_VERSION_BYTES)[:-1])
        except OSError:
            return None

    def read(self) -> tuple[str, bytes] | None:
        """The version and the result."""
        try:
            with open(self.path, "rb") as file:
                stated, line, result = file.read(_DIGEST_BYTES), file.readline(), file.read()
        except OSError:
            return None
        user_cache.mark_used(self.path)
        return (os.fsdecode(line[:-1]), result) if stated == _digest(line, result) else None

    def write(self, result: bytes, version: str = "") -> None:
        line = os.fsencode(version) + b"\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as file:
                file.writelines([_digest(line, result), line, result])
        except OSError as error:
            if self.is_required:
                raise StorageError.of_writing(self.path.parent, error) from None
            warnings.warn(
                f"cannot write to {self.path.parent} ({error.strerror}), so the next start will be "
                "as slow as this one; set FASTIO_CACHE_DIR to a folder that can be written to",
                FastioWarning,
                stacklevel=2,
            )
        user_cache.sweep_now_and_then()

    @contextmanager
    def rows(
        self, keys: NDArray[np.uint64], fields: list[tuple[str, str]]
    ) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
        """A record for each of `row_keys`, and which are known. The caller fills in and marks more.

        Those are stored when the block ends, also by Ctrl-C, so that the next start goes on.
        """
        kind = np.dtype([*_KEY, *fields])
        found = np.zeros(len(keys), kind)
        found["name"], found["version"] = keys.T
        is_known = np.zeros(len(keys), bool)
        if len(stored := self._records(kind)):
            nearest = stored[np.searchsorted(stored["name"], found["name"]) % len(stored)]
            is_known = (nearest["name"] == found["name"]) & (nearest["version"] == found["version"])
            found[is_known] = nearest[is_known]
        was_known = is_known.copy()
        try:
            yield found, is_known
        finally:
            if len(new := found[is_known & ~was_known & (found["version"] != 0)]):
                with locked(self.path):  # Other ranks may be adding other rows.
                    merged = np.concatenate([new, self._records(kind)])
                    self.write(merged[np.unique(merged["name"], return_index=True)[1]].tobytes())

    def _records(self, kind: np.dtype[Any]) -> NDArray[Any]:
        """Sorted by name."""
        stored = self.read()
        return np.frombuffer(stored[1] if stored else b"", kind)


def row_keys(rows: Iterable[tuple[str, str | None]]) -> NDArray[np.uint64]:
    """For each row's name and version, a hash of each. A row without a version is never stored."""
    nothing = bytes(8)
    hashes = (_hash(name) + (_hash(version) if version else nothing) for name, version in rows)
    return np.frombuffer(b"".join(hashes), "<u8").reshape(-1, 2)


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()


def _digest(line: bytes, result: bytes) -> bytes:
    digest = hashlib.sha256(line)
    digest.update(result)
    return digest.digest()[:_DIGEST_BYTES]
