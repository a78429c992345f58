"""Kaldi data folders: `wav.scp`, and any of `segments`, `text`, `utt2spk` and the like."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fastio.corpus.discover.files import is_audio_name, list_folder
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.formats.kaldi_times import recordings_of
from fastio.corpus.interpret.cells import are_audio_names, parse_number
from fastio.corpus.interpret.commands import Command, Shell, checked_command
from fastio.corpus.interpret.roles import recognise
from fastio.corpus.parse.chunks import Cells, Chunk, Options, as_list, take
from fastio.corpus.parse.keyed_lists import KeyedList, read_keyed_list, split_words, take_or_null
from fastio.corpus.parse.text import read_head
from fastio.corpus.table.strings import Strings
from fastio.corpus.timed.recordings import COLUMN
from fastio.errors import CorpusError

_LIST_OF_COLUMN = {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}
_LISTS = (*_LIST_OF_COLUMN.values(), "segments", "utt2dur", "reco2dur")
_ALIASES = {"trans": "text", "transcript": "text", "transcripts": "text", "scp": "", "wav": ""}
_CHUNK_ROWS = 1 << 16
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
    whole = _rows(script_of(path) or path, options)
    is_command = np.zeros(len(whole), bool)
    if isinstance(paths := whole.columns["path"], list):
        is_command = np.array([isinstance(each, Command) for each in paths])
    cuts = {*range(0, len(whole), _CHUNK_ROWS), *(np.flatnonzero(np.diff(is_command)) + 1).tolist()}
    for start, end in pairwise(sorted({*cuts, len(whole)})):
        chunk = whole.take(np.arange(start, end))
        chunk.roles = recognise(chunk.columns) | {"start_byte": "start_byte"}
        chunk.roles |= {"recording": COLUMN} if COLUMN in chunk.columns else {}
        chunk.fetcher = Shell(Path.cwd()) if is_command[start] else None
        if "channel" not in options.columns:  # Kaldi never mixes channels.
            chunk.add("first_channel", [1] * len(chunk))
        yield chunk


def _rows(script: Path, options: Options) -> Chunk:
    paths = _lists_of(script, list_folder(script.parent)[0])
    listing = recordings = read_keyed_list(script, options)
    columns = _recordings(recordings, options)
    lists = dict(_LIST_OF_COLUMN)
    if "segments" in paths:
        listing = read_keyed_list(paths["segments"], options)
        columns = _segments(listing, recordings, columns)
    else:
        lists["duration"] = "utt2dur" if "utt2dur" in paths else "reco2dur"
    _choose_files(columns, listing)
    for column, kind in lists.items():
        if kind not in paths:
            continue
        found = read_keyed_list(paths[kind], options, like=listing)
        rows = found.rows_of(listing.keys)
        if (rows >= 0).any():
            columns[column] = take_or_null(found.values, rows)
        if column == "text" and (rows >= 0).sum() < len(found.keys):
            row = int(listing.rows_of(found.keys).argmin())
            name = found.keys[row].as_py()
            raise CorpusError(f"{found.place(row)}: {listing.path.name} lacks {name!r}")
    if numbers := recordings_of(
        script, listing if "segments" in paths else None, recordings, options
    ):
        columns[COLUMN] = numbers
    return Chunk({"id": listing.keys, **columns}, listing.place, script.parent)


def _recordings(script: KeyedList, options: Options) -> dict[str, Cells]:
    targets = Strings.of_arrow(script.values)
    if are_audio_names(targets) and b" " not in targets.data and b"\t" not in targets.data:
        return {"path": script.values}
    rows = [_audio(target, script.place(row), options) for row, target in enumerate(targets)]
    names = dict.fromkeys(["path", *(name for row in rows for name in row)])
    return {name: [row.get(name) for row in rows] for name in names}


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


def _choose_files(columns: dict[str, Cells], listing: KeyedList) -> None:
    """ESPnet may list a file for each channel."""
    if not isinstance(paths := columns["path"], list) or list not in set(map(type, paths)):
        return
    channels = as_list(columns.get("channel", [None] * len(paths)))
    for row, files in enumerate(paths):
        if isinstance(files, list):
            channel, channels[row] = channels[row] or "0", None
            if not channel.isdecimal() or int(channel) >= len(files):
                problem = f"there are {len(files)} channels, so no channel {channel}"
                raise CorpusError(f"{listing.place(row)}: {problem}")
            paths[row] = files[int(channel)]
    if "channel" in columns:
        columns["channel"] = channels


def _segments(listing: KeyedList, script: KeyedList, audio: dict[str, Cells]) -> dict[str, Cells]:
    (names, starts, ends, channels), counts = split_words(listing.values, 4)
    for row in np.flatnonzero((counts < 3) | (counts > 4))[:1].tolist():
        raise CorpusError(
            f"{listing.place(row)}: expected 'UTTERANCE RECORDING START END', "
            f"got {listing.values[row].as_py()!r}"
        )
    recordings = script.rows_of(names)
    for row in np.flatnonzero(recordings < 0)[:1].tolist():
        name = names[row].as_py()
        raise CorpusError(f"{listing.place(row)}: wav.scp lacks the recording {name!r}")
    if "start" in audio:
        raise CorpusError(f"both {script.path} and {listing.path.name} give spans; remove one")
    if b"-" in Strings.of_arrow(ends).data:
        ends = [None if parse_number(end) == -1 else end for end in as_list(ends)]
    columns = {name: take(cells, recordings) for name, cells in audio.items()}
    return columns | {"start": starts, "end": ends} | ({"channel": channels} if 4 in counts else {})


FORMAT = Format(
    ("kaldi",),
    one_by_one(read),
    lambda file: script_of(file.path) is not None,
    suffixes=(".scp",),
    listed_among=_scripts_among,
    rank=lambda file: 5,
)
