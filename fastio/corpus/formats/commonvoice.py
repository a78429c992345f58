"""Common Voice: a TSV for each split, `clips/`, and in later releases `clip_durations.tsv`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import are_audio_names, read_numbers, read_strings
from fastio.corpus.interpret.spans import refuse_thousands
from fastio.corpus.parse import delimited
from fastio.corpus.parse.chunks import Chunk, Options, as_cells, as_list
from fastio.errors import CorpusError


def _recognises(file: Preview) -> bool:
    return {"clientid", "path"} <= set(map(roles.plain, file.header))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    seconds = _clip_seconds(path.with_name("clip_durations.tsv"), options)
    for chunk in delimited.read_with_header(path, options):
        chunk.roles, chunk.subfolders = roles.recognise(chunk.columns), ("clips",)
        if column := chunk.roles.get("path"):
            if not are_audio_names(clips := read_strings(chunk, column)):
                # Release 2 left out the extension.
                names = [name.strip() for name in clips]
                chunk.columns[column] = [
                    n if not n or is_audio_name(n) else n + ".mp3" for n in names
                ]
            if seconds and "duration" not in chunk.roles:
                found = map(seconds.get, as_list(chunk.columns[column]), repeat(math.nan))
                chunk.add("duration", as_cells(np.fromiter(found, np.float64, len(chunk))))
        yield chunk


def _clip_seconds(path: Path, options: Options) -> dict[str, float]:
    seconds: dict[str, float] = {}
    if path.is_file():
        options = replace(options, columns={"path": "clip", "duration": "duration[ms]"})
        for chunk in delimited.read_with_header(path, options):
            found = roles.assign(chunk.columns, {}, options.columns)
            if len(found) < 2:
                raise CorpusError(f"{path}: expected the columns 'clip' and 'duration[ms]'")
            refuse_thousands(chunk, found["duration"])
            lengths = read_numbers(chunk, found["duration"]) / 1000
            seconds.update(
                zip(as_list(chunk.columns[found["path"]]), lengths.tolist(), strict=True)
            )
    return seconds


FORMAT = Format(("commonvoice",), one_by_one(read), _recognises, side_files=("clip_durations.tsv",))
