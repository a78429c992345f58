"""NIST's time marks, as in TED-LIUM: `RECORDING CHANNEL SPEAKER START END <LABEL> words`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from fastio.audio.formats import AUDIO_SUFFIXES
from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError
from fastio.storage.paths import is_file

_LINE = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+([\d.]+)\s+([\d.]+)(?:\s+<([^>\s]*)>)?(?:\s+(.*))?")
_NO_WORDS = "ignore_time_segment_in_scoring"
_SECOND_CHANNEL = ("2", "B", "b")


def _recognises(file: Preview) -> bool:
    return file.path.name.lower().endswith((".stm", ".stm.gz"))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return chunk_records(_records(path, options), path.parent)


def _records(path: Path, options: Options) -> Iterator[Record]:
    audio_of = cache(partial(_audio, path.parent, options))
    for number, line in read_lines(path, options):
        if not line.strip() or line.lstrip().startswith(";"):
            continue
        if (found := _LINE.fullmatch(line.strip())) is None:
            raise CorpusError(
                f"{place(path, number)}: expected 'RECORDING CHANNEL SPEAKER START END words', "
                f"got {line[:60]!r}"
            )
        recording, channel, speaker, start, end, label, text = found.groups("")
        if label in ("unk", "sil"):  # A word, where the line has no label.
            label, text = "", f"<{label}> {text}".rstrip()
        row: dict[str, Any] = {"path": audio_of(recording), "start": start, "end": end}
        row |= {"channel": int(channel in _SECOND_CHANNEL), "speaker": speaker, "text": text}
        yield place(path, number), row | {"label": label, "_skipme": text.lower() == _NO_WORDS}


def _audio(folder: Path, options: Options, recording: str) -> str:
    """Beside the file, or in the folder next to its own that TED-LIUM and its copies use."""
    folders = [folder, *(folder.with_name(name) for name in ("sph", "wav", "flac", "audio"))]
    names = [recording] if is_audio_name(recording) else [recording + s for s in AUDIO_SUFFIXES]
    if root := options.audio_root:
        folders = [root, *(root / each.name for each in folders)]
    paths = (each / name for each in folders for name in names)
    return str(next(filter(is_file, paths), folders[1] / f"{recording}.sph"))


FORMAT = Format(
    ("stm", "tedlium"), one_by_one(read), _recognises, suffixes=(".stm",), comes_in_parts=True
)
