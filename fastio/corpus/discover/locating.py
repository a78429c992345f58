"""Finds the folder that a manifest's paths start from. Missing files never move the others."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.ids import first_words
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.table import Root
from fastio.errors import CorpusError
from fastio.storage import view
from fastio.storage.paths import is_dir, is_file
from fastio.storage.remote import is_url

T = TypeVar("T")

_SAMPLE_ROWS = 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_PARENTS_TRIED = 4
_MAX_FOLDERS_KEPT = 64
_NOT_RELATIVE = re.compile(r"/|[A-Za-z]:/|\w+://")


class Origin(NamedTuple):
    """Stands for the `Root` of some of a manifest's paths, until all of them are known."""

    folder: Path
    subfolders: tuple[str, ...]
    kind: str
    """Whether these paths are "absolute", "bare" names or "nested"; "any" under `audio_root`."""
    are_ids: bool = False
    """Whether their extension is a guess."""


def clean_paths(paths: Strings) -> Strings:
    """Forward slashes, no surrounding space, and `~` expanded."""
    paths = Strings(paths.data.replace(b"\\", b"/"), paths.bounds)
    data = np.frombuffer(paths.data, np.uint8)
    first, last = data[paths.bounds[:-1]], data[paths.bounds[1:] - 1]
    if np.any((first <= ord(" ")) | (first >= ord("~")) | (last <= ord(" ")) | (last > ord("~"))):
        return Strings.of(os.path.expanduser(path.strip() or path) for path in paths)
    return paths


def origins_of(
    paths: Strings, folder: Path, subfolders: tuple[str, ...], audio_root: Path | None
) -> tuple[list[Origin], NDArray[np.int32]]:
    """The distinct origins, and each row's position among them."""
    if audio_root is not None:
        return [Origin(folder, subfolders, "any")], np.zeros(len(paths), np.int32)
    if b":/" in paths.data:
        absolute = np.array([bool(_NOT_RELATIVE.match(path)) for path in paths])
    else:
        absolute = np.frombuffer(paths.data, np.uint8)[paths.bounds[:-1]] == ord("/")
    # One list may have both `a.wav` and `wavs/b.wav`.
    bare = paths.last_of("/") < paths.bounds[:-1] if subfolders else np.False_
    masks = {"nested": ~absolute & ~bare, "bare": ~absolute & bare, "absolute": absolute}
    kinds = [kind for kind, mask in masks.items() if mask.any()]
    positions = np.zeros(len(paths), np.int32)
    for position, kind in enumerate(kinds[1:], 1):
        positions[masks[kind]] = position
    return [Origin(folder, subfolders, kind) for kind in kinds], positions


def locate(
    paths: Strings,
    origins: Sequence[Root | Origin],
    positions: NDArray[np.int32] | None,
    audio_root: Path | None,
) -> tuple[Strings, tuple[Root, ...], NDArray[np.int32] | None]:
    """The paths to store, their roots, and each row's position among those; None if all are 0."""
    if not any(isinstance(origin, Origin) for origin in origins):
        return paths, tuple(root for root in origins if isinstance(root, Root)), positions
    if audio_root is not None:
        return _relocate(paths, origins, positions, audio_root)
    roots = [
        origin if isinstance(origin, Root) else Root(_prefix(origin, own), str(origin.folder))
        for origin, own in zip(origins, _grouped(paths, positions, len(origins)), strict=True)
    ]
    return paths, tuple(roots), positions


def whole_paths(
    paths: Strings, roots: Sequence[Root], positions: NDArray[np.int32] | None
) -> list[str]:
    """Of what `locate` gives."""
    places = [0] * len(paths) if positions is None else positions.tolist()
    return [roots[place].prefix + path for place, path in zip(places, paths, strict=True)]


def search_folders(folder: Path, subfolders: tuple[str, ...]) -> list[Path]:
    """Where relative paths may start, in the order in which they are tried."""
    beside = [folder / name for name in subfolders]
    return list(dict.fromkeys([*beside, folder, Path.cwd(), *folder.parents[:_PARENTS_TRIED]]))


def as_prefix(folder: Path) -> str:
    return os.path.join(folder, "")


def spread(items: Sequence[T]) -> Sequence[T]:
    """A few items from all over, unevenly, since every fourth file may be the missing one."""
    if len(items) <= 2 * _SAMPLE_ROWS:
        return items
    places = {int(n * _GOLDEN_RATIO % 1 * len(items)) for n in range(_SAMPLE_ROWS)}
    return [items[place] for place in sorted({*places, 1})]


class _Paths(NamedTuple):
    """Some rows of a column."""

    column: Strings
    rows: Indices | range

    def to_list(self) -> list[str]:
        return self.column.pick(np.asarray(self.rows).tolist())


def _grouped(paths: Strings, positions: NDArray[np.int32] | None, count: int) -> list[_Paths]:
    if positions is None:
        return [_Paths(paths, range(len(paths)))]
    ends = np.cumsum(np.bincount(positions, minlength=count))[:-1]
    return [_Paths(paths, rows) for rows in np.split(np.argsort(positions, kind="stable"), ends)]


def _prefix(origin: Origin, paths: _Paths) -> str:
    """The first folder that holds any of the files."""
    if origin.kind == "absolute":
        return ""
    column, rows = paths
    sample = [column[int(rows[place])] for place in spread(range(len(rows)))]
    names_in = cache(_names_in)
    # The first 8 bytes of the paths rule most folders out without a look at each path.
    heads = cache(lambda: {word.partition(b"/")[0] for word in first_words(column, rows)})
    folders = list(map(as_prefix, search_folders(origin.folder, origin.subfolders)))
    for folder in folders:
        if any(is_file(folder + path) for path in sample):
            return folder
        if not heads().isdisjoint(os.fsencode(name)[:8] for name in (".", "..", *names_in(folder))):
            split = (column[int(row)].rpartition("/") for row in rows)
            if any(name in names_in(folder + parent) for parent, _, name in split):
                return folder
    return folders[0] if origin.kind == "bare" else as_prefix(origin.folder)


