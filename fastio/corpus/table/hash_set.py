"""A compact set, for the names of a folder's files."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


class HashSet:
    """Takes eight bytes for each of many millions of names. All are added before any is sought."""

    def __init__(self) -> None:
        self._hashes = array("q")
        self._is_sorted = False

    def __len__(self) -> int:
        return len(np.unique(np.frombuffer(self._hashes, np.int64)))

    def add(self, key: object) -> None:
        self._hashes.append(hash(key))

    def update(self, keys: Iterable[object]) -> None:
        self._hashes.extend(map(hash, keys))

    def holds(self, keys: Iterable[object]) -> NDArray[np.bool_]:
        hashes = np.frombuffer(self._hashes, np.int64)
        if not self._is_sorted:
            hashes.sort()
            self._is_sorted = True
        wanted = np.fromiter(map(hash, keys), np.int64)
        return np.not_equal(hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right"))
