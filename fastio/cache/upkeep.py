"""Describes, verifies and prunes a cache folder."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.atomic import PARTIAL_NAME
from fastio._util.progress import progress_bar
from fastio.cache import layout
from fastio.cache.catalogue import SKIPPED, read_catalogue
from fastio.cache.keys import ANY_STAMP, Keys
from fastio.cache.outputs import OutputList
from fastio.cache.sizes import size_text
from fastio.cache.uses import recorded_keys
from fastio.errors import CacheError

_HEADER_BYTES = 8
_STEP_ENTRIES = 256
_ABANDONED_AFTER_SECONDS = 3600


class _StoreFiles:
    """One store as it is on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = {path.stem for path in folder.iterdir() if layout.SHARD_NAME.fullmatch(path.name)}
        # Before the indexes are read: a shard that is idle now never grows again.
        self.idle = sorted(name for name in names if self._is_idle(name))
        self.store = layout.open_store(folder.parent, folder.name)
        self.entries = layout.entries_of(self.store)
        self.shard_names = [name for name, _ in self.store.shards()]
        self.size_bytes = sum(_size(path) for name in names for path in self.paths(name))

    def paths(self, name: str) -> list[Path]:
        return [self.folder / f"{name}.index", self.folder / f"{name}.shard"]

    def entries_of(self, name: str) -> NDArray[np.intp]:
        number = self.shard_names.index(name) if name in self.shard_names else -1
        return np.flatnonzero(self.entries["shard"].astype(np.int64) == number)

    def is_ours(self, name: str) -> bool:
        paths = self.paths(name)
        is_blank = not any(map(_size, paths))
        return is_blank or any(map(_has_header, paths)) or bool(len(self.entries_of(name)))

    def lost_records(self, name: str) -> int:
        """Whole records that are not entries. Part of one is only what a killed writer leaves."""
        written = max(_size(self.paths(name)[0]) - _HEADER_BYTES, 0) // layout.RECORD_BYTES
        return written - len(self.entries_of(name))

    def damaged_entries(self, description: str) -> dict[int, str]:
        damage: dict[int, str] = {}
        numbers = range(len(self.entries))
        with progress_bar(description, len(numbers)) as advance:
            for start in numbers[::_STEP_ENTRIES]:
                step = list(numbers[start : start + _STEP_ENTRIES])
                damage |= self.store.check(step)
                advance(len(step))
        return damage

    def is_lost(self, number: int) -> bool:
        """Whether an entry's bytes are gone or wrong. A mount that has dropped may come back."""
        entry = self.entries[number]
        try:
            with open(self.paths(self.shard_names[entry["shard"]])[1], "rb") as file:
                start, size = int(entry["start_byte"]), int(entry["size_bytes"])
                if start + size > os.fstat(file.fileno()).st_size:
                    return True
                file.seek(start)
                return bool(_core.crc32c(file.read(size)) != entry["payload_checksum"])
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def _is_idle(self, name: str) -> bool:
        index, shard = self.paths(name)
        try:
            with open(index, "rb") as file:
                if len(file.read(_HEADER_BYTES)) < _HEADER_BYTES:
                    return _is_old(index)  # Its writer may be about to lock it.
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except OSError as error:  # In use, or the file system has no locks.
                    return not isinstance(error, BlockingIOError) and _is_old(index)
        except FileNotFoundError:
            return shard.exists()
        return True


class _Shard(NamedTuple):
    files: _StoreFiles
    name: str
    kept: NDArray[np.intp]
    """The numbers of the entries that outlast pruning."""

    @property
    def kept_bytes(self) -> int:
        payload_bytes = int(self.files.entries["size_bytes"][self.kept].sum())
        return payload_bytes + len(self.kept) * layout.RECORD_BYTES


def describe(folder: Path) -> dict[str, Any]:
    layout.require_cache(folder)
    stores = [
        {
            "name": files.folder.name,
            "settings": layout.read_settings(files.folder),
            "entries": len(files.entries),
            "shards": len(files.shard_names),
            "size_bytes": files.size_bytes,
        }
        for files in _stores(folder)
    ]
    corpus = _describe_corpus(folder) if (folder / layout.CATALOGUE).exists() else None
    return {"version": layout.VERSION, "stores": stores, "corpus": corpus}


