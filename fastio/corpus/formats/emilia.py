"""Emilia's first release: `EN_B00000.jsonl`, with its clips in `EN_B00000.tar.gz` or unpacked."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.packed_audio import PackedAudio, archives_of, chunk_packed
from fastio.corpus.formats import nemo
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options, Record
from fastio.errors import CorpusError


def _recognises(file: Preview) -> bool:
    return bool(re.fullmatch(r"[A-Z]{2}_B\d+\.jsonl", file.path.name)) and '"wav"' in file.head


def read(path: Path, options: Options) -> Iterator[Chunk]:
    folder = (options.audio_root or path.parent) / path.stem
    if folder.is_dir() or not archives_of(folder):
        return nemo.read(path, options)
    return chunk_packed(_records(path, PackedAudio(folder, options), options), path.parent)


def _records(path: Path, audio: PackedAudio, options: Options) -> Iterator[Record]:
    for where, entry in json_files.read_records(path, options):
        row = dict(entry)
        if not isinstance(name := row.pop("wav", None), str):
            raise CorpusError(f"{where}: 'wav' must name the row's audio")
        yield where, row | audio.columns(name)


FORMAT = Format(("emilia",), one_by_one(read), _recognises)
