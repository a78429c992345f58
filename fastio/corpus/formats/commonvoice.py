"""Common Voice: a TSV for each split, `clips/`, and in later releases `clip_durations.tsv`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import read_numbers
from fastio.corpus.parse import delimited
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.errors import CorpusError


def _recognises(file: Preview) -> bool:
    return {"clientid", "path"} <= set(map(roles.plain, file.header))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    seconds = _clip_seconds(path.with_name("clip_durations.tsv"), options)
    for chunk in delimited.read_with_header(path, options):
        chunk.roles, chunk.subfolders = roles.recognise(chunk.columns), ("clips",)
        if column := chunk.roles.get("path"):
            # Release 2 left out the extension.
            clips = [clip.strip() for clip in chunk.columns[column]]
            clips = [clip if not clip or is_audio_name(clip) else clip + ".mp3" for clip in clips]
            chunk.columns[column] = clips
            if seconds and "duration" not in chunk.roles:
                chunk.add("duration", [seconds.get(clip) for clip in clips])
        yield chunk


def _clip_seconds(path: Path, options: Options) -> dict[str, float]:
    seconds: dict[str, float] = {}
    if path.is_file():
        options = replace(options, columns={"path": "clip", "duration": "duration[ms]"})
        for chunk in delimited.read_with_header(path, options):
            found = roles.assign(chunk.columns, {}, options.columns)
            if len(found) < 2:
                raise CorpusError(f"{path}: expected the columns 'clip' and 'duration[ms]'")
            lengths = read_numbers(chunk, found["duration"]) / 1000
            seconds.update(zip(chunk.columns[found["path"]], lengths.tolist(), strict=True))
    return seconds


FORMAT = Format(("commonvoice",), one_by_one(read), _recognises, side_files=("clip_durations.tsv",))