def _describe_corpus(folder: Path) -> dict[str, Any]:
    header, arrays = read_catalogue(folder)
    keys = arrays["keys"]
    lengths = [layout.open_store(folder, name).lengths(keys) for name in header["stores"]]
    is_whole = np.all(np.reshape(lengths, (len(lengths), len(keys))) >= 0, axis=0)
    if listed := OutputList.read(header, arrays):
        is_whole &= listed.checksums(folder) >= 0
    samples = lengths[0] if lengths else arrays["durations"] * header["sample_rate"]
    skipped = layout.open_store(folder, layout.store_name(SKIPPED))
    causes, _ = skipped.read(keys, np.flatnonzero(~is_whole).tolist())
    audio = header["audio"]
    outputs = [key for key, _ in header["features"]]
    outputs += audio if isinstance(audio, dict) else ["audio"] if audio else []
    return {
        "rows": int(is_whole.sum()),
        "missing_rows": causes.count(None),
        "audio_seconds": float(samples[is_whole].sum()) / header["sample_rate"],
        "sample_rate": header["sample_rate"],
        "outputs": outputs + ["tokens"] * ("pad_id" in header) + [*dict(header["extra"])],
        "skipped": header["left_out"] + [os.fsdecode(bytes(cause)) for cause in causes if cause],
    }


def verify(folder: Path) -> tuple[int, list[str]]:
    """Reads everything. Returns the number of entries, and the faults."""
    layout.require_cache(folder)
    count, faults = 0, []
    for files in _stores(folder):
        count += len(files.entries)
        if layout.read_settings(files.folder) is None and files.shard_names:
            faults.append(f"{files.folder / layout.SETTINGS}: it is damaged or missing")
        for name in filter(files.is_ours, files.idle):
            if lost := files.lost_records(name):
                faults.append(f"{files.paths(name)[0]}: {lost} of its records are damaged")
            faults += [
                f"{path}: its header is damaged"
                for path in files.paths(name)
                if _size(path) >= _HEADER_BYTES and not _has_header(path)
            ]
        faults += files.damaged_entries("Verifying").values()
    if (folder / layout.CATALOGUE).exists():
        try:
            if missing := _describe_corpus(folder)["missing_rows"]:
                faults.append(f"{folder / layout.CATALOGUE}: {missing} of its rows have no entry")
        except CacheError as error:
            faults.append(str(error))
    return count, faults


def prune(folder: Path, *, unused: bool = False, dry_run: bool = False) -> tuple[int, int]:
    """Drops damaged and superseded entries, and with `unused` all that neither `precompute` nor
    `cached` needs. Returns the entries and bytes that go. Shards being written are left alone.
    """
    layout.require_cache(folder)
    with pruning(folder, dry_run=dry_run):
        needed = needed_keys(folder)
        if unused and not needed:
            raise CacheError(
                f"no `fastio precompute` or cached() has finished in {folder}, so nothing shows "
                "which entries are in use"
            )
        entries, size_bytes = 0, _remove_partial_files(folder, dry_run)
        stores, shards = list(_stores(folder)), []
        for files in stores:
            is_kept = _entries_to_keep(files, needed.get(files.folder.name), unused)
            for name in filter(files.is_ours, files.idle):
                numbers = files.entries_of(name)
                shards.append(_Shard(files, name, numbers[is_kept[numbers]]))
        # On a full disk, those with little to copy make room for the others.
        for shard in sorted(shards, key=lambda shard: shard.kept_bytes):
            gone = _rewrite_shard(shard, dry_run)
            entries, size_bytes = entries + gone[0], size_bytes + gone[1]
        for files in stores:
            size_bytes += _remove_partial_files(files.folder, dry_run)
            if unused and files.folder.name not in needed and not dry_run:
                _remove_if_empty(files.folder)
    return entries, size_bytes


