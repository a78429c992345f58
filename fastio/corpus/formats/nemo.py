"""NeMo manifests, tarred or not, and any other JSON whose rows name their audio."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus import json_files, roles
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.formats.nemo_tarred import TarredSet


def read(path: Path, options: Options) -> Iterator[Chunk]:
    tarred = TarredSet(path, options)
    for chunk in json_files.read_chunks(path, options):
        usual = roles.recognise(chunk.columns)
        if usual.get("path") == "audio_filepath":
            # NeMo crops by `offset` alone; a start or an end only tells where a clip came from.
            usual.pop("end", None)
            if roles.plain(usual.get("offset", "")) != "offset":
                usual.pop("offset", None)
        chunk.roles = usual
        if column := roles.assign(chunk.columns, usual, options.columns).get("path"):
            _unwrap_paths(chunk, column)
            tarred.point_into_shards(chunk, column)
        yield chunk


def _unwrap_paths(chunk: Chunk, column: str) -> None:
    """Exports from `datasets` write `{"audio": {"path": ...}}`."""
    if isinstance(cells := chunk.columns[column], list):
        chunk.columns[column] = [
            cell.get("path", cell) if isinstance(cell, dict) else cell for cell in cells
        ]
