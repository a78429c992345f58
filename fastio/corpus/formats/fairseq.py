"""fairseq's two tables: wav2vec's list under a root folder, and speech-to-text's with a header."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.interpret.cells import bad_cell, parse_number, read_strings
from fastio.corpus.parse import delimited
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.parse.layout import Layout, is_filler, split_line
from fastio.corpus.parse.text import read_head, read_lines
from fastio.corpus.table.provenance import shortened
from fastio.errors import CorpusError
from fastio.storage.paths import is_dir

_SLICE = re.compile(r"(.+):(\d{1,18}):(\d{1,18})", re.ASCII)


def root_line(path: Path, layout: Layout, options: Options) -> tuple[int, str] | None:
    """The number of the line that names the audio's folder, and that folder; None if none does."""
    if layout.header is not None or layout.width < 2 or layout.separator == " ":
        return None
    lines = enumerate(read_head(path, options).split("\n"), 1)
    filled = list(islice(((number, line) for number, line in lines if not is_filler(line)), 2))
    if len(filled) < 2:
        return None
    (number, first), (_, second) = filled
    root = first.strip(f' "{layout.separator}').replace("\\", "/")
    is_folder = "/" in root if layout.width == 2 else root.startswith("/")
    is_folder = is_folder or is_dir(path.parent / root) or is_dir(root)
    is_alone = layout.separator not in root and not is_audio_name(root)
    count = "".join(split_line(second, layout.separator, layout.width)[1:2])
    has_count = math.isfinite(parse_number(count))
    return (number, root) if is_folder and is_alone and has_count else None


def read_list(
    path: Path, root: tuple[int, str], layout: Layout, options: Options
) -> Iterator[Chunk]:
    """Rows of a file and its samples. Their transcripts are the lines of a `.wrd` or `.ltr`."""
    number, folder = root
    beside = [file for suffix in (".wrd", ".ltr") if (file := path.with_suffix(suffix)).is_file()]
    texts = [line.strip() for _, line in read_lines(beside[0], options)] if beside else []
    if beside and beside[0].suffix == ".ltr":  # Letters between spaces, with | after each word.
        texts = [text.replace(" ", "").replace("|", " ").strip() for text in texts]
    rows = 0
    header = ["path", "num_samples", *map(str, range(2, layout.width))]
    layout = replace(layout, first_line=number + 1, header=header)
    for chunk in delimited.read_chunks(path, layout, options):
        names = read_strings(chunk, "path").to_list()
        if None in (files := [name if is_audio_name(name) else None for name in names]):
            raise bad_cell(chunk, "path", files.index(None), "which is not an audio file")
        chunk.columns["path"] = [os.path.join(folder, name.strip()) for name in names]
        chunk.roles = {"path": "path"}
        if beside:
            chunk.columns["text"], chunk.roles["text"] = texts[rows : rows + len(names)], "text"
        rows += len(names)
        if rows <= len(texts) or not beside:
            yield chunk
    if beside and (rows > len(texts) or any(texts[rows:])):
        raise CorpusError(f"{beside[0]} has {len(texts)} lines, but {path} has {rows} rows")


def has_its_columns(names: list[str]) -> bool:
    return {"audio", "n_frames"} <= set(names)


def read_slices(chunk: Chunk, options: Options) -> None:
    """`talk.wav:START:LENGTH` counts samples, and `audio.zip:START:LENGTH` bytes."""
    assert chunk.roles is not None
    if "text" not in options.columns and {"src_text", "tgt_text"} <= set(chunk.columns):
        pairs = zip(
            *(as_list(chunk.columns[name]) for name in ("src_text", "tgt_text")), strict=True
        )
        if differing := next((pair for pair in pairs if pair[0] and pair[0] != pair[1]), None):
            raise CorpusError(
                f"{chunk.place(0)}: the rows have a transcript and a translation. Pass one of:",
                *(
                    f"  columns={ {'text': name} } reads text {shortened(text or '')!r}"
                    for name, text in zip(("src_text", "tgt_text"), differing, strict=True)
                ),
            )
    cells = read_strings(chunk, "audio").to_list()
    if not any(slices := [_SLICE.fullmatch(cell.strip()) for cell in cells]):
        return
    chunk.columns["audio"] = [s[1] if s else cell for s, cell in zip(slices, cells, strict=True)]
    in_zip = [s if s and s[1].lower().endswith(".zip") else None for s in slices]
    in_audio = [None if zipped else s for s, zipped in zip(slices, in_zip, strict=True)]
    for role, found, group in (
        ("start_byte", in_zip, 2),
        ("size_bytes", in_zip, 3),
        ("offset", in_audio, 2),
        ("duration", in_audio, 3),
    ):
        chunk.add(role, [s and int(s[group]) for s in found])
    chunk.add("in_samples", [s is not None for s in in_audio])
    chunk.spans_may_be_origins = False
