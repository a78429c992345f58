"""Reads a table with a separator into chunks, or names the line that does not fit."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fastio.audio.formats import AUDIO_SUFFIXES
from fastio.corpus.interpret import roles
from fastio.corpus.notices import warn
from fastio.corpus.parse.chunks import CHUNK_ROWS, Chunk, Options
from fastio.corpus.parse.layout import (
    ONE_ROW_A_LINE,
    Layout,
    find_layout,
    is_clip_name,
    is_filler,
    split_line,
)
from fastio.corpus.parse.line_forms import Form
from fastio.corpus.parse.text import place, read_lines
from fastio.errors import CorpusError

_NAMES_AUDIO = re.compile(rf"\n[^\n]*\w({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.I)

Row = tuple[int, list[Any]]


def _rows(path: Path, layout: Layout, options: Options) -> Iterator[Row]:
    """Rows of at most `layout.width` cells, with their line numbers."""
    lines = read_lines(path, options)
    for number, line in islice(lines, layout.first_line - 1):
        if layout.header is None and not is_filler(line):
            if is_clip_name(line.split()[0]) and not line.split()[0].isdigit():
                raise _wrong_width(path, (number, [line]), layout)
            warn(f"{place(path, number)}: took {line[:60]!r} for a title, and skipped it")
    rows: Iterator[Row]
    if layout.form:
        rows = _rows_of_a_form(path, lines, layout.form)
    elif layout.separator in ONE_ROW_A_LINE + " ":
        rows = _line_rows(path, lines, layout)
    else:
        rows = _csv_rows(path, lines, layout)
    for number, cells in rows:
        if not cells or (not cells[0].strip() and not "".join(cells).strip()):
            continue
        if len(cells) > layout.width:
            if "".join(cells[layout.width :]).strip():
                raise _wrong_width(path, (number, cells), layout)
            del cells[layout.width :]
        if layout.padded:
            cells = [cell.strip(" ") for cell in cells]
        if cells != layout.header:  # Files joined with `cat` repeat it.
            yield number, cells


def _rows_of_a_form(path: Path, lines: Iterator[tuple[int, str]], form: Form) -> Iterator[Row]:
    for number, line in lines:
        if (cells := form(line)) is None and not is_filler(line):
            raise CorpusError(
                f"{place(path, number)}: expected a line like those before it, got {line[:60]!r}"
            )
        yield number, cells or []


def _line_rows(path: Path, lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[Row]:
    """One row a line, unless a line stops short of its cells inside a quoted one."""
    for number, line in lines:
        cells = split_line(line, layout.separator, layout.width)
        if len(cells) < layout.width and _opens_a_quote(cells) and layout.separator != " ":
            short, cells = cells, _quoted_row(path, number, line, lines, layout)
            if len(cells) != layout.width or any(layout.separator in cell for cell in cells):
                raise _wrong_width(path, (number, short), layout)
        yield number, cells


def _opens_a_quote(cells: list[str]) -> bool:
    return bool(cells) and cells[-1].startswith('"') and cells[-1].count('"') % 2 == 1


def _csv_rows(path: Path, lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[Row]:
    for number, line in lines:
        if '"' in line:
            yield number, _quoted_row(path, number, line, lines, layout)
        else:
            yield number, line.split(layout.separator)


def _quoted_row(
    path: Path, number: int, line: str, rest: Iterator[tuple[int, str]], layout: Layout
) -> list[str]:
    """A quoted cell may hold line ends, so the parser draws further lines as it needs them."""
    continued = (text + "\n" for _, text in chain([(number, line)], rest))
    reader = csv.reader(
        continued, delimiter=layout.separator, strict=True, skipinitialspace=layout.padded
    )
    try:
        cells = next(reader)
    except csv.Error as error:
        raise _open_quote(path, number, str(error)) from None
    if reader.line_num > 1 and any(map(_NAMES_AUDIO.search, cells)):
        raise _open_quote(path, number, "it runs on into the next row")
    return cells


def _open_quote(path: Path, line: int, detail: str) -> CorpusError:
    return CorpusError(
        f"{place(path, line)}: a quoted cell is not closed properly ({detail}). Put the whole "
        'cell in quotes and double those inside it, as in """Yes,"" he said"'
    )


def _wrong_width(path: Path, row: Row, layout: Layout) -> CorpusError:
    number, cells = row
    hint = f"; is there a {layout.separator!r} in a cell?" if len(cells) > layout.width else ""
    return CorpusError(
        f"{place(path, number)}: expected {layout.width} cells separated by {layout.separator!r}, "
        f"found {len(cells)} in {layout.separator.join(cells)[:60]!r}{hint}"
    )


def read_chunks(
    path: Path, layout: Layout, options: Options, *, needed_cells: int | None = None
) -> Iterator[Chunk]:
    """Columns go by the header, else by position. Cells after `needed_cells` may be None."""
    header = layout.header or [""] * layout.width
    names = [name or str(position) for position, name in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise CorpusError(f"{place(path, layout.first_line - 1)}: {count} columns are {name!r}")
    if needed_cells is None:
        # Editors strip the separators of empty cells from the end of a line.
        used = roles.assign(names, None, options.columns)
        needed = [names.index(used[role]) + 1 for role in ("path", "text") if role in used]
        needed_cells = max(needed, default=1) if layout.separator == "\t" else layout.width

    rows = _rows(path, layout, options)
    while batch := list(islice(rows, CHUNK_ROWS)):
        for row in batch:
            if (missing := layout.width - len(row[1])) > 0:
                if len(row[1]) < needed_cells:
                    raise _wrong_width(path, row, layout)
                row[1].extend([None] * missing)
        lines, cells = zip(*batch, strict=True)
        columns = dict(zip(names, map(list, zip(*cells, strict=True)), strict=True))
        yield Chunk(columns, partial(_place_of_row, path, lines), path.parent, typed=False)


def read_with_header(path: Path, options: Options) -> Iterator[Chunk]:
    layout = find_layout(path, options)
    if layout is None or layout.header is None:
        raise CorpusError(
            f"{path}: found no header that names the audio's column; give its name with "
            "columns={'path': NAME}, or pass format='filelist' if there is no header"
        )
    return read_chunks(path, layout, options)


def _place_of_row(path: Path, lines: tuple[int, ...], row: int) -> str:
    return place(path, lines[row])
