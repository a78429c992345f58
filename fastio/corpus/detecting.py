"""Picks the reader for a source from what it holds."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastio.corpus import json_files
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.files import walk
from fastio.corpus.formats import filelist, folder, librispeech, nemo, records
from fastio.corpus.text import read_head
from fastio.errors import CorpusError, SettingError

_READERS: dict[str, Callable[[Path, Options], Iterator[Chunk]]] = {
    "filelist": filelist.read,
    "folder": folder.read,
    "librispeech": librispeech.read,
    "ljspeech": partial(filelist.read, style="ljspeech"),
    "nemo": nemo.read,
}


def read_source(source: Any, format: str | None, options: Options) -> tuple[str, Iterator[Chunk]]:
    """The source's name, for messages, and its rows."""
    if isinstance(source, records.Records):
        return "the list of records", records.read(source)
    if format is not None and format not in _READERS:
        raise SettingError(f"format must be one of {', '.join(_READERS)}; got {format!r}")
    path = Path(os.fsdecode(source)).expanduser().absolute()
    if not path.exists():
        raise CorpusError(f"{path} does not exist")
    if format != "folder" and (path / "metadata.csv").is_file():
        path /= "metadata.csv"
    return str(path), _READERS[format or _detect(path, options)](path, options)


def _detect(path: Path, options: Options) -> str:
    if path.is_file():
        return "nemo" if json_files.is_json(read_head(path, options)) else "filelist"
    found = any(librispeech.is_transcript(name) for _, files in walk(path) for name in files)
    return "librispeech" if found else "folder"
