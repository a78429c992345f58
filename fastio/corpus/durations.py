"""Measures the clips whose length the manifest does not give, and remembers the result."""

import hashlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.audio.source import AudioSource
from fastio.corpus import remembering
from fastio.corpus.progress import progress_bar
from fastio.corpus.table import Table
from fastio.errors import AudioError
from fastio.limits import Limits

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 16
_MAX_TASK_ROWS = 256
_ENTRY = np.dtype([("key", "<u8"), ("seconds", "<f8")])
"""Version 1 of the cache file: an array of these, sorted by key."""


def measure_durations(table: Table, limits: Limits) -> NDArray[np.float64]:
    """Seconds for every row; NaN where the audio cannot be read."""
    durations = np.array(table.column("duration"))
    unknown = np.flatnonzero(np.isnan(durations))
    if not len(unknown):
        return durations
    roots = table.column("root")[unknown]
    for folder in dict.fromkeys(root.folder for root in table.roots):
        mine = [number for number, root in enumerate(table.roots) if root.folder == folder]
        if len(rows := unknown[np.isin(roots, mine)]):
            seconds = _file_seconds(table, rows, folder, limits)
            durations[rows] = np.maximum(seconds - np.nan_to_num(table.column("offset")[rows]), 0)
    return durations


def _file_seconds(
    table: Table, rows: NDArray[np.intp], folder: str, limits: Limits
) -> NDArray[np.float64]:
    cache = remembering.cache_path("durations-v1", folder)
    known = _load(cache)
    size = min(_MAX_TASK_ROWS, math.ceil(len(rows) / _THREADS / 4))
    tasks = [rows[start : start + size] for start in range(0, len(rows), size)]
    measure = partial(_measure, table, known["key"].copy(), known["seconds"], limits)
    found = np.zeros(len(rows), _ENTRY)
    done = 0
    pool = ThreadPoolExecutor(_THREADS, "fastio-durations")
    try:
        with progress_bar("Reading durations", len(rows)) as advance:
            for entries in pool.map(measure, tasks):
                found[done : done + len(entries)] = entries
                done += len(entries)
                advance(len(entries))
    finally:
        # Also after Ctrl-C, so that the next start goes on from here.
        pool.shutdown(cancel_futures=True)
        new = found[(found["key"] != 0) & ~np.isnan(found["seconds"])]
        if not np.isin(new["key"], known["key"]).all():
            _save(cache, np.concatenate([new, _load(cache)]))
    return found["seconds"]


def _measure(
    table: Table,
    keys: NDArray[np.uint64],
    seconds: NDArray[np.float64],
    limits: Limits,
    rows: NDArray[np.intp],
) -> list[tuple[int, float]]:
    from fastio.audio.probe import probe

    entries = []
    for row in rows.tolist():
        [source] = table.pick_sources([row], [table.paths[row]])
        key = _key(source)
        position = int(keys.searchsorted(np.uint64(key)))
        if position < len(keys) and int(keys[position]) == key:
            entries.append((key, float(seconds[position])))
            continue
        try:
            entries.append((key, probe(source, limits=limits).seconds))
        except AudioError:
            entries.append((0, math.nan))
    return entries


def _key(source: AudioSource) -> int:
    """Changes when the file does. 0 for audio that is not to be remembered."""
    if source.data is not None:
        return 0
    try:
        stamp = remembering.stamp(source.path)
    except OSError:
        return 0
    described = os.fsencode(f"{stamp}\0{source.start_byte}\0{source.size_bytes}")
    return int.from_bytes(hashlib.blake2b(described, digest_size=8).digest(), "little")


def _load(path: Path) -> NDArray[np.void]:
    data = remembering.read_checked(path)
    return np.frombuffer(data or b"", _ENTRY)


def _save(path: Path, entries: NDArray[np.void]) -> None:
    _, first = np.unique(entries["key"], return_index=True)
    remembering.write_checked(path, entries[first].tobytes())
