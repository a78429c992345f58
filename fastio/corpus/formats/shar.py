"""Lhotse Shar: `cuts.N.jsonl[.gz]`, with their audio in `recording.N.tar`, in the same order."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from fastio.corpus.discover.files import list_folder
from fastio.corpus.formats import lhotse
from fastio.corpus.formats.format import Format, Preview, of_file
from fastio.corpus.parse import json_files, tar_index
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.tar_index import Member
from fastio.errors import CorpusError

NAME = re.compile(r"cuts(\.\d+)?\.jsonl(\.gz)?")
_FIELD_NAME = re.compile(r"([^.]+)(\.\d+)?\.jsonl(?:\.gz)?")
_CLIP = "<clip>"


def _recognises(file: Preview) -> bool:
    return bool(NAME.fullmatch(file.path.name) and re.search(r'"type"\s*:\s*"shar"', file.head))


def read_all(paths: list[Path], options: Options) -> Iterator[Chunk]:
    tars = [tar_of(path, options) for path in paths]
    fields = {folder: _field_files(folder) for folder in {path.parent for path in paths}}
    scanned = tar_index.scan_tars(tars, options)
    for path, tar, (shard, members) in zip(paths, tars, scanned, strict=True):
        records = _records(path, tar, members, fields[path.parent].get(_number(path), {}), options)
        for chunk in of_file(path, chunk_records(records, path.parent)):
            clips = chunk.columns.pop(_CLIP)
            chunk.roles = {role: role for role in lhotse.ROLES} | {"recording": "<recording>"}
            tar_index.attach(chunk, "path", [shard] * len(clips), clips)
            yield chunk


def tar_of(cuts: Path, options: Options) -> Path:
    return (options.audio_root or cuts.parent) / f"recording{_number(cuts)}.tar"


def _number(cuts: Path) -> str:
    if not (name := NAME.fullmatch(cuts.name)):
        raise CorpusError(f"{cuts} is not named as Shar's cuts are, such as cuts.000000.jsonl.gz")
    return name[1] or ""


def _field_files(folder: Path) -> dict[str, dict[str, Path]]:
    """By the shard's number and the field's name, the JSON files that add a value to each cut."""
    found: dict[str, dict[str, Path]] = {}
    for name in filter(None, map(_FIELD_NAME.fullmatch, list_folder(folder)[0])):
        if name[1] != "cuts":
            found.setdefault(name[2] or "", {})[name[1]] = folder / name[0]
    return found


def _records(
    path: Path, tar: Path, members: list[Member], fields: dict[str, Path], options: Options
) -> Iterator[Record]:
    values = {name: json_files.read_records(file, options) for name, file in fields.items()}
    rows = zip_longest(json_files.read_records(path, options), members[::2], members[1::2])
    for record, clip, described in rows:
        if record is None or described is None:
            raise CorpusError(f"{path} and {tar.name} hold different numbers of cuts")
        where, cut = record
        if clip.name.rpartition(".")[0] != str(cut.get("id")).removeprefix("./"):
            raise CorpusError(
                f"{where}: {tar.name} has {clip.name!r} for the cut {cut.get('id')!r}"
            )
        if described.content is None:
            raise CorpusError(f"{where}: the cut {cut['id']!r} has no recording, so no audio")
        custom = dict(cut.get("custom") or {})
        for name, entries in values.items():
            if (entry := next(entries, (where, {}))[1]).get("cut_id") != cut["id"]:
                raise CorpusError(
                    f"{where}: {fields[name].name} has no line for {cut['id']!r} here"
                )
            custom[name] = entry.get(name)
        # As in Lhotse, the shard's own account of the clip replaces the cut's.
        recording = json_files.parse_row(described.content.encode("latin-1").decode(), where)
        try:
            source = recording["sources"][0] | {"type": "file", "source": tar.name}
            recording |= {"sources": [source], "<member>": clip.start}
            whole = {**cut, "custom": custom, "recording": recording}
            row = lhotse.cut_row(whole, where, options)
        except (LookupError, TypeError, AttributeError) as error:
            raise CorpusError(
                f"{where}: this is not a cut as Lhotse writes it ({error!r})"
            ) from None
        yield where, row | {_CLIP: clip}


FORMAT = Format(("shar",), read_all, _recognises, rank=lambda file: 4)
