"""Lists corpus folders, in the same order on every machine."""

import os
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
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise CorpusError(f"{folder}: {error.strerror}") from None
    return sorted(files), sorted(folders)


def walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder, as a prefix relative to `root`, with its files. Follows links, but not loops."""
    seen = set()
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        files, folders = list_folder(root / prefix)
        if (real := os.path.realpath(root / prefix)) not in seen:
            seen.add(real)
            yield prefix, files
            waiting += [f"{prefix}{name}/" for name in reversed(folders)]
