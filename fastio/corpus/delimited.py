"""Tables with a separator: finds it and the header, and splits rows without changing their text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

from fastio.corpus import roles
from fastio.corpus.chunks import CHUNK_ROWS, Chunk, Options
from fastio.corpus.files import AUDIO_SUFFIXES, is_audio_name
from fastio.corpus.notices import warn
from fastio.corpus.text import place, read_head, read_lines
from fastio.errors import CorpusError

_SEPARATORS = "|\t;,"
_ONE_ROW_A_LINE = "|\t"
"""With these, a quote is usually part of the transcript, and often never closed."""
_MAX_TITLE_LINES = 30
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_NAMES_AUDIO = re.compile(rf"\n[^\n]*\w({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.I)

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    """The number of the first line after any title and header."""
    header: list[str] | None
    width: int


def find_layout(path: Path, options: Options) -> Layout | None:
    """None if the file is not a table."""
    lines = read_head(path, options).split("\n")
    # The last line is empty, or may be cut off.
    numbered = [pair for pair in enumerate(lines[:-1] or lines, 1) if not _is_blank(pair[1])]
    return _layout_with_header(numbered, options) or _layout_without_header(numbered)


def _is_blank(line: str) -> bool:
    return not line.strip(' \xa0"' + _SEPARATORS)


def _layout_with_header(lines: list[tuple[int, str]], options: Options) -> Layout | None:
    best, best_score = None, 0
    chosen = {role: name for role, name in options.columns.items() if name and not name.isdigit()}
    for position, (number, line) in enumerate(lines[:_MAX_TITLE_LINES]):
        # Commas in a line that has pipes or tabs belong to a transcript.
        for separator in [s for s in _ONE_ROW_A_LINE if s in line] or ",;":
            names = [name.strip().removeprefix("#").strip() for name in _split(line, separator)]
            if any(map(is_audio_name, names)):
                return best  # The rows have begun.
            known = roles.assign(names, None, chosen)
            below = [_split(text, separator) for _, text in lines[position + 1 : position + 2]]
            is_above_audio = any(
                len(cells) == len(names) and any(map(is_audio_name, cells)) for cells in below
            )
            is_full = len(names) > 1 and all(names)
            # `name|text` is a header, but `0001|text` is a clip of one word.
            opens_with_text = position == 0 and "text" in known and not re.search(r"\d", names[0])
            is_header = (
                len(known) > 1
                or (opens_with_text and is_full)
                or (is_above_audio and ("path" in known or is_full))
            )
            if is_header and len(known) + 1 > best_score:
                best, best_score = Layout(separator, number + 1, names, len(names)), len(known) + 1
    return best


def _layout_without_header(lines: list[tuple[int, str]]) -> Layout | None:
    for separator in _SEPARATORS:
        split = [(number, _split(line, separator)) for number, line in lines]
        rows = list(dropwhile(lambda row: _is_title(row[1]), split))
        filled = [cells for _, cells in rows if len(cells) > 1]
        if not rows or len(split) - len(rows) > _MAX_TITLE_LINES or len(filled) <= len(rows) / 2:
            continue
        has_names = all(is_audio_name(cells[0]) or len(cells[0].split()) == 1 for cells in filled)
        has_words = any(re.search(r"[^\W\d]", "".join(cells)) for cells in filled[-2:])
        if separator == "|" or (has_words and (separator == "\t" or has_names)):
            [(width, _)] = Counter(map(len, filled)).most_common(1)
            while width > 2 and not any("".join(cells[width - 1 :]) for cells in filled):
                width -= 1
            return Layout(separator, rows[0][0], None, width)
    paths = [number for number, line in lines if is_audio_name(line)]
    return Layout("|", paths[0], None, 1) if len(paths) > len(lines) / 2 else None


def _is_title(cells: list[str]) -> bool:
    first = cells[0].strip()
    is_alone = len(cells) == 1 or (" " in first and not "".join(cells[1:]).strip())
    return first.startswith("#") or (is_alone and not is_audio_name(first))


def _split(line: str, separator: str) -> list[str]:
    """One line on its own, for looking at only."""
    if separator in _ONE_ROW_A_LINE:
        return _split_line(line, separator, 0)
    return _split_as_csv(line, separator) or line.split(separator)


def _split_as_csv(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return None


def _split_line(line: str, separator: str, width: int) -> list[str]:
    """Removes only the quotes that a CSV writer must have added."""
    cells = line.split(separator)
    if '"' not in line:
        return cells
    quotes_everything = _QUOTED.fullmatch(cells[0])
    if quotes_everything or len(cells) > width > 0:
        parsed = _split_as_csv(line, separator)
        if parsed is not None and (quotes_everything or len(parsed) == width):
            return parsed
    return [
        cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell
        for cell in cells
    ]


def read_rows(path: Path, layout: Layout, options: Options) -> Iterator[Row]:
    """Rows of at most `layout.width` cells, with their line numbers."""
    lines = read_lines(path, options)
    for number, line in islice(lines, layout.first_line - 1):
        if layout.header is None and not _is_blank(line):
            warn(f"{place(path, number)}: took {line[:60]!r} for a title, and skipped it")
    rows: Iterator[Row]
    if layout.separator in _ONE_ROW_A_LINE:
        rows = ((n, _split_line(line, layout.separator, layout.width)) for n, line in lines)
    else:
        rows = _csv_rows(path, lines, layout)
    for number, cells in rows:
        if not cells or (not cells[0].strip() and not "".join(cells).strip()):
            continue
        if len(cells) > layout.width:
            if "".join(cells[layout.width :]).strip():
                raise wrong_width(path, (number, cells), layout)
            del cells[layout.width :]
        if cells != layout.header:  # Files joined with `cat` repeat it.
            yield number, cells


def _csv_rows(path: Path, lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[Row]:
    for number, line in lines:
        if '"' not in line:
            yield number, [cell.lstrip(" ") for cell in line.split(layout.separator)]
            continue
        # A quoted cell may hold line ends, so the parser draws further lines as it needs them.
        reader = csv.reader(
            _continued(line, lines), delimiter=layout.separator, strict=True, skipinitialspace=True
        )
        try:
            cells = next(reader)
        except csv.Error as error:
            raise _open_quote(path, number, str(error)) from None
        if reader.line_num > 1 and any(map(_NAMES_AUDIO.search, cells)):
            raise _open_quote(path, number, "it runs on into the next row")
        yield number, cells


def _continued(first: str, lines: Iterator[tuple[int, str]]) -> Iterator[str]:
    yield first + "\n"
    for _, line in lines:
        yield line + "\n"


def _open_quote(path: Path, line: int, detail: str) -> CorpusError:
    return CorpusError(
        f"{place(path, line)}: a quoted cell is not closed properly ({detail}). Put the whole "
        'cell in quotes and double those inside it, as in """Yes,"" he said"'
    )


def wrong_width(path: Path, row: Row, layout: Layout) -> CorpusError:
    number, cells = row
    hint = f"; is there a {layout.separator!r} in a cell?" if len(cells) > layout.width else ""
    return CorpusError(
        f"{place(path, number)}: expected {layout.width} cells separated by {layout.separator!r}, "
        f"found {len(cells)} in {layout.separator.join(cells)[:60]!r}{hint}"
    )


def read_chunks(
    path: Path, layout: Layout, options: Options, *, needed_cells: int | None = None
) -> Iterator[Chunk]:
    """Columns go by the header, else by position. A row may end after `needed_cells`."""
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

    rows = read_rows(path, layout, options)
    while batch := list(islice(rows, CHUNK_ROWS)):
        for row in batch:
            if (missing := layout.width - len(row[1])) > 0:
                if len(row[1]) < needed_cells:
                    raise wrong_width(path, row, layout)
                row[1].extend([""] * missing)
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
