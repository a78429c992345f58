"""Tells a manifest's format from its content, and finds the manifests of a folder."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from fastio.corpus import json_files, roles
from fastio.corpus.chunks import Options
from fastio.corpus.files import USUAL_SUFFIXES, is_audio_name, list_folder
from fastio.corpus.formats import commonvoice, filelist, lhotse, librispeech, speechbrain, vctk
from fastio.corpus.layout import Layout, find_layout
from fastio.corpus.notices import warn
from fastio.corpus.text import read_bytes, read_head
from fastio.errors import CorpusError

_MANIFEST_NAME = re.compile(
    r"\.(csv|tsv|psv|txt|list|lst|json|jsonl|ndjson|manifest|parquet|tar|tgz)(\.gz|\.cleaned)?$",
    re.I,
)
_USUAL_NAME = re.compile(r"(metadata|tarred_audio_manifest)\.(csv|txt|tsv|jsonl?|parquet)", re.I)
_KALDI_FILES = ("segments", "text", "utt2spk")
_MAX_FILES_EXAMINED = 64
_MAX_ROWS_EXAMINED = 3
_MAX_DEPTH = 5
_REFUSED = {
    b"PK\x03\x04": "a zip file or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"BZh9": "compressed with bzip2; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xff\xff\xff\xff": "an Arrow file; pass datasets.load_from_disk(FOLDER) instead",
}


class Part(NamedTuple):
    """One manifest, shard or corpus folder."""

    path: Path
    format: str


def format_of_file(path: Path, options: Options) -> str:
    start = next(read_bytes(path, options, 512), b"")
    if start.startswith(b"PAR1"):
        return "parquet"
    if start[257:262] == b"ustar" or path.suffix == ".tar":
        return "webdataset"
    for magic, problem in _REFUSED.items():
        if start.startswith(magic):
            raise CorpusError(f"{path} is {problem}")
    if is_audio_name(path.name):
        raise CorpusError(f"{path} is one audio file; pass its folder, or a manifest")
    if path.suffix.lower() == ".scp" or (
        path.name in _KALDI_FILES and path.with_name("wav.scp").exists()
    ):
        return "kaldi"

    head = read_head(path, options)
    if librispeech.is_transcript(path.name) or librispeech.is_chapter(head):
        return "librispeech"
    if not head.strip():
        raise CorpusError(f"{path} is empty")
    if json_files.is_json(head):
        if lhotse.kind_of(head):
            return "lhotse"
        return "speechbrain" if speechbrain.is_its_json(head) else "json"
    if (layout := find_layout(path, options)) is None:
        raise CorpusError(
            f"{path} is in no format that fastio knows: it is not JSON, and its lines are not "
            f"cells separated by pipes, tabs, commas or semicolons. It starts {head[:60]!r}"
        )
    if layout.header is None:
        return "filelist"
    if commonvoice.has_its_columns(layout.header):
        return "commonvoice"
    return "speechbrain" if speechbrain.has_its_columns(layout.header) else "csv"


def parts_of_folder(root: Path, options: Options) -> list[Part]:
    """What to read for a corpus folder; nothing if it has no manifest at any depth."""
    parts = _search(root, options, _MAX_DEPTH)
    if any(part.format == "librispeech" for part in parts):
        parts, names = [Part(root, "librispeech")], list_folder(root)[1]
    else:
        names = [str(part.path.relative_to(root)) for part in parts]
    if len({part.format for part in parts}) > 1:
        raise _choose(root, "corpora", names)
    words = set(re.findall("[a-z]+", " ".join(names).lower()))
    if "train" in words and words & {"test", "dev", "val", "valid", "validation", "eval"}:
        warn(f"{root}: reading the training and test splits together; pass one to keep them apart")
    return parts


def _search(folder: Path, options: Options, depth: int) -> list[Part]:
    files, folders = list_folder(folder)
    if any(map(librispeech.is_transcript, files)):
        return [Part(folder, "librispeech")]
    if "wav.scp" in files:
        return [Part(folder, "kaldi")]
    if "state.json" in files and "dataset_info.json" in files:
        raise CorpusError(f"{folder} is a saved dataset; pass datasets.load_from_disk(FOLDER)")
    if parts := _manifests(folder, files, options):
        return parts
    if vctk.audio_folder(folders):
        return [Part(folder, "vctk")]
    for name in folders if depth else ():
        parts += _search(folder / name, options, depth - 1)
        if parts and parts[-1].format == "librispeech":  # Its reader walks the rest.
            break
    return parts


def _manifests(folder: Path, files: list[str], options: Options) -> list[Part]:
    clips = {name.rpartition(".")[0] for name in files if is_audio_name(name)}
    sidecars = {clip + suffix for clip in clips for suffix in (".txt", ".json")}
    names = [name for name in files if _MANIFEST_NAME.search(name) and name not in sidecars]
    if usual := [name for name in names if _USUAL_NAME.fullmatch(name)]:
        # Tools leave a metadata.json of their own in folders, so that one has to prove itself.
        usual = [n for n in usual if n != "metadata.json" or _as_manifest(folder / n, options)]
        if usual:
            return [Part(folder / usual[0], format_of_file(folder / usual[0], options))]

    shards = [folder / name for name in names if name.endswith((".tar", ".parquet"))]
    others = [folder / name for name in names if not name.endswith((".tar", ".parquet"))]
    found = [part for path in others[:_MAX_FILES_EXAMINED] if (part := _as_manifest(path, options))]
    if not found:
        if clips or any((folder / shard.stem).is_dir() for shard in shards):
            return []  # The archive that the audio came in.
        return [Part(s, "webdataset" if s.suffix == ".tar" else "parquet") for s in shards]
    by_name = {part.path.name: part for part in found}
    if "validated.tsv" in by_name:
        if "train.tsv" in by_name:
            warn(f"{folder}: reading validated.tsv, which includes the dev and test splits")
        return [by_name["validated.tsv"]]
    if all(part.format == "lhotse" for part in found):
        kinds = {part: lhotse.kind_of(read_head(part.path, options)) for part in found}
        best = next(kind for kind in lhotse.KINDS if kind in kinds.values())
        found = [part for part in found if kinds[part] == best]
    if len(found) > 1:
        raise _choose(folder, "manifests", [part.path.name for part in found])
    return found


def _as_manifest(path: Path, options: Options) -> Part | None:
    """None for the read-me files, settings and lists of speakers that corpora come with."""
    try:
        format = format_of_file(path, options)
    except CorpusError:
        return None
    if format in ("commonvoice", "lhotse", "librispeech"):
        return Part(path, format)
    if format == "webdataset":  # A compressed archive.
        return None
    head = read_head(path, options)
    if json_files.is_json(head):
        names_audio = any(map(is_audio_name, re.findall(r':\s*"([^"]+)"', head)))
        has_path = "path" in roles.assign(re.findall(r'"(\w+)"\s*:', head), None, options.columns)
        is_manifest = names_audio and (has_path or json_files.is_json_lines(head))
    else:
        layout = find_layout(path, options)
        is_manifest = layout is not None and _lists_audio(path, head, layout)
    return Part(path, format) if is_manifest else None


def _lists_audio(path: Path, head: str, layout: Layout) -> bool:
    lines = list(filter(None, head.split("\n")[layout.first_line - 1 :]))[:_MAX_ROWS_EXAMINED]
    rows = [[cell.strip('" ') for cell in line.split(layout.separator)] for line in lines]
    if layout.width == 1:
        return False
    if any(is_audio_name(cell) for cells in rows for cell in cells):
        return True
    folders = [path.parent / name for name in ("", *filelist.AUDIO_FOLDERS)]
    stems = [folder / cells[0] for folder in folders if folder.is_dir() for cells in rows]
    return any(os.path.isfile(f"{stem}{suffix}") for stem in stems for suffix in USUAL_SUFFIXES)


def _choose(folder: Path, what: str, names: list[str]) -> CorpusError:
    return CorpusError(
        f"{folder} holds {len(names)} {what}, such as {', '.join(map(repr, names[:8]))}; pass the "
        "one that you want, or a list of them"
    )
