"""SpeechBrain's CSV and JSON, in which `start` and `stop` count samples."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastio.corpus.formats import filelist, nemo
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import read_numbers, read_strings
from fastio.corpus.parse import delimited, json_files
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.parse.text import read_head

_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})[/\\]+")
_LEGACY_SPAN = re.compile(r"\b(start|stop):(\S+)")


def _recognises(file: Preview) -> bool:
    if file.is_json:  # An object of rows by id.
        is_keyed = re.match(r'\s*\{\s*"[^"]*"\s*:\s*\{', file.head)
        return bool(is_keyed) and not json_files.is_json_lines(file.head)
    names = set(map(roles.plain, file.header))
    return {"id", "wav"} <= names and bool({"duration", "length", "stop"} & names)


def read(path: Path, options: Options) -> Iterator[Chunk]:
    is_json = json_files.is_json(read_head(path, options))
    for chunk in (json_files.read_chunks if is_json else delimited.read_with_header)(path, options):
        chunk.roles = roles.recognise(chunk.columns)
        if "duration" not in chunk.roles and (length := roles.find_column("length", chunk.columns)):
            chunk.roles["duration"] = length
        if column := roles.assign(chunk.columns, chunk.roles, options.columns).get("path"):
            _lift_spans(chunk, column)
            # The recipe would replace the placeholder; the locator finds the folder instead.
            paths = read_strings(chunk, column)
            chunk.columns[column] = [_PLACEHOLDER.sub("", path) for path in paths]
        _mark_samples(chunk, roles.assign(chunk.columns, chunk.roles, options.columns))
        yield chunk


def _lift_spans(chunk: Chunk, column: str) -> None:
    """A span may be inside the audio's cell, or in old files among its options."""
    cells = as_list(chunk.columns[column])
    spans: list[dict[str, Any]] = [cell if isinstance(cell, dict) else {} for cell in cells]
    chunk.columns[column] = [
        span.get("file", cell) for span, cell in zip(spans, cells, strict=True)
    ]
    if legacy := roles.find_column(f"{column}_opts", chunk.columns):
        spans = [dict(_LEGACY_SPAN.findall(cell)) for cell in read_strings(chunk, legacy)]
    for role, key in (("offset", "start"), ("end", "stop")):
        if any(key in span for span in spans):
            chunk.add(role, [span.get(key) for span in spans])


def _mark_samples(chunk: Chunk, used: dict[str, str]) -> None:
    if "offset" not in used or roles.plain(used["offset"]) not in ("start", "offset"):
        return
    starts, ends, durations = (
        read_numbers(chunk, used[role]) if role in used else np.full(len(chunk), np.nan)
        for role in ("offset", "end", "duration")
    )
    # A few recipes do write seconds.
    are_seconds = (starts % 1 > 0) | (ends % 1 > 0) | (abs(ends - starts - durations) < 0.1)
    if are_seconds.any():
        return
    # `duration` may be that of the whole recording, so only the file can give the sample rate.
    if "duration" in used:
        chunk.columns[used["duration"]] = np.where(np.isnan(starts), durations, np.nan).tolist()
    if "end" in used:  # To SpeechBrain, a stop equal to the start means the end of the file.
        chunk.columns[used["end"]] = np.where(ends == starts, np.nan, ends).tolist()
    chunk.add("in_samples", (~np.isnan(starts)).tolist())


FORMAT = Format(
    ("speechbrain",),
    one_by_one(read),
    _recognises,
    lists_audio=lambda file: (nemo if file.is_json else filelist).lists_audio(file),
)
