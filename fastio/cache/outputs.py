"""The part of a catalogue that lists a model's outputs. FORMAT.md specifies it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.catalogue import Arrays
from fastio.cache.keys import CHANGED, Keys
from fastio.errors import CacheError

_VERSION = 1


@dataclass(frozen=True)
class OutputList:
    key: str
    """As `precompute` was given it."""
    names: Sequence[str]
    """Of the arrays that the corpus has as columns."""
    stores: Sequence[str]
    store_of_row: NDArray[np.uint16]
    keys: Keys

    @classmethod
    def read(cls, header: Mapping[str, Any], arrays: Arrays) -> "OutputList | None":
        if (listed := header.get("outputs")) is None:
            return None
        if listed["version"] != _VERSION:
            raise CacheError(
                f"a model's outputs are listed in version {listed['version']!r}, and this release "
                f"reads version {_VERSION}; upgrade fastio"
            )
        names, stores = listed["names"], listed["stores"]
        return cls(listed["key"], names, stores, arrays["output_stores"], arrays["output_keys"])

    def written(self, keep: NDArray[np.bool_]) -> tuple[dict[str, Any], Arrays]:
        """What the header and the arrays gain, for these rows."""
        listed = {"key": self.key, "names": list(self.names), "stores": list(self.stores)}
        arrays: Arrays = {
            "output_stores": self.store_of_row[keep].astype("<u2"),
            "output_keys": self.keys[keep, :CHANGED],
        }
        return {"outputs": {"version": _VERSION, **listed}}, arrays

    def keys_by_store(self) -> dict[str, Keys]:
        return {name: self.keys[self.store_of_row == n] for n, name in enumerate(self.stores)}

    def checksums(self, folder: Path) -> NDArray[np.int64]:
        """Of each row's newest entry; -1 for a row that has none."""
        found = np.full(len(self.keys), -1)
        for number, name in enumerate(self.stores):
            if not len(entries := layout.entries_of(layout.open_store(folder, name))):
                continue
            halves = np.frombuffer(entries["name"].tobytes(), "<u8").reshape(-1, 2)
            held = halves[:, 0] ^ halves[:, 1] ^ entries["stamp"]
            order = np.lexsort([entries["written_ns"], held])
            rows = np.flatnonzero(self.store_of_row == number)
            wanted = np.bitwise_xor.reduce(self.keys[rows, :CHANGED], axis=1)
            newest = order[np.searchsorted(held[order], wanted, "right") - 1]
            is_held = held[newest] == wanted
            found[rows[is_held]] = entries["payload_checksum"][newest[is_held]]
        return found
