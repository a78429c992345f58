"""Matches a manifest's ids and bare names against the clips that its folder holds."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.files import USUAL_SUFFIXES, is_audio_name, list_folder, stem, walk
from fastio.corpus.discover.locating import Origin, as_prefix, locate, spread
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root
from fastio.errors import CorpusError
from fastio.storage.paths import is_file, path_of

Located = tuple[Strings, tuple[Root, ...], NDArray[np.int32] | None]

# A list in such a folder is about the audio in the folders beside it.
_FOLDER_OF_LISTS = re.compile(
    r"etc|docs?|(file)?lists?|labels?|metadata|te?xts?|transcript\w*", re.I
)
_MAX_DEPTH = 4
_FOLDERS_TRIED = 2000


class ClipFinder:
    def __init__(self, audio_root: Path | None) -> None:
        self._audio_root = audio_root
        self._below: dict[Path, dict[str, list[str]]] = {}
        self._listings: dict[str, set[str]] = {}

    def locate(
        self, paths: Strings, origins: Sequence[Root | Origin], positions: NDArray[np.int32] | None
    ) -> Located:
        """As `locating.locate`, and then by name where that has found nothing."""
        stored, found, places = locate(paths, origins, positions, self._audio_root)
        roots = list(found)
        zeros = np.zeros(len(paths), np.int32)
        places_now = zeros.copy() if places is None else places.copy()
        order = np.argsort(positions, kind="stable") if positions is not None else None
        counts = np.bincount(zeros if positions is None else positions, minlength=len(origins))
        changed: dict[int, str] = {}
        for origin, end, count in zip(origins, np.cumsum(counts), counts, strict=True):
            if isinstance(origin, Root) or origin.kind == "absolute":
                continue
            rows = np.arange(end - count, end) if order is None else order[end - count : end]
            sample = [int(rows[place]) for place in spread(range(count))]
            is_there = any(is_file(roots[places_now[r]].prefix + stored[r]) for r in sample)
            is_bare = not any("/" in paths[row] for row in sample)
            if not (origin.are_ids or (is_bare and not is_there)):
                continue
            names = stored.pick(rows.tolist())
            prefixes = [roots[place].prefix for place in places_now[rows].tolist()]
            beside = self._beside(prefixes, names, origin.are_ids)
            if beside is None and (below := self._search(origin, names)):
                roots.append(Root(as_prefix(self._root(origin)), str(origin.folder)))
                places_now[rows], beside = len(roots) - 1, below
            changed |= {int(rows[place]): name for place, name in (beside or {}).items()}
        if not changed:
            return stored, found, places
        stored = Strings.of(changed.get(row, path) for row, path in enumerate(stored))
        used, numbers = np.unique(places_now, return_inverse=True)
        return stored, tuple(roots[place] for place in used), numbers.astype(np.int32)

    def _beside(
        self, prefixes: list[str], names: list[str], are_ids: bool
    ) -> dict[int, str] | None:
        """The ids whose clips have another extension; None if no clip is where it is expected."""
        if len(set(prefixes)) == 1:  # The usual cases need no look at each row.
            if (listing := self._listing(prefixes[0])).issuperset(names):
                return {}
            if (
                not (are_ids and listing)
                and listing.isdisjoint(names)
                and "/" not in "".join(names)
            ):
                return None
        changed, is_any_there = {}, False
        by_stem: dict[str, dict[str, str]] = {}
        for place, (prefix, path) in enumerate(zip(prefixes, names, strict=True)):
            folder, slash, name = path.rpartition("/")
            if name in (listing := self._listing(prefix + folder)):
                is_any_there = True
            elif are_ids and listing:
                if prefix + folder not in by_stem:
                    clips = sorted(filter(is_audio_name, listing), key=_preference, reverse=True)
                    by_stem[prefix + folder] = {stem(clip): clip for clip in clips}
                if other := by_stem[prefix + folder].get(stem(name)):
                    changed[place] = folder + slash + other
        return changed if changed or is_any_there else None

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set()
            with suppress(CorpusError, ValueError):
                self._listings[folder] = set(list_folder(path_of(folder))[0])
        return self._listings[folder]

    def _root(self, origin: Origin) -> Path:
        is_beside = _FOLDER_OF_LISTS.fullmatch(origin.folder.name)
        return self._audio_root or (origin.folder.parent if is_beside else origin.folder)

    def _search(self, origin: Origin, names: list[str]) -> dict[int, str]:
        root = self._root(origin)
        if root not in self._below:
            self._below[root] = _clips_below(root, map(_key, names))
        found = {}
        for place, name in enumerate(names if self._below[root] else ()):
            if (key := _key(name)) not in self._below[root]:
                continue
            # The folders of an id count, and so does an extension that the manifest gave.
            is_id = origin.are_ids or not is_audio_name(name)
            ending = f"/{name.rpartition('/')[0]}/{key}".replace("//", "/") if is_id else f"/{name}"
            clips = [
                clip
                for clip in self._below[root].get(key, ())
                if f"/{clip.rpartition('.')[0] if is_id else clip}".endswith(ending)
            ]
            if len(folders := {os.path.dirname(clip): clip for clip in clips}) > 1:
                first, second, *_ = folders.values()
                raise CorpusError(
                    f"{root} holds {first!r} and {second!r}, but the manifest names just {key!r}; "
                    f"pass its folder, as in audio_root={_apart(root, first, second)!r}"
                )
            if clips:
                found[place] = min(clips, key=_preference)
        return found


def _clips_below(root: Path, wanted: Iterable[str]) -> dict[str, list[str]]:
    """By their stems. The root may be a whole disk, so a search that finds nothing is cut short."""
    clips: dict[str, list[str]] = defaultdict(list)
    with suppress(CorpusError):
        for number, (prefix, files, folders) in enumerate(walk(root)):
            for name in filter(is_audio_name, files):
                clips[stem(name)].append(prefix + name)
            if prefix.count("/") >= _MAX_DEPTH:
                folders.clear()
            if number == _FOLDERS_TRIED and clips.keys().isdisjoint(wanted):
                break
        return clips
    return {}


def _key(name: str) -> str:
    return stem(name) if is_audio_name(name) else name


def _preference(name: str) -> tuple[int, str]:
    suffix = name[name.rfind(".") :]
    return (*USUAL_SUFFIXES, suffix).index(suffix), name


def _apart(root: Path, first: str, second: str) -> str:
    """The highest folder that holds `first`, but not `second`."""
    if first.count("/") < second.count("/"):
        first, second = second, first
    steps = first.split("/")
    shared = len(os.path.commonprefix([steps, second.split("/")]))  # noqa: RUF071
    return str(root.joinpath(*steps[: shared + 1]))
