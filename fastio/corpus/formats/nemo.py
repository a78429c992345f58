"""NeMo manifests, tarred or not, and any other JSON whose rows name their audio."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.formats.nemo_tarred import TarredSet
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.row_fields import read_named_fields
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options

_FUNASR = {"id": "key", "path": "source", "text": "target"}


def read(path: Path, options: Options) -> Iterator[Chunk]:
    tarred = TarredSet(path, options)
    for chunk in json_files.read_chunks(path, options):
        chunk.roles = roles.recognise(chunk.columns)
        if "path" not in chunk.roles and "source" in chunk.columns:
            chunk.roles = _FUNASR | chunk.roles
        starts = roles.alternatives("offset", chunk.columns)
        if len(starts) > 1 and roles.plain(starts[0]) == "offset":
            chunk.roles.pop("end", None)  # It goes with the other start: where the file came from.
        read_named_fields(chunk, options)
        column = roles.assign(chunk.columns, chunk.roles, options.columns).get("path")
        if column and len(chunk):
            tarred.point_into_shards(chunk, column)
        yield chunk
