"""The one answer to "has this file changed?", for local files and URLs alike.

A version is a text of fields with NUL between them, known without reading the file. A URL's has
its size and ETag. A local file's has its size, modification time and change time. The last shows
a replacement that keeps the other two, but also `chmod` or a new link. So a *sealed* version adds
a checksum, by which a file whose times have moved can still be recognised.
"""

import functools
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator

from fastio import _core
from fastio._util.threads import ordered_map
from fastio.storage import remote

WHOLE_CHECKSUM_BYTES = 16 << 20
"""A larger file's checksum is of samples, or a `chmod -R` would stall a run for hours."""

_SAMPLES = 512
_SAMPLE_BYTES = 8 << 10
_END_BYTES = 256 << 10
"""Parquet's footer has the place and size of every piece."""
FEWEST_TO_LIST = 4
# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 32
_MAX_TASK_FILES = 256


def version_of(location: str) -> str | None:
    """None if there is no such file, or nothing to tell by. An outage raises."""
    try:
        if remote.is_url(location):
            return remote.state_of(location).version
        status = os.stat(location)
    except (OSError, ValueError):
        return None
    return version_in(status) if stat.S_ISREG(status.st_mode) else None


def version_in(status: os.stat_result) -> str:
    return _local_version(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def versions_of(locations: Iterable[str], *, may_list: bool = True) -> dict[str, str | None]:
    """`version_of` each, side by side. Listing a remote folder saves requests for many."""
    found: dict[str, str | None] = dict.fromkeys(locations)
    paths = [place for place in found if not remote.is_url(place)]
    size = min(len(paths) // _THREADS + 1, _MAX_TASK_FILES)
    tasks = [paths[start : start + size] for start in range(0, len(paths), size)]
    if len(paths) < len(found):
        tasks += _groups_of_urls(filter(remote.is_url, found), may_list)
    parts: Iterable[dict[str, str | None]] = map(_versions_of_task, tasks)
    if len(tasks) > 1:
        parts = ordered_map(_versions_of_task, tasks, remote.DEFAULT_REQUESTS, "versions")
    for part in parts:
        found |= part
    return found


def size_in(version: str) -> int:
    return int(version.partition("\0")[0])


def sealed(location: str, version: str) -> str:
    """With a local file's checksum, if the file is still that version."""
    if remote.is_url(location) or version.count("\0") != 2:
        return version
    checksum = _checksum(location, version)
    return f"{version}\0{checksum}" if checksum else version


def is_same(location: str, known: str, now: str | None, *, trusts_samples: bool = False) -> bool:
    """Whether a file whose version is `now` has the bytes that it had as `known`.

    Samples show that a shard's clips lie where they did, but may miss a corrected transcript.
    Unless `trusts_samples`, a large file must therefore have kept its modification time too.
    """
    if now is None or known == now:
        return known == now
    if remote.is_url(location):
        return known.replace('"', "") == now.replace('"', "")
    size, modified, changed, *checksum = known.split("\0")
    now_size, now_modified, now_changed, *_ = fields = now.split("\0")
    if (size, modified, changed) == (now_size, now_modified, now_changed):
        return True
    is_provable = trusts_samples or modified == now_modified or int(size) <= WHOLE_CHECKSUM_BYTES
    if not (checksum and size == now_size and is_provable):
        return False
    return checksum[0] == _checksum(location, "\0".join(fields[:3]))


def _local_version(size_bytes: int, modified_ns: int, changed_ns: int) -> str:
    return f"{size_bytes}\0{modified_ns}\0{changed_ns}"


@functools.lru_cache(1 << 16)
def _cached_checksum(path: str, version: str) -> str | None:
    digest, size = hashlib.sha256(), size_in(version)
    spans = [(0, size)]
    if size > WHOLE_CHECKSUM_BYTES:
        spans = [(size * number // _SAMPLES, _SAMPLE_BYTES) for number in range(_SAMPLES)]
        spans.append((size - _END_BYTES, _END_BYTES))
    with open(path, "rb", buffering=0) as file:
        for start, count in spans:
            digest.update(os.pread(file.fileno(), count, start))
        # Another chmod may come meanwhile, but a write would move the modification time.
        now = version_in(os.fstat(file.fileno()))
    return digest.hexdigest()[:32] if now.split("\0")[:2] == version.split("\0")[:2] else None


def _checksum(path: str, version: str) -> str | None:
    try:
        return _cached_checksum(path, version)
    except OSError:
        return None


def _groups_of_urls(urls: Iterable[str], may_list: bool) -> Iterator[list[str]]:
    """A folder's objects together where one listing saves requests, else one each."""
    folders: dict[str, list[str]] = {}
    for url in urls:
        folders.setdefault(url.rpartition("/")[0], []).append(url)
    for folder, members in folders.items():
        is_worth_it = may_list and remote.can_list(folder) and len(members) >= FEWEST_TO_LIST
        yield from [members] if is_worth_it else ([url] for url in members)


def _versions_of_task(places: list[str]) -> dict[str, str | None]:
    if not remote.is_url(places[0]):
        states = zip(places, _core.file_states(places), strict=True)  # Without the GIL.
        return {path: _local_version(*state) if state[0] >= 0 else None for path, state in states}
    if len(places) > 1:
        try:
            listed = remote.list_folder(places[0].rpartition("/")[0], recursive=False)
        except remote.RemoteError:  # A bucket may allow reading but not listing.
            return versions_of(places, may_list=False)
        found = ((url, listed.get(url.rpartition("/")[2])) for url in places)
        return {url: state.version if state else None for url, state in found}
    return {url: version_of(url) for url in places}
