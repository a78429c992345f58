"""Measures the clips whose length the manifest does not give, and remembers the result."""

import hashlib
import math
import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.corpus.store.columns import MappedArray
from fastio.corpus.table.labels import place_names
from fastio.corpus.table.table import Table
from fastio.errors import AudioError, CorpusError, MissingDependencyError
from fastio.limits import Limits
from fastio.storage import remote, user_cache
from fastio.storage.fetched import Deferred, Source, location
from fastio.storage.shards import Shard

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 16
_MAX_TASK_ROWS = 256
_ENTRY = np.dtype([("key", "<u8"), ("seconds", "<f8"), ("sample_rate", "<u4")])
"""Version 1 of the cache file is an array of these, sorted by key. Key 0 is never stored."""


def measure_durations(table: Table, limits: Limits) -> NDArray[np.float64]:
    """Seconds for every row; NaN where the audio cannot be read."""
    if (stored := stored_seconds(table)) is not None:
        return np.asarray(stored)
    stated = table.column("duration")
    durations = np.where(np.isnan(stated), table.column("seconds"), stated)
    rows = np.flatnonzero(np.isnan(durations))
    offsets = np.nan_to_num(table.column("offset")[rows])
    durations[rows] = np.maximum(_headers(table, rows, limits)["seconds"] - offsets, 0)
    return durations


def stored_seconds(table: Table) -> MappedArray | None:
    """The column of an index that has every row's seconds, if there is one."""
    stated, measured = table.numbers.get("duration"), table.numbers.get("seconds")
    if isinstance(measured, MappedArray) and isinstance(stated, MappedArray | None):
        return measured
    return stated if isinstance(stated, MappedArray) and stated.place["is_complete"] else None


def spans_in_seconds(table: Table, limits: Limits) -> Table:
    """Converts the spans that the manifest counts in samples."""
    numbers = dict(table.numbers)
    rows = np.flatnonzero(numbers.pop("in_samples"))
    rates = _headers(table, rows, limits)["sample_rate"]
    if (unreadable := rows[rates == 0]).size:
        path = table.path(int(unreadable[0]))
        raise CorpusError(
            f"the manifest counts in samples, but the sample rate of {path} cannot be "
            "read; if the audio is elsewhere, pass Corpus(..., audio_root=FOLDER)"
        )
    for name in {"offset", "duration"} & set(numbers):
        numbers[name][rows] /= rates
    return replace(table, numbers=numbers)


def _headers(table: Table, rows: NDArray[np.intp], limits: Limits) -> NDArray[np.void]:
    """An `_ENTRY` for each row. Each manifest's folder has a cache file of its own."""
    found = np.zeros(len(rows), _ENTRY)
    folders: dict[str, int] = {}
    folder_of_row = place_names((root.folder for root in table.roots), folders)[
        table.column("root")[rows]
    ]
    with progress_bar("Reading audio headers", len(rows)) as advance:
        for folder, number in folders.items():
            if (mine := folder_of_row == number).any():
                cache = user_cache.cache_path("durations-v1", folder)
                found[mine] = _through_cache(table, rows[mine], cache, limits, advance)
    return found


def _through_cache(
    table: Table,
    rows: NDArray[np.intp],
    cache: Path,
    limits: Limits,
    advance: Callable[[int], None],
) -> NDArray[np.void]:
    known = _load(cache)
    size = min(_MAX_TASK_ROWS, math.ceil(len(rows) / _THREADS / 4))
    tasks = [rows[start : start + size] for start in range(0, len(rows), size)]
    keys = known["key"].astype(np.uint64).data
    measure = partial(_measure, table, known, keys, _keys_of_urls(table, rows), limits)
    found = np.zeros(len(rows), _ENTRY)
    done = 0
    try:
        for entries in ordered_map(measure, tasks, _THREADS, "durations"):
            found[done : done + len(entries)] = entries
            done += len(entries)
            advance(len(entries))
    finally:
        # Also after Ctrl-C, so that the next start goes on from here.
        new = found[found["key"] != 0]
        if not np.isin(new["key"], known["key"]).all():
            _save(cache, np.concatenate([new, _load(cache)]))
    return found


def _measure(
    table: Table,
    known: NDArray[np.void],
    keys: Sequence[int],
    keys_of_urls: dict[str, int],
    limits: Limits,
    rows: NDArray[np.intp],
) -> list[tuple[int, float, int]]:
    from fastio.audio.probe import probe

    entries: list[tuple[int, float, int]] = []
    previous = None
    for row, (part, *_) in zip(rows.tolist(), table.pick_parts(rows.tolist()), strict=True):
        if part.source == previous:  # Another segment of the same recording.
            entries.append(entries[-1])
            continue
        previous, key = part.source, _key(part.source, keys_of_urls)
        position = bisect_left(keys, key)
        if position < len(keys) and keys[position] == key:
            entries.append(known[position].item())
            continue
        try:
            info = probe(table.source(row), limits=limits)
            entries.append((key, info.seconds, info.sample_rate))
        except (AudioError, MissingDependencyError):  # Loading the row raises it again.
            entries.append((0, math.nan, 0))
    return entries


def _key(source: Source, keys_of_urls: dict[str, int]) -> int:
    """Changes when the file does. 0 for audio that is not to be remembered."""
    if isinstance(source, Deferred) and isinstance(shard := source.fetcher, Shard):
        return _hashed(f"{source.path}\0{shard.version}\0{source.start_byte}")
    if (place := location(source)) is None or remote.is_url(place):
        return keys_of_urls.get(place or "", 0)
    try:
        stamp = user_cache.stamp(place)
    except OSError:
        return 0
    return _hashed(f"{stamp}\0{source.start_byte}\0{source.size_bytes}")


def _keys_of_urls(table: Table, rows: NDArray[np.intp]) -> dict[str, int]:
    if not any(isinstance(root.fetcher, remote.RemoteFiles) for root in table.roots):
        return {}
    places = {location(parts[0].source) for parts in table.pick_parts(rows.tolist())}
    urls = filter(remote.is_url, filter(None, places))
    found = (pair for part in remote.versions(urls) for pair in part.items())
    return {url: _hashed(f"{url}\0{version}") for url, version in found if version}


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest(), "little")


def _load(path: Path) -> NDArray[np.void]:
    data = user_cache.read_checked(path)
    return np.frombuffer(data or b"", _ENTRY)


def _save(path: Path, entries: NDArray[np.void]) -> None:
    _, first = np.unique(entries["key"], return_index=True)
    user_cache.write_checked(path, entries[first].tobytes())
