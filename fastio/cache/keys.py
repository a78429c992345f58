"""What entries are filed under: a name for the clip, and a stamp for the state of its files."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.audio.part import Part
from fastio.errors import AudioError
from fastio.storage import remote
from fastio.storage.sources import Source, fetch_one, location
from fastio.storage.versions import versions_of

Keys = NDArray[np.uint64]
"""For each row: the two halves of a name, a stamp, and the latest change time of its files in ns.

A catalogue leaves the last out. So does 0, for a row that has no file or was not examined.
"""

Clip = Sequence[Part]
State = tuple[int, int]
"""A stamp and a change time."""

KEY_WORDS = 4
STAMP = 2
CHANGED = 3
ANY_STAMP = 0
UNREACHABLE = 1
"""The stamp of a source that could not be examined. No result is stored under it."""

FIRST_DECODERS = 1 << 63
"""Set in every stamp, except where a cache must not serve what earlier decoders gave."""

_UNCORRECTED_SUFFIXES = (".wav", ".flac", ".mp3")
_AS_RECORDED = (0.0, 0.0, 1.0, 1.0)
# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 32
# Ctrl-C waits for the tasks that have begun.
_MAX_TASK_FILES = 64


def name_clips(clips: Sequence[Clip], ids: Sequence[str]) -> NDArray[np.uint64]:
    """`[clips, 2]`. An id counts only where a path does not say what holds the audio."""
    texts = (
        "\0".join([_describe(part, id_) for part in clip])
        for clip, id_ in zip(clips, ids, strict=True)
    )
    return np.frombuffer(b"".join(_digest(text, 16) for text in texts), "<u8").reshape(-1, 2)


def stamp_clips(
    steps: Iterable[Sequence[Clip]], count: int, *, may_list: bool = True
) -> NDArray[np.uint64]:
    """`[count, 2]`: the state of each clip, from several lists of them.

    Listing a remote folder saves requests for a corpus, but would cost them for a batch.
    """
    states = np.empty((count, 2), np.uint64)
    waiting: dict[int, list[State | str]] = {}
    is_corrected: list[bool] = []
    first = 0
    with progress_bar("Checking sources", count) as advance:
        for clips in steps:
            places = dict.fromkeys(location(part.source) for clip in clips for part in clip)
            paths = [place for place in places if place and not remote.is_url(place)]
            size = min(len(paths) // _THREADS + 1, _MAX_TASK_FILES)
            tasks = [paths[start : start + size] for start in range(0, len(paths), size)]
            of_tasks = ordered_map(_file_states, tasks, _THREADS, "stamps")
            of_path = dict(zip(paths, chain(*of_tasks), strict=True))
            for row, clip in enumerate(clips, first):
                found = [_state_or_url(part.source, of_path) for part in clip]
                if any(isinstance(each, str) for each in found):
                    waiting[row] = found
                else:
                    states[row] = _joined(found, {})
                    advance(1)
            first += len(clips)
            is_corrected += map(_may_be_corrected, clips)
        urls = {each: None for found in waiting.values() for each in found if isinstance(each, str)}
        versions = versions_of(urls, may_list=may_list)
        advance(len(waiting))
    for row, found in waiting.items():
        states[row] = _joined(found, versions)
    states[np.array(is_corrected, bool), 0] &= np.uint64(FIRST_DECODERS - 1)
    return states


def stamp_versions(clip: Clip, versions: Sequence[str | None]) -> int:
    """The stamp of a clip whose parts were fetched from objects with these versions."""
    stamp = _joined([(_stamp(version), 0) for version in versions], {})[0]
    return stamp & (FIRST_DECODERS - 1) if _may_be_corrected(clip) else stamp


def _may_be_corrected(clip: Clip) -> bool:
    """Only a file's name tells its format without a read, so all rows of shards count."""
    return not all(part.source.path.lower().endswith(_UNCORRECTED_SUFFIXES) for part in clip)


def _describe(part: Part, id_: str) -> str:
    source, offset, crop, channel = part[:4]
    if location(source) is not None:
        id_ = ""
    text = f"{source[0]}\0{source[1]}\0{source[2]}\0{offset!r}\0{crop!r}\0{channel}\0{id_}"
    return text if part[5:] == _AS_RECORDED else "\0".join([text, *map(repr, part[5:])])


def _state_or_url(source: Source, of_path: Mapping[str, State]) -> State | str:
    if place := location(source):
        return of_path.get(place, place)
    try:
        path, _, _, data = fetch_one(source)
    except AudioError:
        return UNREACHABLE, 0
    if data is None:
        return _file_states([path])[0]
    return _stamp(hashlib.sha256(data).hexdigest() if data else None), 0


def _joined(found: Sequence[State | str], versions: Mapping[str, str | None]) -> State:
    states = [(_stamp(versions[each]), 0) if isinstance(each, str) else each for each in found]
    if len(states) == 1:
        return states[0]
    stamps, changes_ns = zip(*states, strict=True)
    return _stamp(None if UNREACHABLE in stamps else " ".join(map(str, stamps))), max(changes_ns)


def _file_states(paths: list[str]) -> list[State]:
    return [
        (_stamp(f"{size}\0{modified_ns}" if size >= 0 else None), max(changed_ns, 0))
        for size, modified_ns, changed_ns in _core.file_states(paths)
    ]


def _stamp(version: str | None) -> int:
    if version is None:
        return UNREACHABLE
    return int.from_bytes(_digest(version, 8), "little") | FIRST_DECODERS


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode("utf-8", "surrogateescape"), digest_size=size).digest()
