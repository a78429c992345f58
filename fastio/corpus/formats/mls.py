"""Multilingual LibriSpeech: a split's `transcripts.txt`, with `audio/SPEAKER/BOOK/` beside it."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name, stem, walk
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError

_LINE = re.compile(r"((\d+)_(\d+)_\d+)(?:\s+([^\t]*))?")


def _recognises(file: Preview) -> bool:
    return file.path.name == "transcripts.txt" and bool(re.match(r"\s*\d+_\d+_\d+\s", file.head))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return chunk_records(_records(path, options), path.parent)


def _records(path: Path, options: Options) -> Iterator[Record]:
    # A download is all FLAC or all Opus.
    folder = options.audio_root or path.parent
    clips = (name for _, files, _ in walk(folder) for name in files if is_audio_name(name))
    suffix = (first := next(clips, "0.flac")).removeprefix(stem(first))
    language = re.fullmatch(r"mls_([a-z]+)(_opus)?", path.parents[1].name)
    lines = (pair for pair in read_lines(path, options) if pair[1].strip())
    for (number, line), segment in zip(lines, _segments(path, options), strict=False):
        if (found := _LINE.fullmatch(line.strip())) is None:
            raise CorpusError(
                f"{place(path, number)}: expected an id such as 4800_10003_000001, a tab and the "
                f"transcript, got {line[:60]!r}"
            )
        name, speaker, book, text = found.groups("")
        row: dict[str, object] = {"path": f"audio/{speaker}/{book}/{name}{suffix}"}
        row |= {"text": text, "speaker": speaker}
        if language:
            row["language"] = language[1]
        if len(segment) == 4 and segment[0] == name:
            row["duration"] = round(parse_number(segment[3]) - parse_number(segment[2]), 6)
        yield place(path, number), row


def _segments(transcripts: Path, options: Options) -> Iterator[list[str]]:
    """Where each clip was cut from, in the same order. It saves opening millions of files."""
    path = transcripts.with_name("segments.txt")
    lines = read_lines(path, options) if path.is_file() else ()
    return chain((line.split() for _, line in lines if line.strip()), repeat([]))


FORMAT = Format(("mls",), one_by_one(read), _recognises, side_files=("segments.txt",))
