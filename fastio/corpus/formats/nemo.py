"""NeMo manifests, and any other JSON whose rows name their audio."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus import json_files
from fastio.corpus.chunks import Chunk, Options


def read(path: Path, options: Options) -> Iterator[Chunk]:
    return json_files.read_chunks(path, options)
