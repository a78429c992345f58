"""HiFiTTS-2: `manifest_22khz.json`, whose clips NVIDIA's tools write to `audio_22khz/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.formats import nemo
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.parse.chunks import Chunk, Options

_NAME = re.compile(r"manifest_(?:\w+_)?(\d\dkhz)\.json")


def _recognises(file: Preview) -> bool:
    return bool(_NAME.fullmatch(file.path.name)) and '"audio_filepath"' in file.head


def read(path: Path, options: Options) -> Iterator[Chunk]:
    name = _NAME.fullmatch(path.name)
    for chunk in nemo.read(path, options):
        chunk.subfolders = (f"audio_{name[1]}", "audio") if name else ("audio",)
        yield chunk


FORMAT = Format(("hifitts2",), one_by_one(read), _recognises)
