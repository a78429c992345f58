"""Drops the entries of a corpus's earlier state, so that `chmod` or `cp -a` adds no copy for good.

Each state in which a corpus is opened leaves a record of its keys, which a run holds locked.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.cache import upkeep
from fastio.cache.catalogue import read_arrays, write_arrays
from fastio.cache.keys import ANY_STAMP, CHANGED, STAMP, UNREACHABLE, Keys
from fastio.errors import CacheError
from fastio.storage import remote

_PREFIX = "fastio-state-"
_VERSION = 1
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _State(NamedTuple):
    path: Path
    keys: Keys
    samples: list[str]
    """Where a few of the rows' files were."""


def claim(folder: Path, keys: Keys, samples: Sequence[str]) -> BinaryIO | None:
    """Records that a run uses these keys, for as long as the result is open.

    The first time, it drops what they supersede. A cache that cannot be changed stays as it is.
    """
    if (keys[:, STAMP] == UNREACHABLE).all():  # The corpus is only away.
        return None
    samples = list(map(remote.shown, samples))
    corpus = _digest(repr([len(keys), *map(os.path.basename, samples)]).encode())
    path = folder / f"{_PREFIX}{corpus}-{_digest(keys.tobytes())}.npz"
    with suppress(CacheError, OSError):
        if not path.exists():
            with upkeep.pruning(folder, waits=False):  # Other ranks go on.
                write_arrays(path, {"version": _VERSION, "samples": samples}, {"keys": keys})
                _drop(_State(path, keys, samples), corpus)
    with suppress(OSError), ExitStack() as on_failure:
        if not path.exists():
            with suppress(CacheError):
                write_arrays(path, {"version": _VERSION, "samples": samples}, {"keys": keys})
        record = on_failure.enter_context(open(path, "rb"))
        fcntl.flock(record, fcntl.LOCK_SH)
        on_failure.pop_all()
        return record
    return None


def _drop(now: _State, corpus: str) -> None:
    folder = now.path.parent
    others = list(filter(None, map(_read, set(folder.glob(f"{_PREFIX}*.npz")) - {now.path})))
    earlier = [
        state
        for state in others
        if state.path.name.startswith(_PREFIX + corpus)
        and _supersedes(now, state)
        and not _is_in_use(state.path)
    ]
    gone = {state.path for state in earlier}
    needed = [now.keys, *(state.keys for state in others if state.path not in gone)]
    needed += upkeep.needed_keys(folder).values()
    names = np.concatenate([state.keys[:, 0] for state in (now, *earlier)])
    upkeep.drop_entries(folder, partial(_is_superseded, names, needed))
    for path in gone:
        path.unlink(missing_ok=True)


def _supersedes(now: _State, earlier: _State) -> bool:
    """The same files with other times, a copy that kept its times, or files that have moved."""
    if (now.keys[:, STAMP] == UNREACHABLE).sum() > (earlier.keys[:, STAMP] == UNREACHABLE).sum():
        return False
    is_gone = not any(remote.is_url(path) or os.path.exists(path) for path in earlier.samples)
    return is_gone or any(np.array_equal(now.keys[:, w], earlier.keys[:, w]) for w in (0, STAMP))


def _is_superseded(
    names: NDArray[np.uint64], needed: Iterable[Keys], entries: NDArray[Any]
) -> NDArray[np.bool_]:
    """Which entries have one of the `names`, and are not the one that a needed key finds."""
    own = np.frombuffer(entries["name"].tobytes(), "<u8")[::2]
    is_dropped: NDArray[np.bool_] = np.isin(own, names)
    if not is_dropped.any():
        return is_dropped
    stamped = own ^ entries["stamp"] * _ODD
    order = np.argsort(entries["written_ns"], kind="stable")[::-1]
    is_newest = np.zeros(len(entries), bool)
    is_newest[order[np.unique(stamped[order], return_index=True)[1]]] = True
    for keys in needed:
        wanted, tags = keys[:, 0] ^ keys[:, STAMP] * _ODD, _change_tags(keys)
        is_open = np.isin(keys[:, STAMP], (ANY_STAMP, UNREACHABLE))
        is_dropped &= ~(is_newest & np.isin(own, keys[is_open, 0]))
        is_dropped &= ~(is_newest & np.isin(stamped, wanted[tags == 0]))
        is_dropped &= ~((entries["change_tag"] == 0) & np.isin(stamped, wanted))
        is_dropped &= ~np.isin(stamped ^ entries["change_tag"], wanted ^ tags)
    return is_dropped


def _change_tags(keys: Keys) -> NDArray[np.uint64]:
    """As an entry's record has them: 0 where the key has no change time."""
    times = keys[:, CHANGED].tolist() if keys.shape[1] > CHANGED else [0] * len(keys)
    tags = (time and _core.crc32c(time.to_bytes(8, "little")) | 1 for time in times)
    return np.fromiter(tags, np.uint64, len(keys))


def _is_in_use(path: Path) -> bool:
    try:
        with open(path, "r+b") as record:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def _read(path: Path) -> _State | None:
    with suppress(Exception):  # zipfile has a different one for each damaged field.
        header, arrays = read_arrays(path)
        if header["version"] == _VERSION:
            return _State(path, arrays["keys"], header["samples"])
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
