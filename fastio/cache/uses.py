"""Records the entries that each dataset given to `cached` needs, so that the rest can be pruned."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.cache.catalogue import read_arrays, write_arrays
from fastio.cache.keys import CHANGED, Keys
from fastio.errors import CacheError

_VERSION = 1


class Use(NamedTuple):
    clips: NDArray[np.uint64]
    """A number for each clip, by which a later state of the same corpus is known."""
    keys: Mapping[str, Keys]
    """By the name of their store."""

    @classmethod
    def joining(
        cls, clips: Sequence[NDArray[np.uint64]], entries: Iterable[tuple[str, Keys]]
    ) -> "Use":
        by_store = defaultdict(list)
        for name, keys in entries:
            if len(keys):
                by_store[name].append(keys[:, :CHANGED])
        return cls(np.concatenate(clips), {k: np.concatenate(v) for k, v in by_store.items()})


def record_use(folder: Path, key: str, use: Use) -> None:
    """It takes the place of each earlier use of this key whose clips it has at least half of."""
    arrays = {"clips": use.clips, **{name: keys[:, :CHANGED] for name, keys in use.keys.items()}}
    content = [part for name, each in arrays.items() for part in (name.encode(), each.tobytes())]
    path = folder / f"{_prefix(key)}{_digest(b''.join(content))}.npz"
    # Without the record the entries still serve, as they must from a read-only folder.
    with suppress(CacheError, OSError):
        if not (path.exists() and _read(path)):
            write_arrays(path, {"version": _VERSION, "key": key}, arrays)
        for other in set(folder.glob(f"{_prefix(key)}*.npz")) - {path}:
            earlier = _read(other)
            if not earlier or 2 * np.isin(earlier.clips, use.clips).sum() >= len(earlier.clips):
                other.unlink(missing_ok=True)


def recorded_keys(folder: Path) -> Mapping[str, Keys]:
    """All that the recorded uses need."""
    uses = []
    for path in sorted(folder.glob("fastio-use-*.npz")):
        if not (use := _read(path)):
            raise CacheError(f"{path} is damaged; run cached() again, or remove that file")
        uses.append(use)
    entries = [entry for use in uses for entry in use.keys.items()]
    return Use.joining([use.clips for use in uses], entries).keys if uses else {}


def _read(path: Path) -> Use | None:
    try:
        header, arrays = read_arrays(path)
        version, clips = header["version"], arrays.pop("clips")
    except Exception:  # zipfile has a different one for each damaged field.
        return None
    if version != _VERSION:
        raise CacheError(f"{path} has version {version!r}; upgrade fastio to read it")
    return Use(clips, arrays)


def _prefix(key: str) -> str:
    return f"fastio-use-{_digest(key.encode('utf-8', 'surrogatepass'))}-"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
