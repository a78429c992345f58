"""What entries are filed under: a name for the clip, and a stamp for the state of its file."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._progress import progress_bar
from fastio.audio.source import AudioSource
from fastio.cache.sources import without_fetchers
from fastio.corpus import Corpus
from fastio.storage import remote

Keys = NDArray[np.uint64]
"""`[rows, 3]`: the two halves of a name, and a stamp."""

STAMP = 2
ANY_STAMP = 0
UNREACHABLE = 1
"""The stamp of a source that could not be examined. No result is stored under it."""

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 32
_STEP_ROWS = 32_768
# Ctrl-C waits for the tasks that have begun.
_MAX_TASK_FILES = 64


def name_rows(corpus: Corpus) -> Keys:
    """Keys that match any stamp. No source is touched."""
    keys = np.zeros((len(corpus), 3), np.uint64)
    listing, has_no_file = without_fetchers(corpus), _rows_without_file(corpus)
    for start in range(0, len(corpus), _STEP_ROWS // 8):
        stop = min(start + _STEP_ROWS // 8, len(corpus))
        rows = listing.rows(range(start, stop))
        ids = [
            id_ * needed
            for id_, needed in zip(rows.ids, has_no_file[start:stop].tolist(), strict=True)
        ]
        clips = zip(rows.sources, rows.offsets, rows.crop_seconds, rows.channels, ids, strict=True)
        names = b"".join(
            _digest(f"{path}\0{first}\0{size}\0{offset!r}\0{crop!r}\0{channel}\0{id_}", 16)
            for (path, first, size, _), offset, crop, channel, id_ in clips
        )
        keys[start:stop, :STAMP] = np.frombuffer(names, "<u8").reshape(-1, 2)
    return keys


def stamp_rows(corpus: Corpus, *, may_list: bool = True) -> NDArray[np.uint64]:
    """Listing a remote folder saves requests for a corpus, but would cost them for a batch."""
    stamps = np.empty(len(corpus), np.uint64)
    listing, has_no_file = without_fetchers(corpus), _rows_without_file(corpus)
    urls: dict[str, list[int]] = {}
    with (
        progress_bar("Checking sources", len(corpus)) as advance,
        ThreadPoolExecutor(_THREADS, "fastio-stamps") as pool,
    ):
        for start in range(0, len(corpus), _STEP_ROWS):
            step = np.arange(start, min(start + _STEP_ROWS, len(corpus)))
            for row in step[has_no_file[step]].tolist():  # In order, as containers are read.
                stamps[row] = _stamp_content(corpus.rows([row]).sources[0])
                advance(1)
            files: dict[str, list[int]] = {}
            rows = step[~has_no_file[step]].tolist()
            for row, (path, *_) in zip(rows, listing.rows(rows).sources, strict=True):
                (urls if remote.is_url(path) else files).setdefault(path, []).append(row)
            paths = list(files)
            size = min(len(paths) // _THREADS + 1, _MAX_TASK_FILES)
            tasks = [paths[first : first + size] for first in range(0, len(paths), size)]
            for task, found in zip(tasks, pool.map(_stamp_files, tasks), strict=True):
                _assign(stamps, files, task, found, advance)
        for found_urls in remote.versions(urls, may_list=may_list):
            found = [_stamp_text(version) for version in found_urls.values()]
            _assign(stamps, urls, list(found_urls), found, advance)
    return stamps


def _assign(
    stamps: NDArray[np.uint64],
    rows_of_path: dict[str, list[int]],
    paths: list[str],
    found: list[int],
    advance: Callable[[int], None],
) -> None:
    pairs = [
        (row, stamp) for path, stamp in zip(paths, found, strict=True) for row in rows_of_path[path]
    ]
    rows, values = zip(*pairs, strict=True)
    stamps[list(rows)] = np.array(values, np.uint64)
    advance(len(rows))


def _rows_without_file(corpus: Corpus) -> NDArray[np.bool_]:
    """Rows whose path does not name what holds their audio, such as a command's output."""
    table = corpus._table
    by_root = [
        root.fetcher is not None and not isinstance(root.fetcher, remote.RemoteFiles)
        for root in table.roots
    ]
    return np.take(np.array(by_root, bool), table.column("root"))


def _stamp_files(paths: list[str]) -> list[int]:
    return [
        _stamp_text(f"{size}\0{modified_ns}") if size >= 0 else UNREACHABLE
        for size, modified_ns in _core.file_states(paths)
    ]


def _stamp_content(source: AudioSource) -> int:
    if source.data is None:
        return _stamp_files([source.path])[0]
    return _stamp_text(hashlib.sha256(source.data).hexdigest() if source.data else None)


def _stamp_text(version: str | None) -> int:
    if version is None:
        return UNREACHABLE
    return int.from_bytes(_digest(version, 8), "little") | 1 << 63


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode("utf-8", "surrogateescape"), digest_size=size).digest()
