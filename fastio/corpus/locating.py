"""Finds the folder that a manifest's paths start from, by looking for only a few of its files."""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.chunks import Chunk
from fastio.corpus.strings import Strings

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


def is_absolute(paths: Strings) -> NDArray[np.bool_]:
    if b":/" in paths.data:
        return np.array([bool(_NOT_RELATIVE.match(path)) for path in paths])
    found: NDArray[np.bool_] = np.frombuffer(paths.data, np.uint8)[paths.bounds[:-1]] == ord("/")
    return found


def sample(paths: Strings, rows: NDArray[np.intp]) -> list[str]:
    return [paths[row] for row in rows[:: max(1, len(rows) // _SAMPLE_ROWS)]]


def search_folders(folder: Path, subfolders: tuple[str, ...]) -> list[Path]:
    """Where relative paths may start, likeliest first."""
    beside = [folder / name for name in subfolders]
    return [*beside, folder, Path.cwd(), *folder.parents[:_PARENTS_TRIED]]


def best_folder(candidates: list[Path], paths: list[str]) -> Path | None:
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


class Locator:
    """Splits paths into a prefix that many share and the rest, which is stored."""

    def __init__(self, audio_root: Path | None) -> None:
        self._audio_root = audio_root
        self._prefix_of_folder: dict[Path, str] = {}
        self._moves: dict[str, str] = {}
        """The start of a path in the manifest, and the prefix that replaces it."""

    def locate(self, paths: Strings, chunk: Chunk) -> tuple[Strings, list[str], NDArray[np.int32]]:
        """The paths to store, the distinct prefixes, and each row's position among those."""
        if self._audio_root is not None:
            return self._relocate(paths, chunk, self._audio_root)
        absolute = is_absolute(paths)
        if absolute.all():
            return paths, [""], np.zeros(len(paths), np.int32)
        prefix = self._prefix_of_folder.get(chunk.folder)
        if prefix is None:
            candidates = search_folders(chunk.folder, chunk.subfolders)
            relative = sample(paths, np.flatnonzero(~absolute))
            usual = chunk.folder if "/" in relative[0] else candidates[0]
            prefix = as_prefix(best_folder(candidates, relative) or usual)
            self._prefix_of_folder[chunk.folder] = prefix
        return paths, [prefix, ""], absolute.astype(np.int32)

    def _relocate(
        self, paths: Strings, chunk: Chunk, root: Path
    ) -> tuple[Strings, list[str], NDArray[np.int32]]:
        written = list(paths)
        files_of_folder: dict[str, list[str]] = {}
        for path in written:
            files_of_folder.setdefault(path[: path.rfind("/") + 1], []).append(path)
        roots = [as_prefix(root), *(as_prefix(root / name) for name in chunk.subfolders)]
        moves = {
            folder: self._known_move(folder) or self._find_move(files, roots)
            for folder, files in files_of_folder.items()
        }
        # A folder whose files are all missing follows what its neighbours have since shown.
        places: dict[str, int] = {}
        stored, positions = [], []
        for path in written:
            folder = path[: path.rfind("/") + 1]
            unmoved = "", "" if _NOT_RELATIVE.match(path) else roots[0]
            start, prefix = moves[folder] or self._known_move(folder) or unmoved
            stored.append(path[len(start) :])
            positions.append(places.setdefault(prefix, len(places)))
        return Strings.of(stored), list(places), np.array(positions, np.int32)

    def _known_move(self, folder: str) -> tuple[str, str] | None:
        for start in reversed(_starts(folder)):
            if start in self._moves:
                return start, self._moves[start]
        return None

    def _find_move(self, files: list[str], roots: list[str]) -> tuple[str, str] | None:
        """Drops leading folders, as few as possible, until a file turns up under a root."""
        for path in files[:: max(1, len(files) // _SAMPLE_ROWS)]:
            for start in _starts(path):
                for root in roots:
                    if os.path.isfile(root + path[len(start) :]):
                        self._moves[start] = root
                        return start, root
        return None


def _starts(path: str) -> list[str]:
    """What can be dropped from the front of `path` to leave a relative one, shortest first."""
    folders = [path[: slash.end()] for slash in re.finditer("/+", path)]
    return folders if _NOT_RELATIVE.match(path) else ["", *folders]
