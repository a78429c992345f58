"""Tables without a header: LJSpeech's `metadata.csv`, and the file lists of VITS and Piper."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from fastio.corpus.discover.files import USUAL_SUFFIXES, is_audio_name
from fastio.corpus.discover.locating import search_folders, spread
from fastio.corpus.formats import fairseq
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.interpret.cells import (
    absent,
    are_audio_names,
    bad_cell,
    parse_number,
    read_strings,
)
from fastio.corpus.interpret.list_layouts import (
    Reading,
    check_later_rows,
    choose_reading,
    split_column,
)
from fastio.corpus.interpret.roles import ROLES
from fastio.corpus.interpret.row_fields import read_text_files
from fastio.corpus.parse import delimited
from fastio.corpus.parse.chunks import CHUNK_ROWS, Chunk, Options, as_list
from fastio.corpus.parse.layout import Layout, find_layout
from fastio.corpus.table.labels import AS_STATED, by_appearance
from fastio.corpus.table.provenance import shortened
from fastio.errors import CorpusError
from fastio.storage.paths import is_file

AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips", "flac", "mp3")
_ROWS_EXAMINED = 3
_DIGIT = re.compile(r"\d")


def read(path: Path, options: Options) -> Iterator[Chunk]:
    style = options.format or "filelist"  # It may settle what a third column means.
    layout = find_layout(path, options)
    if layout is None:
        raise CorpusError(f"{path}: expected lines such as 'LJ001-0001|Its transcript.'")
    if (root := fairseq.root_line(path, layout, options)) is not None:
        yield from fairseq.read_list(path, root, layout, options)
        return
    reading: Reading = {}
    suffix = split = None
    for chunk in delimited.read_chunks(path, layout, options, needed_cells=2):
        chunk.columns = {str(number): cells for number, cells in enumerate(chunk.columns.values())}
        if not reading:
            first_rows = {
                name: as_list(cells[:CHUNK_ROWS]) for name, cells in chunk.columns.items()
            }
            sample = replace(chunk, columns=first_rows)
            if layout.separator == " " and not layout.form and "text" not in options.columns:
                _refuse_columns_in_text(sample)
            try:
                reading = choose_reading(sample, style, options.columns)
            except CorpusError:
                _refuse_short_rows(chunk, layout)  # The likelier cause.
                raise
            split = split_column(sample, reading, options.columns)
            check_later_rows(
                chunk.take(np.arange(len(sample), len(chunk))), reading, options.columns
            )
        else:
            check_later_rows(chunk, reading, options.columns)
        if "raw" in reading and not np.diff(read_strings(chunk, reading["text"]).bounds).all():
            # LJSpeech's variants often leave out the normalised text.
            raw, texts = (as_list(chunk.columns[reading[role]]) for role in ("raw", "text"))
            chunk.columns[reading["text"]] = [
                new or old for old, new in zip(raw, texts, strict=True)
            ]
        _refuse_short_rows(chunk, layout)
        chunk.roles = {role: name for role, name in reading.items() if role in ROLES}
        chunk.subfolders = AUDIO_FOLDERS
        chunk.numberings = {"speaker": by_appearance} if style == "piper" else AS_STATED
        if reading["path"] in chunk.columns:
            suffix = add_suffixes(chunk, reading["path"], suffix, options)
        read_text_files(chunk, options)
        if split:
            chunk.columns["split"] = chunk.columns.pop(split)
        yield chunk


def lists_audio(file: Preview) -> bool:
    """Whether a table's first rows name audio files."""
    if (layout := file.layout) is None or layout.width == 1:
        return False
    lines = list(filter(None, file.head.split("\n")[layout.first_line - 1 :]))[:_ROWS_EXAMINED]
    rows = [[cell.strip('" ') for cell in line.split(layout.separator)] for line in lines]
    if any(is_audio_name(cell) for cells in rows for cell in cells):
        return True
    folders = [file.path.parent / name for name in ("", *AUDIO_FOLDERS)]
    stems = [folder / cells[0] for folder in folders if folder.is_dir() for cells in rows]
    return any(is_file(f"{stem}{suffix}") for stem in stems for suffix in USUAL_SUFFIXES)


def _refuse_short_rows(chunk: Chunk, layout: Layout) -> None:
    if (is_short := absent(chunk, str(layout.width - 1))).any():
        raise CorpusError(
            f"{chunk.place(int(is_short.argmax()))}: expected {layout.width} cells separated by "
            f"{layout.separator!r}"
        ) from None


def _refuse_columns_in_text(chunk: Chunk) -> None:
    """Between spaces, nothing shows where the columns end and the transcript begins."""
    firsts = [(text or "").partition(" ")[0] for text in chunk.columns["1"]]
    if any(map(_is_word, firsts)):
        return
    words = [chunk.columns["0"][0], *chunk.columns["1"][0].split()]
    start = next((n for n, word in enumerate(words[1:], 1) if _is_word(word)), len(words))
    path = int(is_audio_name(words[1]))
    readings = [{"path": path, "text": text} for text in dict.fromkeys([start, path + 1])]
    raise CorpusError(
        f"{chunk.place(0)}: cannot tell which word begins the transcript, since every row has "
        "a number, mark or file after its name. Pass its position, and those of any times:",
        *(
            f"  columns={reading} reads text {shortened(' '.join(words[reading['text'] :]))!r}"
            for reading in readings
            if reading["text"] < len(words)
        ),
        f"  columns={ {'path': path, 'text': None} } reads no text",
    )


def _is_word(word: str) -> bool:
    is_mark = word in ("-", "=", ":", "->", "=>")
    return not is_mark and not is_audio_name(word) and not math.isfinite(parse_number(word))


def add_suffixes(chunk: Chunk, column: str, suffix: str | None, options: Options) -> str | None:
    """Completes names that lack an extension. Returns the one used, to pass for the next chunk."""
    if are_audio_names(written := read_strings(chunk, column)):
        return suffix
    names = [name.strip() for name in written.to_list()]
    if not (bare := [name for name in names if name and not is_audio_name(name)]):
        return suffix
    chunk.names_are_ids = True
    if "/mfc/" in bare[0]:  # VoxForge lists where its features once were.
        names = [name.rpartition("/mfc/")[2] for name in names]
        bare = [name.rpartition("/mfc/")[2] for name in bare]
    # A total under the rows, or a header that was not recognised, must not pass for a clip.
    words = [name for name in bare if not _DIGIT.search(name)]
    if 0 < len(words) <= len(names) / 2 and _find_suffix(words, chunk, options) is None:
        raise bad_cell(chunk, column, names.index(words[0]), "which is not the name of a clip")
    if suffix is None and (suffix := _find_suffix(bare, chunk, options)) is None:
        suffix = ".wav"
    chunk.columns[column] = [n if not n or is_audio_name(n) else n + suffix for n in names]
    return suffix


def _find_suffix(names: list[str], chunk: Chunk, options: Options) -> str | None:
    folders = search_folders(options.audio_root or chunk.folder, chunk.subfolders)
    for folder, suffix, name in product(folders, (*USUAL_SUFFIXES, ""), spread(names)):
        if is_file(os.path.join(folder, name.replace("\\", "/") + suffix)):
            return suffix
    return None


FORMAT = Format(
    ("filelist", "ljspeech", "piper", "vits"),
    one_by_one(read),
    lambda file: file.layout is not None,
    suffixes=(".txt", ".list", ".lst"),
    lists_audio=lists_audio,
)
