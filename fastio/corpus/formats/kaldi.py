"""Kaldi data folders: `wav.scp`, and any of `segments`, `text`, `utt2spk` and the like."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.cells import parse_number
from fastio.corpus.chunks import Chunk, Options, Record
from fastio.corpus.commands import checked_command, chunk_files_and_commands
from fastio.corpus.roles import recognise
from fastio.corpus.text import place, read_keyed_lines
from fastio.errors import CorpusError

_FILE_OF_COLUMN = {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}
_IN_ARCHIVE = re.compile(r"(.+\.ark):(\d{1,18})")


def read(path: Path, options: Options) -> Iterator[Chunk]:
    """`path` is the folder or a file in it."""
    folder = path if path.is_dir() else path.parent
    script = path if path.suffix.lower() == ".scp" else folder / "wav.scp"
    for chunk in chunk_files_and_commands(_records(script, options), folder):
        chunk.roles = recognise(chunk.columns) | {"start_byte": "start_byte"}
        yield chunk


def _records(script: Path, options: Options) -> Iterator[Record]:
    def read_if_present(name: str) -> dict[str, tuple[int, str]]:
        path = script.with_name(name)
        return read_keyed_lines(path, options) if path.exists() else {}

    recordings = {
        name: (place(script, line), _audio(target, place(script, line), options))
        for name, (line, target) in read_keyed_lines(script, options).items()
    }
    columns = {column: read_if_present(name) for column, name in _FILE_OF_COLUMN.items()}
    if (listing := script.with_name("segments")).exists():
        utterances = _segments(listing, recordings, options)
    else:
        listing, utterances = script, iter(recordings.items())
        columns["duration"] = read_if_present("reco2dur") | read_if_present("utt2dur")

    for name, (where, row) in utterances:
        found = {column: lines.pop(name)[1] for column, lines in columns.items() if name in lines}
        yield where, {"id": name, **row, **found}
    for name, (line, _) in columns["text"].items():
        raise CorpusError(f"{place(script.with_name('text'), line)}: {listing.name} lacks {name!r}")


def _audio(target: str, where: str, options: Options) -> dict[str, Any]:
    if target.endswith("|"):
        return {"path": checked_command(target[:-1].strip(), where, options)}
    if archive := _IN_ARCHIVE.fullmatch(target):
        return {"path": archive[1], "start_byte": int(archive[2])}
    return {"path": target}


def _segments(
    path: Path, recordings: dict[str, tuple[str, dict[str, Any]]], options: Options
) -> Iterator[tuple[str, tuple[str, dict[str, Any]]]]:
    for name, (line, rest) in read_keyed_lines(path, options).items():
        where, words = place(path, line), rest.split()
        if len(words) not in (3, 4):
            raise CorpusError(f"{where}: expected 'UTTERANCE RECORDING START END', got {rest!r}")
        recording, start, end, *channel = words
        if recording not in recordings:
            raise CorpusError(f"{where}: wav.scp lacks the recording {recording!r}")
        span = {"start": start, "end": None if parse_number(end) == -1 else end}
        if channel:
            span["channel"] = channel[0]
        yield name, (where, recordings[recording][1] | span)
