"""NeMo manifests, tarred or not, and any other JSON whose rows name their audio."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.formats.nemo_tarred import TarredSet
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.clip_lists import LIST_COLUMNS
from fastio.corpus.interpret.row_fields import read_named_fields
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options

_FUNASR = {"id": "key", "path": "source", "text": "target"}


def lists_audio(file: Preview) -> bool:
    head = file.head
    if '"chapter_filepath"' in head and '"utterances"' in head:
        return False  # It says where to download HiFiTTS-2's clips.
    keys = re.findall(r'"(\w+)"\s*:', head)
    has_path = "path" in roles.assign(keys, None, file.options.columns)
    names_audio = any(map(is_audio_name, re.findall(r':\s*"([^"]+)"', head)))
    lists_clips = '"role"' in head or '"from"' in head or not set(LIST_COLUMNS).isdisjoint(keys)
    if lists_clips and any(map(is_audio_name, re.findall(r'([^"<>]+)["<]', head))):
        return True
    return names_audio and (has_path or json_files.is_json_lines(head))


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


FORMAT = Format(
    ("nemo", "json"),
    one_by_one(read),
    lambda file: file.is_json,
    suffixes=(".json", ".jsonl", ".ndjson", ".manifest"),
    lists_audio=lists_audio,
)
