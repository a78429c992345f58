"""Tells a file's format from its content, and whether it is a manifest at all."""

import os
import re
from pathlib import Path

from fastio.corpus.discover.files import USUAL_SUFFIXES, is_audio_name
from fastio.corpus.formats import (
    aishell,
    commonvoice,
    emilia,
    filelist,
    fleurs,
    gigaspeech,
    hifitts2,
    kaldi,
    lhotse,
    librispeech,
    mls,
    peoples_speech,
    shar,
    speechbrain,
    stm,
    voxpopuli,
    yodas,
)
from fastio.corpus.interpret import roles
from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.layout import Layout, find_layout
from fastio.corpus.parse.text import read_bytes, read_head
from fastio.errors import CorpusError

_PUBLISHED = {
    "aishell": aishell.recognises,
    "emilia": emilia.recognises,
    "fleurs": fleurs.recognises,
    "gigaspeech": gigaspeech.recognises,
    "hifitts2": hifitts2.recognises,
    "librispeech": librispeech.recognises,
    "mls": mls.recognises,
    "peoples_speech": peoples_speech.recognises,
    "shar": shar.recognises,
    "stm": stm.recognises,
    "voxpopuli": voxpopuli.recognises,
    "yodas": yodas.recognises,
}
"""Formats with marks of their own, each with a test of a file's path and first lines."""
_MAX_ROWS_EXAMINED = 3
_REFUSED = {
    b"PK\x03\x04": "a zip file or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"BZh9": "compressed with bzip2; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xff\xff\xff\xff": "an Arrow file; pass datasets.load_from_disk(FOLDER) instead",
}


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
    if kaldi.script_of(path):
        return "kaldi"

    head = read_head(path, options)
    if format := next((name for name, test in _PUBLISHED.items() if test(path, head)), None):
        return format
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


def format_of_manifest(path: Path, options: Options) -> str | None:
    """None for the read-me files, settings and lists of speakers that corpora come with."""
    try:
        format = format_of_file(path, options)
    except CorpusError:
        return None
    if format in ("commonvoice", "kaldi", "lhotse", "parquet", "webdataset", *_PUBLISHED):
        return format
    head = read_head(path, options)
    if json_files.is_json(head):
        names_audio = any(map(is_audio_name, re.findall(r':\s*"([^"]+)"', head)))
        has_path = "path" in roles.assign(re.findall(r'"(\w+)"\s*:', head), None, options.columns)
        is_manifest = names_audio and (has_path or json_files.is_json_lines(head))
        is_manifest = is_manifest and not hifitts2.lists_chapters(head)
    else:
        layout = find_layout(path, options)
        is_manifest = layout is not None and _lists_audio(path, head, layout)
    return format if is_manifest else None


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
