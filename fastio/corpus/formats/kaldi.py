"""Kaldi data folders: `wav.scp`, and any of `segments`, `text`, `utt2spk` and the like."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import is_audio_name, list_folder
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.interpret.commands import checked_command, chunk_files_and_commands
from fastio.corpus.interpret.roles import recognise
from fastio.corpus.parse.chunks import Chunk, Options, Record
from fastio.corpus.parse.text import place, read_head, read_keyed_lines
from fastio.errors import CorpusError

_LIST_OF_COLUMN = {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}
_LISTS = (*_LIST_OF_COLUMN.values(), "segments", "utt2dur", "reco2dur")
_ALIASES = {"trans": "text", "transcript": "text", "transcripts": "text", "scp": "", "wav": ""}
_IN_ARCHIVE = re.compile(r"(.+\.ark):(\d{1,18})")
_WITH_SPAN = re.compile(r"(.+), ?([\d.]+), ?([\d.]+)")  # WeNet's, in seconds.


def _words(name: str) -> list[str]:
    words = (_ALIASES.get(word, word) for word in re.split(r"[\W_]+", name.lower()))
    return sorted(word for word in words if word not in ("", "txt"))


def _lists_of(script: Path, names: list[str]) -> dict[str, Path]:
    """`train_wav.scp` goes with `train_text.txt`, `text.train` or `train.txt`, else with `text`."""
    own = _words(script.name)
    names = [name for name in names if name != script.name and not is_audio_name(name)]
    by_words = {tuple(_words(name)): name for name in sorted(names, key=len, reverse=True)}
    found = {kind: by_words.get(tuple(sorted([*own, kind]))) for kind in _LISTS}
    if found["text"] is None and (name := f"{script.stem}.txt") in names:
        found["text"] = name
    found = {kind: name or by_words.get((kind,)) for kind, name in found.items()}
    return {kind: script.with_name(name) for kind, name in found.items() if name}


def script_of(path: Path) -> Path | None:
    """The `wav.scp` that this file is, or belongs to."""
    if path.suffix.lower() == ".scp":
        return path
    if set(_words(path.name)).isdisjoint(_LISTS) and not path.with_suffix(".scp").exists():
        return None
    names = list_folder(path.parent)[0]
    scripts = [path.with_name(name) for name in names if name.lower().endswith(".scp")]
    scripts = [script for script in scripts if "wav" in script.name or script.stem == path.stem]
    scripts.sort(key=lambda script: len(script.name))
    return next((script for script in scripts if path in _lists_of(script, names).values()), None)


def _scripts_among(paths: list[Path], options: Options) -> list[Path]:
    """Those that list audio, as opposed to features."""
    scripts = [path for path in paths if path.suffix.lower() == ".scp"]
    return [path for path in scripts if "wav" in path.name.lower()] or [
        path
        for path in scripts
        if is_audio_name(read_head(path, options).lstrip().partition("\n")[0])
    ]


def read(path: Path, options: Options) -> Iterator[Chunk]:
    script = script_of(path) or path
    for chunk in chunk_files_and_commands(_records(script, options), script.parent):
        chunk.roles = recognise(chunk.columns) | {"start_byte": "start_byte"}
        if "channel" not in options.columns:  # Kaldi never mixes channels.
            chunk.add("first_channel", [1] * len(chunk))
        yield chunk


def _records(script: Path, options: Options) -> Iterator[Record]:
    lists = _lists_of(script, list_folder(script.parent)[0])

    def read_if_present(kind: str) -> dict[str, tuple[int, str]]:
        return read_keyed_lines(lists[kind], options) if kind in lists else {}

    recordings = {
        name: (place(script, line), _audio(target, place(script, line), options))
        for name, (line, target) in read_keyed_lines(script, options).items()
    }
    columns = {column: read_if_present(kind) for column, kind in _LIST_OF_COLUMN.items()}
    if listing := lists.get("segments"):
        utterances = _segments(listing, recordings, options)
    else:
        listing, utterances = script, iter(recordings.items())
        columns["duration"] = read_if_present("reco2dur") | read_if_present("utt2dur")

    for name, (where, row) in utterances:
        found = {column: lines.pop(name)[1] for column, lines in columns.items() if name in lines}
        yield where, {"id": name, **_with_one_file(row, where), **found}
    for name, (line, _) in columns["text"].items():
        raise CorpusError(f"{place(lists['text'], line)}: {listing.name} lacks {name!r}")


def _audio(target: str, where: str, options: Options) -> dict[str, Any]:
    if target.endswith("|"):
        return {"path": checked_command(target[:-1].strip(), where, options)}
    if archive := _IN_ARCHIVE.fullmatch(target):
        return {"path": archive[1], "start_byte": int(archive[2])}
    if (span := _WITH_SPAN.fullmatch(target)) and is_audio_name(span[1]):
        return {"path": span[1], "start": span[2], "end": span[3]}
    if len(files := target.split()) > 1 and all(map(is_audio_name, files)):
        return {"path": files}
    is_quoted = len(target) > 2 and target[0] == target[-1] and target[0] in "'\""
    return {"path": target[1:-1] if is_quoted else target}


def _with_one_file(row: dict[str, Any], where: str) -> dict[str, Any]:
    """ESPnet may list a file for each channel."""
    if not isinstance(files := row["path"], list):
        return row
    channel = row.get("channel", "0")
    if not channel.isdecimal() or int(channel) >= len(files):
        raise CorpusError(f"{where}: there are {len(files)} channels, so no channel {channel}")
    return {name: row[name] for name in row if name != "channel"} | {"path": files[int(channel)]}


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
        if "start" in recordings[recording][1]:
            raise CorpusError(f"{where}: wav.scp gives {recording!r} a span already; remove one")
        span = {"start": start, "end": None if parse_number(end) == -1 else end}
        if channel:
            span["channel"] = channel[0]
        yield name, (where, recordings[recording][1] | span)


FORMAT = Format(
    ("kaldi",),
    one_by_one(read),
    lambda file: script_of(file.path) is not None,
    suffixes=(".scp",),
    listed_among=_scripts_among,
    rank=lambda file: 5,
)
