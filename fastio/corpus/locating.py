"""Finds the folder that a manifest's paths start from, by looking for only a few of its files."""

import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.chunks import Chunk
from fastio.corpus.labels import place_names
from fastio.corpus.strings import Strings

T = TypeVar("T")

_SAMPLE_ROWS = 8
_PARENTS_TRIED = 4
_NOT_RELATIVE = re.compile(r"/|[A-Za-z]:/|\w+://")


def clean_paths(paths: Strings) -> Strings:
    """Forward slashes, no surrounding space, and `~` expanded."""
    paths = Strings(paths.data.replace(b"\\", b"/"), paths.bounds)
    data = np.frombuffer(paths.data, np.uint8)
    first, last = data[paths.bounds[:-1]], data[paths.bounds[1:] - 1]
    if np.any((first <= ord(" ")) | (first >= ord("~")) | (last <= ord(" ")) | (last > ord("~"))):
        return Strings.of(os.path.expanduser(path.strip() or path) for path in paths)
    return paths


def _is_absolute(paths: Strings) -> NDArray[np.bool_]:
    if b":/" in paths.data:
        return np.array([bool(_NOT_RELATIVE.match(path)) for path in paths])
    found: NDArray[np.bool_] = np.frombuffer(paths.data, np.uint8)[paths.bounds[:-1]] == ord("/")
    return found


def _spread(items: Sequence[T]) -> Sequence[T]:
    return items[:: max(1, len(items) // _SAMPLE_ROWS)]


def search_folders(folder: Path, subfolders: tuple[str, ...]) -> list[Path]:
    """Where relative paths may start, likeliest first."""
    beside = [folder / name for name in subfolders]
    return [*beside, folder, Path.cwd(), *folder.parents[:_PARENTS_TRIED]]


def _best_folder(candidates: list[Path], paths: list[str]) -> Path | None:
    """The first candidate that holds the most of `paths`."""
    best, most = None, 0
    for folder in candidates:
        found = sum(os.path.isfile(os.path.join(folder, path)) for path in paths)
        if found > most:
            best, most = folder, found
        if most == len(paths):
            break
    return best


def as_prefix(folder: Path) -> str:
    return os.path.join(folder, "")


class _Move(NamedTuple):
    start: str
    """What is dropped from the front of a path."""
    prefix: str
    """What takes its place."""


class Locator:
    """Splits paths into a prefix that many share and the rest, which is stored."""

    def __init__(self, audio_root: Path | None) -> None:
        self._audio_root = audio_root
        self._prefixes: dict[tuple[Path, tuple[str, ...], bool], str] = {}
        self._moves: dict[str, _Move] = {}
        """By the folder in the manifest whose files are known to have made that move."""

    def locate(self, paths: Strings, chunk: Chunk) -> tuple[Strings, list[str], NDArray[np.int32]]:
        """The paths to store, the distinct prefixes, and each row's position among those."""
        if self._audio_root is not None:
            return self._relocate(paths, chunk, self._audio_root)
        relative = ~_is_absolute(paths)
        # One list may have both `a.wav` and `wavs/b.wav`.
        bare = np.array(["/" not in path for path in paths]) if chunk.subfolders else np.False_
        prefixes: list[str] = []
        positions = np.zeros(len(paths), np.int32)
        for is_bare in (False, True):
            if len(rows := np.flatnonzero(relative & (bare == is_bare))):
                positions[rows] = len(prefixes)
                prefixes.append(
                    self._prefix(chunk, is_bare, [paths[r] for r in _spread(rows.data)])
                )
        positions[~relative] = len(prefixes)
        return paths, prefixes if relative.all() else [*prefixes, ""], positions

    def _prefix(self, chunk: Chunk, is_bare: bool, paths: list[str]) -> str:
        key = chunk.folder, chunk.subfolders, is_bare
        if key not in self._prefixes:
            candidates = search_folders(chunk.folder, chunk.subfolders)
            if (found := _best_folder(candidates, paths)) is None:
                return as_prefix(candidates[0] if is_bare else chunk.folder)
            self._prefixes[key] = as_prefix(found)
        return self._prefixes[key]

    def _relocate(
        self, paths: Strings, chunk: Chunk, root: Path
    ) -> tuple[Strings, list[str], NDArray[np.int32]]:
        written = list(paths)
        folders = [path[: path.rfind("/") + 1] for path in written]
        files_of_folder: dict[str, list[str]] = {}
        for folder, path in zip(folders, written, strict=True):
            files_of_folder.setdefault(folder, []).append(path)
        roots = [as_prefix(root / name) for name in ("", *chunk.subfolders)]
        found = {
            name: self._find_move(name, files, roots) for name, files in files_of_folder.items()
        }
        moves = {name: move or self._likeliest_move(name, roots[0]) for name, move in found.items()}
        places: dict[str, int] = {}
        positions = place_names((moves[folder].prefix for folder in folders), places)
        stored = (
            path[len(moves[name].start) :] for name, path in zip(folders, written, strict=True)
        )
        return Strings.of(stored), list(places), positions

    def _find_move(self, folder: str, files: list[str], roots: list[str]) -> _Move | None:
        """Drops leading folders, as few as possible, until a file turns up under a root."""
        for above in (folder, *filter(None, _starts(folder))):
            if (move := self._moves.get(above)) and (above == folder or above != move.start):
                return move
        starts = _starts(folder)
        for (number, start), root, path in product(enumerate(starts), roots, _spread(files)):
            if os.path.isfile(root + path[len(start) :]):
                # The first folder that is kept is under the root, so all below it are too.
                self._moves[starts[min(number + 1, len(starts) - 1)]] = _Move(start, root)
                return _Move(start, root)
        return None

    def _likeliest_move(self, folder: str, root: str) -> _Move:
        """For files not found under the root: errors should name where they were expected."""
        is_absolute = _NOT_RELATIVE.match(folder)
        if not (is_absolute and os.path.isdir(folder)):
            for move in self._moves.values():
                if move.start and folder.startswith(move.start):
                    return move
        return _Move("", "" if is_absolute else root)


def _starts(path: str) -> list[str]:
    """What can be dropped from the front of `path` to leave a relative one, shortest first."""
    folders = [path[: slash.end()] for slash in re.finditer("/+", path)]
    return folders if _NOT_RELATIVE.match(path) else ["", *folders]