@contextmanager
def pruning(folder: Path, *, dry_run: bool = False, waits: bool = True) -> Iterator[None]:
    """Lets one process at a time remove entries."""
    with open(folder / layout.MARKER, "rb" if dry_run else "r+b") as marker:
        lock = fcntl.LOCK_SH if dry_run else fcntl.LOCK_EX
        try:
            fcntl.flock(marker, lock if waits else lock | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CacheError(f"{folder} is being pruned already") from None
        except OSError:
            pass  # The file system has no locks.
        yield


def needed_keys(folder: Path) -> dict[str, Keys]:
    """By store, what `precompute` and `cached` have recorded."""
    needed = dict(recorded_keys(folder))
    if (folder / layout.CATALOGUE).exists():
        header, arrays = read_catalogue(folder)
        needed |= dict.fromkeys([*header["stores"], layout.store_name(SKIPPED)], arrays["keys"])
        listed = OutputList.read(header, arrays)
        for name, keys in listed.keys_by_store().items() if listed else ():
            needed[name] = np.concatenate([needed.get(name, keys[:0]), keys])
    return needed


def drop_entries(folder: Path, choose: Callable[[NDArray[np.void]], NDArray[np.bool_]]) -> None:
    """Drops the chosen entries from each shard that they are half of. The caller is `pruning`."""
    for files in _stores(folder):
        is_dropped, sizes = choose(files.entries), files.entries["size_bytes"]
        for name in files.idle if is_dropped.any() else ():
            numbers = files.entries_of(name)
            kept = numbers[~is_dropped[numbers]]
            if len(kept) < len(numbers) and 2 * sizes[kept].sum() <= sizes[numbers].sum():
                _rewrite_shard(_Shard(files, name, kept), dry_run=False)


def _entries_to_keep(
    files: _StoreFiles, needed: Keys | None, only_needed: bool
) -> NDArray[np.bool_]:
    entries = files.entries
    is_kept = np.zeros(len(entries), bool)
    if needed is None and only_needed:
        return is_kept
    damage = files.damaged_entries("Reading")
    for number, cause in damage.items():
        if not files.is_lost(number):
            raise CacheError(f"cannot read {cause}")
    wanted = {(key[:2].tobytes(), int(key[2])) for key in ([] if needed is None else needed)}
    names, stamps = entries["name"].tolist(), entries["stamp"].tolist()
    seen: set[bytes] = set()
    for number in np.argsort(entries["written_ns"], kind="stable")[::-1].tolist():
        if number in damage:
            continue
        name = names[number]
        served = wanted & {(name, stamps[number]), (name, ANY_STAMP)}
        is_kept[number] = bool(served) or not (only_needed or name in seen)
        wanted -= served
        seen.add(name)
    return is_kept


def _rewrite_shard(shard: _Shard, dry_run: bool) -> tuple[int, int]:
    """What is kept is on disk elsewhere before the shard goes, so a kill loses nothing."""
    files, name, kept = shard
    numbers, paths = files.entries_of(name), files.paths(name)
    spare_bytes = sum(map(_size, paths)) - shard.kept_bytes - 2 * _HEADER_BYTES * bool(len(kept))
    if len(kept) == len(numbers) > 0 and not spare_bytes and all(map(_has_header, paths)):
        return 0, 0
    lost = files.lost_records(name)
    if lost > dict(files.store.shards()).get(name, 0) + 1:
        raise CacheError(f"cannot read all of {paths[0]}")
    if not dry_run:
        earlier = len(files.store.shards())
        files.store.copy(kept.tolist())
        files.store.finish_writing()
        if cause := files.store.write_failure():
            for copy, _ in files.store.shards()[earlier:]:
                for path in files.paths(copy):
                    path.unlink(missing_ok=True)
            raise CacheError(
                f"cannot rewrite {paths[1]}, which takes {size_text(shard.kept_bytes)} more for a "
                f"moment: {cause}. No sound entry was lost"
            )
        for path in paths:
            path.unlink(missing_ok=True)
    return len(numbers) - len(kept) + lost, max(spare_bytes, 0)


def _remove_partial_files(folder: Path, dry_run: bool) -> int:
    size_bytes = 0
    for path in folder.iterdir():
        if PARTIAL_NAME.fullmatch(path.name) and _is_old(path):
            size_bytes += _size(path)
            if not dry_run:
                path.unlink(missing_ok=True)
    return size_bytes


def _remove_if_empty(store_folder: Path) -> None:
    if os.listdir(store_folder) == [layout.SETTINGS] and layout.read_settings(store_folder):
        (store_folder / layout.SETTINGS).unlink()
        with suppress(OSError):
            store_folder.rmdir()


def _stores(folder: Path) -> Iterator[_StoreFiles]:
    for path in sorted(folder.iterdir()):
        if layout.STORE_NAME.fullmatch(path.name) and path.is_dir():
            yield _StoreFiles(path)


def _has_header(path: Path) -> bool:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read(_HEADER_BYTES) == layout.HEADERS[path.suffix]
    return False


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _is_old(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS
    return False
