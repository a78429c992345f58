"""Reads audio headers side by side, and remembers them."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, MissingDependencyError, SettingError
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.storage import mounts, remote
from fastio.storage.blocks import Blocks
from fastio.storage.fetched import Deferred, Source, name_of, versions_of_sources
from fastio.storage.memo import Memo, row_keys
from fastio.storage.recordings import Recording, is_remote_recording
from fastio.storage.sources import failure_of, fetch_one

HEADER = [("seconds", "<f8"), ("sample_rate", "<u4")]

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 16
_MAX_TASK_ROWS = 256
_STEP_ROWS = 1 << 18


def durations(
    paths: Iterable[str | os.PathLike[str]], *, limits: Limits = DEFAULT_LIMITS
) -> NDArray[np.float64]:
    """The seconds of each file or URL, from its header. Later calls open only what has changed.

    Raises an AudioError for the first file that cannot be read.

    Example:
        >>> loader = Loader(dataset, lengths=fastio.durations(paths), max_batch_length=200)
    """
    if isinstance(paths, str | bytes | os.PathLike):
        raise SettingError(f"durations takes a list of paths, got the single {paths!r}")
    names = [
        name if remote.is_url(name) else os.path.abspath(os.path.expanduser(name))
        for name in map(os.fsdecode, paths)
    ]
    sources: list[Source] = [
        Deferred(name, 0, -1, None, remote.RemoteFiles(""))
        if remote.is_url(name)
        else AudioSource(name)
        for name in names
    ]
    folder = remote.shown(os.path.commonprefix(names)).rpartition("/")[0]  # noqa: RUF071
    with progress_bar("Reading audio headers", len(names)) as advance:
        found = headers(
            len(names), lambda rows: [sources[row] for row in rows], folder, limits, advance
        )
    seconds = found["seconds"].copy()
    for row in np.flatnonzero(np.isnan(seconds)).tolist():
        seconds[row] = _header(sources[row], limits)[0]  # For its error.
    return seconds


def headers(
    count: int,
    sources_of: Callable[[Sequence[int]], list[Source]],
    folder: str,
    limits: Limits,
    advance: Callable[[int], None],
) -> NDArray[Any]:
    """A `HEADER` for each row; NaN seconds where the audio is bad. Each `folder` has a memo."""
    keys = np.empty((count, 2), np.uint64)
    for start in range(0, count, _STEP_ROWS):
        sources = sources_of(range(count)[start : start + _STEP_ROWS])
        named = zip(map(name_of, sources), versions_of_sources(sources), strict=True)
        keys[start : start + _STEP_ROWS] = row_keys(named)

    def measure(rows: NDArray[np.intp]) -> list[tuple[float, int]]:
        found: list[tuple[float, int]] = []
        previous = None
        for source in sources_of(rows.tolist()):
            # Segments of one recording follow one another.
            found.append(found[-1] if source == previous else _header_or_nan(source, limits))
            previous = source
        return found

    with Memo.of("durations-v2", folder).rows(keys, HEADER) as (found, is_known):
        rows = np.flatnonzero(~is_known)
        advance(count - len(rows))
        size = min(_MAX_TASK_ROWS, len(rows) // _THREADS // 4 + 1)
        tasks = [rows[start : start + size] for start in range(0, len(rows), size)]
        for number, measured in enumerate(ordered_map(measure, tasks, _THREADS, "durations")):
            task = tasks[number]
            found["seconds"][task], found["sample_rate"][task] = zip(*measured, strict=True)
            is_known[task] = found["sample_rate"][task] > 0
            advance(len(task))
    return found


def _header_or_nan(source: Source, limits: Limits) -> tuple[float, int]:
    try:
        return _header(source, limits)
    except (AudioError, MissingDependencyError):  # Loading the row raises it again.
        return math.nan, 0


def _header(source: Source, limits: Limits) -> tuple[float, int]:
    if is_remote_recording(source):
        try:
            return Recording(source, Blocks(0), limits).info()
        except OSError as error:
            raise failure_of(source, error) from None
    clip = fetch_one(source) if isinstance(source, Deferred) else source
    info = mounts.patiently(clip.path, lambda: probe(clip, limits=limits))
    return info.seconds, info.sample_rate
