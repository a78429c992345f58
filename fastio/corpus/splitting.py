"""Chooses the rows that a split holds out."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.table import Table
from fastio.errors import SettingError


def held_out_rows(table: Table, count: int, seed: int) -> NDArray[np.bool_]:
    """See `Corpus.split`."""
    is_cut = table.column("is_cut") > 0
    draws = np.empty(len(table), np.uint64)
    others = table.take(np.flatnonzero(~is_cut)) if is_cut.any() else table
    # Without suffixes, the two sides of a call draw the same number.
    draws[~is_cut] = _draws(others.without_numbers("id_suffixes").ids_in_steps(), seed)
    if not is_cut.any():
        last = np.partition(draws, count - 1)[count - 1]
        held: NDArray[np.bool_] = draws < last
        held[np.flatnonzero(draws == last)[: count - held.sum()]] = True
        return held
    recordings, places = np.unique(table.column("recording")[is_cut], return_inverse=True)
    names = [name.partition("#ch")[0] for name in table.tracks.recording_names(recordings)]
    draws[is_cut] = _draws([names], seed)[places]
    groups, sizes = np.unique(draws, return_counts=True)
    if len(groups) < 2:
        raise SettingError(
            f"all {len(table)} rows are of the recording {names[0]!r}, which a split keeps on one "
            f"side; hold out its end with corpus[:-{count}] and corpus[-{count}:]"
        )
    nearest: NDArray[np.bool_] = draws <= groups[abs(np.cumsum(sizes[:-1]) - count).argmin()]
    return nearest


def _draws(steps: Iterable[list[str]], seed: int) -> NDArray[np.uint64]:
    salted = hashlib.blake2b(f"{seed}\0".encode())
    return np.frombuffer(b"".join(_digests(salted, ids) for ids in steps), ">u8").astype("=u8")


def _digests(salted: "hashlib.blake2b", ids: list[str]) -> bytes:
    """Eight bytes for each id. Copying a hash takes half as long as making one."""
    digests = []
    for name in ids:
        digest = salted.copy()
        digest.update(name.encode("utf-8", "surrogateescape"))
        digests.append(digest.digest())
    return np.frombuffer(b"".join(digests), "S8")[:: salted.digest_size // 8].tobytes()
