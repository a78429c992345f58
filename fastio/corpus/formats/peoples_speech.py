"""The People's Speech: `clean.json`, a line for each recording, with its clips in `clean/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.files import stem
from fastio.corpus.discover.packed_audio import PackedAudio, chunk_packed
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options, Record
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError


def _recognises(file: Preview) -> bool:
    return bool(re.search(r'"training_data"\s*:\s*\{\s*"(duration_ms|label|name)"', file.head))


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return chunk_packed(_records(path, options), path.parent)


def _records(path: Path, options: Options) -> Iterator[Record]:
    audio = PackedAudio(options.audio_root or path.with_name(path.name.split(".")[0]), options)
    for number, line in read_lines(path, options):
        if not line.strip():
            continue
        entry = json_files.parse_row(line, where := place(path, number))
        try:
            lists = [entry["training_data"][key] for key in ("name", "label", "duration_ms")]
            rows = [
                {"id": stem(name), "text": text, "duration": milliseconds / 1000}
                | audio.columns(name)
                for name, text, milliseconds in zip(*lists, strict=True)
            ]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise CorpusError(
                f"{where}: 'training_data' must hold the lists 'name', 'label' and 'duration_ms', "
                "all of one length"
            ) from None
        yield from ((where, row | {"identifier": entry.get("identifier")}) for row in rows)


FORMAT = Format(("peoples_speech",), one_by_one(read), _recognises)
