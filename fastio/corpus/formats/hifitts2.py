"""HiFiTTS-2: `manifest_22khz.json`, whose clips NVIDIA's tools write to `audio_22khz/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.formats import nemo
from fastio.corpus.parse.chunks import Chunk, Options

_NAME = re.compile(r"manifest_(?:\w+_)?(\d\dkhz)\.json")


def recognises(path: Path, head: str) -> bool:
    return bool(_NAME.fullmatch(path.name)) and '"audio_filepath"' in head


def lists_chapters(head: str) -> bool:
    """Such a file says where to download and cut the clips, and has no transcripts."""
    return '"chapter_filepath"' in head and '"utterances"' in head


def read(path: Path, options: Options) -> Iterator[Chunk]:
    name = _NAME.fullmatch(path.name)
    for chunk in nemo.read(path, options):
        chunk.subfolders = (f"audio_{name[1]}", "audio") if name else ("audio",)
        yield chunk