def _names_in(folder: str) -> frozenset[str]:
    try:
        # Logs come and go in the working folder, which must not make an index stale.
        files, folders = view.current().list_folder(folder, is_recorded=False)
        return frozenset([*files, *folders])
    except (OSError, ValueError):
        return frozenset()


class _Move(NamedTuple):
    start: str
    """What is dropped from the front of a path."""
    prefix: str
    """What takes its place."""


def _relocate(
    paths: Strings,
    origins: Sequence[Root | Origin],
    positions: NDArray[np.int32] | None,
    audio_root: Path,
) -> tuple[Strings, tuple[Root, ...], NDArray[np.int32]]:
    starts, cuts, ends = paths.bounds[:-1], paths.last_of("/") + 1, paths.bounds[1:]
    folders, codes = paths.parts(starts, cuts).encode_as_dictionary()
    pairs = codes.astype(np.int64) * len(origins) + (0 if positions is None else positions)
    # A group is one origin's rows in one folder.
    keys, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
    rows = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    names = paths.parts(cuts, ends)
    files: list[dict[str, _Paths]] = [{} for _ in origins]
    group_of: dict[tuple[int, str], int] = {}
    for group in np.argsort(firsts).tolist():
        code, number = divmod(int(keys[group]), len(origins))
        files[number][folders[code]] = _Paths(names, rows[group])
        group_of[number, folders[code]] = group

    roots: dict[Root, int] = {}
    dropped, numbers = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int32)
    for number, (origin, own) in enumerate(zip(origins, files, strict=True)):
        moves = _moves(own, audio_root, origin.subfolders) if isinstance(origin, Origin) else {}
        for folder in own:
            start, prefix = moves.get(folder, ("", ""))
            root = origin if isinstance(origin, Root) else Root(prefix, str(origin.folder))
            dropped[group_of[number, folder]] = len(start.encode("utf-8", "surrogateescape"))
            numbers[group_of[number, folder]] = roots.setdefault(root, len(roots))
    return paths.parts(starts + dropped[groups], ends), tuple(roots), numbers[groups]


def _moves(
    files: dict[str, _Paths], audio_root: Path, subfolders: tuple[str, ...]
) -> dict[str, _Move]:
    """Where each folder of the manifest is now. `files` has the names in each."""
    prefixes = [as_prefix(audio_root / name) for name in ("", *subfolders)]
    first_move = partial(_first_move, prefixes=prefixes, names_in=cache(_names_in))
    # Each look at a URL is a request, and the other folders go along with these.
    tried = spread(list(files)) if is_url(prefixes[0]) else files
    found = {folder: move for folder in tried if (move := first_move(folder, files[folder]))}
    # `audio_root=/new/ann` is the old `/old/ann/`, and so it is not also the old `/old/bob/`.
    most: dict[str, int] = defaultdict(int)
    for move in set(found.values()):
        most[move.prefix] = max(most[move.prefix], _names_shared(move))
    found = {
        folder: move
        for folder, move in found.items()
        if not move.start or _names_shared(move) == most[move.prefix]
    }
    by_start = {move.start: move for move in found.values()}
    moves = {}
    for folder in files:
        own, is_absolute = found.get(folder), _NOT_RELATIVE.match(folder)
        # A folder goes along with the folders above it, also if its own files are missing.
        above = next((by_start[start] for start in _starts(folder) if start in by_start), None)
        if own and above and own.start == above.start:
            moves[folder] = own
        elif above and not (is_absolute and is_dir(folder)):
            moves[folder] = above
        else:
            moves[folder] = _Move("", "" if is_absolute else prefixes[0])
    _refuse_merged_files(files, {folder: moves[folder] for folder in found})
    return moves


def _first_move(
    folder: str, names: _Paths, prefixes: list[str], names_in: Callable[[str], frozenset[str]]
) -> _Move | None:
    """Drops leading folders, as few as possible, until any of the files turns up."""
    first = names.column[int(names.rows[0])]
    for start, prefix in product(_starts(folder), prefixes):
        place = prefix + folder[len(start) :]
        if is_file(place + first) or (
            names_in(place) and not names_in(place).isdisjoint(names.to_list())
        ):
            return _Move(start, prefix)
    return None


def _names_shared(move: _Move) -> int:
    """How many folders at the end of the old place and of the new have the same names."""
    old, new = (reversed(place.strip("/").split("/")) for place in move)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def _refuse_merged_files(files: dict[str, _Paths], moves: dict[str, _Move]) -> None:
    folders_of_place = defaultdict(list)
    for folder, (start, prefix) in moves.items():
        if start:
            folders_of_place[prefix + folder[len(start) :]].append(folder)
    for place, folders in folders_of_place.items():
        owners: dict[str, str] = {}
        for folder in folders if len(folders) > 1 else ():
            for name in files[folder].to_list():
                if (other := owners.setdefault(name, folder)) != folder:
                    raise CorpusError(
                        f"{other + name!r} and {folder + name!r} would both become "
                        f"{place + name!r}; pass audio_root= the folder that holds the folders "
                        "of both, or correct the manifest's paths"
                    )


def _starts(path: str) -> list[str]:
    """What can be dropped from the front of `path` to leave a relative one, shortest first."""
    ends = [slash.end() for slash in re.finditer("/+", path)]
    folders = [path[:end] for end in ends[-_MAX_FOLDERS_KEPT:]]
    return folders if _NOT_RELATIVE.match(path) else ["", *folders]
