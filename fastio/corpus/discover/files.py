"""Lists corpus folders, in the same order on every machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastio.errors import CorpusError

USUAL_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".WAV")
AUDIO_SUFFIXES = (
    *USUAL_SUFFIXES,
    *(".webm", ".sph", ".aiff", ".aif", ".aifc", ".au", ".aac", ".caf", ".w64", ".rf64"),
    *(".wave", ".oga", ".mp4", ".mka", ".wma", ".amr"),
)


def is_audio_name(name: str) -> bool:
    return name.rstrip().lower().endswith(AUDIO_SUFFIXES)


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of its files and of its folders, without hidden ones such as `._a.wav`."""
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name != "__MACOSX":
                    # The entry's own test raises for a link that leads to itself.
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    (folders if is_folder else files).append(entry.name)
    except OSError as error:
        raise CorpusError(f"{folder}: {error.strerror}") from None
    return sorted(files), sorted(folders)


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder, as a prefix relative to `root`, with its files and folders.

    Follows links, but not loops. Folders that the caller removes from the list are not entered.
    """
    seen = set()
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        if (real := os.path.realpath(root / prefix)) not in seen:
            seen.add(real)
            files, folders = list_folder(root / prefix)
            yield prefix, files, folders
            waiting += [f"{prefix}{name}/" for name in reversed(folders)]


def stem(path: str) -> str:
    """A file's name without its folders and its last extension."""
    name = path[path.rfind("/") + 1 :]
    return name.rpartition(".")[0] or name


def audio_by_stem(root: Path) -> dict[str, str]:
    """The audio below a folder, for transcripts that give only a file's name."""
    paths: dict[str, str] = {}
    for prefix, files, _ in walk(root):
        for name in filter(is_audio_name, files):
            other = paths.setdefault(stem(name), prefix + name)
            if other[: other.rfind("/") + 1] != prefix:
                raise CorpusError(
                    f"{root} holds {other!r} and {prefix + name!r}, but the transcripts name "
                    f"just {stem(name)!r}; move one of them away"
                )
    return paths


def in_counting_order(name: str) -> str:
    """A sorting key that puts `9` before `10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
